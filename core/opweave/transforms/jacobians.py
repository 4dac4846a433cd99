"""Jacobians, as one pass of either mode that is mapped over the rows of an identity matrix."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from opweave.autodiff.reverse import forms_of, paths
from opweave.control.loops import LoopGradient
from opweave.dtypes import is_complex
from opweave.errors import GradientError, UnknownSizeError
from opweave.graph.leaves import as_tensor
from opweave.graph.source_info import current
from opweave.graph.tensor import Tensor, walk
from opweave.graph.weak import is_number, strong, weakened
from opweave.kinds.regions import has_users_rule, within
from opweave.registry import core_ops
from opweave.transforms.derivatives import ArgNums, Trace
from opweave.transforms.vmap import for_each_row
from opweave.trees import flatten

Blocks = list[list[Tensor]]  # for each result, for each argument
Mode = Callable[[Trace, Sequence[Tensor], Sequence[Tensor]], Blocks]


def _transform(name: str, mode: Mode, function: Any, argnums: ArgNums, has_aux: bool) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        trace = Trace(name, function, args, kwargs, argnums)
        value, aux = trace.split(has_aux)
        (ys, outer), (xs, inner) = flatten(value), flatten(trace.sources)
        if any(tensor.shape is None for tensor in (*ys, *xs)):
            raise UnknownSizeError(f"{name}: the ranks of the function's arguments and results must be known")
        found = outer.fill(
            inner.fill(
                weakened(strong(block)) if is_number(x) else block for block, x in zip(row, xs, strict=True)
            )
            for row in mode(trace, ys, xs)
        )
        return trace.finish((found, aux) if has_aux else found)

    return call


def _for_each_unit(like: Tensor, derivative: Callable[[Tensor], Sequence[Tensor]]) -> list[Tensor]:
    """Return `derivative` of each tensor like `like` that has a single 1, stacked on the axes of `like`."""
    if like.shape == ():
        return list(map(strong, derivative(as_tensor(1, like.dtype))))

    def row(number: Tensor) -> Sequence[Tensor]:
        return derivative(as_tensor(core_ops.positions(like.shape) == number, like.dtype))

    stacks = for_each_row(row, [core_ops.positions((like.size,))])
    return [core_ops.reshape(stack, (*like.shape, *stack.shape[1:])) for stack in stacks]


def _by_rows(trace: Trace, ys: Sequence[Tensor], xs: Sequence[Tensor]) -> Blocks:
    if any(is_complex(y.dtype) for y in ys) and any(not is_complex(x.dtype) for x in xs):
        raise TypeError(
            f"{trace.name}: a complex result needs complex arguments; take its real and imag apart"
        )
    return [_for_each_unit(y, functools.partial(trace.gradients, y)) if xs else [] for y in ys]


def _by_columns(trace: Trace, ys: Sequence[Tensor], xs: Sequence[Tensor]) -> Blocks:
    if any(is_complex(x.dtype) for x in xs) and any(not is_complex(y.dtype) for y in ys):
        raise TypeError(f"{trace.name}: complex arguments need a complex result; use ow.jacrev")

    def column(x: Tensor) -> list[Tensor]:
        stacks = _for_each_unit(
            x, lambda unit: trace.tangents(ys, [unit if other is x else None for other in xs])
        )
        moved = [core_ops.transpose(y, (*range(x.ndim, y.ndim), *range(x.ndim))) for y in stacks]
        return [y if is_complex(y.dtype) else as_tensor(y, x.dtype) for y in moved]

    columns = list(map(column, xs)) if ys else []
    return [[found[n] for found in columns] for n in range(len(ys))]


def _needs_reverse(ys: Sequence[Tensor], xs: Sequence[Tensor]) -> bool:
    """Whether forward mode would pass an op whose tangent may be NaN where its gradient is not."""
    _, reached = paths(ys, [form for x in xs for form in forms_of(x)], ())
    return any(
        prefers(**t.attrs) if callable(prefers := t.op.prefers_reverse) else prefers for t in within(reached)
    )


def _cheaper(trace: Trace, ys: Sequence[Tensor], xs: Sequence[Tensor]) -> Blocks:
    rows, columns = (sum(math.prod(tensor.shape) for tensor in side) for side in (ys, xs))
    if isinstance(rows, int) and isinstance(columns, int):
        # The tangent of a loop's gradient takes two transpositions, and its gradient none.
        tie = rows == columns > 1 and not any(
            isinstance(t.op, LoopGradient) or t.op.prefers_reverse for t in within(walk(ys))
        )
        forward = columns < rows or tie
    else:  # a size that is not known yet is as a rule the larger one
        forward = isinstance(columns, int)
    # A gradient of the user's choice, such as a clipped one, must not depend on the sizes.
    chosen = current().overrides or any(
        has_users_rule(t) and (t.body is not None or t.info.overrides) for t in within(walk(ys))
    )
    is_real = not any(is_complex(tensor.dtype) for tensor in (*ys, *xs))
    if forward and is_real and not chosen and not _needs_reverse(ys, xs):
        try:
            return _by_columns(trace, ys, xs)
        except GradientError:  # some op has a gradient but no tangent
            return _by_rows(trace, ys, xs)
    try:
        return _by_rows(trace, ys, xs)
    except GradientError:  # or the other way round, as JAX's `while_loop`
        if is_real:
            with contextlib.suppress(GradientError):
                return _by_columns(trace, ys, xs)
        raise


def jacobian(function: Callable[..., Any], argnums: ArgNums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """For each result and argument, all partial derivatives: the result's axes, then the argument's.

    It is `jacfwd` if the arguments have fewer elements than the results, and else `jacrev`. Through
    eigenvectors or singular vectors it is `jacrev`, which is right at repeated values too.
    """
    return _transform("jacobian", _cheaper, function, argnums, has_aux)


def jacfwd(function: Callable[..., Any], argnums: ArgNums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """The Jacobian by forward mode, whose work grows with the elements of the arguments."""
    return _transform("jacfwd", _by_columns, function, argnums, has_aux)


def jacrev(function: Callable[..., Any], argnums: ArgNums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """The Jacobian by reverse mode, whose work grows with the elements of the results."""
    return _transform("jacrev", _by_rows, function, argnums, has_aux)


def hessian(function: Callable[..., Any], argnums: ArgNums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """All second partial derivatives."""
    return jacobian(jacobian(function, argnums, has_aux), argnums, has_aux)
