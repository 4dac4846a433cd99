"""The regions as Python loops and branches over the oracle's values, with the arguments of `in_opweave`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuzzer import bounded
from fuzzer.bounded import Link, Value
from fuzzer.builder import UnsuitableError
from fuzzer.reference import known_as, moved

Values = list[Value]
Function = Callable[..., Values]


class UndecidedError(UnsuitableError):
    """Rounding decides which way a loop or a branch goes, so nothing can be said of the graph."""


def _decided(x: Value | int) -> int:
    if not isinstance(x, Value):
        return x
    if x.error.any():
        raise UndecidedError
    return int(x.array)


def _zeros(shape: Sequence[int], dtype: np.dtype) -> Value:
    return Value(np.zeros(shape, dtype), dtype)


def example(x: Value, number: int, axis: int) -> Value:
    """A slice along `axis`. An empty axis gives zeros, from which a body's result gets its shape."""
    if not x.shape[axis]:
        return _zeros(np.delete(x.shape, axis).tolist(), x.dtype)
    return moved(np.take, x, number, axis)


def _stacked(rows: Sequence[Value], count: int, axis: int) -> Value:
    """The first `count` of `rows`, of which there is at least one."""
    if not count:
        return _zeros(np.stack([rows[0].array], axis).take([], axis).shape, rows[0].dtype)
    links = [Link(row, functools.partial(example, number=n, axis=axis)) for n, row in enumerate(rows)]
    arrays, errors = [row.array for row in rows], [row.error for row in rows]
    return Value(np.stack(arrays, axis), rows[0].dtype, np.stack(errors, axis), links)


def _ending_in(carries: Values, results: Values) -> Values:
    """A last carry that nothing reads gets a gradient of zeros, which is NaN past a step that overflowed."""
    lost = [x for x in carries if x.inexact and np.isinf(x.error).any()]
    zeros = [Link(x, lambda _, x=x: _zeros(x.shape, x.dtype)) for x in lost]  # type: ignore[misc]
    return [Value(y.array, y.dtype, y.error, [Link(y, lambda dy: dy), *zeros]) for y in results]


@known_as("region.scan")
def scan(
    body: Function, init: Values, xs: Values, *, length: Any, reverse: bool, checkpoints: int | None
) -> Values:
    count = xs[0].shape[0] if length is None else _decided(length)
    carry, rows, order = init, [], -1 if reverse else 1
    for step in range(max(count, 1))[::order]:
        ys = body(*carry, *(example(x, step, 0) for x in xs))
        carry = ys[: len(init)] if count else init
        rows.append(ys[len(init) :])
    stacks = [_stacked(column, count, 0) for column in zip(*rows[::order], strict=True)]
    return _ending_in(carry, [*carry, *stacks])


@known_as("region.fori_loop")
def fori_loop(lower: Value | int, upper: Value | int, body: Function, init: Values) -> Values:
    dtypes = [bound.dtype for bound in (lower, upper) if isinstance(bound, Value)] or [np.dtype("int64")]
    for i in range(_decided(lower), _decided(upper)):
        init = body(Value(i, np.result_type(*dtypes)), *init)
    return _ending_in(init, init)


@known_as("region.while_loop")
def while_loop(condition: Function, body: Function, init: Values) -> Values:
    while _decided(condition(*init)[0]):
        init = body(*init)
    return _ending_in(init, init)


@known_as("region.cond")
def cond(predicate: Value, if_true: Function, if_false: Function, *, operands: Values) -> Values:
    return (if_true if _decided(predicate) else if_false)(*operands)


@known_as("region.switch")
def switch(index: Value, *branches: Function, operands: Values) -> Values:
    return branches[min(max(_decided(index), 0), len(branches) - 1)](*operands)


@known_as("region.checkpoint")
def checkpoint(body: Function, operands: Values) -> Values:
    return body(*operands)


@known_as("region.vmap")
def vmap(body: Function, operands: Values, *, in_axes: Any, out_axes: Any, axis_size: int | None) -> Values:
    pairs = list(zip(operands, in_axes, strict=True))
    (count,) = {x.shape[axis] for x, axis in pairs if axis is not None} or {axis_size or 0}
    rows = [
        body(*(x if axis is None else example(x, n, axis) for x, axis in pairs)) for n in range(max(count, 1))
    ]
    return [_stacked(ys, count, axis) for ys, axis in zip(zip(*rows, strict=True), out_axes, strict=True)]


@known_as("region.jvp")
def jvp(body: Function, primals: Values, tangents: Values) -> Values:
    """The gradient is linear in the upstream, so its own gradient for that is the tangent."""
    xs = _apart(primals)
    ys = body(*xs)
    upstream = [_zeros(y.shape, y.dtype) for y in ys]
    return [*bounded.gradients(bounded.gradients(ys, xs, upstream), upstream, tangents), *ys]


@known_as("region.vjp")
def vjp(body: Function, primals: Values, upstream: Values) -> Values:
    xs = _apart(primals)
    ys = body(*xs)
    return [*bounded.gradients(ys, xs, upstream), *ys]


def _apart(primals: Values) -> Values:
    """Equal values, through which only a body's uses of its parameters go."""
    return [bounded.reshape(x, x.shape) for x in primals]
