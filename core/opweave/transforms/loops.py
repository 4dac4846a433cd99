"""`scan`, `fori_loop` and `while_loop`. Each traces its body once, whatever the number of steps."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from opweave.control.derived import slice_spec
from opweave.control.loops import FORI_LOOP, SCAN, WHILE_LOOP, Loop
from opweave.dtypes import is_integer, kind
from opweave.errors import ShapeError
from opweave.graph.effects import is_after_effects, keep, token_for, with_effects
from opweave.graph.leaves import CONSTANT, as_tensor, constant
from opweave.graph.sizes import Size, size_from, size_function
from opweave.graph.spec import Spec
from opweave.graph.tensor import Tensor
from opweave.graph.weak import Weak, is_number, strong
from opweave.kinds.arguments import as_attribute
from opweave.kinds.regions import Region, parameter, step_parameter
from opweave.registry import core_ops
from opweave.transforms.bodies import (
    failure,
    in_order_of,
    leaf_names,
    on_arrays,
    region_of,
    require_alike,
    tensors_in,
    tracing_body,
    varying_settings,
    weak_like,
    without_updates,
)
from opweave.transforms.branches import as_condition
from opweave.transforms.tracing import as_result
from opweave.trees import Path, Tree

_RANKS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}  # of the kinds of dtype: each can hold the lower ones
_MAX_LEVELS = 3  # of checkpoints within checkpoints


class _Traced(NamedTuple):
    """A loop's body, with the carries in the dtypes that it settled on."""

    op: Loop
    step: Tensor
    parameters: list[Tensor]
    initial: list[Tensor]  # these and the stacked ones may be weak
    following: list[Tensor]
    stacked: list[Tensor]
    carry: Tree
    slices: Tree
    has_effects: bool  # if so, the last carry is their token

    def region(self) -> Region:
        region = region_of(self.op.name, self.step, self.parameters, [*self.following, *self.stacked])
        return without_updates(self.op.name, region.hoisted())

    @property
    def leaves(self) -> list[str]:
        return leaf_names("carry", self.carry) + ["the effects"] * self.has_effects

    def nested(self, ys: Sequence[Tensor]) -> tuple[Any, Any]:
        keep([ys[len(self.initial) - 1]] if self.has_effects else ())
        ys = list(map(weak_like, ys, [*self.initial, *self.stacked]))
        return self.carry.fill(ys), self.slices.fill(ys[len(self.initial) :])


def _trace(op: Loop, run: Callable[..., tuple[Any, Any]], init: Any, xs: Sequence[Tensor] = ()) -> _Traced:
    """`run(step, carry, slices)` gives the next carry and what to stack. A number takes its new dtype."""
    initial, tree = tensors_in(op.name, "carry", init)
    given_first, counters = initial, set[Path]()
    while True:
        step = step_parameter()
        parameters = [*(parameter(x.spec) for x in initial), *(parameter(slice_spec(x)) for x in xs)]
        given = list(map(weak_like, parameters, [*initial, *xs]))
        with tracing_body(op.name) as effects:
            carry, ys = run(step, tree.fill(given), given[len(initial) :])
            if not (more := varying_settings(init, [carry]) - counters):
                following = in_order_of(op.name, "carry", tree, carry, "the first carry")
                promoted = list(map(_promoted, given_first, initial, following))
                if all(map(operator.is_, initial, promoted)):
                    following = list(map(_like, following, initial))
                    stacked, slices = tensors_in(op.name, "y", ys)
                    break
        if more:  # a dataclass's flag or count that the body changes is carried too
            counters |= more
            initial, tree = tensors_in(op.name, "carry", init, counters)
            given_first = initial
        else:
            initial = list(map(_promoted, given_first, initial, following))  # outside the body
    for leaf, x, y in zip(leaf_names("carry", tree), initial, following, strict=True):
        require_alike(op.name, x, y, leaf + " goes in as {} and comes out as {}")
    if effects:
        parameters.insert(len(initial), parameter(Spec((), bool)))
        initial, following = [*initial, constant(False)], [*following, token_for(effects)]
    return _Traced(op, step, parameters, initial, following, stacked, tree, slices, bool(effects))


def _holds(tensor: Tensor, number: Tensor) -> bool:
    return _RANKS[kind(number.dtype)] <= _RANKS[kind(tensor.dtype)]


def _promoted(number: Tensor, start: Tensor, y: Tensor) -> Tensor:
    """Return the first value of a carry that was given as `number`, and has been tried as `start`."""
    if not is_number(number) or not _holds(y, start):
        return start
    if is_number(start) and isinstance(y, Weak):  # it has met no tensor that gives it a precision
        return start if y.wide.dtype == start.dtype else Weak(as_tensor(number, y.wide.dtype))
    if is_number(start):
        return _converted(number, y.dtype)
    widens = not isinstance(y, Weak) and y.dtype != start.dtype and np.can_cast(start.dtype, y.dtype)
    return _converted(number, y.dtype) if widens else start  # another carry has got its dtype meanwhile


def _converted(number: Tensor, dtype: np.dtype) -> Tensor:
    """An integer must fit."""
    source = strong(number)
    return (
        constant(source.attrs["value"].item(), dtype) if source.op is CONSTANT else as_tensor(number, dtype)
    )


def _like(y: Tensor, start: Tensor) -> Tensor:
    """A number becomes what the carry is. So does what is float32 only for want of a float tensor."""
    fits = isinstance(y, Weak) and _holds(start, y)
    return as_tensor(y, start.dtype) if fits else y


@on_arrays
def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: Any = None,
    reverse: bool = False,
    checkpoints: int | None = None,
) -> tuple[Any, Any]:
    """Run `carry, y = f(carry, x)` for each `x` along the first axis of `xs`.

    Return the last carry and all `y`. Each may be nested, or None. Without `xs`, `length` gives the steps.
    With `reverse` they run from the last `x` to the first. With `checkpoints=n` the gradient keeps about `n`
    carries, and computes the others again.
    """
    scanned, tree = tensors_in("scan", "xs", xs)
    if checkpoints is not None and (not isinstance(checkpoints, int | np.integer) or checkpoints < 1):
        raise failure(
            ValueError, "scan", f"checkpoints must be a positive integer or None, not {checkpoints!r}"
        )
    steps = _steps(scanned, leaf_names("xs", tree), length)

    def run(_step: Tensor, carry: Any, slices: Sequence[Tensor]) -> tuple[Any, Any]:
        found = f(carry, tree.fill(slices))
        if not isinstance(found, tuple | list) or len(found) != 2:
            raise failure(TypeError, "scan", f"f must return a pair (carry, y), not {found!r:.200}")
        return found[0], found[1]

    traced = _trace(SCAN, run, init, scanned)
    if isinstance(steps, Tensor) and not (traced.stacked or checkpoints):  # no shape depends on it
        return traced.nested(_while(traced, steps > 0, lambda: traced.step + 1 < steps))
    initial, sources = list(map(strong, traced.initial)), list(map(strong, scanned))
    segments = _Segments(traced.region(), bool(reverse), int(checkpoints or 0), traced.leaves)
    return traced.nested(segments.run(initial, sources, as_attribute(steps)))


def _steps(scanned: Sequence[Tensor], leaves: Sequence[str], length: Any) -> Any:
    """Return an int, a size, or a scalar tensor."""
    steps = None if length is None else _whole("scan", "length", length)
    if type(steps) is int and steps < 0:
        raise failure(ValueError, "scan", f"length must not be negative, but is {steps}")
    for x, leaf in zip(scanned, leaves, strict=True):
        if not x.shape:
            raise failure(ShapeError, "scan", f"{leaf} needs a first axis to scan along, but is {x!r}")
        steps = x.shape[0] if steps is None else as_attribute(steps)
        if isinstance(steps - x.shape[0], int) and steps != x.shape[0]:
            raise failure(ShapeError, "scan", f"it takes {steps} steps, but {leaf} has the shape {x.shape}")
    if steps is None:
        raise failure(TypeError, "scan", "it needs xs or a length")
    return steps


def _whole(name: str, what: str, value: Any) -> Any:
    """Return an int or a size where that is known, and else a scalar tensor."""
    if isinstance(value, Size):
        return value
    tensor = as_result(value)
    if not is_integer(tensor.dtype) or tensor.shape != ():
        raise failure(TypeError, name, f"{what} must be an integer scalar, not {value!r:.200}")
    source = strong(tensor)
    return as_attribute(source) if source.op is CONSTANT or source.op.kind == "size" else tensor


@size_function
def _segment_length(steps: int, checkpoints: int) -> int:
    return max(math.ceil(steps / max(checkpoints, math.ceil(max(steps, 0) ** (1 / _MAX_LEVELS)))), 1)


class _Segments(NamedTuple):
    """A scan as a loop over segments, each of which is a loop. A gradient runs an inner loop again."""

    body: Region
    reverse: bool
    checkpoints: int  # 0 for a plain loop
    leaves: Sequence[str]

    def run(
        self,
        initial: Sequence[Tensor],
        xs: Sequence[Tensor],
        steps: Any,
        first: Tensor | None = None,
        level: int = 1,
        skipped: Any = 0,
    ) -> list[Tensor]:
        """`first` is the number of the first step, unless that is 0. `skipped` is its place in a segment."""
        loop = functools.partial(SCAN.of, reverse=self.reverse)
        if not self.checkpoints or level == _MAX_LEVELS or (type(steps) is int and steps <= self.checkpoints):
            body = self.body if first is None else replace(self.body, draws=first + self.body.step).closed()
            return list(loop(body, initial, xs, length=steps, leaves=self.leaves, numbering=(skipped, 1)))
        each = size_from(_segment_length, steps, self.checkpoints)
        count, carries = steps // each, len(initial)
        level = level + 1 if type(steps) is int else _MAX_LEVELS
        start = constant(0, np.int64) if first is None else first

        def whole_segments(carry: Sequence[Tensor]) -> list[Tensor]:
            parts = [core_ops.reshape(x[: count * each], (count, each, *x.shape[1:])) for x in xs]
            step = step_parameter()
            parameters = [*(parameter(x.spec) for x in carry), *(parameter(slice_spec(x)) for x in parts)]
            ys = self.run(parameters[:carries], parameters[carries:], each, start + step * each, level)
            region = region_of("scan", step, parameters, ys, draws=False)
            ys = list(loop(region, carry, parts, length=count, numbering=(skipped, each)))
            return [*ys[:carries], *(core_ops.reshape(y, (count * each, *y.shape[2:])) for y in ys[carries:])]

        def rest(carry: Sequence[Tensor]) -> list[Tensor]:
            left = steps - count * each
            parts = [core_ops.reshape(x[count * each :], (left, *x.shape[1:])) for x in xs]
            return self.run(carry, parts, left, start + count * each, level, skipped + count * each)

        if steps == count * each:
            return whole_segments(initial)
        earlier = (rest if self.reverse else whole_segments)(initial)
        later = (whole_segments if self.reverse else rest)(earlier[:carries])
        pairs = zip(*((later, earlier) if self.reverse else (earlier, later)), strict=True)
        joined = [core_ops.concatenate(list(pair)) for pair in list(pairs)[carries:]]
        return [*later[:carries], *(core_ops.reshape(y, (steps, *y.shape[1:])) for y in joined)]


def _while(traced: _Traced, first: Tensor, following: Callable[[], Tensor]) -> Sequence[Tensor]:
    """Return the last carries of a loop that starts if `first` holds, and goes on while `following()`."""
    name, goes_on = traced.op.name, parameter(Spec((), bool))
    with tracing_body(name):
        outputs = [following(), *traced.following]
    region = without_updates(name, region_of(name, traced.step, [goes_on, *traced.parameters], outputs))
    initial = list(map(strong, [first, *traced.initial]))
    ended, *ys = traced.op.of(region, initial, length=None, leaves=["the condition", *traced.leaves])
    keep([ended] if is_after_effects(first) else ())
    return ys


@on_arrays
def while_loop(condition: Callable[[Any], Any], body: Callable[[Any], Any], init: Any) -> Any:
    """Run `carry = body(carry)` for as long as `condition(carry)` holds, and return the last carry.

    It has gradients in both modes. The reverse one keeps the carry of every step.
    """
    traced = _trace(WHILE_LOOP, lambda _step, carry, _xs: (body(carry), None), init)

    def holds(carry: Sequence[Tensor]) -> Tensor:
        given = traced.carry.fill(map(weak_like, map(strong, carry), traced.initial))
        with tracing_body("while_loop") as effects:
            found = as_condition("while_loop", "the condition", condition(given))
        return with_effects(found, effects)

    return traced.nested(_while(traced, holds(traced.initial), lambda: holds(traced.following)))[0]


@on_arrays
def fori_loop(lower: Any, upper: Any, body: Callable[[Any, Any], Any], init: Any) -> Any:
    """Run `carry = body(i, carry)` for `i` in `range(lower, upper)`, and return the last carry.

    The bounds may be tensors. `i` is weak, like a Python integer, unless they have a dtype.
    """
    bounds = [_whole("fori_loop", what, bound) for what, bound in (("lower", lower), ("upper", upper))]
    typed = [bound.dtype for bound in (lower, upper) if hasattr(bound, "dtype") and not is_number(bound)]
    start, stop = (as_tensor(bound, np.int64) for bound in bounds)

    def run(step: Tensor, carry: Any, _xs: Any) -> tuple[Any, None]:
        i = step if type(bounds[0]) is int and bounds[0] == 0 else start + step
        return body(as_tensor(i, np.result_type(*typed)) if typed else Weak(i), carry), None

    traced = _trace(FORI_LOOP, run, init)
    if any(isinstance(bound, Tensor) for bound in bounds):
        return traced.nested(_while(traced, start < stop, lambda: start + traced.step + 1 < stop))[0]
    steps, initial = size_from(max, bounds[1] - bounds[0], 0), list(map(strong, traced.initial))
    return traced.nested(FORI_LOOP.of(traced.region(), initial, length=steps, leaves=traced.leaves))[0]
