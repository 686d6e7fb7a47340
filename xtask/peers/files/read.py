"""SciPy's side of `cargo xtask bench files`.

write FILE KIND      writes about 100 MB of Matrix Market text, or ten million edges
read FILE THREADS    prints the seconds to parse it, and to have it in CSR
"""

import sys
import time

import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse as sp
from scipy.io import _fast_matrix_market

ORDER = 300_000
ENTRIES = 3_000_000
VERTICES = 1_000_000
EDGES = 10_000_000


def write_edges(file: str, is_weighted: bool) -> None:
    """Sorted by source with tabs, as SNAP's are, or shuffled and weighted with commas."""
    random = np.random.default_rng(1)
    sources, targets = random.integers(VERTICES, size=(2, EDGES))
    if is_weighted:
        edges = pd.DataFrame({0: sources, 1: targets, 2: random.random(EDGES).round(6)})
    else:
        edges = pd.DataFrame({0: np.sort(sources), 1: targets})
    edges.to_csv(file, sep=separator(file), header=False, index=False)


def read_edges(file: str) -> sp.coo_array:
    edges = pd.read_csv(file, sep=separator(file), header=None)
    sources, targets = edges[0].to_numpy(), edges[1].to_numpy()
    weights = edges[2].to_numpy() if 2 in edges else np.ones(len(edges))
    order = max(sources.max(), targets.max()) + 1
    return sp.coo_array((weights, (sources, targets)), (order, order))


def separator(file: str) -> str:
    return "," if file.endswith(".csv") else "\t"


def write(file: str, kind: str) -> None:
    """`kind` is the order of the entries, or `symmetric`, `edges` or `weighted`."""
    if kind in ("edges", "weighted"):
        return write_edges(file, kind == "weighted")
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
    entries = scipy.io.mmread(file) if file.endswith(".mtx") else read_edges(file)
    parsed = time.perf_counter()
    entries.tocsr()
    print(parsed - start, time.perf_counter() - start)


if __name__ == "__main__":
    {"write": write, "read": read}[sys.argv[1]](*sys.argv[2:])
