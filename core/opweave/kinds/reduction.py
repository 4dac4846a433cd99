"""Ops that combine the elements along some axes, and their cumulative forms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opweave.dtypes import as_dtype, is_numeric
from opweave.errors import ShapeError
from opweave.graph.leaves import as_tensor, as_tensors
from opweave.graph.spec import Spec, broadcast_shapes, normalize_axes, normalize_axis
from opweave.graph.tensor import Tensor
from opweave.kinds.arguments import Parameters
from opweave.kinds.elementwise import floating, type_rule
from opweave.kinds.op import Attrs, Declared, Inputs, Op, decorator
from opweave.registry import core_ops


def _reduce(x: Any, *, axis: Any = None, keepdims: bool = False) -> None: ...
def _reduce_pairs(x: Any, y: Any, *, axis: Any = None, keepdims: bool = False) -> None: ...
def _accumulate(x: Any, *, axis: int = 0, reverse: bool = False) -> None: ...
def _accumulate_pairs(x: Any, y: Any, *, axis: int = 0, reverse: bool = False) -> None: ...


class Reduction(Op):
    kind = "reduction"

    def __init__(
        self,
        combine: Callable[..., Any],
        *,
        start: Any,
        types: Any = floating,
        empty: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(combine, **options)
        if len(self.parameters.names) != 2:
            raise TypeError(f"{self.name}: a reduction's function takes two states and returns one")
        if not callable(start) and not is_numeric(np.asarray(start).dtype):
            raise TypeError(
                f"{self.name}: start= takes a number, a tuple of them or a function, not {start!r}"
            )
        self.parameters = Parameters(_reduce)
        self.start, self.types, self.empty = start, type_rule(types), empty
        self.enter_function: Callable[..., Any] | None = None
        self.finish_function: Callable[..., Any] | None = None
        self.cumulative = Cumulative(self)
        self.derived = {"cumulative": self.cumulative}

    def enter(self, function: Declared) -> Declared:
        """Declare `function(x)`, the state of one element. With `function(x, y)` the op takes two tensors."""
        self.enter_function = function
        if function.__code__.co_argcount == 2:
            self.parameters, self.cumulative.parameters = (
                Parameters(_reduce_pairs),
                Parameters(_accumulate_pairs),
            )
        return function

    def finish(self, function: Declared) -> Declared:
        """Declare `function(state)`, the result for a final state."""
        self.finish_function = function
        return function

    def __call__(self, *args: Any, dtype: Any = None, **kwargs: Any) -> Any:
        """With NumPy's `dtype`, the input is cast to it first, and so is the result."""
        if dtype is not None and "x" in kwargs:
            args = (kwargs.pop("x"), *args)
        if dtype is None or not args:
            return super().__call__(*args, **kwargs)
        return as_tensor(
            super().__call__(as_tensor(args[0], as_dtype(dtype)), *args[1:], **kwargs), as_dtype(dtype)
        )

    def dtypes(self, inputs: Sequence[Tensor]) -> list[np.dtype]:
        return [np.dtype(dtype) for dtype in self.types(*(tensor.dtype for tensor in inputs))]

    def convert(self, values: Sequence[Any], attrs: Attrs) -> Inputs:
        if not isinstance(attrs.get("keepdims", False), int):
            raise TypeError(f"keepdims must be a bool, not {attrs['keepdims']!r}; give a dtype as dtype=")
        inputs = as_tensors(values)
        return tuple(map(as_tensor, inputs, self.dtypes(inputs)))

    def infer(self, inputs: Inputs, attrs: Attrs) -> Spec:
        shape = broadcast_shapes(*(tensor.shape for tensor in inputs))
        axes = normalize_axes(attrs["axis"], len(shape))
        if not self.empty and any(shape[axis] == 0 for axis in axes):
            raise ShapeError("an axis of size 0 has nothing to choose from")
        kept = [
            1 if axis in axes else n for axis, n in enumerate(shape) if attrs["keepdims"] or axis not in axes
        ]
        return Spec(kept, self.dtypes(inputs)[-1])

    def infer_unknown(self, inputs: Inputs, attrs: Attrs) -> Spec:
        dtype = self.dtypes(inputs)[-1]
        return Spec(() if attrs["axis"] is None and not attrs["keepdims"] else None, dtype)

    def backward(self, node: Tensor, upstream: Any) -> Sequence[Any]:
        if self.gradient_rule is None:
            return super().backward(node, upstream)
        shape = broadcast_shapes(*(tensor.shape for tensor in node.inputs))
        axes = normalize_axes(node.attrs["axis"], len(shape))
        dy, y = upstream, node
        if not node.attrs["keepdims"] and node.ndim:
            kept = tuple(1 if axis in axes else n for axis, n in enumerate(shape))
            dy, y = core_ops.reshape(dy, kept), core_ops.reshape(y, kept)
        return self.per_input(self.pinned(self.gradient_rule)(dy, y, *node.inputs, axis=axes), node)


class Cumulative(Op):
    """`op.cumulative(x, axis, reverse)`: the reduction of every prefix. It has its own `.gradient`.

    It always calls `combine(earlier, later)`, so here the function need not be commutative.
    """

    kind = "cumulative"

    def __init__(self, reduction: Reduction) -> None:
        super().__init__(reduction.function, name=f"cumulative_{reduction.name}")
        self.reduction, self.parameters = reduction, Parameters(_accumulate)
        self.origin = "cumulative", reduction

    def convert(self, values: Sequence[Any], attrs: Attrs) -> Inputs:
        return self.reduction.convert(values, attrs)

    def infer(self, inputs: Inputs, attrs: Attrs) -> Spec:
        shape = broadcast_shapes(*(tensor.shape for tensor in inputs))
        normalize_axis(attrs["axis"], len(shape))
        return Spec(shape, self.reduction.dtypes(inputs)[-1])


def reduction(*, start: Any, **options: Any) -> Callable[[Callable[..., Any]], Reduction]:
    """Declare an op by `combine(a, b)`, which merges two states in any order and grouping.

    `start` is the state of no elements: a number, a tuple, or a function of the input's dtype. Without
    `.enter` and `.finish` the state is the element itself. `empty=False` refuses an axis of size 0, and
    `types=` is as for `elementwise`. The op is called as `op(x, axis=None, keepdims=False)`; its gradient
    rule is `rule(dy, y, x, *, axis)`, where `dy` and `y` broadcast against `x` and `axis` is a tuple.
    """
    return decorator(Reduction, None, {"start": start, **options})
