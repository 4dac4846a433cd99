"""Resizing, one axis at a time: each new pixel is a weighted sum of a few old ones."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_nn.operands import float_dtype, widened

_REACHES = {"linear": 1, "cubic": 2}  # of each kernel, in pixels to either side


def cubic_weight(distance: Any, a: float) -> Any:
    """Keys's cubic kernel with the slope `a` at 1, for an array or a tensor of distances."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return near * (distance <= 1) + far * ((distance > 1) & (distance < 2))


def _known(size: Any) -> Any:
    return size if ow.is_dynamic(size) else int(size)


def _counting(count: Any, *others: Any) -> Any:
    """`np.arange(count)`, but a tensor if a size varies, so that each call computes what follows from it."""
    return ow.positions(count) if any(map(ow.is_dynamic, (count, *others))) else np.arange(count)


def resample(
    x: Tensor,
    coordinates: np.ndarray | Tensor,
    axis: int,
    method: str = "linear",
    *,
    stretch: float = 1,
    slope: float = -0.75,
    repeat_edges: bool = True,
) -> Tensor:
    """`x` along `axis`, at a vector of fractional indices, by the method "linear" or "cubic".

    `stretch` widens the kernel, and `slope` is the cubic one's `a`. Beyond the ends, the kernel sees the edge
    again, or else its other weights grow. The result is at least float32.
    """
    axis = ow.normalize_axis(axis, x.ndim)
    length, half = _known(x.shape[axis]), math.ceil(_REACHES[method] * stretch)
    at: Any = ow.as_tensor(coordinates, np.float64) if ow.is_dynamic(length) else coordinates
    taps = np.floor(at)[:, None] + _counting(2 * half) + (1 - half)
    distances = abs(taps - at[:, None]) / stretch
    weights = np.maximum(1 - distances, 0) if method == "linear" else cubic_weight(distances, slope)
    if not repeat_edges:
        weights = weights * ((taps >= 0) & (taps < length))
    totals = weights.sum(1, keepdims=True)
    weights = (weights / np.where(totals, totals, 1)).astype(np.promote_types(x.dtype, np.float32))
    # A tap without weight reads the heaviest one's pixel, so that a NaN spreads no further than it should.
    taps = np.where(weights, taps, np.take_along_axis(taps, weights.argmax(1)[:, None], 1))
    picked = ow.take(x, taps.clip(0, length - 1).astype(np.int64), axis)
    return ow.sum(picked * weights.reshape(*taps.shape, *(1,) * (x.ndim - axis - 1)), axis + 1)


@ow.composite
def resize(
    x: Tensor, *, size: Any, method: str = "linear", antialias: bool = False, align_corners: bool = False
) -> Tensor:
    """(batch, *pixels, channels) with `size` pixels, by the method "nearest", "linear" or "cubic".

    Pixels are squares, and the images' edges meet; with `align_corners`, the centres of their corner pixels
    do. `antialias` widens the kernel where an axis shrinks. The values are those of PyTorch's `interpolate`,
    whose name for this "nearest" is "nearest-exact". Only "nearest" keeps integers.
    """
    if method != "nearest" and method not in _REACHES:
        raise ValueError(f"method must be 'nearest', 'linear' or 'cubic', not {method!r}")
    if method == "nearest" and (antialias or align_corners):
        raise ValueError("antialias and align_corners are for the methods 'linear' and 'cubic'")
    y = x if method == "nearest" else widened(x)
    changes = [
        (axis, _known(x.shape[axis]), _known(new))
        for axis, new in enumerate(_lengths(x, size), 1)
        if new != x.shape[axis]
    ]
    # The axes that shrink most go first, which leaves least for the others.
    for axis, old, new in sorted(changes, key=lambda change: ow.size_hint(change[2] / max(change[1], 1))):
        if new < 0 or (new and not old):
            raise ValueError(f"an axis of {old} pixels cannot be resized to {new}")
        if method == "nearest" or not new:
            y = ow.take(y, (2 * _counting(new, old) + 1) * old // max(2 * new, 1), axis)
        elif new != old:
            step = (old - 1) / max(new - 1, 1) if align_corners else old / new
            at = _counting(new, old).astype(np.float64) * step + (0 if align_corners else (step - 1) / 2)
            if antialias:  # with Pillow's kernel and edges
                y = resample(y, at, axis, method, stretch=max(step, 1), slope=-0.5, repeat_edges=False)
            else:
                y = resample(y, at, axis, method)
    return y if method == "nearest" else ow.astype(y, float_dtype(x))


def _lengths(x: Tensor, size: Any) -> tuple[Any, ...]:
    lengths = size if isinstance(size, tuple) else (size,) * (x.ndim - 2)
    if x.ndim < 3 or len(lengths) != x.ndim - 2 or not all(isinstance(n, int | ow.Size) for n in lengths):
        raise ValueError(
            f"size must be an integer, or one for each axis between batch and channels, not {size!r}"
        )
    return lengths


@resize.shape
def _(x: Tensor, *, size: Any, method: str, **_attrs: Any) -> ow.Spec:
    known = x.shape is not None and all(
        isinstance(n, int | ow.Size) for n in (size if isinstance(size, tuple) else [size])
    )
    shape = (x.shape[0], *_lengths(x, size), x.shape[-1]) if known else None
    return ow.Spec(shape, x.dtype if method == "nearest" else float_dtype(x))


@resize.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(2, 4, 2, 3))
    halved, doubled = np.kron(np.eye(2), [0.5, 0.5]), np.array([[1, 0], [0.75, 0.25], [0.25, 0.75], [0, 1]])
    yield Sample(x, size=(2, 4), expect=np.einsum("ih,jw,nhwc->nijc", halved, doubled, x))
