"""Products of Dask arrays, with tilewise on each worker. It needs the extra `tilewise[dask]`."""

import functools
import itertools
import operator
from typing import Any

import dask.array
import numpy as np
import scipy.sparse
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

import tilewise
from tilewise._types import narrowed, types_of


def matmul(a: Any, b: Any, device: str = "auto", threads: int | None = None) -> Any:
    """`a @ b` for Dask matrices or vectors, whose chunks are NumPy's or SciPy's arrays.

    The result is lazy. It has the rows of chunks of `a` and the columns of chunks of `b`, and is
    sparse if both are. A task holds only a few chunks, so a matrix may be larger than any worker's
    memory. `device` and `threads` are as for `tilewise.matmul`, on each worker.
    """
    a, b = dask.array.asarray(a), dask.array.asarray(b)
    if not {a.ndim, b.ndim} <= {1, 2} or a.shape[-1] != b.shape[0]:
        raise ValueError(
            f"cannot multiply Dask arrays of shapes {a.shape} and {b.shape}"
        )
    inner = _common_chunks(a.chunks[-1], b.chunks[0])
    a, b = a.rechunk({a.ndim - 1: inner}), b.rechunk({0: inner})
    are_sparse = [scipy.sparse.issparse(x._meta) for x in (a, b)]
    dtype = types_of(a.dtype, b.dtype, any(are_sparse)).result

    name = f"tilewise-matmul-{tokenize(a, b, device, threads)}"
    multiply = functools.partial(_product, device=device, threads=threads)
    chunks, tasks = (*a.chunks[:-1], *b.chunks[1:]), dict[Any, Any]()
    for place in itertools.product(*(range(len(sizes)) for sizes in chunks)):
        row, column = place[: a.ndim - 1], place[a.ndim - 1 :]
        terms = [(f"term-{name}", *place, k) for k in range(len(inner))]
        for k, term in enumerate(terms):
            tasks[term] = (multiply, (a.name, *row, k), (b.name, k, *column))
        # Adding pairs in a tree lets each term be freed soon after it is made.
        while len(terms) > 1:
            total = (f"sum-{name}", *place, len(terms))
            tasks[total] = (_sum, *terms[:2])
            terms = [*terms[2:], total]
        tasks[(name, *place)] = (_finished, terms[0], dtype)

    meta = np.empty((0,) * len(chunks), dtype)
    if all(are_sparse) and len(chunks) == 2:
        meta = scipy.sparse.csr_array(meta)
    graph = HighLevelGraph.from_collections(name, tasks, dependencies=[a, b])
    return dask.array.Array(graph, name, chunks, meta=meta)


def _common_chunks(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    """The chunks that end wherever one of `a` or of `b` does, so that none has to be joined."""
    ends = sorted({*itertools.accumulate(a), *itertools.accumulate(b)})
    return tuple(map(operator.sub, ends, [0, *ends]))


def _product(a: Any, b: Any, device: str, threads: int | None) -> Any:
    """One term of a chunk. Integers are widened, since only the whole sum must fit their type."""
    if np.result_type(a.dtype, b.dtype).kind in "iu":
        a = a * np.ones((), np.int64) if a.dtype != np.uint64 else a
    elif a.dtype == np.float16:
        a = a.astype(np.float32)
    return tilewise.matmul(a, b, device=device, threads=threads)


def _sum(a: Any, b: Any) -> Any:
    with np.errstate(over="ignore"):
        total = a + b
    if total.dtype.kind in "iu":
        # A sum that has wrapped is 2^64 away from the one in floats.
        gap = abs(a * 1.0 + b * 1.0 - total * 1.0)
        if 0 not in gap.shape and gap.max() > 2.0**63:
            raise OverflowError(f"a sum overflows {total.dtype}")
    return total


def _finished(total: Any, dtype: Any) -> Any:
    if not scipy.sparse.issparse(total):
        return narrowed(np.asarray(total), dtype)
    if total.ndim == 1:
        return narrowed(total.toarray(), dtype)
    csr = total.tocsr()
    arrays = (narrowed(csr.data, dtype), csr.indices, csr.indptr)
    return scipy.sparse.csr_array(arrays, shape=csr.shape)
