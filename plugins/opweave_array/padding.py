"""Borders around a tensor."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Operand, Sample, Tensor
from opweave_array.borders import STATISTICS, turned_over, with_ramp, with_statistic
from opweave_array.creation import ones, positions_along, zeros
from opweave_array.shapes import broadcast_to, replaced

# From an index that may lie outside an axis of `n`, the index whose element stands there.
_FOLDS = {
    "edge": lambda i, n: i.clip(0, n - 1),
    "wrap": lambda i, n: i % n,
    "reflect": lambda i, n: (i % (2 * n - 2)).minimum(-i % (2 * n - 2)) if n > 1 else 0,
    "symmetric": lambda i, n: (i % (2 * n)).minimum((-1 - i) % (2 * n)),
}


def widths(pad_width: Any, rank: int) -> list[tuple[Any, Any]]:
    """(before, after) for each axis, from a number, a pair, or a pair for each axis."""
    try:
        given = np.array(pad_width, object).reshape(0, 2) if pad_width == () else np.array(pad_width, object)
        pairs = [(before, after) for before, after in np.broadcast_to(given, (rank, 2))]
    except ValueError:
        raise ValueError(f"the widths must be a number, a pair or {rank} pairs, not {pad_width}") from None
    if not all(isinstance(n, ow.Size) or (isinstance(n, int) and n >= 0) for pair in pairs for n in pair):
        raise ValueError(f"the widths must be integers and not negative, unlike {pad_width}")
    return pairs


@ow.index_map(name="pad")
def _pad(array: Operand, *, pad_width: Any, mode: str = "constant", fill: Any = 0) -> Any:
    """`pad`, where a constant border is one number."""
    if mode != "constant" and mode not in _FOLDS:
        modes = "constant", *_FOLDS, *STATISTICS, "linear_ramp", "empty"
        raise ValueError(f"mode must be {', '.join(map(repr, modes))}, not {mode!r}")
    axes = list(zip(widths(pad_width, array.ndim), array.shape, strict=True))
    if mode != "constant" and any(n == 0 and isinstance(a + b, int) and a + b for (a, b), n in axes):
        raise ValueError(f"cannot extend an empty axis in mode {mode!r}")

    def element(*index: Any) -> Any:
        source = [i - before for i, ((before, _), _) in zip(index, axes, strict=True)]
        if mode == "constant":
            return array[source].padded(fill)
        return array[
            [_FOLDS[mode](i, n) if any(pair) else i for i, (pair, n) in zip(source, axes, strict=True)]
        ]

    return [before + n + after for (before, after), n in axes], element


@_pad.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x, pad_width = rng.normal(size=(3, 5)), ((1, 7), (2, 0))
    yield Sample(x, pad_width=pad_width, fill=1.5, expect=np.pad(x, pad_width, constant_values=1.5))
    modes: Any = _FOLDS
    for mode in modes:
        yield Sample(x, pad_width=pad_width, mode=mode, expect=np.pad(x, pad_width, mode))


@ow.composite
def pad_with(array: Tensor, values: Tensor, *, pad_width: Any) -> Tensor:
    """`pad` with a tensor of constant values: a scalar, a pair, or a pair for each axis."""
    padded = _pad(array, pad_width)
    if not values.ndim:
        return ow.where(_pad(ones(array.shape, bool), pad_width), padded, values)
    values = broadcast_to(values, (array.ndim, 2))
    for axis, (before, _) in enumerate(widths(pad_width, array.ndim)):
        i = positions_along(padded.shape[axis], axis, array.ndim) - before
        padded = ow.where(i < 0, values[axis, 0], ow.where(i < array.shape[axis], padded, values[axis, 1]))
    return padded


@pad_with.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(3, 5))
    for values in (rng.normal(size=()), rng.normal(size=(2, 2))):
        yield Sample(x, values, pad_width=(1, 2), expect=np.pad(x, (1, 2), constant_values=values))


def _pairs(values: Any, rank: int) -> list[Any]:
    """A setting for each side of each axis. It is given like the widths."""
    if isinstance(values, Tensor):
        return [tuple(pair) for pair in broadcast_to(values, (rank, 2))]
    return [tuple(pair) for pair in np.broadcast_to(np.array(values, object), (rank, 2))]


def _pad_by_axes(array: Any, pad_width: Any, mode: str, setting: Any) -> Tensor:
    """The modes that compute their borders. Corners come from the borders of the earlier axes."""
    x = array if isinstance(array, Tensor) else _pad(array, 0)
    pairs = widths(np.array(pad_width, object).tolist(), x.ndim)
    for axis, (pair, own) in enumerate(zip(pairs, _pairs(setting, x.ndim), strict=True)):
        if pair == (0, 0):
            continue
        if x.shape[axis] == 0:
            raise ow.ShapeError(f"pad: cannot extend an empty axis in mode {mode!r}")
        if mode in STATISTICS:
            x = with_statistic(x, axis, pair, own, mode)
        elif mode == "linear_ramp":
            x = with_ramp(x, axis, pair, own)
        else:
            x = turned_over(x, _pad(x, replaced(((0, 0),) * x.ndim, axis, pair), mode), axis, pair[0], mode)
    return x


def pad(
    array: Any,
    pad_width: Any,
    mode: str = "constant",
    *,
    constant_values: Any = None,
    end_values: Any = None,
    stat_length: Any = None,
    reflect_type: str | None = None,
) -> Tensor:
    """`array` with a border: `pad_width` is a number, (before, after), or such a pair for each axis.

    `mode` is "constant" (with `constant_values`), "empty" (zeros), "edge", "wrap", "reflect" or "symmetric"
    (with `reflect_type`), "linear_ramp" (to `end_values`), or "maximum", "minimum", "mean" or "median" (of
    `stat_length` elements). Values and lengths are given like the widths. Values may be a tensor, which gets
    a gradient.
    """
    options = (
        ("constant_values", constant_values, ["constant"]),
        ("end_values", end_values, ["linear_ramp"]),
        ("stat_length", stat_length, STATISTICS),
        ("reflect_type", reflect_type, ["reflect", "symmetric"]),
    )
    for name, value, modes in options:
        if value is not None and mode not in modes:
            raise ValueError(f"pad: mode {mode!r} takes no {name}")
    if reflect_type not in (None, "even", "odd"):
        raise ValueError(f"pad: reflect_type must be 'even' or 'odd', not {reflect_type!r}")
    if mode == "linear_ramp":
        return _pad_by_axes(array, pad_width, mode, 0 if end_values is None else end_values)
    if mode in STATISTICS or reflect_type == "odd":
        return _pad_by_axes(array, pad_width, mode, stat_length)
    if constant_values is None:
        return _pad(array, pad_width, "constant" if mode == "empty" else mode)
    array = ow.as_tensor(array)
    if isinstance(constant_values, int | float | complex | np.generic):
        return _pad(array, pad_width, mode, np.array(constant_values, array.dtype))
    return pad_with(array, ow.as_tensor(constant_values, array.dtype), pad_width)


@ow.index_map
def crop(x: Operand, *, pad_width: Any) -> Any:
    """`x` without the border that `pad` would add."""
    pairs = widths(pad_width, x.ndim)
    shape = [n - before - after for n, (before, after) in zip(x.shape, pairs, strict=True)]
    return shape, lambda *index: x[[i + before for i, (before, _) in zip(index, pairs, strict=True)]]


@crop.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(5, 7))
    yield Sample(x, pad_width=(1, 2), expect=x[1:-2, 1:-2])


@ow.composite
def pad_gradient(dy: Tensor, *, pad_width: Any, mode: str = "constant") -> Tensor:
    """The gradient of `pad`: the inside of `dy`, with its border added to the places that it copies."""
    return _pad.adjoint(zeros(crop(dy, pad_width).shape, dy.dtype), dy, pad_width, mode)


@pad_gradient.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    dy = rng.normal(size=7)
    yield Sample(dy, pad_width=2, mode="reflect", expect=dy @ np.eye(3)[[2, 1, 0, 1, 2, 1, 0]])
