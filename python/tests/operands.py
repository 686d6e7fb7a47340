"""Strategies for operands. Their values are small integers, so every product is exact."""

import numpy as np
import scipy.sparse
from hypothesis import strategies as st

SPARSE_TYPES = [
    np.dtype(name)
    for name in "? i1 u1 i2 u2 i4 u4 i8 u8 f4 f8 c8 c16".split()  # noqa: SIM905
]
DENSE_TYPES = [*SPARSE_TYPES, np.dtype("f2"), np.dtype(">f8")]
FORMATS = ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"]
sizes = st.integers(0, 9)


def values(rng, shape, dtype):
    x = rng.integers(0 if dtype.kind in "bu" else -2, 3, shape) * (
        rng.random(shape) < 0.6
    )
    if dtype.kind == "c":
        x = x + 1j * x * rng.integers(-1, 2, shape)
    return np.asarray(x).astype(dtype)


def rngs():
    return st.integers(0, 2**32).map(np.random.default_rng)


@st.composite
def dense(draw, shape, dtypes=DENSE_TYPES):
    x = values(draw(rngs()), shape, draw(st.sampled_from(dtypes)))
    match draw(
        st.sampled_from(
            ["rows", "columns", "gaps", "backwards", "unaligned", "repeated"]
        )
    ):
        case "columns":
            x = np.asfortranarray(x)
        case "gaps":
            x = np.repeat(x, 2, axis=-1)[..., ::2]
        case "backwards":
            x = np.flip(np.flip(x).copy())
        case "unaligned":
            x = np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(shape)
        case "repeated" if x.size:
            x = np.broadcast_to(x[:1], shape)
    x.flags.writeable = False
    return x


@st.composite
def sparse(draw, shape, dtypes=SPARSE_TYPES):
    rng = draw(rngs())
    x = values(rng, shape, draw(st.sampled_from(dtypes)))
    name = draw(st.sampled_from(FORMATS if len(shape) == 2 else ["csr", "coo", "dok"]))
    family = draw(
        st.sampled_from(["array", "matrix"] if len(shape) == 2 else ["array"])
    )
    if 0 in shape and name in ("bsr", "dia"):
        name = "csr"
    matrix = getattr(scipy.sparse, f"{name}_{family}")(x)
    if name in ("csr", "csc", "bsr"):
        if draw(st.booleans()):
            untidy(matrix, rng)
        if draw(st.booleans()):
            matrix.indptr = matrix.indptr.astype(np.int64)
            matrix.indices = matrix.indices.astype(np.int64)
    return matrix


def untidy(matrix, rng):
    """Stores each entry twice, the second time as zero, and shuffles each row."""
    lanes = np.repeat(np.arange(len(matrix.indptr) - 1), np.diff(matrix.indptr))
    order = np.lexsort((rng.random(2 * len(lanes)), np.tile(lanes, 2)))
    matrix.indices = np.tile(matrix.indices, 2)[order]
    matrix.data = np.concatenate([matrix.data, np.zeros_like(matrix.data)])[order]
    matrix.indptr = 2 * matrix.indptr
    matrix.has_canonical_format = matrix.has_sorted_indices = False


def either(shape, dtypes=SPARSE_TYPES):
    return dense(shape, dtypes) | sparse(shape, dtypes)


def as_dense(x):
    return x.toarray() if scipy.sparse.issparse(x) else np.asarray(x)


def assert_same(found, expected):
    assert type(found) is type(expected)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(as_dense(found), as_dense(expected))


def random_csr(rows, columns, density, seed=0, dtype=np.float64):
    return scipy.sparse.random_array(
        (rows, columns), density=density, format="csr", rng=seed, dtype=dtype
    )
