"""`matmul`, which finds out what kind of product it has been given."""

from typing import Any

import numpy as np
import scipy.sparse

from tilewise._array import Array, product_of_arrays
from tilewise._contexts import context_for
from tilewise._dense_result import dense_product, small_product
from tilewise._operands import SPARSE_CLASSES, accepted
from tilewise._semiring import semiring_product, semiring_product_of_arrays
from tilewise._sparse_result import sparse_product

_CSR = {scipy.sparse.csr_array, scipy.sparse.csr_matrix}


def matmul(
    a: Any,
    b: Any,
    out: Any = None,
    device: str = "auto",
    threads: int | None = None,
    precision: str = "exact",
    semiring: str = "plus_times",
    mask: Any = None,
    complement: bool = False,
    top_n: int | None = None,
) -> Any:
    """`a @ b`, with the type, shape and dtype that NumPy or SciPy would give it.

    Parameters
    ----------
    a, b
        NumPy arrays, SciPy's sparse arrays or matrices, CPU tensors that offer DLPack, or arrays
        from `asarray`. They are not changed. If either is from `asarray`, so is the result.
    out
        A NumPy array with the shape and dtype of a dense result, to write it to.
    device
        "auto", "cpu", "vulkan" or "vulkan:N". "auto" takes a GPU only for a product that is large
        enough to repay the copies.
    threads
        By default, the limit of threadpoolctl or OMP_NUM_THREADS, or else one for each core.
    precision
        How a GPU may multiply float32, float64 and complex numbers: "exact", "split" or "half".
        "int8" also lets any device round what is multiplied by quantised weights.
    semiring
        How terms are summed and made: "plus_times", "plus_pair", "min_plus", "max_plus",
        "max_times", "max_min", "min_second" or "or_and". Any but the first needs a sparse factor.
        A sparse result is CSR, and a dense one holds the sum's identity where no term arose.
    mask, complement
        Compute only the positions at which the sparse `mask` stores an entry, whatever its value,
        or with `complement` only the others. The factors and the result are as for a semiring.
    top_n
        Keep only this many of the largest entries in each row of a product of sparse matrices.
        The result is CSR and holds no zeros, and the whole product is never formed.

    Raises
    ------
    ValueError, TypeError
        If a shape, an index, a dtype or an option is wrong.
    OverflowError
        If an integer result does not fit its dtype, where NumPy would wrap.
    MemoryError
        If the result is too large.
    """
    is_ordinary = semiring == "plus_times" and mask is None
    if complement and mask is None:
        raise TypeError("complement needs a mask")
    if not is_ordinary and top_n is not None:
        raise TypeError("top_n takes neither a semiring nor a mask")
    if (
        type(a) in _CSR
        and type(b) is np.ndarray
        and out is None
        and top_n is None
        and is_ordinary
    ):
        c = small_product(context_for(device, threads), a, b, precision)
        if c is not None:
            return c
    if isinstance(a, Array) or isinstance(b, Array):
        if (
            out is not None
            or top_n is not None
            or device != "auto"
            or threads is not None
        ):
            raise TypeError(
                "out, device, threads and top_n do not apply to arrays from `asarray`"
            )
        if not is_ordinary:
            return semiring_product_of_arrays(a, b, semiring, mask, complement)
        return product_of_arrays(a, b, precision)
    left, right, context = accepted(a), accepted(b), context_for(device, threads)
    if not is_ordinary:
        return semiring_product(context, left, right, out, semiring, mask, complement)
    if isinstance(left, SPARSE_CLASSES) and isinstance(right, SPARSE_CLASSES):
        if out is not None:
            raise TypeError("`out` takes a dense result, and this one is sparse")
        return sparse_product(context, left, right, precision, top_n)
    if top_n is not None:
        raise TypeError("top_n needs two sparse factors")
    c = dense_product(context, left, right, out, precision)
    if out is None and (isinstance(a, np.matrix) or isinstance(b, np.matrix)):
        return np.asmatrix(c) if _keeps_matrix(a, b) else c
    return c


def _keeps_matrix(a: Any, b: Any) -> bool:
    """SciPy's sparse arrays, unlike its matrices, turn a `numpy.matrix` into an array."""
    return not any(isinstance(x, SPARSE_CLASSES[0]) for x in (a, b))
