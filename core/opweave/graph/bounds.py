"""Bounds and divisors of sizes that hold throughout a plan's range."""

import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

from opweave.graph.dynamic import Dynamic, Number, hint


def at_most(a: Number, b: Number) -> bool:
    """Say whether `a <= b` throughout the plan's range."""
    if type(a) is Dynamic:
        return a is b or a.trace.always(operator.le, a, b)
    return b.trace.always(operator.le, a, b) if type(b) is Dynamic else a <= b


def largest(value: Number, slack: int = 1) -> Any:
    """Return a bound for the plan's range: the greatest value at its samples, times `slack` if it varies."""
    if type(value) is not Dynamic:
        return value
    most = slack * max(itertools.compress(value.values, value.trace.live))
    at_most(value, most)
    return most


def smallest(value: Number) -> Any:
    """Return the least value in the plan's range."""
    return -largest(-value)


def _without_deciding(pick: Callable[..., Any]) -> Callable[[Number, Number], Any]:
    def picked(a: Number, b: Number) -> Any:
        if type(a) is Dynamic:
            return a.trace.apply(pick, a, b)
        return b.trace.apply(pick, a, b) if type(b) is Dynamic else pick(a, b)

    return picked


smaller, larger = _without_deciding(min), _without_deciding(max)


def gcd(*numbers: Number) -> Any:
    """Return a common divisor: the greatest one that is a plain number or one of the sizes' own factors."""
    dynamic = [n for n in numbers if type(n) is Dynamic]
    if not dynamic:
        return math.gcd(*numbers)
    trace = dynamic[0].trace
    values = trace.at_samples(math.gcd, numbers)
    # What the samples share only by chance, as two lengths may share a factor, is no use.
    common = math.gcd(*values)
    factors = (x for x in trace.whole_numbers() if x.values[0] > 0 and values[0] % x.values[0] == 0)
    for factor in sorted(factors, key=hint, reverse=True) if values[0] != common else ():
        if all(n > 0 and value % n == 0 for value, n in zip(values, factor.values, strict=True)):
            common = factor * math.gcd(*map(operator.floordiv, values, factor.values))
            break
    remainders = [number % common for number in numbers]  # which adds the guards
    assert not any(remainders)
    return common


def kept_apart(value: Number) -> Any:
    """Return a size from which to compute numbers that no choice depends on, such as where a task ends.

    Two of those may agree at all samples by chance. Taking them for one would need a guard that often fails.
    """
    return value.trace.apply(operator.pos, value) if type(value) is Dynamic else value
