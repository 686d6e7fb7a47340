from collections.abc import Sequence
from typing import Any, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

_Dense: TypeAlias = NDArray[Any]
_Sparse: TypeAlias = tuple[str, tuple[int, int], _Dense, _Dense, _Dense]
_Operand: TypeAlias = _Dense | _Sparse | Resident
_Csr: TypeAlias = tuple[_Dense, _Dense, _Dense]
_Type: TypeAlias = np.dtype[Any]

VERSION: str

def devices() -> list[tuple[str, str, str, int]]: ...

@final
class Context:
    def __new__(cls, device: str, threads: int) -> Context: ...
    @property
    def threads(self) -> int: ...
    @property
    def memory(self) -> int: ...
    def matmul_into(
        self, out: _Dense, a: _Operand, b: _Operand, dtype: _Type, precision: str
    ) -> None: ...
    def sparse_product(
        self, a: _Sparse, b: _Sparse, dtype: _Type, precision: str, top_n: int | None
    ) -> _Csr: ...
    def semiring_product(
        self,
        a: _Operand,
        b: _Operand,
        dtype: _Type,
        semiring: str,
        mask: tuple[_Operand, bool] | None,
    ) -> Any: ...
    def solve_triangular(
        self,
        a: _Operand,
        b: _Operand,
        dtype: _Type,
        is_lower: bool,
        has_unit_diagonal: bool,
    ) -> Any: ...
    def incomplete_factors(
        self, a: _Sparse, dtype: _Type, is_cholesky: bool
    ) -> _Csr: ...
    def to_csr(self, x: _Sparse, dtype: _Type) -> _Csr: ...
    def upload(self, x: _Operand, dtype: _Type) -> Resident: ...
    def download(self, x: Resident) -> _Dense | _Csr: ...
    def matmul(self, a: Resident, b: Resident, precision: str) -> Resident: ...
    def map(self, function: str, inputs: Sequence[Resident]) -> Resident: ...
    def scaled(self, x: Resident, factor: Resident) -> Resident: ...

@final
class Plan:
    def __new__(
        cls,
        context: Context,
        a: _Operand,
        dtype: _Type,
        is_transposed: bool,
        shape: Sequence[int],
    ) -> Plan: ...
    def run(self, out: _Dense, x: _Dense, dtype: _Type) -> None: ...
    def update(self, a: _Operand, dtype: _Type) -> None: ...

@final
class TriangularPlan:
    def __new__(
        cls,
        context: Context,
        a: _Sparse,
        dtype: _Type,
        is_lower: bool,
        has_unit_diagonal: bool,
        is_transposed: bool,
    ) -> TriangularPlan: ...
    def run(self, out: _Dense, b: _Dense, dtype: _Type) -> None: ...

@final
class Resident:
    @property
    def shape(self) -> list[int]: ...
    @property
    def is_sparse(self) -> bool: ...
    def sliced(self, axis: int, start: int, stop: int, step: int) -> Resident: ...
    def selected(self, axis: int, index: int) -> Resident: ...
    def with_new_axis(self, axis: int) -> Resident: ...
    def transposed(self) -> Resident: ...
