"""SciPy's side of `cargo xtask bench files`.

write FILE KIND      writes about 100 MB of Matrix Market text
read FILE THREADS    prints the seconds that `mmread` takes
"""

import sys
import time

import numpy as np
import scipy.io
import scipy.sparse as sp
from scipy.io import _fast_matrix_market

ORDER = 300_000
ENTRIES = 3_000_000


def write(file: str, kind: str) -> None:
    """`kind` is `rows`, `columns` or `shuffled`, for the order, or `symmetric`."""
    random = np.random.default_rng(1)
    rows = np.sort(random.integers(ORDER, size=ENTRIES))
    columns = (rows + random.integers(-5000, 5000, size=ENTRIES)) % ORDER
    if kind == "symmetric":
        rows, columns = np.maximum(rows, columns), np.minimum(rows, columns)
    values, shape = random.standard_normal(ENTRIES), (ORDER, ORDER)
    entries = sp.coo_array((values, (rows, columns)), shape)
    entries = (entries.tocsr() if kind == "rows" else entries.tocsc()).tocoo()
    if kind == "shuffled":
        order = random.permutation(entries.nnz)
        places = (entries.row[order], entries.col[order])
        entries = sp.coo_array((entries.data[order], places), shape)
    symmetry = "symmetric" if kind == "symmetric" else "general"
    scipy.io.mmwrite(file, entries, symmetry=symmetry)


def read(file: str, threads: str) -> None:
    _fast_matrix_market.PARALLELISM = int(threads)
    start = time.perf_counter()
    entries = scipy.io.mmread(file)
    parsed = time.perf_counter()
    entries.tocsr()
    print(parsed - start, time.perf_counter() - start)


if __name__ == "__main__":
    {"write": write, "read": read}[sys.argv[1]](*sys.argv[2:])
