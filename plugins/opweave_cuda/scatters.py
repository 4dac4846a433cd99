"""Scatters whose places may collide: atomic sums, and a claim that lets the last write win."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from opweave.backend import SCATTER, Buffer, Nest, is_bool, is_complex, offset_along
from opweave_cuda.halves import stored
from opweave_cuda.source import Point

Pass = Callable[[Point], None]


def may_collide(nest: Nest) -> bool:
    if not nest.tensors or nest.tensors[0].op is not SCATTER or nest.piece:
        return False
    (store,) = nest.stores.values()
    return not store.offset.distinct(nest.axes)


def passes_of(nest: Nest) -> list[Pass]:
    """Each pass is a kernel of its own."""
    (store,) = nest.stores.values()
    target, offset, guard = store.buffer, store.offset, store.guard

    def guarded(statements: Callable[[Point, str, str], list[str]]) -> Pass:
        def body(point: Point) -> None:
            (value,), place, inside = (
                point.value(store.value),
                point.source.let(point.index(offset)),
                point.holds(guard),
            )
            lines = statements(point, place, value)
            with point.source.block(inside and f"if {inside}"):
                for line in lines:
                    point.source.line(line)

        return body

    def add(point: Point, place: str, value: str) -> list[str]:
        if is_bool(target.dtype):
            return [f"if {value}: {point.source.array(target)}[{place}] = True"]
        if not is_complex(target.dtype):
            return [f"cuda.atomic.add({point.source.array(target)}, {place}, {value})"]
        parts = point.source.array(target, np.finfo(target.dtype).dtype)
        return [
            f"cuda.atomic.add({parts}, 2 * {place} + {n}, {value}.{p})"
            for n, p in enumerate(("real", "imag"))
        ]

    if store.adds:
        return [guarded(add)]
    claims = Buffer(target.size, np.dtype(np.int64))

    def clear(point: Point, place: str, _value: str) -> list[str]:
        return [f"{point.source.array(claims)}[{place}] = 0"]

    def claim(point: Point, place: str, _value: str) -> list[str]:
        return [
            f"cuda.atomic.max({point.source.array(claims)}, {place}, {point.index(offset_along(nest.axes))})"
        ]

    def write(point: Point, place: str, value: str) -> list[str]:
        won = f"{point.source.array(claims)}[{place}] == {point.index(offset_along(nest.axes))}"
        return [f"if {won}: {point.source.array(target)}[{place}] = {stored(value, target.dtype)}"]

    return list(map(guarded, (clear, claim, write)))
