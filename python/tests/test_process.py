"""How the package shares its process: threads, forks and signals."""

import os
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pytest
import threadpoolctl

import tilewise
from tilewise._contexts import context_for


def run(script, **variables):
    """What a script prints in a process of its own, which must end by itself."""
    script = "import numpy as np, scipy.sparse, tilewise\n" + textwrap.dedent(script)
    command, environment = [sys.executable, "-c", script], os.environ | variables
    done = subprocess.run(
        command, env=environment, stdout=subprocess.PIPE, timeout=200, check=True
    )
    return done.stdout.decode().split()


def test_other_threads_run_during_a_product():
    a, out, seen = np.ones((1500, 1500)), np.zeros((1500, 1500)), set()
    worker = threading.Thread(target=tilewise.matmul, args=(a, a, out, "cpu", 1))
    worker.start()
    while worker.is_alive():
        seen.add(bool(out[0, 0]) and bool(out[-1, -1] != 1500))
    assert True in seen, "no half-finished product was seen"


def test_threads_follow_the_variable_and_threadpoolctl():
    script = "print(tilewise._contexts.context_for('auto').threads)"
    assert run(script, OMP_NUM_THREADS="3,1") == ["3"]
    usual = context_for("auto").threads
    with threadpoolctl.threadpool_limits(usual + 1):
        assert context_for("auto").threads == usual + 1
    assert context_for("auto").threads == usual


def test_it_works_without_a_vulkan_driver():
    script = "print(len(tilewise.devices()), tilewise.matmul([2.0], [3.0]))"
    assert run(script, VK_DRIVER_FILES="none.json", VK_ICD_FILENAMES="none.json") == [
        "1",
        "6.0",
    ]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
def test_a_forked_child_has_threads_of_its_own_and_exits(device):
    script = f"""
        import os, sys
        a, x = scipy.sparse.eye_array(300_000, format="csr"), np.ones(300_000)
        op, kept = tilewise.plan(a, threads=2), tilewise.asarray(x, "{device}")
        print(tilewise.matmul(a, x, threads=2).sum(), flush=True)
        if os.fork() == 0:
            print(tilewise.matmul(a, x, threads=2).sum(), (op @ x).sum())
            try:
                print(np.asarray(kept).sum())
            except RuntimeError as error:
                print("spawn" in str(error))
            del op, kept
            sys.exit()
        print(os.wait()[1])
    """
    assert run(script) == ["300000.0"] * 3 + [
        "300000.0" if device == "cpu" else "True",
        "0",
    ]


@pytest.mark.parametrize(
    "product",
    [
        "np.broadcast_to(1.0, (5000, 10**6)), np.broadcast_to(1.0, (10**6, 5000))",
        "(a := scipy.sparse.csr_array(np.ones((10**6, 20)))), a.T, top_n=1",
    ],
    ids=["dense", "sparse"],
)
def test_ctrl_c_stops_a_product_that_would_take_hours(product):
    script = f"""
        import signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def multiply(*operands, **options):
            threading.Timer(1.5, signal.raise_signal, [signal.SIGINT]).start()
            tilewise.matmul(*operands, **options, device="cpu", threads=1)
        try:
            multiply({product})
        except KeyboardInterrupt:
            print("stopped")
    """
    assert run(script) == ["stopped"]
