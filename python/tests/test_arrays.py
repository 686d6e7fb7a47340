import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices
from operands import as_dense, random_csr

import tilewise

X = np.arange(1, 25, dtype=np.float32).reshape(6, 4)
A = random_csr(6, 6, 0.4, dtype=np.float32)


def assert_near(found, expected, device):
    assert isinstance(found, tilewise.Array)
    assert (found.device, found.shape, found.dtype) == (
        device,
        expected.shape,
        expected.dtype,
    )
    np.testing.assert_allclose(np.asarray(found), as_dense(expected), rtol=1e-5)


@given(st.data())
def test_indexing_is_numpys(device, data):
    host = X.reshape(2, 3, 4)
    key = data.draw(basic_indices(host.shape, allow_newaxis=True, max_dims=6))
    assert_near(tilewise.asarray(host, device)[key], host[key], device)
    assert_near(tilewise.asarray(host, device)[key].T, host[key].T, device)


@pytest.mark.parametrize(
    "expression",
    [
        "x.T @ x[:, 1]",
        "X[0] @ x.T",
        "(x + X) * 2 - x[0] / 4",
        "1 / abs(-x)",
        "x[::-2] - x[1::2]",
        "x.astype(np.int32) / 2",
        "a @ x[:, 0]",
        "x[:, 0] @ a.T",
        "A @ x[:, 0]",
        "a @ a",
        "(a + a.T) * 3 - a * 0.5",
        "2 * a * a",
        "a[1:4, ::2]",
    ],
)
def test_expressions_stay_on_the_device(device, expression):
    names = {"np": np, "X": X, "A": A}
    on_device = {"x": tilewise.asarray(X, device), "a": tilewise.asarray(A, device)}
    expected = eval(expression, names | {"x": X, "a": A})
    if expression.startswith("A @"):
        # SciPy reads any array on its right through `numpy.asarray`.
        expression = "tilewise.matmul(A, x[:, 0])"
    assert_near(
        eval(expression, names | on_device | {"tilewise": tilewise}), expected, device
    )


def test_a_sparse_quotient_keeps_its_precision(device):
    # SciPy's own would be float64.
    assert_near(tilewise.asarray(A, device) / 2, A * 0.5, device)


def test_arrays_can_be_pickled_and_read_as_numbers(device):
    for host in (X, A):
        assert_near(
            pickle.loads(pickle.dumps(tilewise.asarray(host, device))), host, device
        )
    assert float(tilewise.asarray(X, device)[1, 2]) == 7.0


def test_mistakes_raise_with_their_cause(device):
    x, a = tilewise.asarray(X, device), tilewise.asarray(A, device)
    for mistake, error, cause in [
        (lambda: x[6], IndexError, "range"),
        (lambda: x[0, 0, 0], IndexError, "too many"),
        (lambda: x[[1, 2]], TypeError, "only integers"),
        (lambda: x @ x, ValueError, "6×4 by shape 6×4"),
        (lambda: a + x[:, 0], TypeError, "not one of each"),
        (lambda: tilewise.asarray(X.astype(np.uint8), device), TypeError, "uint8"),
    ]:
        with pytest.raises(error, match=cause):
            mistake()
