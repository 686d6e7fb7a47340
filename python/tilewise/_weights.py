"""Quantised weights. Each is an `Array` of float32 with a `format`, and a row for each output."""

import os
from typing import Any

import numpy as np

from tilewise import _tilewise
from tilewise._array import Array, asarray
from tilewise._operands import Dense

_DTYPES = {
    "f16": "float16",
    "f64": "float64",
    "i8": "int8",
    "i32": "int32",
    "i64": "int64",
}


def quantize(weights: Any, format: str, device: str = "cpu") -> Array:
    """Rounds each row of a matrix to "q8_0", "q4_0" or "per_channel" int8.

    The first two need rows of a multiple of 32 weights. A layer is then `x @ result.T`.
    """
    matrix = _matrix(weights)
    if matrix.dtype.kind not in "fiu":
        raise TypeError(f"weights are real numbers, not {matrix.dtype}")
    return _placed(_tilewise.quantized(matrix, format), device)


def per_channel(values: Any, scales: Any, device: str = "cpu") -> Array:
    """The weights that an int8 matrix stands for, if each row is multiplied by its scale."""
    matrix, factors = _matrix(values), np.asarray(scales, np.float32)
    if matrix.dtype != np.int8:
        raise TypeError(f"the values must be int8, not {matrix.dtype}")
    if factors.shape not in ((len(matrix),), (len(matrix), 1)):
        raise ValueError(
            f"{len(matrix)} rows need as many scales, not shape {factors.shape}"
        )
    return _placed(_tilewise.per_channel(matrix, factors, matrix.shape), device)


def read_gguf(path: str | os.PathLike[str], name: str, device: str = "cpu") -> Array:
    """One tensor of a GGUF file. A quantised or bfloat16 matrix stays as narrow as it is stored."""
    if not (file := os.fspath(path)).lower().endswith(".gguf"):
        raise ValueError(f"the name of a GGUF file ends in .gguf, unlike {file!r}")
    resident, dtype = _tilewise.read_gguf(f"{file}:{name}")
    return _placed(resident, device, _DTYPES.get(dtype, "float32"))


def _matrix(x: Any) -> Dense:
    if (matrix := np.asarray(x)).ndim != 2:
        raise ValueError(f"weights have two axes, not shape {matrix.shape}")
    return matrix


def _placed(resident: _tilewise.Resident, device: str, dtype: str = "float32") -> Array:
    return asarray(Array(resident, np.dtype(dtype), "cpu"), device)
