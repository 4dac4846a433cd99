"""A partial derivative of an elementwise op, of any order: the gradient of the graph that its function makes.

A loop that tests for convergence may stop while its derivative is still far off. Newton's square root of 1
takes no step at all, and so would have the slope 1. Such a function therefore runs a second time, with loops
that go on for as long as a neighbouring input would need. If that leaves the value as it was, its derivative
is the one that counts.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from opweave import registry
from opweave.autodiff.cotangents import Cotangent, fit
from opweave.autodiff.reverse import cotangents_for
from opweave.derivation.interpreter import Interpreter, NeedsOneElementError
from opweave.derivation.values import NotDerivableError, cast, is_number
from opweave.dtypes import computed_as, is_complex, is_inexact
from opweave.errors import GradientError
from opweave.graph.leaves import constant
from opweave.graph.source_info import here
from opweave.graph.spec import broadcast_shapes
from opweave.graph.tensor import Tensor
from opweave.kinds.elementwise import Elementwise, Partial
from opweave.kinds.op import Attrs, Inputs
from opweave.kinds.snapshot import Snapshot
from opweave.registry import core_ops
from opweave.transforms.vmap import for_each_row

_MAX_PIECES = 16  # a longer loop whose result has no slope is taken for a search, not for a step function
_NUDGE = 2.0**-7  # how far off the neighbour is, for an input of size 1


def partial_derivative(op: Elementwise, inputs: Inputs, attrs: Attrs, partials: Sequence[Partial]) -> Tensor:
    """The inputs have known sizes. The result has their common shape, and its dtype is `computed_as`."""
    shape = broadcast_shapes(*(x.shape for x in inputs))
    whole = [core_ops.broadcast_to(cast(x, computed_as(x.dtype)), shape) for x in inputs]

    def derivative(value: Callable[..., Tensor], *given: Tensor) -> Tensor:
        xs = [x.named("argument") for x in given]  # one may repeat another, or be computed from it
        y = fit(value(op, xs, attrs), xs[0])
        for position, imaginary in partials:
            seed = Cotangent(fit(constant(1j if imaginary else 1, y.dtype), y))
            (found,) = cotangents_for([y], [seed], [xs[position]], set(xs))
            y = found.value if found else core_ops.zeros_like(xs[position])
        return y

    try:
        with Snapshot.current().active(), np.errstate(all="ignore"):
            try:
                return derivative(_on_tensors, *whole)
            except NeedsOneElementError:
                rows = [core_ops.reshape(x, (math.prod(shape),)) for x in whole]
                (y,) = for_each_row(lambda *xs: [derivative(_on_one_element, *xs)], rows)
                return core_ops.reshape(y, shape)
    except NotDerivableError as error:
        code = op.function.__code__
        place = error.place or f"{Path(code.co_filename).name}:{code.co_firstlineno}"
        name = op.name if op.name.isidentifier() else "op"
        arguments = ", ".join(["dy", "y", *op.parameters.tensors, *["*"] * bool(attrs), *attrs])
        raise GradientError(
            f"{op.name} has no gradient, and none can be derived from its function, which {error} ({place}). "
            f"Declare a rule ({arguments}) with @{name}.gradient, or call {name}.no_gradient() if it is "
            f"piecewise constant, at {here().source}"
        ) from None


def _result(op: Elementwise, interpreter: Interpreter, xs: Sequence[Tensor], attrs: Attrs) -> Tensor:
    def as_in_kernel(name: str, value: Any) -> Any:
        means_float = type(value) is int and isinstance(op.parameters.defaults.get(name), float)
        return interpreter.arithmetic.literal(float(value) if means_float else value)

    y = interpreter.call(op.function, xs, {name: as_in_kernel(name, value) for name, value in attrs.items()})
    if not is_number(y):
        raise NotDerivableError("does not return a number")
    iterates = interpreter.has_open_loop or interpreter.unrolled > _MAX_PIECES
    if iterates and not (isinstance(y, Tensor) and _has_slope(y, xs)):
        raise NotDerivableError("only compares its inputs, as a bisection does, so every slope would be 0")
    return cast(y, computed_as(op.dtypes(xs, attrs)[-1]))


def _has_slope(y: Tensor, xs: Sequence[Tensor]) -> bool:
    return any(cotangents_for([y], [Cotangent(y)], xs, set(xs)))


def _literals(op: Elementwise, xs: Sequence[Tensor], attrs: Attrs) -> np.dtype:
    return computed_as(np.result_type(*op.dtypes(xs, attrs)[:-1]))


def _on_tensors(op: Elementwise, xs: Sequence[Tensor], attrs: Attrs) -> Tensor:
    lowered = op.expand(tuple(xs), attrs)
    return _result(op, Interpreter(_literals(op, xs, attrs)), xs, attrs) if lowered is None else lowered


def _on_one_element(op: Elementwise, xs: Sequence[Tensor], attrs: Attrs) -> Tensor:
    interpreter = functools.partial(Interpreter, _literals(op, xs, attrs), one_element=True)
    plain = _result(op, first := interpreter(), xs, attrs)
    if not first.tested_data:
        return plain
    pair = core_ops.broadcast_to(_result(op, interpreter(paired=True), _with_neighbours(xs), attrs), (2,))
    longer, neighbours = pair[0], pair[1]
    change = abs(neighbours - plain) / _NUDGE
    scale = abs(plain) + core_ops.where(change < math.inf, change, 0)
    return core_ops.where(
        abs(longer - plain) <= float(np.finfo(scale.dtype).eps) ** (2 / 3) * scale, longer, plain
    )


def _with_neighbours(xs: Sequence[Tensor]) -> list[Tensor]:
    """Each input moves by another amount, so that no difference of two stays as it is."""

    def paired(position: int, x: Tensor) -> Tensor:
        nudge = _NUDGE / math.sqrt(position + 1) * (1 + 0.5j if is_complex(x.dtype) else 1)
        return core_ops.stack([x, registry.public_name("stop_gradient")(x + nudge * (1 + abs(x)))])

    return [paired(n, x) if is_inexact(x.dtype) else x for n, x in enumerate(xs)]
