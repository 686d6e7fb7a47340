import pickle

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from operands import as_dense, dense, either, random_csr
from scipy.sparse import linalg

import tilewise

TYPES = [np.dtype(name) for name in ("i2", "i8", "f4", "f8", "c16")]


@given(
    st.data(), st.integers(1, 8), st.integers(1, 8), st.sampled_from([(), (1,), (3,)])
)
def test_a_plan_multiplies_as_its_matrix_does(data, m, k, columns):
    a = data.draw(either((m, k), TYPES))
    op, model = tilewise.plan(a), as_dense(a)
    x, y = (
        data.draw(dense((k, *columns), TYPES)),
        data.draw(dense((m, *columns), TYPES)),
    )
    for product in (op.dot, op.__matmul__, op.dot):
        np.testing.assert_array_equal(product(x), model @ x, strict=True)
    np.testing.assert_array_equal(op.T @ y, model.T @ y, strict=True)
    np.testing.assert_array_equal(op.H @ y, model.conj().T @ y, strict=True)


def test_scipys_solvers_run_on_a_plan():
    half = random_csr(60, 60, 0.1)
    a, b = half + half.T + 20 * scipy.sparse.eye_array(60), np.arange(60.0)
    op = tilewise.plan(a)
    solutions = [linalg.cg(op, b, rtol=1e-12), linalg.gmres(op, b, rtol=1e-12)]
    for x, *_ in [*solutions, linalg.lsqr(op, b, atol=1e-14, btol=1e-14)]:
        np.testing.assert_allclose(a @ x, b, atol=1e-7)
    np.testing.assert_allclose(
        linalg.eigsh(op, 3)[0], np.linalg.eigvalsh(a.toarray())[-3:]
    )
    tall = half[:, :40]
    expected = np.linalg.svdvals(tall.toarray())[2::-1]
    np.testing.assert_allclose(linalg.svds(tilewise.plan(tall), 3)[1], expected)


def test_a_plan_keeps_its_matrix_until_it_is_updated(device):
    a, x = random_csr(9, 9, 0.4, dtype=np.float32), np.arange(9, dtype=np.float32)
    op, model = tilewise.plan(a, device), a.copy()
    a.indices[:], a.data[:] = 10**9, np.nan

    def check(op, model):
        np.testing.assert_allclose(op @ x, model @ x, rtol=1e-5)
        np.testing.assert_allclose(op.T @ x, model.T @ x, rtol=1e-5)

    check(op, model)
    op.update(2 * model)
    check(op, 2 * model)
    with pytest.raises(ValueError, match="other columns"):
        op.update(model.T)
    with pytest.raises(TypeError, match="float32"):
        op.update(model.astype(float))
    check(op, 2 * model)
    check(pickle.loads(pickle.dumps(op)), 2 * model)


def test_a_bad_matrix_is_refused_at_once():
    a = random_csr(4, 4, 0.9)
    a.indices[1] = 7
    with pytest.raises(ValueError, match="column 7"):
        tilewise.plan(a)
    with pytest.raises(ValueError, match="needs a matrix"):
        tilewise.plan(np.ones(3))
