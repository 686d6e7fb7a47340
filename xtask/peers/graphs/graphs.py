"""Times the examples' jobs in tilewise and in a peer, checks that they agree, and prints a table.

The peer is SuiteSparse:GraphBLAS for the graph algorithms, MKL for triangular solves and PyAMG for
multigrid. Idle thread pools spin, so each timing has a process of its own.
"""

import argparse
import ctypes
import functools
import importlib.metadata
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

GRAPHS = [
    "usroads",
    "email-Enron",
    "wiki-Vote",
    "p2p-Gnutella31",
    "rmat-18",
    "uniform-262144",
]
TRIANGLES = [
    "bcsstk16",
    "jnlbrng1",
    "sherman3",
    "bayer10",
    "usroads",
    "stencil-100",
    "fem-24",
    "rmat-18",
]
CASES = {
    "search": GRAPHS,
    "distances": GRAPHS,
    "components": GRAPHS,
    "triangles": GRAPHS,
    "solves": TRIANGLES,
    "multigrid": ["stencil-100"],
}
SOLVES = 100

Job = Callable[[], Any]
"""Does the timed work, and returns a number that stands for its answer."""


def prepared(job: str, a: Any) -> Any:
    """The matrix that both libraries are given."""
    off_diagonal = scipy.sparse.csr_array(
        scipy.sparse.tril(a, -1) + scipy.sparse.triu(a, 1)
    )
    if job == "solves":
        below = scipy.sparse.tril(off_diagonal + off_diagonal.T, format="csr")
        return below + scipy.sparse.diags_array(1 + abs(below).sum(axis=1))
    if job == "multigrid":
        return 6 * scipy.sparse.eye_array(a.shape[0], format="csr") - abs(
            off_diagonal.sign()
        )
    return (abs(off_diagonal) + abs(off_diagonal).T).astype(np.float32)


def with_graphblas(job: str, edges: Any) -> Job:
    """The algorithms of `examples/graphs.rs`, but for a mask that grows in place, as LAGraph's does."""
    import graphblas as gb

    order, source = edges.shape[0], int(np.argmax(np.diff(edges.indptr)))
    a = gb.io.from_scipy_sparse(edges)
    lower = gb.select.tril(a, -1).new()
    a(gb.binary.plus) << gb.Vector.from_scalar(0, order, "FP32").diag()
    a.wait()

    def search() -> Any:
        frontier, hops = gb.Vector(bool, order), gb.Vector("INT32", order)
        frontier[source], level = True, 0
        while frontier.nvals:
            hops(frontier.S)[:] = level
            if frontier.nvals > order // 32:
                product = a.mxv(frontier, "any_pair[BOOL]")
            else:
                product = frontier.vxm(a, "any_pair[BOOL]")
            frontier(~hops.S, replace=True) << product
            level += 1
        return hops.reduce(gb.monoid.plus["INT64"]).value

    def settle(semiring: str, start: Any) -> Any:
        x = gb.Vector.from_dense(start)
        while True:
            following = a.mxv(x, semiring).new()
            if not following.ewise_mult(x, gb.binary.lt).reduce(gb.monoid.lor).value:
                settled = x.to_dense()
                return settled[np.isfinite(settled)].sum(dtype=np.float64)
            x = following

    def triangles() -> Any:
        shared = lower.mxm(lower.T, "plus_pair[INT64]").new(mask=lower.S)
        return shared.reduce_scalar(allow_empty=False).value

    vertices = np.arange(order, dtype=np.float32)
    far = np.where(vertices == source, 0, np.inf).astype(np.float32)
    jobs: dict[str, Job] = {
        "search": search,
        "distances": lambda: settle("min_plus", far),
        "components": lambda: settle("min_second", vertices),
        "triangles": triangles,
    }
    return jobs[job]


def with_mkl(lower: Any) -> Job:
    """One analysis, and the solves that share it."""

    class Description(ctypes.Structure):
        _fields_ = [(name, ctypes.c_int) for name in ("kind", "side", "diagonal")]

    files = importlib.metadata.files("mkl") or []
    mkl = ctypes.CDLL(
        str(next(f.locate() for f in files if f.name.startswith("libmkl_rt")))
    )
    not_transposed, triangle, order = 10, Description(23, 40, 50), lower.shape[0]
    offsets, indices = lower.indptr.astype(np.int32), lower.indices.astype(np.int32)
    x, b = np.zeros(order), np.ones(order)
    *arrays, to, given = (
        array.ctypes.data_as(ctypes.c_void_p)
        for array in (offsets, offsets[1:], indices, lower.data, x, b)
    )

    def solves() -> Any:
        handle, one = ctypes.c_void_p(), ctypes.c_double(1)
        statuses = [
            mkl.mkl_sparse_d_create_csr(ctypes.byref(handle), 0, order, order, *arrays),
            mkl.mkl_sparse_set_sv_hint(handle, not_transposed, triangle, SOLVES),
            mkl.mkl_sparse_optimize(handle),
            *(
                mkl.mkl_sparse_d_trsv(not_transposed, one, handle, triangle, given, to)
                for _ in range(SOLVES)
            ),
            mkl.mkl_sparse_destroy(handle),
        ]
        assert not any(statuses), statuses
        return x.sum()

    # This loads the rest of MKL, which is no part of the analysis.
    mkl.MKL_Get_Max_Threads()
    return solves


def with_pyamg(a: Any) -> Job:
    import pyamg

    a = scipy.sparse.csr_matrix(a)
    b = a @ (1 + np.sin(np.arange(a.shape[0])))

    def solve() -> Any:
        residuals: list[float] = []
        x = pyamg.smoothed_aggregation_solver(a).solve(
            b, tol=1e-8, accel="cg", residuals=residuals
        )
        assert np.linalg.norm(b - a @ x) <= 1e-7 * np.linalg.norm(b)
        return len(residuals) - 1

    return solve


def time_peer(job: str, file: str) -> None:
    """Prints what the Rust program prints, after timing as it does."""
    a = scipy.sparse.load_npz(file)
    makers: dict[str, Callable[[Any], Job]] = {
        "solves": with_mkl,
        "multigrid": with_pyamg,
    }
    run = makers[job](a) if job in makers else with_graphblas(job, a)
    samples: list[float] = []
    if job != "multigrid":
        run()
    while sum(samples) < 1 / 3:
        start = time.perf_counter()
        answer = run()
        samples.append(time.perf_counter() - start)
    print(statistics.median_low(samples), answer)


@functools.cache
def matrix(program: str, real: Path, kind: str, scratch: str) -> str:
    """The file of a real or generated matrix, as it is prepared for this kind of job."""
    name = real.name.removesuffix(".mtx.gz")
    file = f"{scratch}/{kind}-{name}.npz"
    if not real.exists():
        subprocess.run([program, "generate", file, name], check=True)
    a = scipy.io.mmread(real) if real.exists() else scipy.sparse.load_npz(file)
    a = prepared(kind, scipy.sparse.csr_array(a)).tocsr()
    a.sort_indices()
    scipy.sparse.save_npz(file, a, compressed=False)
    return file


def measured(command: list[str], threads: str) -> list[float]:
    limits = {f"{pool}_NUM_THREADS": threads for pool in ("OMP", "MKL", "OPENBLAS")}
    line = subprocess.check_output(command, env=os.environ | limits)
    return [float(word) for word in line.split()]


def compare(options: argparse.Namespace, job: str, name: str, scratch: str) -> None:
    kind = "graph" if CASES[job] is GRAPHS else job
    file = matrix(options.program, options.folder / f"{name}.mtx.gz", kind, scratch)
    for threads in options.threads:
        devices = [
            threads,
            *["vulkan"] * (options.gpu and threads == options.threads[-1]),
        ]
        commands = [[sys.executable, __file__, "peer", job, file]]
        commands += [[options.program, job, file, device] for device in devices]
        rounds = [
            [measured(it, threads) for it in commands] for _ in range(options.rounds)
        ]
        (theirs, expected), *own = np.median(rounds, axis=0)
        for device, (ours, answer) in zip(devices, own, strict=True):
            # For multigrid the answers are counts of iterations, and each library has checked its own.
            is_right = job == "multigrid" or np.isclose(answer, expected, rtol=1e-9)
            assert is_right, (answer, expected)
            times = f"{ours * 1e3:.3g} | {theirs * 1e3:.3g} | {theirs / ours:.2f}"
            answers = f"{answer:.0f}, {expected:.0f}"
            print(f"| {job} | {name} | {device} | {times} | {answers} |", flush=True)


def main() -> None:
    if sys.argv[1] == "peer":
        return time_peer(*sys.argv[2:])
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("--folder", type=Path, default="../shared/matrices")
    parser.add_argument("--jobs", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--matrices", nargs="+")
    parser.add_argument("--threads", nargs="+", default=["1", "2"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--gpu", action="store_true", help="also time Vulkan, against the last threads"
    )
    options = parser.parse_args()
    print("| Job | Matrix | Threads | tilewise, ms | Peer, ms | Ratio | Answers |")
    with tempfile.TemporaryDirectory() as folder:
        for job in options.jobs:
            for name in options.matrices or CASES[job]:
                compare(options, job, name, folder)


if __name__ == "__main__":
    main()
