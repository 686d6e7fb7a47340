"""Between the objects that users have and the arrays that the native module takes.

SciPy's compiled routines trust a matrix's indices, and crash on bad ones. So nothing here calls
them before the native module has checked those.
"""

from typing import Any, TypeAlias

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

Dense: TypeAlias = NDArray[Any]
Sparse: TypeAlias = tuple[str, tuple[int, int], Dense, Dense, Dense]
"""A format's name, the shape, two arrays of indices and the values."""
CsrArrays: TypeAlias = tuple[Dense, Dense, Dense]
"""The offsets, the indices and the values."""

SPARSE_CLASSES = (scipy.sparse.sparray, scipy.sparse.spmatrix)


def accepted(x: Any) -> Any:
    """`x` as one of NumPy's or SciPy's arrays, without a copy if it can lend its memory."""
    if type(x) is np.ndarray or isinstance(x, SPARSE_CLASSES):
        return x
    if isinstance(x, np.ma.MaskedArray):
        raise TypeError(
            "a product would ignore the mask; call `filled` on the masked array first"
        )
    if hasattr(x, "__dlpack__") and not isinstance(x, np.ndarray):
        try:
            return np.from_dlpack(x)
        except (BufferError, RuntimeError) as error:
            raise TypeError(
                f"NumPy cannot borrow this {type(x).__name__}: {error}"
            ) from error
    return np.asarray(x)


def lent(x: Any, is_left: bool = True) -> Sparse:
    """The arrays of a SciPy matrix. A vector becomes a row if `is_left`, or else a column."""
    if len(shape := x.shape) != 2:
        return _lent_vector(x, is_left)
    match name := x.format:
        case "csr" | "csc":
            return name, shape, x.indptr, x.indices, x.data
        case "bsr" if _is_sorted(x.indptr, x.indices):
            return "bsr", shape, x.indptr, x.indices, x.data
        case "dia" if x.data.shape[1:] == shape[1:] and np.all(np.diff(x.offsets) > 0):
            return "dia", shape, x.offsets, x.offsets, x.data
    triplets = x.tocoo(copy=False)
    rows, columns = triplets.coords
    return "coo", shape, rows, columns, triplets.data


def entries(x: Any, is_left: bool = True) -> Sparse:
    """`lent`, but the zeros that fill a diagonal are no entries, as for SciPy's conversions."""
    return lent(x.tocoo() if x.format == "dia" else x, is_left)


def positions(x: Any, dtype: np.dtype[Any], is_left: bool = True) -> Sparse:
    """`entries` with blank values of `dtype`, which spares converting the matrix's own."""
    name, shape, first, second, values = entries(x, is_left)
    return name, shape, first, second, np.zeros(values.shape, dtype)


def _lent_vector(x: Any, is_left: bool) -> Sparse:
    if len(x.shape) != 1:
        raise ValueError(f"a sparse operand has one or two axes, not {len(x.shape)}")
    if x.format == "csr":
        row: Sparse = ("csr", (1, x.shape[0]), x.indptr, x.indices, x.data)
    else:
        listed = x.tocoo(copy=False)
        (places,) = listed.coords
        row = ("coo", (1, x.shape[0]), np.zeros_like(places), places, listed.data)
    return row if is_left else transposed(row)


def _is_sorted(offsets: Dense, indices: Dense) -> bool:
    falls = np.flatnonzero(indices[1:] <= indices[:-1]) + 1
    return bool(np.isin(falls, offsets).all())


def transposed(x: Sparse) -> Sparse:
    """The transpose of a CSR, CSC or COO matrix, over the same arrays."""
    name, (rows, columns), first, second, values = x
    if name == "coo":
        return name, (columns, rows), second, first, values
    return {"csr": "csc", "csc": "csr"}[name], (columns, rows), first, second, values


def values_of(x: Dense | Sparse) -> Dense:
    return x[-1] if isinstance(x, tuple) else x


def compressed(kind: Any, shape: tuple[int, int], arrays: CsrArrays) -> Any:
    """One of SciPy's CSR or CSC classes over the arrays that the native module has returned."""
    offsets, indices, values = arrays
    if offsets.dtype == indices.dtype == np.uint32 and max(*shape, len(values)) < 2**31:
        offsets, indices = offsets.view(np.int32), indices.view(np.int32)
    else:
        offsets, indices = offsets.astype(np.int64), indices.astype(np.int64)
    matrix = kind((values, indices, offsets), shape=shape)
    matrix.has_canonical_format = True
    return matrix
