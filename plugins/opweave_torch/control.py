"""Operators that hold graphs: `torch.cond`, `while_loop`, `scan`, `map` and their kin."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import opweave as ow
from opweave import Tensor
from opweave_torch.errors import UnsupportedError
from opweave_torch.table import current_call, expected, operator


class _Bodies:
    """Converts the graphs of one call. Each also gives a flag, which has the body's effects computed."""

    def __init__(self, *, repeated: bool) -> None:
        self.interpreter, self.repeated = current_call.get().interpreter, repeated
        self.has_effects = False

    def run(self, module: Any, *arguments: Any, flag: Any = True) -> tuple[list[Any], Tensor]:
        interpreter = self.interpreter
        outer = interpreter.effects, interpreter.key
        # One key would give every step the same draws.
        interpreter.effects, interpreter.key = [], None if self.repeated else interpreter.key
        try:
            with interpreter.sizes.scoped(region=True):
                found = interpreter.run(module, arguments)
            flags = [ow.all(effect) for effect in interpreter.effects]
        finally:
            interpreter.effects, interpreter.key = outer
        self.has_effects |= bool(flags)
        found = found if isinstance(found, list | tuple) else [found]
        return list(map(_strong, found)), functools.reduce(ow.logical_and, flags, ow.as_tensor(flag))

    def finish(self, flag: Tensor) -> None:
        if self.has_effects:
            self.interpreter.effects.append(flag)


def _strong(value: Any) -> Any:
    if value is None or isinstance(value, Tensor):
        return value
    return ow.constant(value, {bool: "bool", float: "float64"}.get(type(value), "int64"))


def _truth(predicate: Any) -> Tensor:
    return ow.reshape(ow.as_tensor(predicate, "bool"), ())


@operator("higher_order.cond")
def _(predicate: Any, if_true: Any, if_false: Any, operands: Sequence[Any]) -> list[Any]:
    if any(spec and None in spec.shape for spec in expected()):
        raise UnsupportedError("its branches give different shapes")
    bodies = _Bodies(repeated=False)
    branches = (functools.partial(bodies.run, graph, *operands) for graph in (if_true, if_false))
    results, flag = ow.cond(_truth(predicate), *branches)
    bodies.finish(flag)
    return results


@operator("higher_order.while_loop")
def _while(condition: Any, body: Any, initial: Sequence[Any], others: Sequence[Any]) -> list[Any]:
    return _counted(condition, body, initial, others)[0]


def _counted(condition: Any, body: Any, initial: Sequence[Any], others: Sequence[Any]) -> tuple[Any, Tensor]:
    """Return the last carries of a `while_loop`, and the number of its steps."""
    bodies = _Bodies(repeated=True)

    def tested(carries: list[Any], count: Any, flag: Any) -> Any:
        (holds,), flag = bodies.run(condition, *carries, *others, flag=flag)
        return _truth(holds), carries, count, flag

    def step(state: Any) -> Any:
        _, carries, count, flag = state
        carries, flag = bodies.run(body, *carries, *others, flag=flag)
        return tested(carries, count + 1, flag)

    start = tested(list(map(_strong, initial)), ow.constant(0), True)
    _, carries, count, flag = ow.while_loop(lambda state: state[0], step, start)
    bodies.finish(flag)
    return carries, count


@operator("higher_order.while_loop_stack_output")
def _(condition: Any, body: Any, initial: Sequence[Any], others: Sequence[Any]) -> list[Any]:
    """The carries after each step, or the first ones if there is no step. The loop runs twice."""
    interpreter = current_call.get().interpreter
    effects = len(interpreter.effects)
    _, count = _counted(condition, body, initial, others)
    if len(interpreter.effects) > effects:
        raise UnsupportedError("its body has effects")
    bodies = _Bodies(repeated=True)

    def step(carries: list[Any], _x: None) -> Any:
        carries = ow.cond(count > 0, lambda: bodies.run(body, *carries, *others)[0], lambda: carries)
        return carries, carries

    length = interpreter.sizes.size_of(ow.maximum(count, 1))
    return ow.scan(step, list(map(_strong, initial)), length=length)[1]


@operator("higher_order.scan")
def _scan(body: Any, initial: Sequence[Any], xs: Sequence[Tensor], others: Sequence[Any]) -> list[Any]:
    bodies = _Bodies(repeated=True)

    def step(state: Any, x: list[Tensor]) -> Any:
        carries, flag = state
        found, flag = bodies.run(body, *carries, *x, *others, flag=flag)
        return (found[: len(initial)], flag), found[len(initial) :]

    (carries, flag), ys = ow.scan(step, (list(initial), ow.constant(True)), list(xs))
    bodies.finish(flag)
    return [*carries, *ys]


@operator("higher_order.map_impl")
def _(body: Any, xs: Sequence[Tensor], others: Sequence[Any]) -> list[Any]:
    return _scan(body, [], xs, others)


@operator("higher_order.invoke_subgraph")
def _(graph: Any, _name: Any, *operands: Any) -> Any:
    return current_call.get().interpreter.run(graph, operands)
