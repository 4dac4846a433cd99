"""Pooling over the image axes of an NHWC tensor. Padding is never data."""

import math
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor

_WINDOW = (3, 4)  # the axes of one window in `extract_windows`


def _options(window: Any, strides: Any, padding: Any) -> dict[str, Any]:
    return {"sizes": window, "strides": window if strides is None else strides, "padding": padding}


def _lowest(dtype: np.dtype) -> Any:
    return -math.inf if dtype.kind == "f" else np.iinfo(dtype).min


def _real_taps(x: Tensor, options: dict[str, Any]) -> Tensor:
    """For each place of each window, whether it lies in the image."""
    return ow.array.extract_windows(ow.full((1, *x.shape[1:3], 1), True), **options, fill=False)


@ow.composite
def max_pool2d(x: Tensor, *, window: Any, strides: Any = None, padding: Any = "VALID") -> Tensor:
    """The largest value of each window. Of equal ones, the first gets the gradient."""
    options = _options(window, strides, padding)
    return ow.max(ow.array.extract_windows(x, **options, fill=_lowest(x.dtype)), _WINDOW)


@max_pool2d.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor, *, window: Any, strides: Any, padding: Any) -> Tensor:
    options = _options(window, strides, padding)
    values = ow.array.extract_windows(x, **options, fill=_lowest(x.dtype))
    taps = ow.astype(ow.positions((*values.shape[3:5], 1)), np.int32)
    # Padding comes last, so that it loses even to -inf.
    winner = ow.argmax_of(values, ow.where(_real_taps(x, options), taps, 2**31 - 1), _WINDOW, True)
    routed = ow.where(taps == winner, dy[:, :, :, None, None], 0)
    return ow.array.extract_windows.adjoint(x, routed, **options)


@ow.composite
def avg_pool2d(x: Tensor, *, window: Any, strides: Any = None, padding: Any = "VALID") -> Tensor:
    """The mean of the part of each window that lies in the image."""
    options = _options(window, strides, padding)
    x = ow.astype(x, ow.floating(x.dtype)[0])
    windows = ow.array.extract_windows(x, **options)
    if padding == "VALID":
        return ow.mean(windows, _WINDOW)
    return ow.sum(windows, _WINDOW) / ow.sum(ow.astype(_real_taps(x, options), x.dtype), _WINDOW)
