"""Times ONNX Runtime or NumPy as `dense-peers time` times the other libraries.

The arguments are the library, the element type, the threads, the milliseconds for each shape, and
the shapes. It prints the median seconds for each shape, or `inf` if there is no right result.
"""

import math
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Call = Callable[[], object]

DTYPES = {
    "f32": "float32",
    "f64": "float64",
    "i8": "int8",
    "i32": "int32",
    "i64": "int64",
}
ROTATED_BYTES = 256 << 20
PERIOD = 65_521


def with_numpy(
    c: Array, a: Array, copies: list[Array], _threads: int
) -> Iterator[list[Call]]:
    yield [partial(np.matmul, a, b, out=c) for b in copies]


def with_onnxruntime(
    c: Array, a: Array, copies: list[Array], threads: int
) -> Iterator[list[Call]]:
    """Gives each way to multiply that might be the fastest. Both operands must be row-major."""
    if not (a.flags.c_contiguous and copies[0].flags.c_contiguous):
        return
    if a.dtype != np.int8:
        yield bound_calls(c, a, copies, threads)
        return
    # Its fast kernels want an unsigned A. Without VNNI they saturate unless B is unsigned too.
    yield bound_calls(c, unsigned(a), copies, threads)
    yield bound_calls(c, unsigned(a), [unsigned(b) for b in copies], threads)


def unsigned(x: Array) -> Array:
    """The same values with a zero point of 128."""
    return np.asarray(x.view(np.uint8) ^ 128)


def bound_calls(c: Array, a: Array, copies: list[Array], threads: int) -> list[Call]:
    """Both operands are inputs, so neither is packed beforehand."""
    onnx, runtime = import_module("onnx"), import_module("onnxruntime")
    helper, named = onnx.helper, {"a": a, "b": copies[0], "c": c}
    *inputs, output = (
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
        )
        for name, x in named.items()
    )
    zeros = [
        onnx.numpy_helper.from_array(np.array(128, np.uint8), f"{name}0")
        for name, x in named.items()
        if x.dtype == np.uint8
    ]
    operator = "MatMulInteger" if zeros else "MatMul"
    node = helper.make_node(operator, ["a", "b", *(zero.name for zero in zeros)], ["c"])
    graph = helper.make_graph([node], "product", inputs, [output], zeros)
    model = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8
    )
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    session = runtime.InferenceSession(model.SerializeToString(), options)
    calls: list[Call] = []
    for b in copies:
        binding = session.io_binding()
        binding.bind_cpu_input("a", a)
        binding.bind_cpu_input("b", b)
        binding.bind_output("c", "cpu", 0, c.dtype, c.shape, c.ctypes.data)
        calls.append(partial(run, session, binding, (a, b)))
    return calls


def run(session: Any, binding: Any, _kept_alive: object) -> None:
    session.run_with_iobinding(binding)


def random(dtype: str, length: int) -> Array:
    values = np.random.default_rng(length).random(PERIOD) - 0.5
    period = np.floor(256 * values) if dtype.startswith("int") else values
    return np.tile(period.astype(dtype), length // PERIOD + 1)


def matrices(values: Array, shape: tuple[int, int, int], is_transposed: bool) -> Array:
    batch, rows, columns = shape
    values = values[: math.prod(shape)]
    if is_transposed:
        return values.reshape(columns, rows).T
    return values.reshape(shape if batch > 1 else (rows, columns))


def parse(shape: str) -> tuple[int, int, int, int, str]:
    """The batch, m, n, k and the layouts."""
    sides, _, rest = shape.partition(":")
    m, n, k = map(int, sides.split("x"))
    return (int(rest), m, n, k, "nn") if rest.isdigit() else (1, m, n, k, rest or "nn")


def median(calls: list[Call], limit: float) -> float:
    """Takes the calls in turn."""
    samples: list[float] = []
    start = time.perf_counter()
    while time.perf_counter() - start < limit * 4 / 3:
        samples.append(timed(calls[(1 + len(samples)) % len(calls)]))
    return statistics.median_low(samples[len(samples) // 4 :])


def timed(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def is_right(c: Array, a: Array, b: Array) -> bool:
    """Checks the last few elements of the last row."""
    depth = a.shape[-1]
    columns = slice(-max(1, (1 << 17) // depth), None)
    if c.ndim == 3:
        c, a, b = c[-1], a[-1], b[-1]
    expected = (a[-1, :, None].astype(np.float64) * b[:, columns]).sum(axis=0)
    bound = 4 * depth * np.finfo(c.dtype).eps if c.dtype.kind == "f" else 0
    return bool(np.all(np.abs(c[-1, columns] - expected) <= bound))


def main() -> None:
    library, name, threads, milliseconds, names = sys.argv[1:]
    if threads == "1" and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    prepare = {"numpy": with_numpy, "onnxruntime": with_onnxruntime}[library]
    dtype, shapes = DTYPES[name], [parse(shape) for shape in names.split(",")]
    rotated = ROTATED_BYTES // np.dtype(dtype).itemsize
    a_values = random(dtype, max(batch * m * k for batch, m, _, k, _ in shapes))
    b_values = random(
        dtype, max(rotated, *(batch * k * n for batch, _, n, k, _ in shapes))
    )
    for batch, m, n, k, layouts in shapes:
        is_thin = m <= 32 and batch == 1 and k * n >= 1 << 22
        starts = range(0, max(1, rotated - k * n + 1) if is_thin else 1, k * n)
        a = matrices(a_values, (batch, m, k), layouts[0] == "t")
        copies = [
            matrices(b_values[start:], (batch, k, n), layouts[1] == "t")
            for start in starts
        ]
        c = matrices(
            np.zeros(batch * m * n, "int32" if name == "i8" else dtype),
            (batch, m, n),
            False,
        )
        fastest = math.inf
        for calls in prepare(c, a, copies, int(threads)):
            calls[0]()
            if is_right(c, a, copies[0]):
                fastest = min(fastest, median(calls, int(milliseconds) / 1000))
        print(fastest)


if __name__ == "__main__":
    main()
