"""New tensors."""

from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_tf.declaring import of_rank, raw_op
from opweave_tf.passing import Identity


def Const(value: Any, dtype: Any, name: str | None = None) -> Tensor:
    """A tensor with a fixed value."""
    tensor = ow.constant(value, dtype)
    return tensor if name is None else tensor.named(name)


def PlaceholderWithDefault(input: Any, shape: Any, name: str | None = None) -> Tensor:
    """An optional input, whose sizes may be None or -1.

    Only a constant can be a default. If `input` depends on inputs or variables, the result is `input` and
    cannot be fed.
    """
    default = ow.as_tensor(input)
    sizes = None if shape is None else [None if size == -1 else size for size in shape]
    if sizes is not None and default.shape is not None:
        pairs = zip(of_rank(default, len(sizes), "PlaceholderWithDefault: input").shape, sizes, strict=True)
        if any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs):
            raise ow.ShapeError(f"PlaceholderWithDefault: {default!r} does not have the shape {shape}")
    if any(tensor.op.kind in ("input", "variable") for tensor in ow.walk([default])):
        return default.named(name) if name else Identity(default)
    label = name or f"placeholder_{Identity(default).serial}"
    return ow.input(label, sizes, default.dtype, default=ow.evaluate(default))


@raw_op(lambda x: Sample((3, 5), x, expect=np.full((3, 5), x)), ())
def Fill(dims: Any, value: Tensor) -> Tensor:
    """One scalar in every place."""
    return ow.full(dims, of_rank(value, 0, "value"))


@raw_op(lambda x: Sample(x, expect=np.zeros(x.shape)))
def ZerosLike(x: Tensor) -> Tensor:
    """Zeros in the shape and dtype of `x`."""
    return ow.zeros_like(x)


@raw_op(lambda x: Sample(x, expect=np.ones(x.shape)))
def OnesLike(x: Tensor) -> Tensor:
    """Ones in the shape and dtype of `x`."""
    return ow.ones_like(x)


@raw_op(
    lambda _: Sample(np.array([2, -1]), 3, np.array(7), np.array(1), expect=np.array([[1, 1, 7], [1, 1, 1]]))
)
def OneHot(indices: Tensor, depth: Any, on_value: Tensor, off_value: Tensor, axis: int = -1) -> Tensor:
    """A new axis that holds `on_value` at each index and `off_value` elsewhere. It has no gradient."""
    on, off = of_rank(on_value, 0, "on_value"), of_rank(off_value, 0, "off_value")
    return ow.stop_gradient(ow.where(ow.one_hot(indices, depth, axis, "bool"), on, off))
