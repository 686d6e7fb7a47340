"""A matrix that is prepared once for many products."""

import copy
import threading
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator

from tilewise import _tilewise
from tilewise._array import Array
from tilewise._contexts import context_for
from tilewise._dense_result import new_result
from tilewise._operands import Dense, Sparse, accepted, lent, values_of
from tilewise._types import Type, check_factor, narrowed, types_of


class _Use(NamedTuple):
    """What a native plan is made for."""

    dtype: Type
    is_transposed: bool
    is_vector: bool


class Plan(LinearOperator):  # type: ignore[misc]
    """A `scipy.sparse.linalg.LinearOperator` that tilewise computes. `plan` makes one."""

    def __init__(
        self, a: Any, device: str = "auto", threads: int | None = None
    ) -> None:
        self._device, self._threads = device, threads
        self._matrix, shape, dtype = _copy_of(a)
        super().__init__(dtype, shape)
        self._start_afresh()
        # The first plan is made now, so that a bad matrix is refused here.
        self._plan_for(_Use(self._own_type(), False, True), shape[1:])

    def update(self, a: Any) -> None:
        """Takes the values of a matrix with the same shape, dtype and pattern.

        That is faster than making a new plan. If `a` is refused, the plan keeps its old values.
        """
        matrix, shape, dtype = _copy_of(a)
        if dtype != self.dtype or isinstance(matrix, tuple) != isinstance(
            self._matrix, tuple
        ):
            kind = "sparse" if isinstance(self._matrix, tuple) else "dense"
            raise TypeError(
                f"the plan takes the values of a {kind} matrix of {self.dtype}"
            )
        if shape != self.shape:
            raise ValueError(f"the plan's shape is {self.shape}, not {shape}")
        self._plan_for(_Use(self._own_type(), False, True), shape[1:])
        with self._lock:
            for use, native in self._plans.items():
                native.update(matrix, use.dtype)
            self._matrix = matrix

    def _own_type(self) -> Type:
        return types_of(self.dtype, self.dtype, isinstance(self._matrix, tuple)).factors

    def _start_afresh(self) -> None:
        self._context = context_for(self._device, self._threads)
        self._for_vectors: _tilewise.Plan | None = None
        self._plans: dict[_Use, _tilewise.Plan] = {}
        self._lock = threading.Lock()

    def _plan_for(self, use: _Use, shape: tuple[int, ...]) -> _tilewise.Plan:
        # The context changes with the limit on threads, and after a fork.
        if context_for(self._device, self._threads) is not self._context:
            self._start_afresh()
        if (native := self._plans.get(use)) is None:
            with self._lock:
                native = self._plans[use] = _tilewise.Plan(
                    self._context, self._matrix, use.dtype, use.is_transposed, shape
                )
        return native

    def _multiply(self, given: Any, is_transposed: bool) -> Dense:
        x = accepted(given)
        x = x if isinstance(x, np.ndarray) else x.toarray()
        types = types_of(self.dtype, x.dtype, isinstance(self._matrix, tuple))
        if types.result == np.uint64:
            check_factor(values_of(self._matrix), types)
            check_factor(x, types)
        use = _Use(types.factors, is_transposed, x.shape[1:] in ((), (1,)))
        native = self._plan_for(use, x.shape)
        y = new_result(
            self._context, (self.shape[is_transposed], *x.shape[1:]), types.sums
        )
        native.run(y, x, types.factors)
        if use == (self.dtype, False, True) and types.sums == self.dtype:
            self._for_vectors = native
        return narrowed(y, types.result)

    def matvec(self, x: Any) -> Any:
        """The matrix times a vector."""
        y = self._usual_product(x)
        return super().matvec(x) if y is None else y

    def __matmul__(self, x: Any) -> Any:
        y = self._usual_product(x)
        return super().__matmul__(x) if y is None else y

    def _usual_product(self, x: Any) -> Dense | None:
        """Repeats a product with a vector of the plan's own dtype, or gives `None` for any other.

        It skips `LinearOperator`'s checks, which take as long as a product of 10,000 entries.
        """
        native, (rows, columns) = self._for_vectors, self.shape
        if (
            native is None
            or type(x) is not np.ndarray
            or (x.shape, x.dtype) != ((columns,), self.dtype)
            or context_for(self._device, self._threads) is not self._context
        ):
            return None
        y = np.empty(rows, self.dtype)
        native.run(y, x, self.dtype)
        return y

    def _matvec(self, x: Any) -> Dense:
        return self._multiply(x, False)

    def _rmatvec(self, x: Any) -> Dense:
        if self.dtype.kind == "c":
            return self._multiply(x.conj(), True).conj()
        return self._multiply(x, True)

    _matmat, _rmatmat = _matvec, _rmatvec

    def __getstate__(self) -> tuple[Any, ...]:
        return self._matrix, self.shape, self.dtype, self._device, self._threads

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._matrix, shape, dtype, self._device, self._threads = state
        super().__init__(dtype, shape)
        self._start_afresh()


def plan(a: Any, device: str = "auto", threads: int | None = None) -> Plan:
    """Prepares a dense or sparse matrix for many products, as a `LinearOperator`.

    SciPy's solvers take the result in place of `a`, and `op @ x`, `op.T @ y` and `op.H @ y` work.
    It keeps a copy of `a`, so later changes to `a` have no effect; see `Plan.update`.

    With `device="auto"` the plan is on the CPU. On a GPU the matrix stays there, and each vector is
    copied there and back. `threads` is as for `matmul`.
    """
    return Plan(a, device, threads)


def _copy_of(given: Any) -> tuple[Dense | Sparse, tuple[int, int], Type]:
    a = given.to_host() if isinstance(given, Array) else accepted(given)
    if len(a.shape) != 2:
        raise ValueError(f"a plan needs a matrix, not shape {a.shape}")
    return copy.deepcopy(a if isinstance(a, np.ndarray) else lent(a)), a.shape, a.dtype
