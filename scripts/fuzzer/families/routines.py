"""Steps for NumPy's routines: selection, searching, interpolation, convolution and small functions."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from fuzzer import bounded, reference
from fuzzer.bounded import Value, add, cast, divide, kind, mapped, multiply, reshape, where
from fuzzer.builder import Builder, require
from fuzzer.graphs import Ref
from fuzzer.reference import FUNCTIONS, known_as, moved, subtract
from fuzzer.steps import step

_WIDE = ("float32", "float64")
_SECOND_ARGUMENTS: dict[str, list[float]] = {
    "sinc": [],
    "logaddexp2": [0.5],
    "fmod": [0.75],
    "heaviside": [0.5],
    "ldexp": [-3],
}


def _unknown_unless(sure: Any, x: Value) -> Value:
    """`x`, of which neither value nor gradient can be told where it is not `sure`."""
    return x if np.all(sure) else multiply(x, Value(np.ones(x.shape), x.dtype, np.where(sure, 0, np.inf)))


@known_as("quantile")
def quantile(x: Value, q: float, axis: int) -> Value:
    ordered, place = reference.sort(x, axis), (x.shape[axis] - 1) * q
    low, high = (moved(np.take, ordered, rank, axis) for rank in (math.floor(place), math.ceil(place)))
    return _unknown_unless(~np.isnan(x.array).any(axis), add(low, multiply(subtract(high, low), place % 1)))


FUNCTIONS["median"] = lambda x, axis: quantile(x, 0.5, axis)


@step(1)
def selecting(b: Builder, x: Ref) -> Ref:
    require(b[x].dtype.name in _WIDE and b[x].ndim and b[x].size)
    axis = b.below(b[x].ndim)
    return b.call("median", x, axis) if b.chance(0.5) else b.call("quantile", x, b.below(9) / 8, axis)


@known_as("searchsorted")
def searchsorted(table: Value, x: Value, side: Any) -> Value:
    least, found, most = (np.searchsorted(table.array, x.array + s * x.error, side) for s in (-1, 0, 1))
    disordered = (np.diff(table.array) <= 0).any()  # a loop may shuffle it for each step
    return Value(found, "int64", (least != most) | np.isinf(x.error) | disordered)


@known_as("interp")
def interp(x: Value, xp: Value, fp: Value) -> Value:
    place = searchsorted(xp, x, "right")
    first = np.clip(place.array - 1, 0, xp.size - 2)
    (x0, x1), (f0, f1) = ([moved(np.take, t, i) for i in (first, first + 1)] for t in (xp, fp))
    line = add(f0, multiply(divide(subtract(f1, f0), subtract(x1, x0)), subtract(x, x0)))
    beyond = where(Value(place.array == 0, bool), f0, f1)
    found = where(Value((place.array == 0) | (place.array == xp.size), bool), beyond, line)
    sure = (place.error == 0) & (x.array != xp.array[-1]) & ~np.isnan(x.array)
    if not sure.all():  # any knot may be the one that gets the gradient
        knots = reshape(bounded.total(add(xp, fp), (0,)), ())
        found = add(found, multiply(knots, Value(np.zeros(x.shape), x.dtype, np.where(sure, 0, np.inf))))
    return _unknown_unless(sure, found)


@step(1)
def looking_up(b: Builder, x: Ref) -> Ref:
    require(b[x].dtype.name in _WIDE)
    count = b.one_of([2, 5, 9, 33, 129])
    knots = np.linspace(-2, 2, count) + b.rng.random(count) / count
    table = b.leaf(knots.astype(b[x].dtype), "constant")  # which no update puts out of order
    if b.chance(0.3):
        return b.call("searchsorted", table, x, b.one_of(["left", "right"]))
    return b.call("interp", x, table, b.leaf(b.rng.normal(size=count).astype(b[x].dtype)))


@known_as("convolve")
def convolve(a: Value, v: Value, mode: Any) -> Value:
    long, short = (a, v) if a.size >= v.size else (v, a)
    rows = [np.convolve(bounded.places_of(long.shape), tap, mode) for tap in np.eye(short.size, dtype=int)]
    found = bounded.contract(bounded.take(long, np.array(rows)), short, "ti", "t", "i")
    return _unknown_unless(not np.isnan(short.array).any(), found) if found.inexact else found


@known_as("polyval")
def polyval(p: Value, x: Value) -> Value:
    first, *rest = (moved(np.take, p, k) for k in range(p.size))
    return functools.reduce(lambda y, c: add(multiply(y, x), c), rest, bounded.broadcast_to(first, x.shape))


@known_as("diff")
def diff(x: Value, axis: int) -> Value:
    places = np.arange(x.shape[axis])
    return subtract(moved(np.take, x, places[1:], axis), moved(np.take, x, places[:-1], axis))


@known_as("nansum")
def nansum(x: Value, axis: int) -> Value:
    return FUNCTIONS["sum"](where(Value(np.isnan(x.array), bool, np.isinf(x.error)), 0, x), axis, False)


@known_as("bincount")
def bincount(x: Value, weights: Value, length: int) -> Value:
    return bounded.add_at(weights, np.where(x.array < length, x.array + 1, 0), (length,))


@step(1)
def filtering(b: Builder, x: Ref) -> Ref:
    require(b[x].dtype.name in (*_WIDE, "complex64", "int32") and b[x].ndim and b[x].size)
    name = b.one_of(["convolve", "convolve", "polyval", "diff", "nansum", "bincount"])
    if name in ("diff", "nansum"):
        return b.call(name, x, axis=b.below(b[x].ndim))
    if name == "polyval":
        return b.call(name, b.random([b.one_of([1, 2, 4])], b[x].dtype), x)
    flat = b.call("reshape", x, (b[x].size,))
    if name == "bincount":
        require(b[x].dtype.name in _WIDE)
        return b.call(name, b.leaf(b.rng.integers(9, size=b[x].size), "constant"), flat, length=7)
    taps = b.random([b.one_of([1, 2, 3, 8, 17])], b[x].dtype)
    return b.call(name, *b.shuffled([flat, taps]), b.one_of(["full", "same", "valid"]))


@known_as("cbrt")
def cbrt(x: Value) -> Value:
    slope = np.fmax(x.magnitude - x.error, 0) ** (-2 / 3) / 3
    return mapped(x, np.cbrt, slope, lambda y: divide(1 / 3, multiply(y, y)))


@known_as("sinc")
def sinc(x: Value) -> Value:
    angle = multiply(x, math.pi)
    return _unknown_unless(
        x.magnitude > 1e-3, divide(reference.sin(angle), where(cast(angle, bool), angle, 1))
    )


@known_as("logaddexp2")
def logaddexp2(a: Value, b: Any) -> Value:
    first, second = (reference.exp(multiply(x, math.log(2))) for x in bounded.alike(a, b))
    return divide(reference.log(add(first, second)), math.log(2))


@known_as("fmod")
def fmod(x: Value, divisor: float) -> Value:
    times = divide(x, divisor)
    jumps = np.trunc(times.array - times.error) != np.trunc(times.array + times.error)
    return subtract(x, multiply(Value(np.trunc(times.array), x.dtype, np.where(jumps, np.inf, 0)), divisor))


@known_as("heaviside")
def heaviside(x: Value, at_zero: float) -> Value:
    return Value(np.heaviside(x.array, at_zero), x.dtype, (x.magnitude <= x.error) & (x.error > 0))


FUNCTIONS["ldexp"] = lambda x, n: multiply(x, 2.0**n)
FUNCTIONS["gcd"] = lambda x, n: Value(np.gcd(x.array, n), x.dtype, x.error)


@step(1)
def small_function(b: Builder, x: Ref) -> Ref:
    if kind(b[x].dtype) in "iu":
        return b.call("gcd", x, 12)
    require(b[x].dtype.name in _WIDE)
    if b.chance(0.2):
        return b.call("cbrt", b.call("add", b.call("multiply", x, x), 1))
    name = b.one_of([*_SECOND_ARGUMENTS])
    return b.call(name, x, *_SECOND_ARGUMENTS[name])
