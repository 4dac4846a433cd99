"""Chooses the sizes that a plan for a range is made for, from those that a function has been called with."""

from __future__ import annotations

import itertools
import math
import operator
import random
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opweave.graph.dynamic import dynamic_in

SAMPLES = 28
LEAST = 2  # a size of 1 broadcasts and one of 0 leaves nothing to do, so each has a plan of its own
HISTORY = 8  # sets of sizes that are remembered, to see which ones vary and how they are related
_SPAN = 64  # the usual upper end of a range, over its lower one
_FAR = (1, 2, 3, 5, 7)  # powers of two by which a range may go on beyond that
_SMALL_BYTES, _LARGE_BYTES = 256 * 2**20, 16 * 2**30  # of all tensors, of which few exist at a time
_MOST_RELATED = 12  # distinct sizes among which sums and products are looked for


@dataclass
class Limits:
    """What earlier tries at a plan have shown."""

    fixed: set[Hashable] = field(default_factory=set)  # the sizes whose values some Python code needs
    dropped: set[int] = field(default_factory=set)  # the samples that it could not have served
    strided: bool = False  # each size keeps the factors that it has always had, as for a reshape into pairs
    tight: bool = False  # memory is short, so ranges end just above their sizes


class Column(NamedTuple):
    """One of a call's sizes."""

    seen: Sequence[int]  # in this call, and then in earlier ones
    samples: Sequence[int]
    symbols: frozenset[Hashable]  # the free sizes that it follows from
    free: bool = False


def with_columns(columns: list[Column], calls: Sequence[Sequence[int]], limits: Limits) -> list[Column]:
    """Add to `columns` the sizes that they lack. `calls` has those of this call, then of earlier ones."""
    seen = list(zip(*calls, strict=True))
    columns[:] = [column._replace(seen=values) for column, values in zip(columns, seen, strict=False)]
    for position in range(len(columns), len(seen)):
        columns.append(_column_for(position, seen[position], columns, limits))
    return columns


def _column_for(name: Hashable, seen: Sequence[int], earlier: Sequence[Column], limits: Limits) -> Column:
    """Return the samples of a size: its value if it never changed, else a formula of others, else a range."""
    if seen[0] < LEAST or (
        all(n == seen[0] or n < LEAST for n in seen[1:]) and max(seen[1:], default=LEAST) >= LEAST
    ):
        return _constant(seen)
    for formula in _formulas(seen, earlier):
        if all(a == b or a < LEAST for a, b in zip(seen, formula.seen, strict=False)):
            return formula._replace(seen=seen)
    if name in limits.fixed:
        return _constant(seen)
    return Column(seen, _range(seen, random.Random(len(earlier)), limits), frozenset([name]), free=True)


def _constant(seen: Sequence[int]) -> Column:
    return Column(seen, [seen[0]] * SAMPLES, frozenset())


def _formulas(seen: Sequence[int], earlier: Sequence[Column]) -> Iterator[Column]:
    """Yield the ways in which a size may follow from earlier ones, as a mask's from a cache's."""
    varying = list({tuple(c.seen): c for c in earlier if len(set(c.seen)) > 1}.values())
    yield from (column._replace(free=False) for column in varying)
    for column in varying:
        shift = seen[0] - column.seen[0]
        yield _combined(operator.add, column, _constant([shift] * len(seen)))
        if column.seen[0] > 0:
            yield _combined(operator.mul, column, _constant([seen[0] // column.seen[0]] * len(seen)))
    for a, b in itertools.combinations(varying[:_MOST_RELATED], 2):
        yield from (_combined(function, a, b) for function in (operator.add, operator.mul))


def _combined(function: object, a: Column, b: Column) -> Column:
    assert callable(function)
    return Column(
        list(map(function, a.seen, b.seen)), list(map(function, a.samples, b.samples)), a.symbols | b.symbols
    )


def _range(seen: Sequence[int], rng: random.Random, limits: Limits) -> list[int]:
    """Return the hint, the usual ends, sizes far beyond, and some that just fill or miss a tile."""
    size = seen[0]
    roomy = 1 << (3 * max(n for n in seen if n <= 2 * size) // 2).bit_length()
    most = size + size // 4 + 1 if limits.tight else roomy
    least = max(LEAST, min(most // _SPAN, size // 2))
    far = [most if limits.tight else most << shift for shift in _FAR]
    middle = rng.randint(least, most)
    special = [
        most,
        least,
        most - 1,
        least + 1,
        most // 2 + 1,
        middle // 240 * 240,
        middle // 48 * 48,
        *seen[1:],
    ]
    count = SAMPLES - 3 - len(far)
    chosen = [n for n in special if least <= n <= most][: count // 2]
    chosen += [round(least * (most / least) ** rng.random()) for _ in range(count - len(chosen))]
    rng.shuffle(chosen)
    stride = math.gcd(*seen) if limits.strided else 1
    samples = [-(-value // stride) * stride for value in (size, most, least, *far, *chosen)]
    return [size if n in limits.dropped else value for n, value in enumerate(samples)]


def leave_out_large(sizes: Iterable[Any]) -> None:
    """Take from a plan's range the far samples at which its tensors, of these bytes, would add up to much.

    Its arena has room for the whole range, and choices that were made for little work do not suit much.
    """
    if dynamic := dynamic_in(sizes):
        totals = list(map(sum, zip(*(size.values for size in dynamic), strict=True)))
        allowed = max(totals[0], totals[1], _SMALL_BYTES, min(4 * totals[1], _LARGE_BYTES))
        dynamic[0].trace.narrow([total <= allowed for total in totals])
