"""SciPy's sparse products and NumPy's dense ones, on every core and any Vulkan GPU.

>>> import numpy as np, scipy.sparse, tilewise
>>> tilewise.matmul(scipy.sparse.eye_array(2, format="csr"), np.array([3.0, 4.0]))
array([3., 4.])
"""

from tilewise._array import Array, asarray, pattern
from tilewise._contexts import Device, devices
from tilewise._layers import gelu_tanh, layer_norm, rms_norm, silu, softmax
from tilewise._matmul import matmul
from tilewise._plan import Plan, plan
from tilewise._tilewise import VERSION
from tilewise._triangular import (
    TriangularPlan,
    ic0,
    ilu0,
    plan_triangular,
    solve_triangular,
)
from tilewise._weights import per_channel, quantize, read_gguf

__version__ = VERSION
__all__ = [
    "Array",
    "Device",
    "Plan",
    "TriangularPlan",
    "asarray",
    "devices",
    "gelu_tanh",
    "ic0",
    "ilu0",
    "layer_norm",
    "matmul",
    "pattern",
    "per_channel",
    "plan",
    "plan_triangular",
    "quantize",
    "read_gguf",
    "rms_norm",
    "silu",
    "softmax",
    "solve_triangular",
]
