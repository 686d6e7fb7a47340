"""Times `x·Wᵀ` in ggml as the Rust program does in tilewise, with the arguments that that takes.

Their place for the precision holds the folder of ggml's libraries instead.
"""

import ctypes
import itertools
import statistics
import sys
import time
from ctypes import POINTER, c_bool, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import gguf
import numpy as np

ROTATED_BYTES = 256 << 20
DURATION = 0.06
MOST_PRODUCTS = 64
F32, F32_SUMS, WEIGHTS_USAGE = 0, 10, 1


class Parameters(ctypes.Structure):
    _fields_ = [("size", c_size_t), ("memory", c_void_p), ("no_alloc", c_bool)]


class Ggml:
    """One backend. Every whole number is passed, and returned, in a full register."""

    def __init__(self, folder: Path, device: str) -> None:
        name = "vulkan" if device == "vulkan" else "cpu"
        for part in ("base", name):
            file = next(folder.glob(f"libggml-{part}.so*"))
            self.library = ctypes.CDLL(str(file), ctypes.RTLD_GLOBAL)
        self.backend = self(
            "backend_vk_init" if name == "vulkan" else "backend_cpu_init", 0
        )
        self.device = self("backend_get_device", self.backend)
        self.usual = self("backend_get_default_buffer_type", self.backend)
        self.kinds = [self.usual]
        is_new = hasattr(self.library, "ggml_prec_set_acc")
        self.set_precision = "prec_set_acc" if is_new else "mul_mat_set_prec"
        if name == "cpu":
            self("backend_cpu_set_n_threads", self.backend, int(device))
            self.kinds[:0] = self.repacking_kinds()

    def __call__(self, name: str, *arguments: Any) -> Any:
        function = getattr(self.library, f"ggml_{name}")
        function.restype = c_void_p
        return function(
            *(c_void_p(it) if isinstance(it, int) else it for it in arguments)
        )

    def repacking_kinds(self) -> list[int]:
        """The kinds of buffer that lay weights out for AMX, or interleave them, in llama.cpp's order."""
        registry = self("backend_dev_backend_reg", self.device)
        name = b"ggml_backend_dev_get_extra_bufts"
        address = self("backend_reg_get_proc_address", registry, name)
        kinds = ctypes.CFUNCTYPE(POINTER(c_void_p), c_void_p)(address)(self.device)
        return list(kinds[: next(nth for nth in range(8) if not kinds[nth])])

    def context(self) -> Any:
        return self("init", Parameters(1 << 22, None, True))

    def weights(self, stored: Any, copies: int) -> tuple[list[int], int]:
        """Copies in the first kind of buffer that can multiply them, and that buffer."""
        kind, (depth, channels) = int(stored.tensor_type), map(int, stored.shape)
        for buffer_kind in self.kinds:
            context = self.context()
            tensors = [
                self("new_tensor_2d", context, kind, depth, channels)
                for _ in range(copies)
            ]
            buffer = self("backend_alloc_ctx_tensors_from_buft", context, buffer_kind)
            product = self(
                "mul_mat",
                context,
                tensors[0],
                self("new_tensor_2d", context, F32, depth, 512),
            )
            if (self("backend_dev_supports_op", self.device, product) or 0) & 1:
                self("backend_buffer_set_usage", buffer, WEIGHTS_USAGE)
                for tensor in tensors:
                    self(
                        "backend_tensor_set",
                        tensor,
                        stored.data.ctypes.data,
                        0,
                        stored.data.nbytes,
                    )
                return tensors, buffer
            self("backend_buffer_free", buffer)
        raise RuntimeError(f"ggml cannot multiply {stored.tensor_type.name}")

    def time(self, stored: Any, copies: list[int], rows: int) -> float:
        (depth, channels), context = map(int, stored.shape), self.context()
        x = np.random.default_rng(rows).random((rows, depth), np.float32) - np.float32(
            0.5
        )
        y = np.empty((rows, channels), np.float32)
        given, result = (
            self("new_tensor_2d", context, F32, size, rows)
            for size in (depth, channels)
        )
        buffer = self("backend_alloc_ctx_tensors_from_buft", context, self.usual)
        self("backend_tensor_set", given, x.ctypes.data, 0, x.nbytes)

        turns = itertools.cycle(copies)

        def sample(count: int) -> float:
            """All the products write one result, so that each waits for the last, as layers do."""
            scratch = self.context()
            graph = self("new_graph_custom", scratch, 2 * MOST_PRODUCTS, 0)
            for tensor in itertools.islice(turns, count):
                product = self("mul_mat", scratch, tensor, given)
                self(self.set_precision, product, F32_SUMS)
                self("backend_tensor_alloc", buffer, product, self("get_data", result))
                self("build_forward_expand", graph, product)
            start = time.perf_counter()
            self("backend_graph_compute", self.backend, graph)
            seconds = time.perf_counter() - start
            self("free", scratch)
            return seconds / count

        sample(1)
        count = min(max(int(DURATION / 10 / sample(1)), 1), MOST_PRODUCTS)
        samples, start = list[float](), time.perf_counter()
        while not samples or time.perf_counter() - start < DURATION:
            samples.append(sample(count))

        self("backend_tensor_get", result, y.ctypes.data, 0, y.nbytes)
        self("backend_buffer_free", buffer)
        expected = gguf.quants.dequantize(stored.data[::97], stored.tensor_type) @ x[-1]
        assert np.linalg.norm(y[-1, ::97] - expected) < 0.02 * np.linalg.norm(expected)
        return statistics.median_low(samples)


def main() -> None:
    device, folder, rows, *files = sys.argv[1:]
    ggml = Ggml(Path(folder), device)
    for file in files:
        (stored,) = gguf.GGUFReader(file).tensors
        copies, buffer = ggml.weights(stored, -(-ROTATED_BYTES // stored.data.nbytes))
        for count in rows.split(","):
            print(ggml.time(stored, copies, int(count)))
        ggml("backend_buffer_free", buffer)


if __name__ == "__main__":
    main()
