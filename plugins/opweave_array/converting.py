"""Tensors from lists, arrays and other libraries' tensors."""

import numbers
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_array import passing
from opweave_array.devices import placed_on, to_device
from opweave_array.shapes import expand_dims


def asarray(a: Any, dtype: Any = None, *, device: str | None = None, copy: bool | None = None) -> Tensor:
    """`a` as a tensor. Lists may hold tensors. Python floats become float32, and arrays keep their dtype.

    Anything but a tensor is copied, so `copy=False` raises for it.
    """
    dtype = None if dtype is None else ow.as_dtype(dtype)
    if isinstance(a, Tensor):
        if copy is False and ((dtype is not None and dtype != a.dtype) or device not in (None, a.device)):
            raise ValueError("asarray: another dtype or device needs a copy, which copy=False forbids")
        x = to_device(ow.as_tensor(a, dtype), device)
        if not (copy and isinstance(x, ow.Variable)):  # no other tensor can be assigned to
            return x
        with placed_on(x.device):
            return passing.identity(x)
    if copy is False:
        raise ValueError(f"asarray: a {type(a).__name__} is copied into a tensor, which copy=False forbids")
    if not isinstance(a, list | tuple | range | numbers.Number | ow.Size) and _is_buffer(a):
        a = np.asarray(a)  # its floats have a dtype, unlike a list's

    def converted(dtype: Any) -> Tensor:
        if dtype is not None and isinstance(a, list | tuple) and _holds_tensors(a):
            return ow.stack([asarray(item, dtype) for item in a])  # each is rounded once
        return ow.as_tensor(a, dtype)

    with placed_on(device):
        return ow.default_floats(converted, a) if dtype is None else converted(dtype)


def _is_buffer(value: Any) -> bool:
    try:
        memoryview(value).release()
    except (TypeError, ValueError, BufferError):
        return False
    return not hasattr(value, "dtype")


def _holds_tensors(items: list[Any] | tuple[Any, ...]) -> bool:
    return any(isinstance(x, Tensor) or (isinstance(x, list | tuple) and _holds_tensors(x)) for x in items)


def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
    device: str | None = None,
) -> Tensor:
    """What calling `ow.array` does: `asarray`, with at least `ndmin` axes. A tensor has no `order`."""
    if order not in (None, "K", "A", "C", "F"):
        raise ValueError(f"array: order must be 'K', 'A', 'C' or 'F', not {order!r}")
    x = asarray(object, dtype, device=device, copy=copy)
    with placed_on(device):
        return expand_dims(x, range(ndmin - x.ndim)) if ndmin and x.ndim < ndmin else x


def copy(a: Any) -> Tensor:
    """`a` as a tensor. The copy of a variable goes on reading it; `numpy()` gives the value of the moment."""
    return asarray(a, copy=True)


def from_dlpack(x: Any, *, device: str | None = None, copy: bool | None = None) -> Tensor:
    """A constant with the elements of an array in the host's memory. A tensor is passed on."""
    if not hasattr(x, "__dlpack__"):
        raise AttributeError(f"from_dlpack: a {type(x).__name__} has no __dlpack__: use ow.asarray")
    if not isinstance(x, Tensor) and copy is False:
        raise BufferError("from_dlpack: a constant copies its elements, which copy=False forbids")
    return asarray(x if isinstance(x, Tensor) else ow.as_array(x), device=device, copy=copy)
