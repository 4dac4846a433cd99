"""Rules for the ops that move elements and have a counterpart in ONNX. `tracing` does the others."""

from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_onnx.exporting.reductions import summed_to
from opweave_onnx.exporting.rules import native, origin_of, rule, select

_END = 2**63 - 1


@rule("reshape", "expand_dims", "squeeze")
def _(y: Tensor, x: Tensor, **_attrs: Any) -> Tensor:
    if x.shape == y.shape[: y.ndim]:
        return x
    return native("Reshape", y, x, y.shape, allowzero=1)


@rule("reshape_gradient", "expand_dims_gradient", "squeeze_gradient")
def _(y: Tensor, like: Tensor, values: Tensor, **attrs: Any) -> Tensor:
    _, op = origin_of(y)
    return ow.reshape(ow.broadcast_to(values, op(like, **attrs).shape), y.shape)


@rule("remeasure", "identity", "stop_gradient", "prevent_gradient", "within_limits")
def _(_y: Tensor, x: Tensor, **_attrs: Any) -> Tensor:
    return x


def _order(x: Tensor, axes: Any) -> tuple[int, ...]:
    return tuple(range(x.ndim))[::-1] if axes is None else ow.normalize_axes(axes, x.ndim)


@rule("transpose")
def _(y: Tensor, x: Tensor, *, axes: Any) -> Tensor:
    return native("Transpose", y, x, perm=_order(x, axes)) if x.ndim > 1 else x


@rule("transpose_gradient")
def _(_y: Tensor, like: Tensor, values: Tensor, *, axes: Any) -> Tensor:
    return ow.transpose(
        ow.broadcast_to(values, ow.transpose(like, axes).shape), np.argsort(_order(like, axes))
    )


@rule("broadcast_to")
def _(y: Tensor, x: Tensor, **_attrs: Any) -> Tensor:
    return x if x.shape == y.shape[: y.ndim] else native("Expand", y, x, y.shape)


@rule("broadcast_to_gradient")
def _(y: Tensor, like: Tensor, values: Tensor, *, shape: Any) -> Tensor:
    return summed_to(ow.broadcast_to(values, shape), y.shape[: y.ndim])


@rule("positions")
def _(y: Tensor, **_attrs: Any) -> Tensor:
    bounds = (ow.constant(n, np.int64) for n in (0, y.size, 1))
    return ow.reshape(native("Range", ow.Spec((y.size,), np.int64), *bounds), y.shape)


@rule("take", "embedding")
def _(y: Tensor, x: Tensor, indices: Tensor, *, axis: int | None = 0, mode: str = "raise") -> Tensor | None:
    if mode != "raise":
        return None
    if y.op.name == "embedding":  # Gather would count a negative id from the end
        indices = ow.where(indices < 0, x.shape[0], ow.astype(indices, np.int64))
    return native("Gather", y, ow.ravel(x) if axis is None or not x.ndim else x, indices, axis=axis or 0)


@rule("concatenate")
def _(y: Tensor, *arrays: Tensor, axis: int | None, **_attrs: Any) -> Tensor:
    pieces = (ow.astype(ow.ravel(x) if axis is None else x, y.dtype) for x in arrays)
    return native("Concat", y, *pieces, axis=axis or 0)


@rule("pad")
def _(y: Tensor, x: Tensor, *, pad_width: Any, mode: str, fill: Any) -> Tensor | None:
    if mode == "reflect" and not all(isinstance(n, int) for n in x.shape):
        return _reflected(x, np.broadcast_to(np.array(pad_width, object), (x.ndim, 2)))
    if mode not in ("constant", "edge") or not x.ndim:
        return None
    if x.dtype.name in ("int16", "uint16"):  # which ONNX Runtime's Pad lacks
        x = ow.astype(x, np.int32)
    widths = np.broadcast_to(np.array(pad_width, object), (x.ndim, 2)).T.ravel().tolist()
    value = ow.astype(ow.constant(0 if y.attrs.get("#linear") else fill, y.dtype), x.dtype)
    return ow.astype(native("Pad", ow.Spec(y.shape, x.dtype), x, widths, value, mode=mode), y.dtype)


def _reflected(x: Tensor, widths: np.ndarray) -> Tensor:
    """ONNX Runtime's Pad cannot reflect further than an axis is long."""
    for axis, (n, (before, after)) in enumerate(zip(x.shape, widths, strict=True)):
        if isinstance(before + after, ow.Size) or before + after:
            period = ow.maximum(ow.constant(2 * n - 2), 1)
            place = abs(ow.positions((before + n + after,)) - before) % period
            x = ow.take(x, ow.minimum(place, period - place), axis)
    return x


@rule("band_part")
def _(y: Tensor, m: Tensor, *, lowest: int | None, highest: int | None) -> Tensor:
    diagonals = ow.positions(m.shape[-1:]) - ow.positions((m.shape[-2], 1))
    limits = np.iinfo(np.int64)
    low, high = limits.min if lowest is None else lowest, limits.max if highest is None else highest
    return select((diagonals >= low) & (diagonals <= high), m, ow.constant(0, m.dtype))


@rule("flatnonzero")
def _(y: Tensor, x: Tensor) -> Tensor:
    found = native("NonZero", ow.Spec((1, None), np.int64), ow.astype(ow.ravel(x), bool))
    return native("Reshape", y, found, (-1,))


@rule("piece")
def _(y: Tensor, x: Tensor, *, axis: int, start: Any, shape: Any) -> Tensor:
    return native("Slice", y, x, (start,), (start + shape[axis],), (axis,))


def cut(x: Tensor, slices: dict[int, tuple[Any, Any, Any]]) -> Tensor:
    """Slice `x` by Python's (start, stop, step) on some axes, which are then of unknown size."""
    bounds = []
    for axis, (start, stop, step) in slices.items():
        backwards = step is not None and step < 0
        first, last = (-1, -_END) if backwards else (0, _END)
        if backwards and start is not None and start < 0 and start < -x.shape[axis]:
            start = stop = 0  # which is empty, as in Python
        bounds.append((first if start is None else start, last if stop is None else stop, axis, step or 1))
    spec = ow.Spec([None if k in slices else n for k, n in enumerate(x.shape)], x.dtype)
    return native("Slice", spec, x, *zip(*bounds, strict=True)) if bounds else x


@rule("slice")
def _(y: Tensor, x: Tensor, *, key: tuple[Any, ...]) -> Tensor:
    items = [item for item in key if item != "new axis"]
    at = items.index("...") if "..." in items else len(items)
    placed = [*enumerate(items[:at]), *enumerate(items[at + 1 :], x.ndim - len(items) + at + 1)]
    slices = {
        axis: item if isinstance(item, tuple) else (item % x.shape[axis], item % x.shape[axis] + 1, 1)
        for axis, item in placed
        if item != (None, None, None)
    }
    return native("Reshape", y, cut(x, slices), y.shape, allowzero=1)


@rule("slice_gradient", "slice_add", "slice_set")
def _(y: Tensor, base: Tensor, values: Tensor, *, key: tuple[Any, ...]) -> Tensor:
    mode, op = origin_of(y)
    places = op(ow.positions(base.shape), key)
    if mode == "gradient":
        return ow.take.adjoint(ow.zeros(base.shape, y.dtype), values, places)
    return (ow.take.add_into if mode == "add" else ow.take.set_into)(base, values, places)


def _combined(x: Tensor, places: Tensor, values: Tensor, how: str) -> Tensor:
    """Combine `values` into the flattened `x` at `places`. One of -1 is passed over."""
    if x.dtype == bool or ow.dtypes.is_half(x.dtype):
        wider = np.int32 if x.dtype == bool else np.float32
        return ow.astype(_combined(ow.astype(x, wider), places, ow.astype(values, wider), how), x.dtype)
    flat = ow.concatenate([ow.ravel(x), ow.zeros(1, x.dtype)])
    places, values = ow.ravel(places), ow.ravel(ow.broadcast_to(values, places.shape))
    found = native("ScatterElements", flat, flat, places, values, reduction=how[:3])
    if how != "multiply" and ow.dtypes.is_float(x.dtype):  # a runtime may skip NaN
        counts = ow.take.add_into(ow.astype(ow.isnan(flat), np.int64), ow.isnan(values), places)
        found = select(counts > 0, np.nan, found)
    return ow.reshape(found[:-1], x.shape)


@rule("multiply_rows", "minimum_rows", "maximum_rows")
def _(y: Tensor, x: Tensor, ids: Tensor, values: Tensor) -> Tensor:
    row, ids = ow.positions(x.shape[1:]), ow.reshape(ids, (ids.size, *[1] * (x.ndim - 1)))
    places = ow.where((ids >= 0) & (ids < x.shape[0]), ids * row.size + row, -1)
    return _combined(x, places, values, y.op.name.removesuffix("_rows"))


@rule("index_combine")
def _(
    _y: Tensor, x: Tensor, values: Tensor, *indices: Tensor, key: Any, how: str, mode: str
) -> Tensor | None:
    if how == "divide" or any(isinstance(item, tuple) and item[0] == "mask" for item in key):
        return None
    tensors, marks = iter(indices), {"...": ..., "new axis": None}
    items = [
        next(tensors)
        if item == "indices"
        else slice(*item)
        if isinstance(item, tuple)
        else marks.get(item, item)
        for item in key
    ]
    return _combined(x, ow.positions(x.shape).at[tuple(items)].get(mode=mode, fill_value=-1), values, how)
