"""Windows that slide over the two image axes of an NHWC tensor."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import opweave as ow
from opweave import Operand, Sample, Tensor
from opweave_array.shapes import reshape


class Window(NamedTuple):
    """How a window slides along one axis."""

    size: Any
    stride: int
    dilation: int
    before: Any  # padding
    count: Any  # of its places

    def source(self, place: Any, tap: Any) -> Any:
        return place * self.stride + tap * self.dilation - self.before


def _pair(name: str, value: Any) -> tuple[Any, Any]:
    pair = value if isinstance(value, tuple) else (value, value)
    if len(pair) != 2 or not all(isinstance(n, ow.Size) or (isinstance(n, int) and n > 0) for n in pair):
        raise ValueError(f"{name} must be a positive integer or a pair of them, not {value!r}")
    return pair


@ow.size_function
def _places(length: int, span: int, stride: int) -> int:
    if 0 < length < span:
        raise ValueError(
            f"a window of {span} does not fit an axis of {length}; pad it, or use padding='SAME'"
        )
    return max((length - span) // stride + 1, 0)


@ow.size_function
def _same_before(length: int, span: int, stride: int) -> int:
    return max((-(-length // stride) - 1) * stride + span - length, 0) // 2


def windows(image: tuple[Any, ...], sizes: Any, strides: Any, dilations: Any, padding: Any) -> list[Window]:
    """The windows along height and width. `padding` is "SAME", "VALID", a number, one for each axis, or
    ((top, bottom), (left, right)). SAME gives ceil(length / stride) places, and pads the odd pixel last."""
    if len(image) != 4:
        raise ValueError("x must have the four axes batch, height, width and channels")
    mode = padding.upper() if isinstance(padding, str) else None
    amounts = 0 if mode in ("SAME", "VALID") else padding
    pads = [
        p if isinstance(p, tuple) else (p, p)
        for p in (amounts if isinstance(amounts, tuple) else (amounts,) * 2)
    ]
    if len(pads) != 2 or not all(len(p) == 2 and all(isinstance(n, int) and n >= 0 for n in p) for p in pads):
        raise ValueError(
            f"padding must be 'SAME', 'VALID' or ((top, bottom), (left, right)), not {padding!r}"
        )
    found = []
    options = _pair("the window", sizes), _pair("strides", strides), _pair("dilations", dilations)
    for length, size, stride, dilation, (before, after) in zip(image[1:3], *options, pads, strict=True):
        span = (size - 1) * dilation + 1
        if mode == "SAME":
            place = ow.size_from(_same_before, length, span, stride), (length + stride - 1) // stride
        elif isinstance(span, int) and before + after >= span - 1 and stride == 1:
            # The window fits, so the size is a polynomial, which a residual sum knows to equal its input's.
            place = before, length + before + after - span + 1
        else:
            place = before, ow.size_from(_places, length + before + after, span, stride)
        found.append(Window(size, stride, dilation, *place))
    return found


@ow.index_map
def extract_windows(
    x: Operand, *, sizes: Any, strides: Any = 1, dilations: Any = 1, padding: Any = "VALID", fill: Any = 0
) -> Any:
    """Every window of an NHWC tensor, as (batch, rows, columns, window height, window width, channels)."""
    rows, columns = windows(x.shape, sizes, strides, dilations, padding)
    shape = x.shape[0], rows.count, columns.count, rows.size, columns.size, x.shape[3]
    return shape, lambda n, i, j, u, v, c: x[n, rows.source(i, u), columns.source(j, v), c].padded(fill)


@ow.composite
def extract_patches(
    x: Tensor, *, sizes: Any, strides: Any = 1, dilations: Any = 1, padding: Any = "VALID"
) -> Tensor:
    """Every window of an NHWC tensor as one pixel: (batch, rows, columns, height * width * channels)."""
    found = extract_windows(x, sizes, strides, dilations, padding)
    return reshape(found, (*found.shape[:3], math.prod(found.shape[3:])))


def _window_sample(rng: np.random.Generator, *window_shape: int) -> Sample:
    x = rng.normal(size=(2, 5, 7, 3))
    padded = np.pad(x, ((0, 0), (0, 1), (1, 1), (0, 0)))
    taps = [padded[:, u : u + 5 : 2, v : v + 7] for u in (0, 1) for v in (0, 2)]
    expect = np.stack(taps, 3).reshape(2, 3, 7, *window_shape)
    return Sample(x, sizes=2, strides=(2, 1), dilations=(1, 2), padding="SAME", expect=expect)


@extract_windows.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    yield _window_sample(rng, 2, 2, 3)


@extract_patches.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    yield _window_sample(rng, 12)
