"""Sparse triangular solves, and the incomplete factorisations that give their triangles."""

import copy
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import LinearOperator

from tilewise import _tilewise
from tilewise._array import Array, together
from tilewise._contexts import context_for
from tilewise._dense_result import new_result
from tilewise._operands import SPARSE_CLASSES, Dense, Sparse, accepted, compressed, lent
from tilewise._types import Type, types_of


def solve_triangular(
    a: Any,
    b: Any,
    lower: bool = True,
    unit_diagonal: bool = False,
    device: str = "auto",
    threads: int | None = None,
) -> Any:
    """The `x` for which `a @ x` is `b`, where only one triangle of `a` counts.

    Parameters
    ----------
    a
        A sparse square matrix. To solve with its transpose, pass `a.T` and the other triangle.
    b
        A dense vector, or a matrix with a right-hand side in each column. If it or `a` is from
        `asarray`, so is the result.
    lower, unit_diagonal
        Which triangle to read, and whether to take the diagonal to be all ones.
    device, threads
        As for `matmul`, except that "auto" is the CPU.

    Raises
    ------
    numpy.linalg.LinAlgError
        If a pivot is missing or zero. The message names its row.
    """
    if isinstance(a, Array) or isinstance(b, Array):
        if device != "auto" or threads is not None:
            raise TypeError("device and threads do not apply to arrays from `asarray`")
        left, right = together(a, b, is_quotient=True)
        x = left._context().solve_triangular(
            left._resident, right._resident, left.dtype, lower, unit_diagonal
        )
        return left._like(x)
    matrix, sides = _square(a), _dense(b)
    dtype = _quotient_type(a.dtype, sides.dtype)
    return context_for(device, threads).solve_triangular(
        matrix, sides, dtype, lower, unit_diagonal
    )


class TriangularPlan(LinearOperator):  # type: ignore[misc]
    """The inverse of a triangle, as a `LinearOperator`. `plan_triangular` makes one."""

    _context: _tilewise.Context
    _plans: dict[tuple[Type, bool], _tilewise.TriangularPlan]
    """By their type, and by whether they solve with the transpose."""

    def __init__(
        self,
        a: Any,
        lower: bool = True,
        unit_diagonal: bool = False,
        device: str = "auto",
        threads: int | None = None,
    ) -> None:
        host = a.to_host() if isinstance(a, Array) else a
        matrix = copy.deepcopy(_square(host))
        dtype = _quotient_type(host.dtype, host.dtype)
        self.__setstate__((matrix, dtype, (lower, unit_diagonal), (device, threads)))
        # The first plan is made now, so that a bad pivot is refused here.
        self._plan_for(dtype, False)

    def _plan_for(self, dtype: Type, is_transposed: bool) -> _tilewise.TriangularPlan:
        # The context changes with the limit on threads, and after a fork.
        if (context := context_for(*self._place)) is not self._context:
            self._context, self._plans = context, {}
        if (native := self._plans.get((dtype, is_transposed))) is None:
            lower, unit_diagonal = self._triangle
            native = self._plans[dtype, is_transposed] = _tilewise.TriangularPlan(
                context, self._matrix, dtype, lower, unit_diagonal, is_transposed
            )
        return native

    def _solve(self, given: Any, is_transposed: bool) -> Dense:
        b = _dense(given)
        dtype = _quotient_type(self.dtype, b.dtype)
        native = self._plan_for(dtype, is_transposed)
        x = new_result(self._context, b.shape, dtype)
        native.run(x, b, dtype)
        return x

    def _matvec(self, b: Any) -> Dense:
        return self._solve(b, False)

    def _rmatvec(self, b: Any) -> Dense:
        if self.dtype.kind == "c":
            return self._solve(b.conj(), True).conj()
        return self._solve(b, True)

    _matmat, _rmatmat = _matvec, _rmatvec

    def __getstate__(self) -> tuple[Any, ...]:
        return self._matrix, self.dtype, self._triangle, self._place

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._matrix, dtype, self._triangle, self._place = state
        super().__init__(dtype, self._matrix[1])
        self._context, self._plans = context_for(*self._place), {}


def plan_triangular(
    a: Any,
    lower: bool = True,
    unit_diagonal: bool = False,
    device: str = "auto",
    threads: int | None = None,
) -> TriangularPlan:
    """Prepares one triangle of `a` for many solves, as the `LinearOperator` of its inverse.

    `op @ b` is `solve_triangular(a, b)`, and `op.T` and `op.H` solve with the transposes. So for
    `op = plan_triangular(ic0(a))`, `op.H @ op` is a preconditioner for SciPy's `cg`.

    It keeps a copy of `a`. The arguments and errors are those of `solve_triangular`.
    """
    return TriangularPlan(a, lower, unit_diagonal, device, threads)


def ilu0(a: Any) -> Any:
    """The incomplete LU factorisation with no fill, as one CSR matrix with the pattern of `a`.

    U is its upper triangle. L is what lies below, with a unit diagonal.

    Raises
    ------
    numpy.linalg.LinAlgError
        If a pivot is missing or becomes zero. The message names its row.
    """
    return _factors(a, is_cholesky=False)


def ic0(a: Any) -> Any:
    """The lower factor of the incomplete Cholesky factorisation with no fill, in CSR.

    Only the lower triangle of `a` is read.

    Raises
    ------
    numpy.linalg.LinAlgError
        If a pivot is missing or is not positive. The message names its row.
    """
    return _factors(a, is_cholesky=True)


def _factors(a: Any, is_cholesky: bool) -> Any:
    matrix, dtype = _square(a), _quotient_type(a.dtype, a.dtype)
    arrays = context_for("cpu").incomplete_factors(matrix, dtype, is_cholesky)
    is_matrix = isinstance(a, scipy.sparse.spmatrix)
    kind = scipy.sparse.csr_matrix if is_matrix else scipy.sparse.csr_array
    return compressed(kind, a.shape, arrays)


def _square(a: Any) -> Sparse:
    if not isinstance(a, SPARSE_CLASSES):
        raise TypeError(
            f"expected one of SciPy's sparse arrays or matrices, not {type(a).__name__}"
        )
    if a.shape != (a.shape[0], a.shape[0]):
        raise ValueError(f"expected a square matrix, not shape {a.shape}")
    return lent(a)


def _dense(b: Any) -> Dense:
    if not isinstance(sides := accepted(b), np.ndarray):
        raise TypeError("the right-hand side must be dense; call `toarray` on it first")
    return sides


def _quotient_type(a: Type, b: Type) -> Type:
    result = types_of(a, b, True).result
    return result if result.kind in "fc" else np.dtype(np.float64)
