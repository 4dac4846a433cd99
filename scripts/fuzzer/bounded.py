"""The oracle's arithmetic: float64 arrays with a bound on each element's error, and their gradients.

The bound is how far a correct engine may stray when it computes in `dtype`. It is infinite where nothing can
be said, such as after an overflow. Gradients are made of the same operations, so they get bounds too and can
be differentiated again. Nothing here uses opweave.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

_LONGEST_CHAIN = 64  # roundings that a sum of any length may cost, relative to its terms' magnitudes
_serials = itertools.count()


def kind(dtype: np.dtype) -> str:
    """NumPy's letter for a family of dtypes, with bfloat16 among the floats."""
    return "f" if dtype == ml_dtypes.bfloat16 else dtype.kind


class Link(NamedTuple):
    """An operand, and the function from the result's cotangent to that operand's."""

    source: Value
    pull: Callable[[Value], Value]


class Value:
    def __init__(self, array: Any, dtype: Any, error: Any = 0.0, links: Sequence[Link] = ()) -> None:
        self.dtype, self.serial = np.dtype(dtype), next(_serials)
        self.inexact = kind(self.dtype) in "fc"
        self.array = np.asarray(array, np.promote_types(dtype, "f8") if self.inexact else dtype)
        self.shape, self.ndim, self.size = self.array.shape, self.array.ndim, self.array.size
        self.magnitude: Any = np.fmax(abs(self.array), 0) if self.inexact else 0.0  # a NaN counts as 0
        # An integer is exact or unknown, and a float is unknown near its dtype's overflow.
        known = self.magnitude + error < float(np.finfo(dtype).max) / 4 if self.inexact else error == 0
        self.error = np.broadcast_to(np.where(known, error, np.inf), self.shape)
        self.links = [link for link in links if self.inexact and link.source.inexact]


def rounding(dtype: np.dtype, magnitude: Any) -> Any:
    """Twice the spacing of `dtype` at this magnitude: room for the oracle's own rounding too."""
    if kind(dtype) not in "fc":
        return 0.0
    limits = np.finfo(dtype)
    spacing = float(limits.eps) * magnitude + float(limits.smallest_subnormal)
    return (4 if kind(dtype) == "c" else 2) * spacing


def rounded(array: Any, dtype: np.dtype, error: Any, links: Sequence[Link] = (), ulps: int = 1) -> Value:
    own = ulps * rounding(dtype, np.fmax(abs(array), 0)) if kind(dtype) in "fc" else 0.0
    return Value(array, dtype, error + own, links)


def _rounded_again(x: Value) -> Value:
    return rounded(x.array, x.dtype, x.error, [Link(x, lambda dy: dy)])


def _addends(x: Value) -> np.ndarray:
    """NumPy adds in one chain, so a float64 sum takes more digits to be within its own bound."""
    return x.array.astype(np.promote_types(x.dtype, "g")) if x.dtype in ("f8", "c16") else x.array


def _summed(array: Any, x: Value, error: Any, magnitudes: Any, count: Any, links: Sequence[Link]) -> Value:
    """A sum of `count` terms. Those of float16 are added in float32."""
    if x.inexact:
        chain = np.minimum(count, _LONGEST_CHAIN)
        error = error + chain * rounding(np.promote_types(x.dtype, "f4"), magnitudes)
        array = np.asarray(array, x.array.dtype)
    return rounded(array, x.dtype, error, links)


def cast(x: Value, dtype: Any) -> Value:
    dtype = np.dtype(dtype)
    if dtype == x.dtype:
        return x
    array = x.array if kind(dtype) in "bc" else x.array.real
    if kind(dtype) in "fc":
        wide = array.astype(np.promote_types(dtype, "f8"))
        # The steps or examples of a region may share one cast, and then add their cotangents in its dtype.
        return rounded(wide, dtype, x.error, [Link(x, lambda dy: cast(_rounded_again(dy), x.dtype))])
    doubt = x.error
    if x.inexact and kind(dtype) == "b":
        doubt = (x.magnitude <= x.error) & (x.error > 0)
    elif x.inexact:
        doubt = np.trunc(array - x.error) != np.trunc(array + x.error)
    return Value(array.astype(dtype), dtype, doubt)


def take(x: Value, places: np.ndarray) -> Value:
    """The elements at `places`, which count from 1 through the flattened `x`. Place 0 holds a zero."""

    def pick(array: np.ndarray) -> np.ndarray:
        return np.concatenate([np.zeros(1, array.dtype), array.ravel()])[places]

    return Value(pick(x.array), x.dtype, pick(x.error), [Link(x, lambda dy: add_at(dy, places, x.shape))])


def add_at(x: Value, places: np.ndarray, shape: tuple[int, ...]) -> Value:
    """Zeros of `shape`, with each element of `x` added at its place: the adjoint of `take`."""

    def total(array: Any) -> np.ndarray:
        sums = np.zeros(math.prod(shape) + 1, np.asarray(array).dtype)
        np.add.at(sums, np.ravel(places), np.broadcast_to(array, x.shape).ravel())
        return sums[1:].reshape(shape)

    magnitudes, count = total(x.magnitude), total(1)
    error = total(x.error) + (count > 1) * rounding(x.dtype, magnitudes)  # a few may add in float16 itself
    return _summed(total(_addends(x)), x, error, magnitudes, count, [Link(x, lambda dy: take(dy, places))])


def places_of(shape: Sequence[int], first: int = 1) -> np.ndarray:
    return np.arange(first, first + math.prod(shape)).reshape(shape)


def reshape(x: Value, shape: Sequence[int]) -> Value:
    links = [Link(x, lambda dy: reshape(dy, x.shape))]
    return Value(x.array.reshape(shape), x.dtype, x.error.reshape(shape), links)


def broadcast_to(x: Value, shape: tuple[int, ...]) -> Value:
    if x.shape == shape:
        return x
    padded = (1,) * (len(shape) - x.ndim) + x.shape
    axes = tuple(axis for axis, size in enumerate(shape) if padded[axis] != size)
    links = [Link(x, lambda dy: reshape(total(dy, axes), x.shape))]
    return Value(np.broadcast_to(x.array, shape), x.dtype, x.error, links)


def total(x: Value, axes: tuple[int, ...]) -> Value:
    """The sum over `axes`, which stay with size 1."""
    terms = _addends(x)
    array = terms.sum(axes, terms.dtype, keepdims=True)
    magnitudes = x.magnitude.sum(axes, keepdims=True) if x.inexact else 0.0
    count, links = math.prod(x.shape[a] for a in axes), [Link(x, lambda dy: broadcast_to(dy, x.shape))]
    return _summed(array, x, x.error.sum(axes, keepdims=True), magnitudes, count, links)


def running_total(x: Value, axis: int, reverse: bool) -> Value:
    def scan(array: Any) -> np.ndarray:
        array, flipped = np.broadcast_to(array, x.shape), (axis,) if reverse else ()
        return np.flip(np.flip(array, flipped).cumsum(axis, array.dtype), flipped)

    links = [Link(x, lambda dy: running_total(dy, axis, not reverse))]
    return _summed(scan(_addends(x)), x, scan(x.error), scan(x.magnitude), scan(1), links)


def contract(a: Value, b: Value, left: str, right: str, result: str) -> Value:
    """`einsum`, where each letter stands in at least two of the three terms and once in each."""

    def product(p: Any, q: Any) -> np.ndarray:
        return np.einsum(f"{left},{right}->{result}", p, q, optimize=a.inexact)

    if not a.inexact:
        return Value(product(a.array, b.array), a.dtype, a.error.any() or b.error.any())
    error = product(a.error, b.magnitude + b.error) + product(a.magnitude, b.error)
    count = math.prod(size for letter, size in zip(left, a.shape, strict=True) if letter not in result)
    links = [
        Link(a, lambda dy: contract(dy, b, result, right, left)),
        Link(b, lambda dy: contract(dy, a, result, left, right)),
    ]
    return _summed(product(a.array, b.array), a, error, product(a.magnitude, b.magnitude), count, links)


def alike(*operands: Any) -> list[Value]:
    """Values of one dtype and shape. A Python number takes the dtype of the others."""
    dtype = np.result_type(*(x.dtype if isinstance(x, Value) else x for x in operands))
    values = [cast(x, dtype) if isinstance(x, Value) else rounded(x, dtype, 0.0) for x in operands]
    shape = np.broadcast_shapes(*(x.shape for x in values))
    return [broadcast_to(x, shape) for x in values]


def add(a: Any, b: Any) -> Value:
    a, b = alike(a, b)
    error = a.error + b.error + rounding(a.dtype, a.magnitude + b.magnitude)  # terms may come in any order
    return Value(a.array + b.array, a.dtype, error, [Link(a, lambda dy: dy), Link(b, lambda dy: dy)])


def negative(x: Value) -> Value:
    return Value(-x.array, x.dtype, x.error, [Link(x, negative)])


def multiply(a: Any, b: Any) -> Value:
    a, b = alike(a, b)
    error = a.error * (b.magnitude + b.error) + b.error * a.magnitude
    links = [Link(a, lambda dy: multiply(dy, b)), Link(b, lambda dy: multiply(dy, a))]
    return rounded(a.array * b.array, a.dtype, error, links)


def divide(a: Any, b: Any) -> Value:
    a, b = alike(a, b)
    array = a.array / b.array
    error = (a.error + np.fmax(abs(array), 0) * b.error) / np.fmax(b.magnitude - b.error, 0)
    links = [Link(a, lambda dy: divide(dy, b)), Link(b, lambda dy: negative(multiply(dy, divide(y, b))))]
    y = rounded(array, a.dtype, np.where(np.isnan(b.array), b.error, error), links)
    return y


def mapped(
    x: Value, function: Callable[[Any], Any], slope: Any, derivative: Callable[[Value], Value]
) -> Value:
    """`function(x)`. `slope` bounds its derivative near `x`, and `derivative(y)` is that derivative."""
    links = [Link(x, lambda dy: multiply(dy, derivative(y)))]
    y = rounded(function(x.array), x.dtype, np.where(np.isnan(x.array), 1, slope) * x.error, links, ulps=3)
    return y


def where(condition: Value, a: Any, b: Any) -> Value:
    a, b = alike(a, b)
    shape = np.broadcast_shapes(condition.shape, a.shape)
    a, b = broadcast_to(a, shape), broadcast_to(b, shape)
    either = a.error + b.error + (abs(a.array - b.array) if a.inexact else a.array != b.array)
    error = np.where(condition.error > 0, either, np.where(condition.array, a.error, b.error))
    links = [Link(a, lambda dy: where(condition, dy, 0)), Link(b, lambda dy: where(condition, 0, dy))]
    return Value(np.where(condition.array, a.array, b.array), a.dtype, error, links)


def gradients(targets: Sequence[Value], sources: Sequence[Value], upstream: Sequence[Value]) -> list[Value]:
    reached, stack = set(targets), list(targets)
    while stack:
        found = {link.source for link in stack.pop().links} - reached
        reached |= found
        stack += found
    order = sorted(reached, key=lambda value: value.serial)
    needed = set(sources)
    for value in order:
        if any(link.source in needed for link in value.links):
            needed.add(value)
    cotangents: dict[Value, Value] = {}

    def give(value: Value, term: Value) -> None:
        cotangents[value] = add(cotangents[value], term) if value in cotangents else term

    for target, weight in zip(targets, upstream, strict=True):
        give(target, weight if weight.shape == target.shape else broadcast_to(weight, target.shape))
    for value in reversed(order):
        for link in value.links:
            if link.source in needed and value in cotangents:
                give(link.source, link.pull(cotangents[value]))
    return [cotangents.get(x) or Value(np.zeros(x.shape), x.dtype) for x in sources]
