import contextlib
import sys

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from operands import random_csr
from test_process import run

import tilewise

A, X = random_csr(4, 4, 0.9), np.ones(4)


def with_index(place, value):
    a = A.copy()
    a.indices[place] = value
    return a


@pytest.mark.parametrize(
    ("operands", "options", "error", "cause"),
    [
        ((A, np.ones(5)), {}, ValueError, r"shape \(4, 4\) by shape \(5,\)"),
        ((A, 2.0), {}, ValueError, r"by shape \(\)"),
        ((np.ones((1,) * 7), np.ones(1)), {}, ValueError, "rank 7"),
        ((with_index(3, 4), X), {}, ValueError, "column 4 at position 3 is outside"),
        ((with_index(0, -1), A), {}, ValueError, "position 0 is outside"),
        (
            (scipy.sparse.coo_array(np.ones((4, 4, 4))), X),
            {},
            ValueError,
            "one or two axes",
        ),
        ((A, X.astype(object)), {}, TypeError, "object"),
        ((A, ["a"] * 4), {}, TypeError, "does not multiply"),
        ((A, np.ma.array(X)), {}, TypeError, "mask"),
        ((A, X), {"device": "cuda"}, ValueError, "cuda"),
        ((A, X), {"device": "vulkan:99"}, RuntimeError, "vulkan:99"),
        ((A, X), {"threads": 0}, ValueError, "at least 1"),
        ((A, X), {"precision": "fast"}, ValueError, "exact"),
        ((A, X), {"top_n": 1}, TypeError, "two sparse"),
        ((A, A), {"top_n": -1}, ValueError, "negative"),
        ((A * 1j, A), {"top_n": 1}, TypeError, "largest"),
        ((A, A), {"out": X}, TypeError, "sparse"),
        ((A, X), {"out": np.ones(3)}, ValueError, "shape"),
        ((A, X), {"out": np.ones(4, int)}, TypeError, "float64"),
        ((A, X), {"out": np.broadcast_to(1.0, 4)}, ValueError, "read-only"),
        ((np.int8([100, 100]),) * 2, {}, OverflowError, "20000, overflows int8"),
        ((np.int64([2**62, 1]),) * 2, {}, OverflowError, "overflows i64"),
        ((np.uint64([2**63]),) * 2, {}, OverflowError, "beyond int64"),
        (
            (np.ones((10**7, 1)), np.ones((1, 10**7))),
            {},
            MemoryError,
            "800000000000000 bytes",
        ),
    ],
)
def test_bad_input_raises_with_its_cause(operands, options, error, cause):
    with pytest.raises(error, match=cause):
        tilewise.matmul(*operands, **options)


def test_too_large_a_sparse_result_is_a_memory_error():
    column = scipy.sparse.csr_array(np.ones((10**6, 1)))
    with pytest.raises(MemoryError, match="12000000000000 bytes"):
        tilewise.matmul(column, column.T)


@pytest.mark.skipif(sys.platform != "linux", reason="it sets Linux's limit on memory")
def test_a_sparse_result_that_grows_past_the_limit_is_a_memory_error():
    script = """
        import resource
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
        a = scipy.sparse.random_array((20_000, 20_000), density=0.01, format="csr", rng=0)
        try:
            tilewise.matmul(a, a, device="cpu")
        except MemoryError:
            print("refused")
    """
    assert run(script, OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="2") == ["refused"]


@given(st.data(), st.sampled_from(["csr", "csc", "coo", "bsr", "dia"]))
def test_no_damage_to_a_matrix_crashes_the_interpreter(data, name):
    a = random_csr(6, 6, 0.5).asformat(name)
    fields = {"coo": ["row", "col"], "dia": ["offsets"]}.get(
        name, ["indptr", "indices"]
    )
    field = data.draw(st.sampled_from([*fields, "data"]))
    array = getattr(a, field).copy()
    if field == "data" or data.draw(st.booleans()):
        array = array[: data.draw(st.integers(0, len(array)))]
    else:
        wrong = st.integers(-8, 40) | st.sampled_from([-(2**31), 2**31 - 1])
        array[data.draw(st.integers(0, len(array) - 1))] = data.draw(wrong)
    setattr(a, field, array)
    for product in (
        lambda: tilewise.matmul(a, np.ones(6)),
        lambda: tilewise.matmul(a, a),
    ):
        # Some damage leaves another valid matrix.
        with contextlib.suppress(ValueError):
            assert product().shape[0] == 6
