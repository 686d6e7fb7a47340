"""The process's native contexts: their devices, their threads, and what a fork does to them."""

import operator
import os
from dataclasses import dataclass

from tilewise import _tilewise


@dataclass(frozen=True)
class Device:
    """A processor that tilewise can use."""

    device: str
    """What to pass as `device` to get exactly this one."""
    name: str
    kind: str
    memory: int
    """In bytes."""


class _Process:
    def __init__(self) -> None:
        self.contexts: dict[tuple[str, int], _tilewise.Context] = {}
        # OpenMP's variable may list a count for each level of nesting. Zero means every core.
        outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        self.threads = int(outermost) if outermost.isdecimal() else 0
        self.may_have_started_vulkan = False
        self.has_lost_vulkan = False

    def after_fork(self) -> None:
        """A child has none of its parent's threads, neither ours nor a GPU driver's."""
        self.contexts = {}
        self.has_lost_vulkan = self.may_have_started_vulkan

    def start_vulkan(self) -> None:
        if self.has_lost_vulkan:
            raise RuntimeError(
                "Vulkan cannot be used after a fork, because the parent process may have started "
                "it; start this process with multiprocessing's 'spawn' or 'forkserver' method"
            )
        self.may_have_started_vulkan = True

    def open(self, device: str, threads: int) -> _tilewise.Context:
        if device == "auto" and self.has_lost_vulkan:
            device = "cpu"
        if device in ("auto", "vulkan") or device.startswith("vulkan:"):
            self.start_vulkan()
        return _tilewise.Context(device, threads)


_process = _Process()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_process.after_fork)


def devices() -> list[Device]:
    """The CPU, and then the Vulkan devices, best first. Without Vulkan there is only the CPU."""
    _process.start_vulkan()
    return [Device(*fields) for fields in _tilewise.devices()]


def context_for(device: str, threads: int | None = None) -> _tilewise.Context:
    """The context for a device and a number of threads, which is made on its first use."""
    if threads is None:
        threads = _process.threads
    elif operator.index(threads) < 1:
        raise ValueError(f"threads must be at least 1, not {threads}")
    key = (device, threads)
    if (found := _process.contexts.get(key)) is not None:
        return found
    if not isinstance(device, str):
        raise TypeError(
            f"device must be a name such as 'cpu' or 'vulkan', not {device!r}"
        )
    return _process.contexts.setdefault(key, _process.open(device, threads))


def home_of(device: str) -> _tilewise.Context:
    """The context that holds a device's arrays. A GPU has only one, whatever the thread limit."""
    if device in ("auto", "cpu"):
        return context_for("cpu")
    key = (device, -1)
    found = _process.contexts.get(key)
    return found or _process.contexts.setdefault(key, context_for(device))


def _register_with_threadpoolctl() -> None:
    try:
        import threadpoolctl
    except ImportError:
        return

    class Controller(threadpoolctl.LibController):  # type: ignore[misc]
        user_api = internal_api = "tilewise"
        filename_prefixes = ("_tilewise",)

        def get_num_threads(self) -> int:
            return _process.threads or context_for("cpu").threads

        def set_num_threads(self, num_threads: int) -> None:
            _process.threads = num_threads

        def get_version(self) -> str:
            return _tilewise.VERSION

    threadpoolctl.register(Controller)


_register_with_threadpoolctl()
