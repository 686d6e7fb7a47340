import copy
import pickle
import runpy
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from operands import as_dense, assert_same, dense, random_csr, sizes, sparse

import tilewise
from tilewise import _dense_result, _sparse_result

REAL = [np.dtype(name) for name in ("f4", "f8", "i4", "i8")]


def check(a, b):
    before = pickle.dumps((a, b))
    found = tilewise.matmul(a, b)
    assert pickle.dumps((a, b)) == before
    if getattr(a, "format", None) == getattr(b, "format", None) == "dia":
        # SciPy's own kernel fails on a matrix that has no diagonal.
        return assert_same(found, (a.tocsr() @ b.tocsr()).todia())
    expected = copy.deepcopy(a) @ copy.deepcopy(b)
    if np.isscalar(expected) and a.ndim + b.ndim == 3:
        # SciPy's COO drops the axis of a result with one element, unlike its other formats.
        expected = np.array([expected])
    assert_same(found, expected)


def batches(**limits):
    return mutually_broadcastable_shapes(
        signature=np.matmul.signature, max_dims=2, **limits
    )


@given(st.data(), batches(min_side=0, max_side=5))
def test_dense_products_are_numpys(data, shapes):
    check(*(data.draw(dense(shape)) for shape in shapes.input_shapes))


@given(st.data(), sizes, sizes, sizes, st.booleans())
def test_sparse_and_dense_products_are_scipys(data, m, n, k, is_vector):
    a = data.draw(sparse((m, k)))
    check(a, data.draw(dense((k,) if is_vector else (k, n))))
    check(data.draw(dense((m,) if is_vector else (n, m))), a)


@given(st.data(), sizes, sizes, sizes)
def test_sparse_products_are_scipys(data, m, n, k):
    check(data.draw(sparse((m, k))), data.draw(sparse((k, n))))


@given(st.data(), st.integers(1, 5), st.integers(1, 5))
def test_sparse_vectors_multiply_on_either_side(data, n, k):
    x = data.draw(sparse((k,), REAL))
    others = st.sampled_from([(k,), (k, n)]).flatmap(
        lambda it: dense(it, REAL) | sparse(it, REAL)
    )
    b = data.draw(others)
    for left, right in [(x, b), (b.T, x)]:
        found, expected = tilewise.matmul(left, right), as_dense(left) @ as_dense(right)
        assert found.dtype == expected.dtype
        np.testing.assert_array_equal(as_dense(found), expected, strict=True)


@pytest.mark.filterwarnings("ignore:the matrix subclass")
def test_numpys_matrix_class_is_kept_where_scipy_keeps_it():
    x = np.asmatrix([[1.0, 2.0], [3.0, 4.0]])
    for other in (np.eye(2), scipy.sparse.csr_matrix(x), scipy.sparse.csr_array(x)):
        check(x, other)
        check(other, x)


def test_lists_dlpack_and_memory_maps_are_operands(tmp_path):
    class Tensor:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = (
                array.__dlpack__,
                array.__dlpack_device__,
            )

    a = random_csr(20, 20, 0.3)
    expected = a @ a.toarray()
    for name in ("data", "indices", "indptr"):
        np.save(tmp_path / name, getattr(a, name))
        setattr(a, name, np.load(tmp_path / f"{name}.npy", mmap_mode="r"))
    np.save(tmp_path / "b", a.toarray())
    b = np.load(tmp_path / "b.npy", mmap_mode="r")
    for right in (b, b.tolist(), Tensor(a.toarray())):
        np.testing.assert_allclose(tilewise.matmul(a, right), expected)


def test_operands_are_not_copied_and_results_are_writable():
    a, x = random_csr(300, 50_000, 0.02), np.ones((50_000, 6))[:, ::2]
    tracemalloc.start()
    y, gram = tilewise.matmul(a, x), tilewise.matmul(a, a.T)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < min(a.indices.nbytes, x.nbytes, gram.data.nbytes)
    assert y.flags.owndata
    gram.data *= 2
    np.testing.assert_allclose(gram.toarray(), 2 * (a @ a.T).toarray())


def test_the_output_may_be_strided_or_an_operand():
    a, x = random_csr(80, 80, 0.3), np.arange(240.0).reshape(80, 3)
    expected, out = a @ x, np.full((3, 160), np.nan)[:, ::-2].T
    assert tilewise.matmul(a, x, out=out) is out
    np.testing.assert_allclose(out, expected)
    tilewise.matmul(a, x, out=x)
    np.testing.assert_allclose(x, expected)


def test_a_named_device_gives_the_same_product(device):
    a, x = random_csr(30, 30, 0.2, dtype=np.float32), np.ones(30, np.float32)
    np.testing.assert_allclose(tilewise.matmul(a, x, device=device), a @ x, rtol=1e-5)


@given(st.data(), sizes, st.integers(0, 70), sizes, st.integers(0, 5))
def test_top_n_keeps_the_largest_of_each_row(data, m, width, k, n):
    a, b = data.draw(sparse((m, k), REAL)), data.draw(sparse((k, width), REAL))
    whole = as_dense(a) @ as_dense(b)
    expected = np.zeros_like(whole)
    for row, kept in zip(whole, expected, strict=True):
        best = sorted(np.flatnonzero(row), key=lambda column: -row[column])[:n]
        kept[best] = row[best]
    found = tilewise.matmul(a, b, top_n=n)
    assert (found.format, found.nnz) == ("csr", np.count_nonzero(expected))
    np.testing.assert_array_equal(found.toarray(), expected, strict=True)


@given(st.data(), batches(max_side=4), st.integers(1, 12))
def test_long_products_are_cut_without_changing_them(data, shapes, n):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_dense_result, "_TINY", 0)
        patch.setattr(_dense_result, "DENSE_WORK", 3)
        patch.setattr(_dense_result, "SPARSE_WORK", 3)
        patch.setattr(_sparse_result, "BAND_WORK", 5)
        check(*(data.draw(dense(shape, REAL)) for shape in shapes.input_shapes))
        a, b, x = (data.draw(kind((n, n), REAL)) for kind in (sparse, sparse, dense))
        for pair in [(a, b), (a, x), (x, a)]:
            check(*pair)
        in_bands = tilewise.matmul(a, b, top_n=2)
    assert_same(in_bands, tilewise.matmul(a, b, top_n=2))


def test_the_example_finds_most_names(capsys):
    runpy.run_path(
        Path(__file__).parents[1] / "examples/match_names.py", run_name="__main__"
    )
    assert int(capsys.readouterr().out.split()[0]) > 1700
