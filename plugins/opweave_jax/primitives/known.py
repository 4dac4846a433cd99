"""The values of tensors that are made of constants alone.

JAX computes even fixed indices in the graph. Knowing them turns a gather into a slice.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor

_MAX_DEPTH, _MAX_SIZE = 32, 1 << 20
_UFUNCS = (
    "add subtract multiply negative floor_divide remainder maximum minimum equal not_equal less less_equal "
    "greater greater_equal bitwise_and bitwise_or bitwise_xor bitwise_invert bitwise_right_shift sign where"
).split()
_RULES: dict[Any, Callable[..., Any]] = {
    **{getattr(ow, name): lambda y, *xs: getattr(np, y.op.name)(*xs) for name in _UFUNCS},
    **dict.fromkeys((ow.reshape, ow.squeeze, ow.expand_dims), lambda y, x: x.reshape(y.shape)),
    ow.broadcast_to: lambda y, x: np.broadcast_to(x, y.shape),
    ow.concatenate: lambda y, *xs: np.concatenate(xs, y.attrs["axis"]),
    ow.flip: lambda y, x: np.flip(x, y.attrs["axis"]),
    ow.positions: lambda y: np.arange(y.size).reshape(y.shape),
    ow.transpose: lambda y, x: np.transpose(x, y.attrs["axes"]),
}
_PASSING = ("astype", "identity")


def known(tensor: Tensor) -> np.ndarray | None:
    """Return the elements of a tensor of integers or booleans, if it is plain that they never change."""
    values: dict[int, np.ndarray] = {}

    def visit(y: Tensor, depth: int) -> bool:
        if id(y) in values:
            return True
        if y.dtype.kind not in "biu" or y.specs is not None:
            return False
        if y.op.kind == "constant":
            values[id(y)] = y.attrs["value"]
            return True
        passing = y.op.name in _PASSING and y.op.plugin in ("array", "math")
        rule = (lambda _, x: x) if passing else _RULES.get(y.op)
        if rule is None or not depth or not _is_small(y) or not all(visit(x, depth - 1) for x in y.inputs):
            return False
        with np.errstate(all="ignore"):
            values[id(y)] = np.asarray(rule(y, *(values[id(x)] for x in y.inputs))).astype(
                y.dtype, copy=False
            )
        return True

    return values[id(tensor)] if visit(tensor, _MAX_DEPTH) else None


def _is_small(y: Tensor) -> bool:
    return y.shape is not None and all(type(n) is int for n in y.shape) and y.size <= _MAX_SIZE


def known_number(tensor: Tensor) -> Any:
    """Return the Python number that all elements of a tensor are known to equal, or None."""
    while tensor.op in (ow.broadcast_to, ow.reshape):
        tensor = tensor.inputs[0]
    if tensor.op.kind == "constant" and tensor.size == 1:
        return tensor.attrs["value"].item()
    values = known(tensor)
    if values is None or not values.size:
        return None
    return values.flat[0].item() if (values == values.flat[0]).all() else None
