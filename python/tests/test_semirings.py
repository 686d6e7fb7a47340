"""Products over semirings and under masks, against a dense model and SciPy's graph routines."""

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.csgraph
from hypothesis import given
from hypothesis import strategies as st
from operands import as_dense, either, random_csr, sizes, sparse

import tilewise

FLOATS = [np.dtype("f4"), np.dtype("f8")]
SEMIRINGS = {
    "plus_times": (0, np.add, np.multiply),
    "plus_pair": (0, np.add, lambda a, b: np.ones_like(a + b)),
    "min_plus": (np.inf, np.minimum, np.add),
    "max_plus": (-np.inf, np.maximum, np.add),
    "max_times": (-np.inf, np.maximum, np.multiply),
    "max_min": (-np.inf, np.maximum, np.minimum),
    "min_second": (np.inf, np.minimum, lambda a, b: b + 0 * a),
    "or_and": (0, np.maximum, lambda a, b: 1.0 * (a * b != 0)),
}


def stored(x):
    positions = np.full(x.shape, not scipy.sparse.issparse(x))
    if scipy.sparse.issparse(x):
        positions[x.tocoo().coords] = True
    return positions


@given(st.data(), sizes, sizes, sizes, st.sampled_from(list(SEMIRINGS)), st.booleans())
def test_every_semiring_and_mask_agrees_with_the_model(data, m, k, n, name, complement):
    a = data.draw(either((m, k), FLOATS))
    b = data.draw((either if scipy.sparse.issparse(a) else sparse)((k, n), FLOATS))
    mask = data.draw(sparse((m, n)))
    c = tilewise.matmul(a, b, semiring=name, mask=mask, complement=complement)

    identity, add, multiply = SEMIRINGS[name]
    wanted = stored(mask) != complement
    arises = stored(a)[:, :, None] & stored(b)[None] & wanted[:, None]
    terms = multiply(as_dense(a)[:, :, None], as_dense(b)[None])
    expected = add.reduce(terms, axis=1, where=arises, initial=identity)
    if scipy.sparse.issparse(c):
        np.testing.assert_array_equal(stored(c), arises.any(axis=1))
        expected = np.where(stored(c), expected, 0)
    assert c.dtype == np.result_type(a.dtype, b.dtype)
    np.testing.assert_array_equal(as_dense(c), expected)


def test_distances_and_levels_are_those_of_csgraph(device):
    graph = random_csr(200, 200, 0.02, dtype=np.float32)
    expected = scipy.sparse.csgraph.dijkstra(graph, indices=0)
    edges = tilewise.asarray(graph, device)
    distances = np.where(np.arange(200) == 0, 0, np.inf).astype(np.float32)
    for _ in range(30):
        step = tilewise.matmul(distances, edges, semiring="min_plus")
        distances = np.minimum(distances, np.asarray(step))
    np.testing.assert_allclose(distances, expected, rtol=1e-5)

    hops = scipy.sparse.csgraph.dijkstra(graph, indices=0, unweighted=True)
    seen = frontier = scipy.sparse.coo_array(np.float32(hops == 0))
    for level in range(1, 20):
        frontier = tilewise.matmul(
            frontier,
            graph,
            device=device,
            semiring="or_and",
            mask=seen,
            complement=True,
        )
        np.testing.assert_array_equal(frontier.toarray(), hops == level)
        seen = seen + frontier


def test_booleans_are_counted_and_narrow_integers_widened():
    lower = scipy.sparse.csr_array(np.tri(300, k=-1, dtype=bool))
    shared = tilewise.matmul(lower, lower.T, semiring="plus_pair", mask=lower)
    assert (shared.dtype, shared.sum()) == (np.int32, 300 * 299 * 298 // 6)
    assert tilewise.matmul(lower, lower, semiring="or_and").dtype == bool

    out = np.zeros(300, np.int32)
    x = np.full(300, 255, np.uint8)
    assert tilewise.matmul(lower, x, out, semiring="min_plus") is out
    assert list(out[:2]) == [2**31 - 1, 256]


def test_what_cannot_be_honoured_is_refused():
    a, x = random_csr(4, 4, 0.5), np.ones((4, 4))
    large = scipy.sparse.csr_array(np.full((1, 1), 2**30, np.int32))
    for error, match, operands, options in [
        (ValueError, "min_plus, max_plus", (a, a), {"semiring": "tropical"}),
        (ValueError, "a sparse factor", (x, x), {"semiring": "min_plus"}),
        (ValueError, "mask of shape 4×4", (a, a), {"mask": a[:3]}),
        (TypeError, "SciPy's sparse", (a, a), {"mask": x}),
        (TypeError, "needs a mask", (a, a), {"complement": True}),
        (TypeError, "top_n", (a, a), {"mask": a, "top_n": 1}),
        (TypeError, "not defined for c64", (a * 1j, a), {"mask": a}),
        (OverflowError, "overflows i32", (large, large), {"semiring": "max_plus"}),
    ]:
        with pytest.raises(error, match=match):
            tilewise.matmul(*operands, **options)
