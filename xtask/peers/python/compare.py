"""`cargo xtask bench python`: single calls from Python, in turns with the peer's.

compare.py scipy THREADS [FOLDER]   the generated matrices, and the real ones in FOLDER
compare.py top THREADS              the top 10 of TF-IDF scores, against sparse-dot-topn
compare.py tiny                     calls on operands of 8 rows

Each line ends in the peer's median time over ours. Every result is checked.
"""

import runpy
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse
import tilewise

RNG = np.random.default_rng(1)
Call = Callable[[], Any]


def with_random_values(pattern: Any) -> Any:
    a = scipy.sparse.csr_array(pattern)
    a.sum_duplicates()
    arrays = (
        RNG.uniform(-1, 1, a.nnz),
        a.indices.astype(np.int32),
        a.indptr.astype(np.int32),
    )
    return scipy.sparse.csr_array(arrays, a.shape)


def of_edges(rows: Any, columns: Any, size: int) -> Any:
    return scipy.sparse.coo_array((np.ones(len(rows)), (rows, columns)), (size, size))


def rmat(scale: int) -> Any:
    rows, columns = np.zeros((2, 16 << scale), np.int32)
    for _ in range(scale):
        quadrant = np.searchsorted([0.57, 0.76, 0.95], RNG.random(len(rows)))
        rows, columns = 2 * rows + quadrant // 2, 2 * columns + quadrant % 2
    return of_edges(rows, columns, 1 << scale)


def generated(is_squared: bool) -> Iterator[tuple[str, Any]]:
    def line(side: int) -> Any:
        return scipy.sparse.diags_array(
            [1.0] * 3, offsets=[-1, 0, 1], shape=(side, side)
        )

    kron, kronsum = partial(scipy.sparse.kron, format="csr"), scipy.sparse.kronsum
    yield "stencil", kronsum(kronsum(line(100), line(100)), line(100))
    yield "fem", kron(kron(kron(line(24), line(24)), line(24)), np.ones((3, 3)))
    # The square of the larger graph would have billions of entries.
    yield "rmat", rmat(15 if is_squared else 18)
    yield (
        "uniform",
        of_edges(
            np.arange(16 << 18) // 16, RNG.integers(0, 1 << 18, 16 << 18), 1 << 18
        ),
    )
    yield "pruned", RNG.random((2048, 2048)) < 0.1


def matrices(folder: str | None, is_squared: bool) -> list[tuple[str, Any]]:
    files = sorted(Path(folder).glob("*.mtx.gz")) if folder else []
    read = (
        (file.name.removesuffix(".mtx.gz"), scipy.io.mmread(file)) for file in files
    )
    real = [(name, a) for name, a in read if a.dtype.kind != "c"]
    return [
        (name, with_random_values(a)) for name, a in (*real, *generated(is_squared))
    ]


def digest(c: Any) -> Any:
    """A few numbers that depend on every entry of a result."""
    return c if c.ndim == 1 else c @ np.cos(np.arange(c.shape[1]))


def compare(
    name: str, peer: Call, ours: Call, summary: Callable[[Any], Any] = digest
) -> float:
    times: tuple[list[float], list[float]] = ([], [])
    np.testing.assert_allclose(summary(ours()), summary(peer()), rtol=1e-4, atol=1e-8)
    while len(times[0]) < 3 or sum(times[0]) < 0.1:
        for call, samples in zip((peer, ours), times, strict=True):
            start = time.perf_counter()
            call()
            samples.append(time.perf_counter() - start)
    theirs, own = map(statistics.median, times)
    print(
        f"{name:<44}{theirs * 1e3:>12.4f} ms{own * 1e3:>12.4f} ms{theirs / own:>8.2f}",
        flush=True,
    )
    return theirs / own


def repeated(prepare: Call, x: Any) -> Any:
    operator = prepare()
    for _ in range(199):
        operator @ x
    return operator @ x


def against_scipy(threads: int, folder: str | None) -> None:
    ratios: dict[str, list[float]] = {}

    def record(job: str, name: str, peer: Call, ours: Call) -> None:
        ratios.setdefault(job.split(",")[0], []).append(
            compare(f"{job}: {name}", peer, ours)
        )

    def product(job: str, name: str, a: Any, b: Any) -> None:
        record(
            job,
            name,
            partial(a.__matmul__, b),
            partial(tilewise.matmul, a, b, threads=threads),
        )

    for name, a in matrices(folder, is_squared=False):
        x = RNG.random(a.shape[1])
        product("SpMV", name, a, x)
        for width in (16, 64):
            product(f"SpMM, {width} columns", name, a, RNG.random((a.shape[1], width)))
        peer, plan = (
            partial(scipy.sparse.csr_array, a),
            partial(tilewise.plan, a, threads=threads),
        )
        record(
            "A plan and 200 products",
            name,
            partial(repeated, peer, x),
            partial(repeated, plan, x),
        )
    for name, a in matrices(folder, is_squared=True):
        product("SpGEMM", name, a, a if a.shape[0] == a.shape[1] else a.T.tocsr())
    for job, found in ratios.items():
        print(
            f"{job}: mean {statistics.geometric_mean(found):.2f}, worst {min(found):.2f}"
        )


def against_sparse_dot_topn(threads: int) -> None:
    from sparse_dot_topn import sp_matmul_topn

    example = runpy.run_path(
        str(Path(__file__).parents[3] / "python/examples/match_names.py")
    )
    for dtype in (np.float32, np.float64):
        names = scipy.sparse.csr_matrix(
            example["tf_idf"](example["unicode_names"]()), dtype=dtype
        )
        a, b = names[::4], names.T.tocsr()
        compare(
            f"Top 10 of {a.shape[0]} by {b.shape[1]}, {a.dtype}",
            partial(sp_matmul_topn, a, b, top_n=10, n_threads=threads),
            partial(tilewise.matmul, a, b, top_n=10, threads=threads),
            # Of equal scores, each library may keep another.
            lambda c: c.sum(axis=1),
        )


def tiny() -> None:
    a = with_random_values(RNG.random((8, 8)) < 0.4)
    for name, b in [
        ("SpMV", RNG.random(8)),
        ("SpMM", RNG.random((8, 4))),
        ("SpGEMM", a),
    ]:
        compare(
            f"Tiny {name}", partial(a.__matmul__, b), partial(tilewise.matmul, a, b)
        )


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["scipy", threads, *folder]:
            against_scipy(int(threads), next(iter(folder), None))
        case ["top", threads]:
            against_sparse_dot_topn(int(threads))
        case ["tiny"]:
            tiny()
        case _:
            sys.exit(__doc__)
