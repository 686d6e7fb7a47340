"""Arrays that stay on a device between operations."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
import scipy.sparse

from tilewise._contexts import home_of
from tilewise._operands import Dense, accepted, compressed, entries, positions
from tilewise._tilewise import Context, Resident
from tilewise._types import Type

_TYPES = (
    "float16",
    "float32",
    "float64",
    "complex64",
    "complex128",
    "int8",
    "int32",
    "int64",
)
_COUNTS = np.dtype(np.int32)


class Array:
    """A dense or sparse array on a device, which `asarray` makes. It cannot be changed.

    It has `@`, `+`, `-`, `*`, `/`, `abs`, `.T` and NumPy's basic indexing. The other operand may be
    a number or a host array. `numpy.asarray` and `to_host` copy it back.
    """

    # Makes NumPy leave `x @ self` and `x + self` to this class, and not download it.
    __array_ufunc__ = None

    def __init__(self, resident: Resident, dtype: Type, device: str) -> None:
        self._resident = resident
        self.dtype = dtype
        self.device = device

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._resident.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_sparse(self) -> bool:
        return self._resident.is_sparse

    @property
    def format(self) -> str | None:
        """How weights that stand for float32 are stored, such as "q4_k" or "bf16"; "pattern" for a
        matrix with no values; else `None`."""
        return self._resident.format

    @property
    def T(self) -> Array:
        """The transpose, which is a view."""
        return self._like(self._resident.transposed())

    def astype(self, dtype: Any) -> Array:
        """The array in another dtype, on the same device. One with a `format` gets plain values."""
        wanted = _kept_type(np.dtype(dtype), self.is_sparse)
        if wanted == self.dtype and not self.format:
            return self
        return Array(
            self._context().upload(self._resident, wanted), wanted, self.device
        )

    def to_host(self) -> Any:
        """A copy as a NumPy array, or as SciPy's `csr_array` if it is sparse."""
        source = self if _is_pattern(self) else self._decoded()
        copy = self._context().download(source._resident)
        if isinstance(copy, tuple):
            return compressed(
                scipy.sparse.csr_array, (self.shape[0], self.shape[1]), copy
            )
        return copy

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Dense:
        if copy is False:
            raise ValueError("an array on a device cannot be read without a copy")
        return np.asarray(
            self.to_host().toarray() if self.is_sparse else self.to_host(), dtype
        )

    def __float__(self) -> float:
        return float(self.__array__().item())

    def __complex__(self) -> complex:
        return complex(self.__array__().item())

    def __bool__(self) -> bool:
        return bool(self.__array__())

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array without axes has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        layout = "sparse" if self.is_sparse else "dense"
        return f"<tilewise.Array: {layout} {self.format or self.dtype} {self.shape} on {self.device}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return pattern if _is_pattern(self) else asarray, (self.to_host(), self.device)

    def __getitem__(self, key: Any) -> Array:
        """A view of a dense array. A sparse one is cut on the host, and copied back."""
        if self.is_sparse:
            part = _as_stored(self.to_host()[key])
            keeps_form = _is_pattern(self) and scipy.sparse.issparse(part)
            return (pattern if keeps_form else asarray)(part, self.device)
        view, axis, new_axes = self._resident, 0, list[int]()
        for index in _expanded(key, self.ndim):
            if index is None:
                new_axes.append(axis + len(new_axes))
            elif isinstance(index, slice):
                taken = range(view.shape[axis])[index]
                ends = sorted((taken[0], taken[-1])) if taken else (0, -1)
                view = view.sliced(
                    axis, ends[0], ends[1] + 1, taken.step if len(taken) > 1 else 1
                )
                axis += 1
            else:
                view = view.selected(axis, range(view.shape[axis])[index])
        # These come last, so that the view never has more axes than the result.
        for axis in new_axes:
            view = view.with_new_axis(axis)
        return self._like(view)

    def __matmul__(self, other: Any) -> Array:
        return product_of_arrays(self, other, "exact")

    def __rmatmul__(self, other: Any) -> Array:
        return product_of_arrays(other, self, "exact")

    def __add__(self, other: Any) -> Array:
        return _combined("add", self, other)

    def __radd__(self, other: Any) -> Array:
        return _combined("add", other, self)

    def __sub__(self, other: Any) -> Array:
        return _combined("sub", self, other)

    def __rsub__(self, other: Any) -> Array:
        return _combined("sub", other, self)

    def __mul__(self, other: Any) -> Array:
        return _combined("mul", self, other)

    def __rmul__(self, other: Any) -> Array:
        return _combined("mul", self, other)

    def __truediv__(self, other: Any) -> Array:
        return _combined("div", self, other)

    def __rtruediv__(self, other: Any) -> Array:
        return _combined("div", other, self)

    def __neg__(self) -> Array:
        return self * -1

    def __abs__(self) -> Array:
        return self._like(self._context().map("abs", [self._decoded()._resident]))

    def _context(self) -> Context:
        return home_of(self.device)

    def _decoded(self) -> Array:
        return self.astype(self.dtype)

    def _like(self, resident: Resident) -> Array:
        return Array(resident, self.dtype, self.device)


def asarray(x: Any, device: str = "vulkan") -> Array:
    """A copy of a dense or sparse array that stays on `device`: "vulkan", "vulkan:N" or "cpu".

    Its dtype must be a float of 16 to 64 bits, a complex number, int8, int32 or int64.
    """
    if isinstance(x, Array) and x.device == device:
        return x
    if _is_pattern(x):
        return pattern(x, device)
    if isinstance(x, Array) and x.format:
        moved = home_of(device).adopt(x._resident, x._context())
        return Array(moved, x.dtype, device)
    host = x.to_host() if isinstance(x, Array) else accepted(x)
    is_sparse = not isinstance(host, np.ndarray)
    if is_sparse and host.ndim != 2:
        raise ValueError(f"a sparse array on a device has two axes, not {host.ndim}")
    dtype = _kept_type(host.dtype, is_sparse)
    return Array(
        home_of(device).upload(entries(host) if is_sparse else host, dtype),
        dtype,
        device,
    )


def pattern(x: Any, device: str = "vulkan") -> Array:
    """The positions of a matrix's entries, on `device` and with no values, as for an unweighted graph.

    Each entry counts as a one of int32. Beside floats it takes their dtype, or float32 for float16.
    A sparse matrix's stored zeros are entries, and a dense one's zeros are not.
    """
    matrix: Any = x if isinstance(x, Array) else accepted(x)
    if matrix.ndim != 2:
        raise ValueError(f"a pattern has two axes, not {matrix.ndim}")
    context, blank = home_of(device), np.dtype(np.int8)
    if not isinstance(x, Array):
        is_dense = isinstance(matrix, np.ndarray)
        resident = context.pattern(
            matrix != 0 if is_dense else positions(matrix, blank), blank
        )
    elif x.is_sparse and x.device == device:
        resident = context.pattern(x._resident, blank)
    else:
        return pattern(x.to_host(), device)
    return Array(resident.retyped(_COUNTS), _COUNTS, device)


def _is_pattern(x: Any) -> bool:
    return isinstance(x, Array) and x.format == "pattern"


def product_of_arrays(a: Any, b: Any, precision: str) -> Array:
    left, right = together(a, b, is_product=True)
    product = left._context().matmul(left._resident, right._resident, precision)
    return Array(product, np.result_type(left.dtype, right.dtype), left.device)


def _combined(function: str, a: Any, b: Any) -> Array:
    left, right = together(a, b, is_quotient=function == "div")
    context = left._context()
    if left.is_sparse and not right.shape and function in ("mul", "div"):
        factor = right if function == "mul" else 1 / right
        return left._like(context.scaled(left._resident, factor._resident))
    return left._like(context.map(function, [left._resident, right._resident]))


def together(
    a: Any, b: Any, is_quotient: bool = False, is_product: bool = False
) -> tuple[Array, Array]:
    """Both on one device, in the type that NumPy would give their result.

    In a product, a pattern stays one. So do narrower weights, if both are dense and the type is float32.
    """
    device, *others = {x.device for x in (a, b) if isinstance(x, Array)}
    if others:
        raise ValueError(
            f"the arrays are on {a.device} and {b.device}; move one with `asarray`"
        )
    # Python's own numbers stay as they are, so that they take the array's precision.
    pair: list[Any] = [
        x if type(x) in (Array, int, float, complex) else accepted(x) for x in (a, b)
    ]
    dtype = _common_type(pair)
    if is_quotient and dtype.kind in "iub":
        dtype = np.dtype(np.float64)
    is_dense = not any(
        x.is_sparse if isinstance(x, Array) else scipy.sparse.issparse(x) for x in pair
    )
    narrow = [
        side
        for side, x in enumerate(pair)
        if isinstance(x, Array) and (x.format or x.dtype == np.float16)
    ]
    narrow.sort(key=lambda side: pair[side].format is not None)
    kept = narrow[-1:] if is_product and is_dense and dtype == np.float32 else []
    left, right = (
        x if side in kept else _on(device, x, dtype, is_product)
        for side, x in enumerate(pair)
    )
    return left, right


def _common_type(pair: list[Any]) -> Type:
    """NumPy's, but a pattern takes the type of floats beside it, and at least float32."""
    types = [getattr(x, "dtype", x) for x in pair]
    if any(map(_is_pattern, pair)):
        for other in map(np.result_type, types):
            if other.kind in "fc":
                return np.result_type(other, np.float32)
    return np.result_type(*types)


def _on(device: str, x: Any, dtype: Type, keeps_pattern: bool) -> Array:
    if keeps_pattern and _is_pattern(x):
        return Array(x._resident.retyped(dtype), dtype, device)
    if isinstance(x, Array):
        return x.astype(dtype)
    return asarray(_host_in(x, dtype), device)


def _host_in(x: Any, dtype: Type) -> Any:
    if not scipy.sparse.issparse(x):
        return np.asarray(x, dtype)
    # SciPy's `astype` would sum duplicates, by indices that nothing has checked.
    return x if x.dtype == dtype else x * np.ones((), dtype)


def _kept_type(dtype: Type, is_sparse: bool) -> Type:
    if dtype.name not in _TYPES or (is_sparse and dtype == np.float16):
        raise TypeError(
            f"tilewise does not keep {dtype} on a device; convert it with `astype`"
        )
    return dtype.newbyteorder("=")


def _as_stored(part: Any) -> Any:
    """A device's sparse arrays have two axes, so a single row or column becomes dense."""
    return part.toarray() if scipy.sparse.issparse(part) and part.ndim == 1 else part


def _expanded(key: Any, ndim: int) -> list[int | slice | None]:
    """The indices of `key`, with whole slices in place of an ellipsis."""
    indices = key if isinstance(key, tuple) else (key,)
    used = sum(index is not None and index is not ... for index in indices)
    if used > ndim or sum(index is ... for index in indices) > 1:
        raise IndexError(f"too many indices for an array of {ndim} axes")
    expanded: list[int | slice | None] = []
    for index in indices:
        if index is ...:
            expanded += [slice(None)] * (ndim - used)
        elif index is None or isinstance(index, slice):
            expanded.append(index)
        elif isinstance(index, (int, np.integer)) and not isinstance(index, bool):
            expanded.append(operator.index(index))
        else:
            raise TypeError(
                "an array on a device takes only integers, slices, None and ..."
            )
    return expanded
