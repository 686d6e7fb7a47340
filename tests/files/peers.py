"""The side of the file tests that NumPy, SciPy and safetensors play.

write FOLDER             writes files of every kind, and prints what each holds
check CASES.json         reads the files that tilewise wrote, and compares
mmread OUT FOLDER...     saves SciPy's reading of each Matrix Market file
cg FILE                  prints the iterations of SciPy's conjugate gradients
"""

import itertools
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypedDict

import ml_dtypes
import numpy as np
import safetensors.numpy
import scipy.io
import scipy.sparse as sp
import scipy.sparse.linalg
from numpy.typing import NDArray

Array = NDArray[Any]

ELEMENT_TYPES = {
    "float16": "f16",
    "bfloat16": "bf16",
    "float32": "f32",
    "float64": "f64",
    "complex64": "c32",
    "complex128": "c64",
    "int8": "i8",
    "int32": "i32",
    "int64": "i64",
}
NUMPY_CODES = ["b1", "f2", "f4", "f8", "c8", "c16"] + [
    f"{sign}{size}" for sign in "iu" for size in (1, 2, 4, 8)
]


class Case(TypedDict):
    """A file and what it must hold; `peers.rs` has the same record."""

    file: str
    shape: list[int]
    format: str
    dtype: str
    bits: list[list[int]]


def describe(file: str, matrix: Any, dtype: str | None = None) -> Case:
    dense = matrix.toarray() if sp.issparse(matrix) else matrix
    parts = dense.astype(np.complex128).ravel().view(np.float64) + 0.0
    return Case(
        file=file,
        shape=list(dense.shape),
        format=matrix.format if sp.issparse(matrix) else "dense",
        dtype=dtype or ELEMENT_TYPES.get(dense.dtype.name, "f64"),
        bits=parts.view(np.uint64).reshape(-1, 2).tolist(),
    )


def sample(dtype: Any, shape: tuple[int, ...] = (4, 6)) -> Array:
    """Values of both signs where the type has them, about half of them zero."""
    random = np.random.default_rng(1)
    values: Array = random.uniform(-100, 100, shape) * (random.random(shape) < 0.5)
    kind = np.dtype(dtype).kind
    if kind == "c":
        values = values * (1 - 0.3j)
    return np.asarray(abs(values) if kind == "u" else values).astype(dtype)


def numpy_files(folder: Path) -> Iterator[Case]:
    for code, order, layout, version in itertools.product(
        NUMPY_CODES, "<>", "CF", (1, 2, 3)
    ):
        array = sample(order + code, (2, 3, 4))
        array = np.asfortranarray(array) if layout == "F" else array
        name = f"{code}-{ord(order)}-{layout}-{version}.npy"
        with (folder / name).open("wb") as file:
            np.lib.format.write_array(file, array, version=(version, 0))
        yield describe(name, array)
    for shape in [(), (5,), (0, 3), (300, 70)]:
        np.save(folder / f"{shape}.npy", sample("f4", shape))
        yield describe(f"{shape}.npy", sample("f4", shape))

    a, b = sample("f8"), sample("i2").T
    for save in (np.savez, np.savez_compressed):
        save(folder / f"{save.__name__}-one.npz", a)
        yield describe(f"{save.__name__}-one.npz", a)
        save(folder / f"{save.__name__}.npz", a=a, b=b)
        yield describe(f"{save.__name__}.npz:b", b)
    np.save(folder / "pickled.npy", np.array([{}]))
    np.savez(folder / "pickled.npz", np.array([{}]))


def sparse_matrices() -> Iterator[Any]:
    for kind, flavour, code in itertools.product(
        ("csr", "csc", "coo", "bsr", "dia"),
        ("array", "matrix"),
        ("f4", "c16", "i8", "b1"),
    ):
        yield getattr(sp, f"{kind}_{flavour}")(sample(code))
    yield sp.bsr_array(sample("f8"), blocksize=(2, 3))
    yield sp.csr_array((3, 0))
    # Unsorted and repeated indices, with 64 bits each.
    yield sp.csr_array(([10.0, 20.0, 30.0], np.array([2, 0, 2]), np.array([0, 3, 3])))
    yield sp.coo_array(([1.0, 2.0, 3.0], ([1, 0, 1], [2, 1, 2])))
    # Diagonals out of order, and shorter or longer than the matrix is wide.
    yield sp.dia_array((sample("f8", (3, 4)), [2, -1, 0]), shape=(4, 6))
    yield sp.dia_array((sample("f8", (3, 9)), [7, -2, 1]), shape=(4, 6))
    yield sp.csr_array(sample("f8", (9,)))
    yield sp.coo_array(sample("f8", (9,)))
    yield sp.coo_array(sample("f8", (2, 3, 4)))


def scipy_files(folder: Path) -> Iterator[Case]:
    for number, matrix in enumerate(sparse_matrices()):
        for compressed in (False, True):
            name = f"sparse-{number}-{compressed}.npz"
            sp.save_npz(folder / name, matrix, compressed=compressed)
            yield describe(name, matrix)
    # Early versions saved the format's name as a Unicode string.
    parts: dict[str, Any] = {**np.load(folder / "sparse-0-False.npz"), "format": "csr"}
    np.savez(folder / "early.npz", **parts)
    yield describe("early.npz", sp.load_npz(folder / "early.npz"))

    square = sample("c16", (5, 5))
    symmetries = [
        square,
        square + square.T,
        square - square.T,
        square + square.conj().T,
    ]
    arrays = [*symmetries, square.real, sample("i8"), sample("u8")]
    for number, matrix in enumerate([*arrays, *map(sp.coo_array, arrays)]):
        scipy.io.mmwrite(folder / f"{number}.mtx", matrix)
        yield describe(
            f"{number}.mtx", matrix, "c64" if matrix.dtype.kind == "c" else "f64"
        )


def saved_parts(folder: Path) -> Iterator[Case]:
    """The attributes of sparse arrays, as people pass them to `savez`."""
    attributes = ("data", "shape", "indices", "indptr", "row", "col", "offsets")
    for kind, prefix in itertools.product(
        ("csr", "csc", "coo", "bsr", "dia"), ("", "adj_", "adj.")
    ):
        matrix = getattr(sp, f"{kind}_array")(sample("f4"))
        parts: dict[str, Any] = {
            prefix + name: getattr(matrix, name)
            for name in attributes
            if hasattr(matrix, name)
        }
        name = f"parts-{kind}-{prefix}.npz"
        np.savez(folder / name, labels=np.arange(4), **parts)
        yield describe(f"{name}:adj" if prefix else name, matrix)


def byte_floats(folder: Path) -> Iterator[Case]:
    """Every finite or infinite value of each 8-bit float."""
    for kind in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu"):
        values = np.arange(256, dtype="u1").view(getattr(ml_dtypes, f"float8_{kind}"))
        values = values[~np.isnan(values)]
        name = f"{kind}.safetensors"
        safetensors.numpy.save_file({"w": values}, folder / name)
        yield describe(name, values, "bf16" if kind == "e8m0fnu" else "f16")


def safetensors_files(folder: Path) -> Iterator[Case]:
    tensors = {f"layer.{code}": sample(code) for code in NUMPY_CODES if code != "c16"}
    tensors["layer.bf16"] = sample(ml_dtypes.bfloat16, (2, 3, 4))
    unreadable = {"layer.deep": sample("f4", (1,) * 7)}
    path = folder / "model.safetensors"
    safetensors.numpy.save_file(tensors | unreadable, path, metadata={"format": "pt"})
    for name, tensor in tensors.items():
        yield describe(f"{path.name}:{name}", tensor)


def write(folder: Path) -> None:
    kinds = (numpy_files, scipy_files, saved_parts, byte_floats, safetensors_files)
    print(json.dumps([case for files in kinds for case in files(folder)]))


def load(path: Path, name: str, is_dense: bool) -> Any:
    if path.suffix == ".npy":
        return np.load(path)
    if path.suffix == ".npz":
        return np.load(path)[name or "arr_0"] if is_dense else sp.load_npz(path)
    if path.suffix == ".safetensors":
        return safetensors.numpy.load_file(path)[name or "tensor"]
    return scipy.io.mmread(path)


def check(listing: Path) -> None:
    cases: list[Case] = json.loads(listing.read_text())
    for case in cases:
        file, _, name = case["file"].partition(":")
        matrix = load(listing.parent / file, name, case["format"] == "dense")
        # Text has no element type, NumPy no bf16, and SciPy's sparse arrays no f16.
        is_widened = ".mtx" in file or (
            case["dtype"].endswith("f16") and matrix.dtype == "f4"
        )
        found = describe(case["file"], matrix, case["dtype"] if is_widened else None)
        assert found == case, f"{found} is not {case}"
    print(len(cases))


def mmread(output: Path, *folders: Path) -> None:
    for path in sorted(path for folder in folders for path in folder.glob("*.mtx*")):
        try:
            matrix = scipy.io.mmread(path)
        except ValueError:
            continue  # SciPy refuses vectors and some banners.
        copy = output / f"{path.name}.npz"
        if sp.issparse(matrix):
            sp.save_npz(copy, matrix, compressed=False)
        else:
            np.savez(copy, matrix)
        print(f"{path}\t{copy}")


def cg(path: Path) -> None:
    a = scipy.io.mmread(path).tocsr()
    b, jacobi = a @ np.ones(a.shape[0]), sp.diags_array(1 / a.diagonal())
    steps: list[Array] = []
    _, status = scipy.sparse.linalg.cg(a, b, rtol=1e-8, M=jacobi, callback=steps.append)
    assert status == 0
    print(len(steps))


if __name__ == "__main__":
    commands: dict[str, Any] = {f.__name__: f for f in (write, check, mmread, cg)}
    commands[sys.argv[1]](*map(Path, sys.argv[2:]))
