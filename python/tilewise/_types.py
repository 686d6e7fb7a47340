"""The types in which a product is computed, given the type that `a @ b` would have."""

from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Type: TypeAlias = np.dtype[Any]


class Types(NamedTuple):
    factors: Type
    sums: Type
    result: Type


# The type of the factors and that of their sums, where they are not the result's.
_STAND_INS = {
    "bool": ("int8", "int32"),
    "int8": ("int8", "int32"),
    "uint8": ("int32", "int32"),
    "int16": ("int32", "int32"),
    "uint16": ("int32", "int32"),
    "uint32": ("int64", "int64"),
    "uint64": ("int64", "int64"),
}
_NATIVE = ("float16", "float32", "float64", "complex64", "complex128", "int32", "int64")


@cache
def types_of(a: Type, b: Type, is_sparse: bool) -> Types:
    for given in (a, b):
        if given.name not in _NATIVE and given.name not in _STAND_INS:
            raise TypeError(
                f"tilewise does not multiply {given}; convert it with `astype`"
            )
    result = np.result_type(a, b).newbyteorder("=")
    if is_sparse and result == np.float16:
        # As in SciPy, which has no half precision.
        result = np.dtype(np.float32)
    factors, sums = _STAND_INS.get(result.name, (result, result))
    return Types(np.dtype(factors), np.dtype(sums), result)


def check_factor(values: NDArray[Any], types: Types) -> None:
    """Refuses `uint64` values that `int64`, in which they are multiplied, does not hold."""
    if types.result == np.uint64 and values.size and int(values.max()) >= 2**63:
        raise OverflowError(
            f"{values.max()} is beyond int64, in which uint64 is multiplied"
        )


def narrowed(sums: NDArray[Any], result: Type) -> NDArray[Any]:
    """The sums in the result's type. An integer that does not fit it is an error."""
    if sums.dtype == result:
        return sums
    if result.kind in "iu" and sums.size:
        bounds = np.iinfo(result)
        for value in (int(sums.min()), int(sums.max())):
            if not bounds.min <= value <= bounds.max:
                raise OverflowError(
                    f"the result, {value}, overflows {result}; use a wider dtype"
                )
    return sums.astype(result)
