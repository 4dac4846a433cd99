"""A model's initializers, which become variables in the layout that their first reader wants."""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor


@ow.composite
def buffer(x: Tensor) -> Tensor:
    """`x`, marked as no parameter: `trainable` leaves it out."""
    return x


@buffer.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=3)
    yield Sample(x, expect=x)


class Weight:
    """An initializer that is a float."""

    def __init__(self, name: str, array: np.ndarray) -> None:
        self.name, self.array = name, array
        self.is_buffer = False
        self.is_parameter = False  # the file says so, rather than leaving it open
        self.transpose_of: Weight | None = None  # a matrix whose variable it shares
        self._variable: ow.Variable | None = None
        self._axes: tuple[int, ...] = ()

    @functools.cached_property
    def constant(self) -> Tensor:
        return ow.constant(self.array)

    def transposed(self, axes: Sequence[int], scoped: bool) -> Tensor:
        """Return the weight with its axes in this order. If `scoped`, its name loses its prefix."""
        if self.transpose_of is not None:
            return self.transpose_of.transposed([1 - axis for axis in axes], scoped)
        if self._variable is None:
            name = re.split(r"[./]", self.name)[-1] if scoped else self.name
            self._variable, self._axes = ow.Variable(self.array.transpose(axes), name or None), tuple(axes)
        stored = buffer(self._variable) if self.is_buffer else self._variable
        if tuple(axes) == self._axes:
            return stored
        return ow.transpose(stored, [self._axes.index(axis) for axis in axes])


def trainable(model: ow.Function) -> list[ow.Variable]:
    """Return a loaded model's variables for an optimizer: no statistics, masks or exporter's constants."""
    graph = ow.walk(model.outputs, _learned_inputs)
    return [
        tensor for tensor in graph if isinstance(tensor, ow.Variable) and ow.dtypes.is_float(tensor.dtype)
    ]


def _learned_inputs(tensor: Tensor) -> Sequence[Tensor]:
    if tensor.op in (buffer, ow.stop_gradient) or (tensor.specs is None and tensor.dtype.kind in "biu"):
        return ()
    if tensor.op is ow.nn.batch_norm:  # the statistics follow x, the scale and the offset
        given = ow.nn.batch_norm.invoke(lambda *inputs, **_: inputs[:3], tensor.inputs, tensor.attrs)
        return [x for x in given if x is not None]
    if tensor.op.kind == "region":
        regions = tensor.attrs.get("branches") or [tensor.attrs["body"]]
        learned = {x for region in regions for x in _learned_within(region)}
        first = len(tensor.inputs) - len(regions[0].captured)
        captured = zip(regions[0].captured, tensor.inputs[first:], strict=True)
        return [*tensor.inputs[:first], *(value for x, value in captured if x in learned)]
    return tensor.inputs


def _learned_within(region: Any) -> list[Tensor]:
    return ow.walk(region.outputs, lambda x: () if x in region.boundary else _learned_inputs(x))
