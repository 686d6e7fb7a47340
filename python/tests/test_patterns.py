"""A pattern gives what the matrix of its ones gives."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from operands import random_csr
from test_semirings import SEMIRINGS

import tilewise


def ones_on(a, dtype):
    return scipy.sparse.csr_array(
        (np.ones(a.nnz, dtype), a.indices, a.indptr), shape=a.shape
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
@pytest.mark.parametrize("semiring", SEMIRINGS)
def test_a_pattern_takes_the_dtype_of_the_other_factor(device, semiring, dtype):
    a = random_csr(30, 20, 0.2)
    edges, ones = tilewise.pattern(a, device), ones_on(a, dtype)
    x = np.arange(60, dtype=dtype).reshape(20, 3)
    pairs = [((edges, x), (ones, x)), ((x.T, edges.T), (x.T, ones.T))]
    for factors, plain in pairs:
        c = tilewise.matmul(*factors, semiring=semiring)
        assert c.dtype == np.asarray(c).dtype == dtype
        np.testing.assert_array_equal(c, tilewise.matmul(*plain, semiring=semiring))


def test_patterns_and_narrow_integers_are_counted_in_int32(device):
    lower = tilewise.pattern(np.tri(300, k=-1, dtype=bool), device)
    shared = tilewise.matmul(lower, lower.T, semiring="plus_pair", mask=lower)
    assert (shared.dtype, shared.to_host().sum()) == (np.int32, 300 * 299 * 298 // 6)
    for dtype in (bool, np.int8):
        degrees = np.asarray(lower @ np.ones(300, dtype))
        np.testing.assert_array_equal(
            degrees, np.arange(300, dtype=np.int32), strict=True
        )


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "lil"])
def test_a_stored_zero_is_an_entry_and_a_repeat_counts_once(device, format):
    a = scipy.sparse.coo_array(([0.0, 2.5, 2.5], ([0, 1, 1], [1, 0, 0])), shape=(2, 3))
    for source in (a.asformat(format), tilewise.asarray(a, device)):
        edges = tilewise.pattern(source, device)
        np.testing.assert_array_equal(edges, [[0, 1, 0], [1, 0, 0]])


def test_a_pattern_stays_one_until_it_is_given_values(device):
    a = random_csr(6, 6, 0.5)
    edges, ones = tilewise.pattern(a, device), ones_on(a, np.int32).toarray()
    moved = tilewise.asarray(tilewise.pattern(a, "cpu"), device)
    for same in (
        edges,
        edges.T.T,
        edges[:, :],
        moved,
        pickle.loads(pickle.dumps(edges)),
    ):
        assert (same.format, same.device) == ("pattern", device)
        np.testing.assert_array_equal(same, ones)

    weights = a.astype(np.float32)
    for result, expected in [
        (edges.astype(np.float32), ones.astype(np.float32)),
        (edges * 2, ones * 2),
        (edges / 2, ones / 2),
        (edges + weights, ones.astype(np.float32) + weights.toarray()),
    ]:
        assert result.format is None
        np.testing.assert_array_equal(np.asarray(result), expected, strict=True)

    with pytest.raises(ValueError, match="two axes"):
        tilewise.pattern(np.ones(3), device)


def test_every_route_finds_the_same_positions(device):
    filled = scipy.sparse.dia_array(([[1.0, 0, 1]], [0]), shape=(3, 3))
    for source in (filled, tilewise.asarray(filled, device), filled.toarray()):
        np.testing.assert_array_equal(
            tilewise.pattern(source, device), filled.toarray()
        )

    weights = np.tri(32, dtype=np.float32)
    edges = tilewise.pattern(tilewise.quantize(weights, "q8_0", device), device)
    np.testing.assert_array_equal(edges, weights)
    assert (edges * np.float16(2)).dtype == np.float32
