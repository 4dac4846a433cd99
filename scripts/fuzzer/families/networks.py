"""Convolution and pooling of sequences and volumes, resizing, norms, rotary embeddings and shared keys."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from fuzzer import bounded, reference
from fuzzer.bounded import Value, add, divide, multiply, reshape
from fuzzer.builder import Builder, require
from fuzzer.graphs import Ref
from fuzzer.reference import FUNCTIONS, known_as, moved, subtract
from fuzzer.steps import _with_rank, step


def _taps(places: np.ndarray, window: Any, strides: Any, padding: Any) -> np.ndarray:
    """(batch, *places, channels, taps)"""
    axes = tuple(range(1, places.ndim - 1))
    view = np.lib.stride_tricks.sliding_window_view(np.pad(places, [(0, 0), *padding, (0, 0)]), window, axes)
    view = view[:, *(slice(None, None, stride) for stride in strides)]
    return view.reshape(*view.shape[: places.ndim], -1)


def _convolved(x: Value, filter: Value, strides: Any, padding: Any) -> Value:
    taps, (*_, inputs, outputs) = moved(_taps, x, filter.shape[:-2], strides, padding), filter.shape
    rows = reshape(taps, (-1, *taps.shape[-2:]))
    y = bounded.contract(rows, reshape(filter, (-1, inputs, outputs)), "nct", "tco", "no")
    return reshape(y, (*taps.shape[:-2], outputs))


def _transposed(x: Value, filter: Value, strides: Any, padding: Any) -> Value:
    *window, outputs, inputs = filter.shape
    lengths = [
        (n - 1) * s + w - sum(p) for n, s, w, p in zip(x.shape[1:-1], strides, window, padding, strict=True)
    ]
    shape = (x.shape[0], *lengths, outputs)
    terms = bounded.contract(
        reshape(x, (-1, inputs)), reshape(filter, (-1, outputs, inputs)), "nc", "toc", "not"
    )
    places = _taps(bounded.places_of(shape), window, strides, padding)
    return bounded.add_at(reshape(terms, places.shape), places, shape)


def _pooled(reduce: Any, x: Value, window: Any, strides: Any) -> Value:
    y = reduce(moved(_taps, x, window, strides, [(0, 0)] * len(window)), (x.ndim,))
    return reshape(y, y.shape[:-1])


for _rank in (1, 3):
    FUNCTIONS[f"nn.conv{_rank}d"], FUNCTIONS[f"nn.conv{_rank}d_transpose"] = _convolved, _transposed
    FUNCTIONS[f"nn.max_pool{_rank}d"] = functools.partial(_pooled, reference.largest)
    FUNCTIONS[f"nn.avg_pool{_rank}d"] = functools.partial(_pooled, reference.mean)


@step(2)
def sliding(b: Builder, x: Ref) -> Ref:
    require(b[x].dtype in ("float32", "float64") and 0 < b[x].size <= b.budget)
    rank = b.one_of([1, 3])
    x = _with_rank(b, x, rank + 2)
    window = tuple(b.one_of([n for n in (1, 2, 3, 3) if n <= length]) for length in b[x].shape[1:-1])
    strides, kind = tuple(b.one_of([1, 1, 2, 3]) for _ in window), b.below(5)
    require(b[x].size * math.prod(window) <= 12 * b.budget)
    if kind < 2:
        return b.call(f"nn.{('max', 'avg')[kind]}_pool{rank}d", x, window, strides)
    channels, padding = (
        b[x].shape[-1],
        tuple((b.below(n), 0) if b.chance(0.5) else (0, b.below(n)) for n in window),
    )
    others = b.size(max(b[x].size // channels, channels) * math.prod(window))
    filter = b.random((*window, *((others, channels) if kind == 2 else (channels, others))), b[x].dtype)
    return b.call(f"nn.conv{rank}d{'_transpose' * (kind == 2)}", x, filter, strides, padding)


@known_as("nn.resize")
def resize(x: Value, size: tuple[int, ...], method: str) -> Value:
    for axis, (old, new) in enumerate(zip(x.shape[1:-1], size, strict=True), 1):
        at = (2 * np.arange(new) + 1) * old / (2 * new) - 0.5
        if method == "nearest" or new == old:
            x = moved(np.take, x, np.floor(at + 0.5).astype(int), axis)
            continue
        share = (at - np.floor(at)).reshape(-1, *[1] * (x.ndim - axis - 1))
        left, right = (
            moved(np.take, x, np.clip(f(at), 0, old - 1).astype(int), axis) for f in (np.floor, np.ceil)
        )
        weights = [bounded.rounded(w, x.dtype, old * 1e-15) for w in (1 - share, share)]
        x = add(multiply(left, weights[0]), multiply(right, weights[1]))
    return x


def _over_root(x: Value, axes: tuple[int, ...], epsilon: float) -> Value:
    return divide(x, reference.sqrt(add(reference.mean(multiply(x, x), axes), epsilon)))


FUNCTIONS["nn.rms_norm"] = lambda x, epsilon: _over_root(x, (x.ndim - 1,), epsilon)


@known_as("nn.group_norm")
def group_norm(x: Value, groups: int, epsilon: float) -> Value:
    runs = reshape(x, (x.shape[0], -1, groups, x.shape[-1] // groups))
    return reshape(_over_root(subtract(runs, reference.mean(runs, (1, 3))), (1, 3), epsilon), x.shape)


@known_as("nn.rotary_embedding")
def rotary_embedding(x: Value, interleaved: bool) -> Value:
    tokens, features = x.shape[-2:]
    k, half = np.arange(features), features // 2
    pair, partner = (k // 2, k ^ 1) if interleaved else (k % half, (k + half) % features)
    angles = np.arange(tokens)[:, None] * 1e4 ** (-pair / half)
    cos, sin = (
        bounded.rounded(wave, x.dtype, 1e-14 * angles)
        for wave in (np.cos(angles), np.sin(angles) * np.sign(k - partner))
    )
    return add(multiply(x, cos), multiply(moved(np.take, x, partner, -1), sin))


@known_as("nn.grouped_matmul")
def grouped_matmul(a: Value, b: Value) -> Value:
    return reference.matmul(a, moved(np.repeat, b, a.shape[-3] // b.shape[-3], -3))


@step(1)
def layer(b: Builder, x: Ref) -> Ref:
    require(b[x].dtype in ("float32", "float64") and 0 < b[x].size <= b.budget)
    x = x if b[x].ndim > 2 else _with_rank(b, x, 3)
    shape = b[x].shape
    match b.below(5):
        case 0:
            size = tuple(b.one_of([n, n + 1, 2 * n, n // 3 + 1]) for n in shape[1:-1])
            return b.call("nn.resize", x, size, b.one_of(["nearest", "linear", "linear"]))
        case 1:
            return b.call("nn.rms_norm", x, epsilon=0.1)
        case 2:
            groups = b.one_of([n for n in (1, 2, 3, shape[-1]) if shape[-1] % n == 0])
            return b.call("nn.group_norm", x, groups=groups, epsilon=0.1)
        case 3:
            require(shape[-1] % 2 == 0)
            return b.call("nn.rotary_embedding", x, interleaved=b.chance(0.5))
    groups = b.one_of([n for n in (2, 3, 4, 11) if shape[-3] % n == 0])
    return b.call("nn.grouped_matmul", x, b.random((groups, shape[-1], b.one_of([1, 3, 17])), b[x].dtype))


@known_as("custom.attended")
def attended(query: Value, key: Value, value: Value) -> Value:
    scores = multiply(grouped_matmul(query, moved(np.swapaxes, key, 2, 3)), 0.125)
    return grouped_matmul(reference.softmax(scores, 3), value)


@known_as("custom.attended_plainly")
def attended_plainly(query: Value, key: Value, value: Value, offset: int, _added: bool) -> Value:
    scores = multiply(grouped_matmul(query, moved(np.swapaxes, key, 2, 3)), 0.125)
    hidden = np.where(np.tri(query.shape[2], key.shape[2], offset), 0.0, -1e4).astype(
        scores.dtype
    )  # exp gives 0 too
    return grouped_matmul(reference.softmax(add(scores, hidden), 3), value)


@step(1)
def attending_plainly(b: Builder, x: Ref) -> Ref:
    require(b[x].dtype in ("float32", "float64") and 0 < b[x].size <= b.budget // 4)
    features = next(n for n in (b.one_of([2, 3, 4]), 1) if b[x].size % n == 0)
    heads = next(n for n in (b.one_of([2, 3, 11]), 1) if b[x].size // features % n == 0)
    tokens, shape = b[x].size // (heads * features), (1, b.one_of([1, heads]), b.one_of([8, 17]))
    require(heads * tokens * shape[2] <= b.budget)
    x = b.call("reshape", x, (1, heads, tokens, features))
    key, value = (b.random((*shape, width), b[x].dtype) for width in (features, b.one_of([1, 4])))
    return b.call("custom.attended_plainly", x, key, value, b.one_of([0, 2, 17]), b.chance(0.5))


@step(1)
def attending(b: Builder, x: Ref) -> Ref:
    require(b[x].dtype in ("float32", "float64") and 0 < b[x].size <= b.budget // 4)
    x = _with_rank(b, x, 4)
    batch, heads, tokens, features = b[x].shape
    shape = (batch, b.one_of([1, heads]), b.one_of([1, 3, 17]))
    require(batch * heads * max(tokens, features) * shape[2] <= b.budget)
    key, value = (b.random((*shape, width), b[x].dtype) for width in (features, b.one_of([1, 4])))
    return b.call("custom.attended", x, key, value)
