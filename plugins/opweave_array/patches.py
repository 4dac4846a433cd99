"""Windows that slide over the image axes of a tensor with its batch first and its channels last."""

import math
from collections.abc import Iterator, Sequence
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


def _per_axis(name: str, value: Any, rank: int) -> tuple[Any, ...]:
    each = value if isinstance(value, tuple) else (value,) * rank
    if len(each) != rank or not all(isinstance(n, ow.Size) or (isinstance(n, int) and n > 0) for n in each):
        several = {1: "", 2: " or a pair of them"}.get(rank, f" or {rank} of them")
        raise ValueError(f"{name} must be a positive integer{several}, not {value!r}")
    return each


def _sides(padding: Any, rank: int) -> list[tuple[int, int]]:
    """The padding before and after each axis, which for a named one is none."""
    amounts = 0 if isinstance(padding, str) and padding.upper() in ("SAME", "VALID") else padding
    if not isinstance(amounts, tuple) or (rank == 1 and len(amounts) == 2):
        amounts = (amounts,) * rank
    pads = [p if isinstance(p, tuple) else (p, p) for p in amounts]
    if len(pads) != rank or not all(
        len(p) == 2 and all(isinstance(n, int) and n >= 0 for n in p) for p in pads
    ):
        sides = {1: "(left, right)", 2: "((top, bottom), (left, right))"}.get(
            rank, "(before, after) for each axis"
        )
        raise ValueError(f"padding must be 'SAME', 'VALID' or {sides}, not {padding!r}")
    return pads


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
    """The windows along each axis between batch and channels. `padding` is "SAME", "VALID", a number, or for
    each axis a number or (before, after). SAME has ceil(length / stride) places, and pads the odd pixel last.
    """
    if len(image) < 3:
        raise ValueError("x must have a batch axis, at least one image axis, and a channel axis")
    rank, mode = len(image) - 2, padding.upper() if isinstance(padding, str) else None
    found, pads = [], _sides(padding, rank)
    options = (
        _per_axis(*option, rank)
        for option in (("the window", sizes), ("strides", strides), ("dilations", dilations))
    )
    for length, size, stride, dilation, (before, after) in zip(image[1:-1], *options, pads, strict=True):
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


def window_view(x: Operand, slides: Sequence[Window], fill: Any = 0) -> Any:
    """The shape and the elements of `extract_windows`, for an index map that places the windows itself."""
    rank = len(slides)

    def element(n: Any, *index: Any) -> Any:
        return x[n, *map(Window.source, slides, index[:rank], index[rank:-1]), index[-1]].padded(fill)

    return (x.shape[0], *(s.count for s in slides), *(s.size for s in slides), x.shape[-1]), element


@ow.index_map
def extract_windows(
    x: Operand, *, sizes: Any, strides: Any = 1, dilations: Any = 1, padding: Any = "VALID", fill: Any = 0
) -> Any:
    """Every window of (batch, *pixels, channels), as (batch, *places, *pixels of a window, channels)."""
    return window_view(x, windows(x.shape, sizes, strides, dilations, padding), fill)


@ow.composite
def extract_patches(
    x: Tensor, *, sizes: Any, strides: Any = 1, dilations: Any = 1, padding: Any = "VALID"
) -> Tensor:
    """Every window of an NHWC tensor as one pixel: (batch, rows, columns, height * width * channels)."""
    if x.ndim != 4:
        raise ValueError("x must have the four axes batch, height, width and channels")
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


@ow.size_function
def _window_count(size: int, window: int) -> int:
    if not 0 <= window <= size:
        raise ow.ShapeError(f"a window of {window} does not fit an axis of {size}")
    return size - window + 1


@ow.index_map
def sliding_window_view(x: Operand, *, window_shape: Any, axis: Any = None) -> Any:
    """Every window of `window_shape` along the axes `axis`, by default all. The windows' axes come last."""
    sizes = window_shape if isinstance(window_shape, tuple) else (window_shape,)
    given = range(x.ndim) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    axes, shape = [ow.normalize_axis(k, x.ndim) for k in given], list(x.shape)
    if len(sizes) != len(axes):
        raise ow.ShapeError(f"window_shape has {len(sizes)} sizes for {len(axes)} axes")
    for k, size in zip(axes, sizes, strict=True):
        shape[k] = ow.size_from(_window_count, shape[k], size)

    def element(*index: Any) -> Any:
        source = list(index[: x.ndim])
        for k, offset in zip(axes, index[x.ndim :], strict=True):
            source[k] += offset
        return x[tuple(source)]

    return (*shape, *sizes), element


@sliding_window_view.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(3, 7))
    expect = np.lib.stride_tricks.sliding_window_view(x, (3, 2, 2), (1, 0, -1))
    yield Sample(x, window_shape=(3, 2, 2), axis=(1, 0, -1), expect=expect)
