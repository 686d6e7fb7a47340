"""What a transformer does between its products.

Each function takes floats. An `Array` stays on its device, and any other array gives NumPy's.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tilewise._array import Array, asarray


def softmax(x: Any, causal: bool = False) -> Any:
    """The softmax along the last axis.

    With `causal`, the last row of a matrix sees every column, and each row before it one fewer.
    """
    function = "causal_softmax" if causal else "softmax"
    return _applied(x, lambda x: _normalized(function, x, 0.0))


def layer_norm(x: Any, gain: Any, bias: Any, epsilon: float = 1e-5) -> Any:
    """`gain * (x - mean) / sqrt(variance + epsilon) + bias`, along the last axis."""
    return _applied(
        x,
        lambda x: _normalized("layer_norm", x, epsilon) * _row(gain, x) + _row(bias, x),
    )


def rms_norm(x: Any, gain: Any, epsilon: float = 1e-5) -> Any:
    """`gain * x / sqrt(mean(x**2) + epsilon)`, along the last axis."""
    return _applied(x, lambda x: _normalized("rms_norm", x, epsilon) * _row(gain, x))


def silu(x: Any) -> Any:
    """`x / (1 + exp(-x))`."""
    return _applied(x, lambda x: x._like(x._context().map("silu", [x._resident])))


def gelu_tanh(x: Any) -> Any:
    """GELU, by the approximation with tanh that GPT-2 uses."""
    return _applied(x, lambda x: x._like(x._context().map("gelu_tanh", [x._resident])))


def _applied(x: Any, function: Callable[[Array], Array]) -> Any:
    if isinstance(x, Array):
        return function(x._decoded())
    return function(asarray(x, "cpu")).to_host()


def _normalized(function: str, x: Array, epsilon: float) -> Array:
    return x._like(x._context().normalize(function, x._resident, epsilon))


def _row(given: Any, x: Array) -> Any:
    """A gain or a bias in the type of `x`. Another shape might broadcast to a wrong result."""
    row = given if isinstance(given, Array) else np.asarray(given)
    if row.shape != x.shape[-1:]:
        raise ValueError(f"a gain or a bias has shape {x.shape[-1:]}, not {row.shape}")
    return row.astype(x.dtype)
