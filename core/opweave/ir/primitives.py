"""What index maps and contractions become once sizes are known. Devices and rewrites see only these.

`GATHER`, `SCATTER` and `POSITIONS` take their index tensors last; a `Table`'s source counts among those.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opweave.graph.dynamic import hint
from opweave.graph.indices import ALWAYS, ZERO, Axis, Index, along, axes_of, offset_along, ravel, unravel
from opweave.graph.leaves import CONSTANT, constant
from opweave.graph.node_type import NodeType
from opweave.graph.spec import Spec
from opweave.graph.tensor import Tensor

Inputs = tuple[Tensor, ...]
Attrs = Mapping[str, Any]
_MAX_TERMS = 64  # scatters that one rewrite moves, which keeps rewriting linear in time


class View(NamedTuple):
    """For each point of `shape`, a place in another tensor, valid where `guard` is 1."""

    shape: tuple[int, ...]
    offset: Index  # over `axes_of(shape)`
    guard: Index = ALWAYS

    @property
    def plain(self) -> bool:
        """Whether this is a matter of strides alone."""
        return self.guard == ALWAYS and self.offset.affine


def _require_dtype(tensors: Inputs, dtype: Any) -> None:
    """Kernels would misread any other, and a graph from a file has not been through the ops' conversions."""
    for tensor in tensors:
        if tensor.dtype != dtype:
            raise TypeError(f"an operand is {tensor.dtype}, but must be {np.dtype(dtype)}")


class _Primitive(NodeType):
    has_symbolic_attrs = False


class _Gather(_Primitive):
    """`x.flat[view.offset]`, or `fill` outside the guard."""

    name = kind = "gather"

    def infer(self, inputs: Inputs, attrs: Attrs) -> Spec:
        _require_dtype(inputs[1:], np.int64)
        return Spec(attrs["view"].shape, inputs[0].dtype)


class _Scatter(_Primitive):
    """`base` with each of `values` added or, with mode "set", written at its place in `view`.

    Two attributes are promises that the compiler may use: `distinct`, that no two values meet, and
    `rest_unread`, that nothing reads the elements which keep the base's value. A third, `accumulates`, asks
    that it change a loop's carry in place however many values it has.
    """

    name = kind = "scatter"

    def infer(self, inputs: Inputs, attrs: Attrs) -> Spec:
        _require_dtype(inputs[1:2], inputs[0].dtype)
        _require_dtype(inputs[2:], np.int64)
        return inputs[0].spec


class _Positions(_Primitive):
    """The value of `index` at each point of `shape`. With `check=(op, size)`, it must be below `size`."""

    name = kind = "positions"

    def infer(self, inputs: Inputs, attrs: Attrs) -> Spec:
        _require_dtype(inputs, np.int64)
        return Spec(attrs["shape"], np.int64)


class _Dot(_Primitive):
    """The sum over `summed` of `a.flat[offsets[0]] * b.flat[offsets[1]]`, over `axes_of(shape + summed)`.

    A device that arranges one may give it a `dtype`, and then operands in forms that only its tiles read.
    """

    name = kind = "dot"

    def infer(self, inputs: Inputs, attrs: Attrs) -> Spec:
        if "dtype" in attrs:
            return Spec(attrs["shape"], attrs["dtype"])
        _require_dtype(inputs, inputs[0].dtype)
        return Spec(attrs["shape"], inputs[0].dtype)


class _Finite(_Primitive):
    """Its input. Where that is not finite, the step fails with `NotFiniteError`."""

    name, kind = "finite", "elementwise"

    @staticmethod
    def function(x: Any) -> Any:
        return x

    def infer(self, inputs: Inputs, attrs: Attrs) -> Spec:
        return inputs[0].spec


class _Barrier(_Primitive):
    """Its input, stored anew for one `reader`. Barriers for different readers are never merged."""

    name = kind = "barrier"

    def infer(self, inputs: Inputs, attrs: Attrs) -> Spec:
        return inputs[0].spec


GATHER, SCATTER, POSITIONS, DOT = _Gather(), _Scatter(), _Positions(), _Dot()
FINITE, BARRIER = _Finite(), _Barrier()


def barrier(x: Tensor, reader: Tensor) -> Tensor:
    return BARRIER.apply((x,), {"reader": reader.serial})


def gather(x: Tensor, view: View, tables: Sequence[Tensor] = (), fill: Any = 0) -> Tensor:
    return GATHER.apply((x, *tables), {"view": view, "fill": fill})


def scatter(
    base: Tensor, values: Tensor, view: View, tables: Sequence[Tensor] = (), mode: str = "add"
) -> Tensor:
    return SCATTER.apply((base, values, *tables), {"view": view, "mode": mode})


def dot(
    a: Tensor, b: Tensor, shape: Sequence[int], summed: Sequence[int], offsets: Sequence[Index]
) -> Tensor:
    return DOT.apply((a, b), {"shape": tuple(shape), "summed": tuple(summed), "offsets": tuple(offsets)})


def view_over(axes: Sequence[Axis], offset: Index, guard: Index = ALWAYS) -> View:
    """Return a view with one dimension for each of `axes`, which may be numbered in any way."""
    shape = tuple(axis.extent for axis in axes)
    renamed = dict(zip(axes, map(along, axes_of(shape)), strict=True))
    return View(shape, offset.substitute(renamed), guard.substitute(renamed))


def broadcast_offset(source: Sequence[int], index: Sequence[Index]) -> Index:
    """Return where a tensor of shape `source`, broadcast, has the element at `index`."""
    trailing = index[len(index) - len(source) :]
    return ravel([ZERO if size == 1 else i for size, i in zip(source, trailing, strict=True)], source)


def reshaped(x: Tensor, shape: Sequence[int]) -> Tensor:
    return x if x.shape == tuple(shape) else gather(x, View(tuple(shape), offset_along(axes_of(shape))))


def broadcast(x: Tensor, shape: Sequence[int]) -> Tensor:
    index = [along(axis) for axis in axes_of(shape)]
    return x if x.shape == tuple(shape) else gather(x, View(tuple(shape), broadcast_offset(x.shape, index)))


def filled(shape: Sequence[int], value: Any, dtype: Any) -> Tensor:
    if math.prod(shape) == 0:
        return constant(np.empty(shape, dtype))
    return broadcast(constant(value, dtype), shape)


def uniform_value(tensor: Tensor) -> Any:
    """Return the Python number that every element of `tensor` is known to equal, or None."""
    while tensor.op is GATHER and tensor.attrs["view"].guard == ALWAYS:
        tensor = tensor.inputs[0]
    return tensor.attrs["value"].item() if tensor.op is CONSTANT and tensor.size == 1 else None


class ScatterChain(NamedTuple):
    base: Tensor
    links: list[Tensor]  # the first of them has `base` as its own


def scatter_chain(
    tensor: Tensor, accepts: Callable[[Tensor], bool] = lambda _: True, most: float = math.inf
) -> ScatterChain:
    """Follow the scatters that lead up to `tensor` back through their bases, while `accepts` takes them."""
    links: list[Tensor] = []
    while tensor.op is SCATTER and len(links) < most and accepts(tensor):
        links.append(tensor)
        tensor = tensor.inputs[0]
    return ScatterChain(tensor, links[::-1])


def sparse_terms(tensor: Tensor) -> list[Tensor]:
    """If `tensor` is zeros with fewer values than that added, return the scatters that add them, in order."""
    if tensor.op is not SCATTER:
        return []
    base, terms = scatter_chain(tensor, lambda link: link.attrs["mode"] == "add", _MAX_TERMS)
    count = sum(
        term.inputs[1].size for term in terms if len(term.inputs) == 2
    )  # index tensors may repeat a place
    return terms if uniform_value(base) == 0 and hint(count) <= hint(tensor.size) else []


def onto(base: Tensor, term: Tensor, values: Tensor | None = None, view: View | None = None) -> Tensor:
    """Return the scatter `term` on another base, maybe with other values or places."""
    values = term.inputs[1] if values is None else values
    attrs = term.attrs if view is None else {"view": view, "mode": term.attrs["mode"]}
    return SCATTER.apply((base, values, *term.inputs[2:]), attrs)


def unbroadcast_places(view: View, shape: Sequence[int], smaller: Sequence[int]) -> View:
    """Return `view`'s places in a tensor of `shape`, as places in the `smaller` one that broadcasts to it."""
    return view._replace(offset=broadcast_offset(smaller, unravel(view.offset, shape)))
