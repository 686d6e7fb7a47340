"""SciPy's side of `cargo xtask bench sparse`. The file layout is described in src/operands.rs.

with_scipy.py convert MATRIX.mtx.gz FILE   keep the pattern, with random values
with_scipy.py time PRODUCT FILE            print the median seconds of a checked product
"""

import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
from scipy.linalg import blas
from scipy.sparse import _sparsetools


def convert(source: str, target: str) -> None:
    import scipy.io

    a = scipy.sparse.csr_array(scipy.io.mmread(source))
    a.sum_duplicates()
    with open(target, "wb") as file:
        np.array([*a.shape, a.nnz], np.uint64).tofile(file)
        a.indptr.astype(np.uint32).tofile(file)
        a.indices.astype(np.uint32).tofile(file)
        np.random.default_rng(1).uniform(-1, 1, a.nnz).tofile(file)


def read(path: str) -> Any:
    with open(path, "rb") as file:
        rows, cols, nnz = map(int, np.fromfile(file, np.uint64, 3))
        offsets = np.fromfile(file, np.int32, rows + 1)
        indices = np.fromfile(file, np.int32, nnz)
        values = np.fromfile(file, np.float64, nnz)
    return scipy.sparse.csr_array((values, indices, offsets), (rows, cols))


def median(call: Callable[[], Any]) -> tuple[float, Any]:
    """The same sampling as `median` in src/main.rs."""
    start = time.perf_counter()
    result = call()
    first = time.perf_counter() - start
    calls = int(1e-4 / first) + 1
    samples: list[float] = []
    begin = time.perf_counter()
    while (start := time.perf_counter()) - begin < (0.2 if len(samples) < 3 else 0.04):
        for _ in range(calls):
            result = None
            result = call()
        samples.append((time.perf_counter() - start) / calls)
    return statistics.median_low(samples), result


def solve(a: Any, steps: int) -> float:
    """The same job and check as in src/solver.rs."""
    b = np.random.default_rng(2).uniform(-1, 1, a.shape[0])

    def job() -> Any:
        x, r, p = np.zeros_like(b), b.copy(), b.copy()
        rho = r @ r
        for _ in range(steps):
            q = a @ p
            alpha = rho / (p @ q)
            x, r = blas.daxpy(p, x, a=alpha), blas.daxpy(q, r, a=-alpha)
            rho, previous = r @ r, rho
            p *= rho / previous
            p += r
        return x, r

    seconds, (x, r) = median(job)
    if not (x @ (b + r) > 0 and np.allclose(b - a @ x, r, 0, 1e-6)):
        sys.exit("the result is wrong")
    return seconds


def measure(name: str, path: str) -> float:
    a, rng = read(path), np.random.default_rng(2)
    product, _, call = name.partition("-")
    if product.startswith("cg"):
        return solve(a, int(product.removeprefix("cg")))
    if call == "transposed":
        a = a.T
    rows, depth = a.shape
    if product == "spgemm":
        b = a.copy() if rows == depth else a.T.tocsr()

        def multiply() -> Any:
            c = a @ b
            c.sort_indices()
            return c
    else:
        # The routines behind `@`, without its checks and its new output each time.
        columns = 1 if product == "spmv" else int(product.removeprefix("spmm"))
        b, out = rng.random((depth, columns)), np.ones((rows, columns))
        arrays = (a.indptr, a.indices, a.data, b.ravel(), out.ravel())

        def multiply() -> Any:
            out.fill(0)
            if call == "transposed":
                _sparsetools.csc_matvec(rows, depth, *arrays)
            elif columns == 1:
                _sparsetools.csr_matvec(rows, depth, *arrays)
            else:
                _sparsetools.csr_matvecs(rows, depth, columns, *arrays)
            return out

    seconds, c = median(multiply)
    x = rng.random(b.shape[1])
    expected = a @ (b @ x)
    if not np.allclose(c @ x, expected, 0, 1e-11 * np.abs(expected).max()):
        sys.exit("the result is wrong")
    return seconds


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["convert", source, target]:
            convert(source, target)
        case ["time", product, path]:
            if sys.platform == "linux":
                os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
            print(measure(product, path))
        case _:
            sys.exit(__doc__)
