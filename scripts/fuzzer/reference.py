"""The functions that graphs call, under opweave's names and with its arguments, on the oracle's values."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fuzzer import bounded
from fuzzer.bounded import Link, Value, add, alike, cast, divide, mapped, multiply, negative, reshape, where

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": add,
    "astype": cast,
    "broadcast_to": bounded.broadcast_to,
    "divide": divide,
    "gradients": bounded.gradients,
    "multiply": multiply,
    "negative": negative,
    "where": where,
}


def known_as(name: str) -> Callable[[Any], Any]:
    return lambda function: FUNCTIONS.setdefault(name, function)


# Elementwise


@known_as("subtract")
def subtract(a: Any, b: Any) -> Value:
    a, b = alike(a, b)
    return add(a, negative(b))


@known_as("pow")
def power(x: Value, exponent: float) -> Value:
    if isinstance(exponent, int):
        return functools.reduce(multiply, [x] * exponent)
    return exp(multiply(log(x), exponent))


@known_as("tanh")
def tanh(x: Value) -> Value:
    slope = np.cosh(np.fmax(x.magnitude - x.error, 0)) ** -2.0
    return mapped(x, np.tanh, slope, lambda y: subtract(1, multiply(y, y)))


@known_as("exp")
def exp(x: Value) -> Value:
    return mapped(x, np.exp, np.exp(x.array + x.error), lambda y: y)


@known_as("log")
def log(x: Value) -> Value:
    return mapped(x, np.log, 1 / np.fmax(x.array - x.error, 0), lambda _: divide(1, x))


@known_as("sqrt")
def sqrt(x: Value) -> Value:
    return mapped(x, np.sqrt, np.fmax(x.array - x.error, 0) ** -0.5, lambda y: divide(0.5, y))


@known_as("sin")
def sin(x: Value) -> Value:
    return mapped(x, np.sin, 1, lambda _: cos(x))


@known_as("cos")
def cos(x: Value) -> Value:
    return mapped(x, np.cos, 1, lambda _: negative(sin(x)))


FUNCTIONS["atan"] = lambda x: mapped(x, np.arctan, 1, lambda _: divide(1, add(multiply(x, x), 1)))
FUNCTIONS["expm1"] = lambda x: mapped(x, np.expm1, np.exp(x.array + x.error), lambda y: add(y, 1))
FUNCTIONS["asinh"] = lambda x: mapped(x, np.arcsinh, 1, lambda _: divide(1, sqrt(add(multiply(x, x), 1))))
FUNCTIONS["nn.sigmoid"] = lambda x: multiply(add(tanh(multiply(x, 0.5)), 1), 0.5)
FUNCTIONS["nn.leaky_relu"] = lambda x, alpha: _chosen(x, multiply(x, alpha), larger=True)


@known_as("floor")
def floor(x: Value) -> Value:
    return Value(
        np.floor(x.array), x.dtype, np.fmax(np.floor(x.array + x.error) - np.floor(x.array - x.error), 0)
    )


@known_as("conj")
def conj(x: Value) -> Value:
    return Value(x.array.conj(), x.dtype, x.error, [Link(x, conj)])


@known_as("real")
def real(x: Value) -> Value:
    return cast(x, np.finfo(x.dtype).dtype)


@known_as("greater")
def greater(a: Any, b: Any) -> Value:
    a, b = alike(a, b)
    margin = a.error + b.error
    near = (abs(a.array - b.array) <= margin) & (margin > 0) if a.inexact else False
    return Value(a.array > b.array, bool, near | np.isinf(margin))


def _chosen(a: Any, b: Any, *, larger: bool) -> Value:
    a, b = alike(a, b)
    first = greater(a, b) if larger else greater(b, a)
    # At a tie, any share of the gradient will do.
    first = Value(first.array | (a.array != a.array), bool, (first.error > 0) | (a.array == b.array))
    y = where(first, a, b)
    return Value(y.array, y.dtype, np.maximum(a.error, b.error), y.links)


FUNCTIONS["maximum"] = functools.partial(_chosen, larger=True)
FUNCTIONS["minimum"] = functools.partial(_chosen, larger=False)
FUNCTIONS["nn.relu"] = lambda x: _chosen(x, 0, larger=True)


@known_as("abs")
def _absolute(x: Value) -> Value:
    y = _chosen(x, negative(x), larger=True)
    return Value(abs(y.array), y.dtype, y.error, y.links)  # at a tie it may have chosen -0


def _exact(function: Callable[..., Any], *operands: Any) -> Value:
    values = alike(*operands)
    array = function(*(x.array for x in values))
    return Value(array, array.dtype, sum(x.error for x in values))


for _name in "bitwise_and bitwise_or bitwise_xor bitwise_invert floor_divide remainder not_equal".split():
    FUNCTIONS[_name] = functools.partial(_exact, getattr(np, _name))


# Moving elements


def moved(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Value:
    """A NumPy function that only moves the elements of its first argument, run on their places."""
    x, *rest = args
    plain = [arg.array if isinstance(arg, Value) else arg for arg in rest]
    return bounded.take(x, np.asarray(function(bounded.places_of(x.shape), *plain, **kwargs)))


def merged(function: Callable[..., Any], values: list[Value]) -> Value:
    """Likewise, for a function of several arrays."""
    starts = np.cumsum([0, *(x.size for x in values)])
    places = function(*(bounded.places_of(x.shape, n + 1) for x, n in zip(values, starts, strict=False)))
    parts = (
        bounded.take(x, np.where((places > n) & (places <= n + x.size), places - n, 0))
        for x, n in zip(values, starts, strict=False)
    )
    return functools.reduce(add, parts)


def _take(x: np.ndarray, indices: np.ndarray, axis: int, mode: str = "raise") -> np.ndarray:
    """NumPy wraps an index by subtracting the length again and again, which never ends if that is 0."""
    return np.take(x, np.mod(indices, np.int64(x.shape[axis] or 1)) if mode == "wrap" else indices, axis)


for _name in "transpose reshape flip pad roll tile repeat diagonal tril take_along_axis".split():
    FUNCTIONS[_name] = functools.partial(moved, getattr(np, _name))
FUNCTIONS["take"] = functools.partial(moved, _take)
FUNCTIONS["getitem"] = functools.partial(moved, operator.getitem)
FUNCTIONS["concatenate"] = lambda values, axis: merged(lambda *p: np.concatenate(p, axis), values)
FUNCTIONS["stack"] = lambda values, axis: merged(lambda *p: np.stack(p, axis), values)


def _written(x: Value, places: np.ndarray, updates: Value) -> Value:
    def write(old: np.ndarray, new: np.ndarray) -> np.ndarray:
        old.ravel()[places.ravel() - 1] = np.broadcast_to(new, places.shape).ravel()  # the last wins
        return old

    return merged(write, [x, updates])


@known_as("scatter_set")
def scatter_set(x: Value, indices: Value, updates: Value, axis: int) -> Value:
    return _written(x, np.take(bounded.places_of(x.shape), indices.array, axis), updates)


@known_as("put_along_axis")
def put_along_axis(x: Value, indices: Value, values: Value, axis: int) -> Value:
    return _written(x, np.take_along_axis(bounded.places_of(x.shape), indices.array, axis), values)


@known_as("dynamic_update_slice")
def dynamic_update_slice(x: Value, update: Value, starts: Value) -> Value:
    box = tuple(slice(start, start + size) for start, size in zip(starts.array, update.shape, strict=True))
    return _written(x, bounded.places_of(x.shape)[box], update)


@known_as("dynamic_slice")
def dynamic_slice(x: Value, starts: Value, sizes: tuple[int, ...]) -> Value:
    box = tuple(slice(start, start + size) for start, size in zip(starts.array, sizes, strict=True))
    return moved(operator.getitem, x, box)


@known_as("scatter_add")
def scatter_add(x: Value, indices: Value, updates: Value, axis: int) -> Value:
    places = np.take(bounded.places_of(x.shape), indices.array, axis)
    return add(x, bounded.add_at(bounded.broadcast_to(updates, places.shape), places, x.shape))


def _keyed(x: Value, key: Any) -> np.ndarray:
    return np.asarray(bounded.places_of(x.shape)[key.array if isinstance(key, Value) else key])


@known_as("index_set")
def index_set(x: Value, key: Any, values: Value) -> Value:
    return _written(x, _keyed(x, key), values)


@known_as("index_add")
def index_add(x: Value, key: Any, values: Value) -> Value:
    return add(x, bounded.add_at(values, _keyed(x, key), x.shape))


@known_as("segment_sum")
def segment_sum(data: Value, ids: Value, num_segments: int) -> Value:
    shape = (num_segments, *data.shape[1:])
    kept = (ids.array >= 0).reshape(-1, *[1] * (data.ndim - 1))
    return bounded.add_at(data, bounded.places_of(shape)[np.maximum(ids.array, 0)] * kept, shape)


@known_as("sort")
def sort(x: Value, axis: int) -> Value:
    y = moved(np.take_along_axis, x, np.argsort(x.array, axis, kind="stable"), axis)
    error = x.error.max(axis, keepdims=True, initial=0)
    close = x.inexact and (np.diff(y.array, axis=axis) <= 2 * error).any(axis, keepdims=True)
    order_is_known = Value(np.ones(x.shape), x.dtype, np.where(close, np.inf, 0))
    return Value(y.array, x.dtype, error, [Link(y, lambda dy: multiply(dy, order_is_known))])


# Reductions and scans

Axes = tuple[int, ...]


def reduction(name: str) -> Callable[[Any], Any]:
    """Declare `function(x, axes)`, whose result keeps those axes."""

    def declare(function: Callable[[Value, Axes], Value]) -> Callable[[Value, Axes], Value]:
        def call(x: Value, axis: int | Axes, keepdims: bool) -> Value:
            axes = axis if isinstance(axis, tuple) else (axis,)
            y = function(x, axes)
            return y if keepdims else reshape(y, [n for a, n in enumerate(x.shape) if a not in axes])

        FUNCTIONS[name] = call
        return function

    return declare


def _accumulated(x: Value) -> Value:
    return cast(x, np.zeros(0, x.dtype).sum().dtype)


def _single(x: Value) -> Value:
    return cast(x, np.promote_types(x.dtype, "f4"))


@reduction("sum")
def total(x: Value, axes: Axes) -> Value:
    return bounded.total(_accumulated(x), axes)


@reduction("mean")
def mean(x: Value, axes: Axes) -> Value:
    return cast(divide(total(_single(x), axes), math.prod(x.shape[a] for a in axes)), x.dtype)


@reduction("var")
def var(x: Value, axes: Axes) -> Value:
    return mean(power(subtract(x, mean(x, axes)), 2), axes)


def _contenders(x: Value, axes: Axes) -> np.ndarray:
    """The elements that may be the largest."""
    array = x.array.astype(np.longdouble)
    return ~(array + x.error < (array - x.error).max(axes, keepdims=True))


@reduction("max")
def largest(x: Value, axes: Axes) -> Value:
    top, contenders = x.array.max(axes, keepdims=True), _contenders(x, axes)
    share = Value(contenders, x.dtype, contenders & (contenders.sum(axes, keepdims=True) > 1))
    error = np.where(contenders, x.error, 0).max(axes, keepdims=True)
    return Value(top, x.dtype, error, [Link(x, lambda dy: multiply(dy, share))])


def _reversed(x: Value) -> Value:
    return negative(x) if x.inexact else _exact(np.invert, x)


@reduction("min")
def smallest(x: Value, axes: Axes) -> Value:
    return _reversed(largest(_reversed(x), axes))


@reduction("argmax")
def argmax(x: Value, axes: Axes) -> Value:
    tied = _contenders(x, axes).sum(axes, keepdims=True) > 1
    return Value(x.array.argmax(axes[0], keepdims=True), "i8", tied & x.error.any(axes, keepdims=True))


reduction("argmin")(lambda x, axes: argmax(_reversed(x), axes))
reduction("any")(lambda x, axes: bounded.total(cast(x, bool), axes))
reduction("all")(lambda x, axes: _reversed(bounded.total(_reversed(cast(x, bool)), axes)))


@reduction("logsumexp")
def logsumexp(x: Value, axes: Axes) -> Value:
    top = Value(x.array.max(axes, keepdims=True), x.dtype)
    y = add(top, cast(log(total(_single(exp(subtract(x, top))), axes)), x.dtype))
    return Value(y.array, y.dtype, y.error, [Link(x, lambda dy: multiply(dy, exp(subtract(x, y))))])


def _logarithms(x: Value) -> Value:
    """Of positive factors, each of which may cost the product one rounding."""
    y = log(x)
    return Value(y.array, y.dtype, y.error + bounded.rounding(y.dtype, 1), y.links)


@reduction("prod")
def prod(x: Value, axes: Axes) -> Value:
    if x.inexact:
        return exp(total(_logarithms(x), axes))
    array = x.array.prod(axes, keepdims=True)
    return Value(array, array.dtype, x.error.any())


@known_as("nn.softmax")
def softmax(x: Value, axis: int) -> Value:
    return exp(subtract(x, logsumexp(x, (axis,))))


@known_as("cumsum")
def cumsum(x: Value, axis: int, reverse: bool) -> Value:
    return bounded.running_total(_accumulated(x), axis, reverse)


@known_as("cumprod")
def cumprod(x: Value, axis: int, reverse: bool) -> Value:
    return exp(cumsum(_logarithms(x), axis, reverse))


# Contractions and windows


@known_as("einsum")
def einsum(formula: str, a: Value, b: Value) -> Value:
    return bounded.contract(a, b, *formula.replace("->", ",").split(","))


@known_as("matmul")
def matmul(a: Value, b: Value) -> Value:
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    letters = "abcdef"[: len(batch)]
    rows, columns = "i" * (a.ndim > 1), "j" * (b.ndim > 1)
    a, b = (bounded.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b))
    return bounded.contract(a, b, f"{letters}{rows}k", f"{letters}k{columns}", letters + rows + columns)


def _windows(places: np.ndarray, size: Any, strides: Any, padding: Any, dilations: Any) -> np.ndarray:
    """(batch, rows, columns, channels, window height, window width)"""
    spans = [(n - 1) * d + 1 for n, d in zip(size, dilations, strict=True)]
    view = np.lib.stride_tricks.sliding_window_view(np.pad(places, [(0, 0), *padding, (0, 0)]), spans, (1, 2))
    return view[:, :: strides[0], :: strides[1], :, :: dilations[0], :: dilations[1]]


@known_as("nn.conv2d")
def conv2d(x: Value, filter: Value, strides: Any, padding: Any, dilations: Any, groups: int) -> Value:
    height, width, inputs, outputs = filter.shape
    patches = moved(_windows, x, (height, width), strides, padding, dilations)
    grid = patches.shape[:3]
    patches = reshape(patches, (*grid, groups, inputs, height, width))
    filter = reshape(filter, (height, width, inputs, groups, outputs // groups))
    return reshape(bounded.contract(patches, filter, "nijgcuv", "uvcgo", "nijgo"), (*grid, outputs))


def _pooled(reduce: Any, x: Value, size: Any, strides: Any, padding: str) -> Value:
    assert padding == "VALID"
    y = reduce(moved(_windows, x, size, strides, [(0, 0)] * 2, (1, 1)), (4, 5))
    return reshape(y, y.shape[:4])


FUNCTIONS["nn.max_pool2d"] = functools.partial(_pooled, largest)
FUNCTIONS["nn.avg_pool2d"] = functools.partial(_pooled, mean)

# The ops of `custom_ops`

FUNCTIONS["custom.repeated_halving"] = lambda x, times: multiply(x, 0.5**times)
FUNCTIONS["custom.piecewise"] = lambda x, mode, mirrored: multiply(
    where(greater(x, 0), sin(x), x) if mode == "sine" else x, -1 if mirrored else 1
)
FUNCTIONS["custom.paired"] = lambda x, scales: [multiply(x, scale) for scale in scales]
FUNCTIONS["custom.fractional_part"] = lambda x: Value(
    np.fmod(x.array, 1),
    x.dtype,
    np.where(abs(x.array - np.rint(x.array)) <= x.error, 2, x.error),
    [Link(x, lambda dy: dy)],
)
FUNCTIONS["custom.checked_square"] = lambda x: multiply(x, x)
FUNCTIONS["custom.scaled_rows"] = lambda x, factor, order: multiply(x, factor)
FUNCTIONS["custom.doubled_on_host"] = lambda x: multiply(x, 2)
FUNCTIONS["custom.noted"] = lambda x: x
