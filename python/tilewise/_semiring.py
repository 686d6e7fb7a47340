"""Products over a semiring or under a mask."""

from typing import Any

import numpy as np
import scipy.sparse

from tilewise._array import Array, together
from tilewise._dense_result import check_output, product_shape
from tilewise._operands import (
    SPARSE_CLASSES,
    Dense,
    Sparse,
    compressed,
    entries,
    positions,
    values_of,
)
from tilewise._tilewise import Context
from tilewise._types import Type, check_factor, narrowed, types_of


def semiring_product(
    context: Context,
    a: Any,
    b: Any,
    out: Any,
    semiring: str,
    mask: Any,
    complement: bool,
) -> Any:
    """The product of two of NumPy's or SciPy's arrays."""
    left, right = _lent(a, True), _lent(b, False)
    shape, types = product_shape(a.shape, b.shape), types_of(a.dtype, b.dtype, True)
    check_factor(values_of(left), types)
    check_factor(values_of(right), types)
    # A narrow type would hold neither a count of booleans nor the identity of a minimum.
    is_narrowed = semiring in ("plus_times", "or_and")
    dtype = types.result if is_narrowed else types.sums
    if out is not None:
        if isinstance(left, tuple) and isinstance(right, tuple):
            raise TypeError("`out` takes a dense result, and this one is sparse")
        check_output(out, shape, dtype)

    # The mask of a vector lies along the same axis as the vector does.
    is_row = a.ndim == 1
    pattern = (
        None if mask is None else (_pattern(mask, is_row, types.factors), complement)
    )
    c = context.semiring_product(left, right, types.factors, semiring, pattern)
    if not isinstance(c, tuple):
        c = narrowed(c, dtype).reshape(shape)
        if out is None:
            return c if shape else c[()]
        out[...] = c
        return out

    offsets, indices, sums = c
    is_matrix = isinstance(a, scipy.sparse.spmatrix) and len(shape) == 2
    kind = scipy.sparse.csr_matrix if is_matrix else scipy.sparse.csr_array
    size = (1 if is_row else a.shape[0], 1 if b.ndim == 1 else b.shape[1])
    c = compressed(kind, size, (offsets, indices, narrowed(sums, dtype)))
    return c if len(shape) == 2 else c.tocoo().reshape(shape or (1,))


def semiring_product_of_arrays(
    a: Any, b: Any, semiring: str, mask: Any, complement: bool
) -> Array:
    """The product of factors of which one at least is from `asarray`."""
    left, right = together(a, b, is_product=True)
    if isinstance(mask, Array) and mask.device != left.device:
        raise ValueError(
            f"the mask is on {mask.device} and the factors on {left.device}; "
            "move it with `asarray`"
        )
    if isinstance(mask, Array):
        mask = mask._resident
    elif mask is not None:
        mask = _pattern(mask, left.ndim == 1, left.dtype)
    c = left._context().semiring_product(
        left._resident,
        right._resident,
        left.dtype,
        semiring,
        None if mask is None else (mask, complement),
    )
    sums = {"float16": "float32", "int8": "int32"}.get(left.dtype.name, left.dtype.name)
    return Array(c, np.dtype(sums), left.device)


def _lent(x: Any, is_left: bool) -> Dense | Sparse:
    return x if isinstance(x, np.ndarray) else entries(x, is_left)


def _pattern(mask: Any, is_row: bool, dtype: Type) -> Sparse:
    if not isinstance(mask, SPARSE_CLASSES):
        raise TypeError(
            "a mask is one of SciPy's sparse arrays or matrices, or beside factors from "
            f"`asarray` one from there, and not {type(mask).__name__}"
        )
    return positions(mask, dtype, is_row)
