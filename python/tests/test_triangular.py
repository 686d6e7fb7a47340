"""Triangular solves and incomplete factorisations, against SciPy."""

import pickle

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg
from operands import random_csr

import tilewise


def dominant(order, dtype=np.float64):
    a = random_csr(order, order, 0.1, dtype=dtype)
    return (a + order * scipy.sparse.eye_array(order, dtype=dtype)).tocsr()


@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize("unit", [True, False])
@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_solves_agree_with_scipy(device, lower, unit, dtype):
    a, b = dominant(30, dtype), np.random.default_rng(0).random((30, 3), np.float32)
    op = pickle.loads(pickle.dumps(tilewise.plan_triangular(a, lower, unit, device)))
    for found, trans in [
        (tilewise.solve_triangular(a, b, lower, unit, device), "N"),
        (tilewise.solve_triangular(a.T, b, not lower, unit, device), "T"),
        (tilewise.solve_triangular(tilewise.asarray(a, device), b, lower, unit), "N"),
        (op @ b, "N"),
        (op.T @ b, "T"),
        (op.H @ b, "C"),
    ]:
        expected = scipy.linalg.solve_triangular(a.toarray(), b, trans, lower, unit)
        assert found.dtype == dtype
        np.testing.assert_allclose(np.asarray(found), expected, rtol=1e-4, atol=1e-5)


def test_integers_are_solved_in_float64():
    a = scipy.sparse.coo_matrix([[2, 0], [1, 4]])
    x = tilewise.solve_triangular(a, [1, 2])
    assert (x.dtype, list(x)) == (np.float64, [0.5, 0.375])


def test_incomplete_factors_precondition_scipys_solvers():
    line = scipy.sparse.diags_array(
        [-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(40, 40)
    )
    a, b = scipy.sparse.kronsum(line, line, format="csr"), np.ones(1600)

    def iterations(preconditioner):
        steps = []
        _, status = scipy.sparse.linalg.cg(
            a, b, M=preconditioner, callback=steps.append
        )
        assert status == 0
        return len(steps)

    inverse, lu = tilewise.plan_triangular(tilewise.ic0(a)), tilewise.ilu0(a)
    forward = tilewise.plan_triangular(lu, unit_diagonal=True)
    backward = tilewise.plan_triangular(lu, lower=False)
    # For a symmetric matrix the two factorisations are the same but for scaling.
    np.testing.assert_allclose(inverse.H @ inverse @ b, backward @ forward @ b)
    assert 2 * iterations(inverse.H @ inverse) < iterations(None)


def test_bad_operands_are_refused():
    gap, b = scipy.sparse.csr_array(np.diag([1.0, 0.0, 1.0])), np.ones(3)
    for refuse in (tilewise.plan_triangular, tilewise.ilu0, tilewise.ic0):
        with pytest.raises(np.linalg.LinAlgError, match="row 1 has no pivot"):
            refuse(gap)
        with pytest.raises(ValueError, match="square"):
            refuse(gap[:2])
        with pytest.raises(TypeError, match="sparse"):
            refuse(np.eye(3))
    with pytest.raises(np.linalg.LinAlgError, match="row 0 is not positive"):
        tilewise.ic0(-dominant(3))
    with pytest.raises(ValueError, match="right-hand side of 3 rows"):
        tilewise.solve_triangular(dominant(3), b[:2])
    with pytest.raises(TypeError, match="dense"):
        tilewise.solve_triangular(dominant(3), gap)
