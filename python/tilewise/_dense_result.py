"""Products of host operands with a dense result."""

import math
from typing import Any

import numpy as np

from tilewise._operands import Dense, Sparse, lent, values_of
from tilewise._tilewise import Context
from tilewise._types import Type, check_factor, narrowed, types_of

# Python handles Ctrl-C only between native calls, so a long product is made of several. One call
# gives each thread at most this many multiplications, which take about half a second.
DENSE_WORK = 10**10
SPARSE_WORK = 10**9

# No smaller result is held against the memory limit, nor cut into blocks.
_TINY = 256


def small_product(context: Context, a: Any, b: Dense, precision: str) -> Dense | None:
    """A CSR matrix times an array of its own float dtype, or `None` for any other or larger product.

    This is the commonest call, and `dense_product`'s tests would take a third of its time.
    """
    values, size, shape = a.data, a.shape, b.shape
    dtype, width = b.dtype, shape[1] if len(shape) == 2 else 1
    if (
        values.dtype is not dtype
        or dtype.char not in "fdFD"
        or not dtype.isnative
        or not 0 < len(shape) <= len(size) == 2
        or shape[0] != size[1]
        or size[0] * width > _TINY
    ):
        return None
    c = np.empty(size[:1] + shape[1:], dtype)
    matrix = ("csr", size, a.indptr, a.indices, values)
    context.matmul_into(c, matrix, b, dtype, precision)
    return c


def dense_product(context: Context, a: Any, b: Any, out: Any, precision: str) -> Any:
    """`a @ b` for NumPy's or SciPy's arrays, of which at most one is sparse."""
    left = a if type(a) is np.ndarray else lent(a, True)
    right = b if type(b) is np.ndarray else lent(b, False)
    types = types_of(a.dtype, b.dtype, left is not a or right is not b)
    a_shape, b_shape = a.shape, b.shape
    shape = product_shape(a_shape, b_shape)
    is_direct = types.sums is types.result or types.sums == types.result
    if not is_direct:
        check_factor(values_of(left), types)
        check_factor(values_of(right), types)
    if out is not None:
        check_output(out, shape, types.result)
        is_direct = is_direct and out.flags.aligned and not _overlaps(out, left, right)
    c = out if out is not None and is_direct else new_result(context, shape, types.sums)

    # A sparse vector is lent as a matrix, whose axis of one element the output needs too.
    target = c
    if left is not a and len(a_shape) == 1:
        target = np.expand_dims(c, -1 if len(b_shape) == 1 else -2)
    elif right is not b and len(b_shape) == 1:
        target = c[..., None]
    if c.size <= _TINY:
        context.matmul_into(target, left, right, types.factors, precision)
    else:
        _in_blocks(context, target, left, right, types.factors, precision)

    if not is_direct:
        c = narrowed(c, types.result)
        if out is not None:
            out[...] = c
    return out if out is not None else c if shape else c[()]


def product_shape(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    if not a or not b or a[-1] != b[-2 if len(b) > 1 else 0]:
        raise ValueError(f"cannot multiply shape {a} by shape {b}")
    if len(b) == 1:
        return a[:-1]
    if len(b) == 2:
        return (*a[:-1], b[1])
    return (*np.broadcast_shapes(a[:-2], b[:-2]), *a[-2:-1], b[-1])


def new_result(context: Context, shape: tuple[int, ...], dtype: Type) -> Dense:
    """An uninitialised array. NumPy alone would not notice a container's memory limit."""
    if (size := math.prod(shape)) > _TINY and size * dtype.itemsize > context.memory:
        raise MemoryError(
            f"a result of shape {shape} takes {size * dtype.itemsize} bytes, "
            f"and {context.memory} are available"
        )
    return np.empty(shape, dtype)


def check_output(out: Any, shape: tuple[int, ...], dtype: Type) -> None:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"`out` must be a NumPy array, not {type(out).__name__}")
    if out.dtype != dtype:
        raise TypeError(f"`out` must have the result's dtype, {dtype}, not {out.dtype}")
    if out.shape != shape:
        raise ValueError(
            f"`out` must have the result's shape, {shape}, not {out.shape}"
        )
    if not out.flags.writeable:
        raise ValueError("`out` is read-only")


def _overlaps(out: Dense, *operands: Dense | Sparse) -> bool:
    arrays = (
        array for x in operands for array in (x[2:] if isinstance(x, tuple) else (x,))
    )
    return any(np.may_share_memory(out, array) for array in arrays)


def _in_blocks(
    context: Context,
    c: Dense,
    a: Dense | Sparse,
    b: Dense | Sparse,
    dtype: Type,
    precision: str,
) -> None:
    """Halves the longest axis of `c` along which the factors can be cut, until a part is short.

    No sum is cut, and no sparse factor.
    """
    if isinstance(a, tuple):
        work = a[-1].size * (c.size // max(a[1][0], 1)) / SPARSE_WORK
    elif isinstance(b, tuple):
        work = b[-1].size * (c.size // max(b[1][1], 1)) / SPARSE_WORK
    else:
        work = c.size * a.shape[-1] / DENSE_WORK
    if work <= 1 or work <= context.threads or not (cuts := _cuts(c, a, b)):
        context.matmul_into(c, a, b, dtype, precision)
        return
    axis, a_axis, b_axis = max(cuts, key=lambda cut: c.shape[cut[0]])
    for half in (slice(c.shape[axis] // 2), slice(c.shape[axis] // 2, None)):
        parts = (_part(a, a_axis, half), _part(b, b_axis, half))
        _in_blocks(context, _part(c, axis, half), *parts, dtype, precision)


def _cuts(c: Dense, a: Dense | Sparse, b: Dense | Sparse) -> list[tuple[int, int, int]]:
    """Each axis of `c` that can be cut, with that of `a` and of `b`, or 0 if one stays whole.

    Axes count from the last, which is -1.
    """
    a_shape, b_shape = (x[1] if isinstance(x, tuple) else x.shape for x in (a, b))
    has_rows, has_columns = len(a_shape) > 1, len(b_shape) > 1
    cuts = []
    if has_columns and not isinstance(b, tuple):
        cuts.append((-1, 0, -1))
    if has_rows and not isinstance(a, tuple):
        cuts.append((-1 - has_columns, -2, 0))
    for nth in range(1, c.ndim - has_rows - has_columns + 1):
        a_axis, b_axis = (
            -2 - nth if len(shape) >= 2 + nth and shape[-2 - nth] > 1 else 0
            for shape in (a_shape, b_shape)
        )
        cuts.append((-has_rows - has_columns - nth, a_axis, b_axis))
    return [cut for cut in cuts if c.shape[cut[0]] > 1]


def _part(x: Any, axis: int, half: slice) -> Any:
    return x[(..., half, *[slice(None)] * (-1 - axis))] if axis else x
