"""An array in a few numbers, a histogram, a corner and some pictures."""

import base64
import math

import numpy as np

import opweave as ow
from opweave_inspector.schema import Image, Statistics
from opweave_inspector.view.wording import shape_text

_BINS, _TABLE_ROWS, _TABLE_COLUMNS = 32, 8, 6
_MOST_IMAGES, _LONGEST_SIDE = 8, 96
_NOT_FINITE = 255


@np.errstate(all="ignore")
def statistics(name: str, array: np.ndarray) -> Statistics:
    real = np.abs(array) if ow.dtypes.is_complex(array.dtype) else array
    finite = real[np.isfinite(real)].astype(np.float64)
    nans = int(np.isnan(real).sum())
    low = high = mean = deviation = None
    histogram: list[int] = []
    if finite.size:
        low, high = float(finite.min()), float(finite.max())
        scale = max(-low, high) or 1.0  # so that sums and squares of huge values do not overflow
        finite /= scale
        mean, deviation = float(finite.mean()) * scale, float(finite.std()) * scale
        bins = (_spread(finite, low / scale, high / scale) * _BINS).astype(int)
        histogram = np.bincount(np.minimum(bins, _BINS - 1), minlength=_BINS).tolist()
    return Statistics(
        name=name,
        shape=shape_text(array.shape),
        dtype=str(array.dtype),
        size=array.size,
        zeros=array.size - int(np.count_nonzero(array)),
        nans=nans,
        infinities=array.size - finite.size - nans,
        low=low,
        high=high,
        mean=mean,
        deviation=deviation,
        histogram=histogram,
        table=_corner(array),
        images=[_image(part, low or 0, high or 0) for part in _pictures(real)],
    )


def finite_or_none(value: float) -> float | None:
    return float(f"{value:.6g}") if math.isfinite(value) else None


def _spread(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Map `low` to 0 and `high` to 1. Values are halved first, since the range's width could overflow."""
    width = high / 2 - low / 2
    return (values / 2 - low / 2) / width if width else np.full(values.shape, 0.5)


def _corner(array: np.ndarray) -> list[list[str]]:
    if not array.size:
        return []
    matrix = np.atleast_2d(array[(0,) * max(array.ndim - 2, 0)])
    form = ".3g" if ow.dtypes.is_inexact(array.dtype) else ""
    return [[format(x, form) for x in row] for row in matrix[:_TABLE_ROWS, :_TABLE_COLUMNS].tolist()]


def _pictures(array: np.ndarray) -> list[np.ndarray]:
    """Return pictures of (height, width, channels): NHWC images, the first one's channels, or matrices."""
    if array.ndim < 2 or array.size < 2:
        return []
    array = array[(0,) * max(array.ndim - 4, 0)]
    if array.ndim == 4 and array.shape[3] in (1, 3):
        return list(array[:_MOST_IMAGES])
    planes = np.moveaxis(array[0], -1, 0) if array.ndim == 4 else array.reshape(-1, *array.shape[-2:])
    return list(planes[:_MOST_IMAGES, :, :, None])


def _image(picture: np.ndarray, low: float, high: float) -> Image:
    down, across = (-(-side // _LONGEST_SIDE) for side in picture.shape[:2])
    picture = picture[::down, ::across].astype(np.float64)
    levels = np.where(np.isfinite(picture), _spread(picture, low, high) * (_NOT_FINITE - 1), _NOT_FINITE)
    height, width, channels = picture.shape
    return Image(
        width, height, channels, base64.b64encode(levels.round().astype(np.uint8).tobytes()).decode()
    )
