"""Products of two sparse host operands."""

import itertools
import operator
from typing import Any

import numpy as np
import scipy.sparse

from tilewise._dense_result import product_shape
from tilewise._operands import CsrArrays, Sparse, compressed, lent, transposed
from tilewise._tilewise import Context
from tilewise._types import Type, Types, check_factor, narrowed, types_of

# Python handles Ctrl-C only between native calls, so a long product is made a band of rows at a
# time. A band gives each thread about this many multiplications, which take a second or so.
BAND_WORK = 4 * 10**8

# A band's result takes at most one of this many shares of the memory, which is kept free for it.
_SHARES = 8


def sparse_product(
    context: Context, a: Any, b: Any, precision: str, top_n: int | None
) -> Any:
    """`a @ b` for two of SciPy's sparse arrays or matrices."""
    if top_n is not None and operator.index(top_n) < 0:
        raise ValueError(f"top_n must not be negative, as {top_n} is")
    left, right = lent(a, True), lent(b, False)
    shape, types = product_shape(a.shape, b.shape), types_of(a.dtype, b.dtype, True)
    check_factor(left[-1], types)
    check_factor(right[-1], types)
    size, name = (left[1][0], right[1][1]), "csr"
    if a.format == "csc" and top_n is None:
        # The result is CSC, which is the CSR form of the product of the transposes.
        if right[0] not in ("csr", "csc", "coo"):
            right = _in_csr(context, right, types.factors)
        left, right, name = transposed(right), transposed(left), "csc"

    n = None if top_n is None else min(top_n, size[1])
    offsets, indices, sums = _in_bands(context, left, right, types, precision, n)
    family = (
        "matrix"
        if isinstance(a, scipy.sparse.spmatrix) and len(shape) == 2
        else "array"
    )
    kind = getattr(scipy.sparse, f"{name}_{family}")
    c = compressed(kind, size, (offsets, indices, narrowed(sums, types.result)))
    if len(shape) < 2:
        return c.tocoo().reshape(shape) if shape else c.toarray()[0, 0]
    return c if top_n is not None else _in_scipys_format(c, a, b)


def _in_scipys_format(c: Any, a: Any, b: Any) -> Any:
    if a.format == "bsr":
        return c.tobsr(
            blocksize=(a.blocksize[0], b.blocksize[1] if b.format == "bsr" else 1)
        )
    return c.todia() if a.format == b.format == "dia" else c


def _in_csr(context: Context, x: Sparse, dtype: Type) -> Sparse:
    offsets, indices, values = context.to_csr(x, dtype)
    if max(x[1][1], len(values)) < 2**31:
        offsets, indices = offsets.view(np.int32), indices.view(np.int32)
    return "csr", x[1], offsets, indices, values


def _in_bands(
    context: Context, a: Sparse, b: Sparse, types: Types, precision: str, n: int | None
) -> CsrArrays:
    """The product, or the `n` largest entries of its rows."""

    def multiply(a: Sparse, b: Sparse) -> CsrArrays:
        return context.sparse_product(a, b, dtype, precision, n)

    dtype, entry_bytes = types.factors, 4 + types.sums.itemsize
    share = context.memory // _SHARES
    most = min(BAND_WORK * context.threads, 1 + share // entry_bytes)
    entries = a[-1].size + b[-1].size
    # CSR would take far more memory than a hypersparse factor does.
    if a[-1].size * b[-1].size <= most or max(a[1]) > 16 * entries:
        return multiply(a, b)
    a, b = (x if x[0] == "csr" else _in_csr(context, x, dtype) for x in (a, b))
    if a[-1].size * int(np.diff(b[2]).max(initial=0)) <= most:
        return multiply(a, b)
    edges = _edges(a, b, most)
    if len(edges) <= 2:
        return multiply(a, b)

    # Check and sort both once, and not for each band.
    a, b = _in_csr(context, a, dtype), _in_csr(context, b, dtype)
    _, (_, depth), offsets, indices, values = a
    if n is None:
        _check_room(context, _fewest_entries(a, b) * entry_bytes)
    bands, held = [], 0
    for top, bottom in itertools.pairwise(edges):
        span, starts = slice(offsets[top], offsets[bottom]), offsets[top : bottom + 1]
        band = (
            "csr",
            (bottom - top, depth),
            starts - starts[0],
            indices[span],
            values[span],
        )
        _check_room(context, held + share)
        bands.append(multiply(band, b))
        held += sum(array.nbytes for array in bands[-1])
    return _stacked(bands)


def _check_room(context: Context, needed: int) -> None:
    if needed > context.memory:
        raise MemoryError(
            f"the product needs at least {needed} bytes, and {context.memory} are available"
        )


def _fewest_entries(a: Sparse, b: Sparse) -> int:
    """A row of the product is no shorter than any row of `b` that it uses, such as the first."""
    offsets, indices = a[2:4]
    firsts = indices[offsets[:-1][np.diff(offsets) > 0]]
    return int(np.diff(b[2])[firsts].sum(dtype=np.int64))


def _edges(a: Sparse, b: Sparse, most: int) -> list[int]:
    """The rows of `a` that cut it into bands of about `most` multiplications.

    Both are CSR. Their indices are not checked yet, so a wrong one must only give a poor cut.
    """
    (rows, _), offsets, indices = a[1:4]
    # A sample is enough, and takes no time beside the product.
    step = 1 + len(indices) // 100_000
    work = (
        np.cumsum(np.diff(b[2]).take(indices[::step], mode="clip"), dtype=np.float64)
        * step
    )
    count = min(int(work[-1] // most), rows) if len(work) else 0
    entries = (
        np.searchsorted(work, work[-1:] * np.arange(1, count + 1) / (count + 1)) * step
    )
    return sorted({0, rows, *np.searchsorted(offsets, entries).clip(0, rows).tolist()})


def _stacked(bands: list[CsrArrays]) -> CsrArrays:
    """The bands one below another. Each is freed once it is copied, so the peak is one result."""
    count = sum(len(values) for _, _, values in bands)
    lengths = np.concatenate([[0], *(np.diff(offsets) for offsets, _, _ in bands)])
    offsets = np.cumsum(lengths, dtype=np.uint32 if count < 2**32 else np.int64)
    indices, values = (np.empty(count, array.dtype) for array in bands[0][1:])
    while bands:
        _, band_indices, band_values = bands.pop()
        span = slice(count - len(band_values), count)
        indices[span], values[span], count = band_indices, band_values, span.start
    return offsets, indices, values
