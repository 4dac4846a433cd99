"""Convolution, as deep learning has it: the filter is not flipped."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

import opweave as ow
from opweave import Operand, Sample, Tensor
from opweave_nn.operands import IMAGE_AXES, require_rank
from opweave_nn.taps import taps


def _require_count(name: str, value: Any) -> None:
    if not (isinstance(value, ow.Size) or (isinstance(value, int) and value > 0)):
        raise ValueError(f"{name} must be a positive integer, not {value!r}")


def convolution_sum(x: Operand, filter: Operand, slides: Sequence[Any], groups: int) -> Any:
    """The shape, summed sizes and term of a convolution, for a contraction that places the windows itself."""
    rank, (*sizes, inputs, outputs) = len(slides), filter.shape
    _require_count("groups", groups)
    if isinstance(outputs, int) and isinstance(groups, int) and outputs % groups:
        raise ValueError(f"the filter's {outputs} outputs do not divide into {groups} groups")
    ow.same_size(x.shape[-1], inputs * groups, "x has {} channels but the filter expects {}")

    def term(n: Any, *index: Any) -> Any:
        places, (g, o, *tap, c) = index[:rank], index[rank:]
        sources = map(ow.array.Window.source, slides, places, tap)
        pixel = x.viewed((*x.shape[:-1], groups, inputs))[n, *sources, g, c]
        return pixel.padded() * filter.viewed((*sizes, inputs, groups, outputs // groups))[*tap, c, g, o]

    return (x.shape[0], *(slide.count for slide in slides), groups, outputs // groups), (*sizes, inputs), term


def _require_ranks(x: Tensor, filter: Tensor, rank: int, last: str = "inputs and outputs") -> None:
    require_rank(x, rank)
    require_rank(filter, rank, "the filter", "{}, " + last)


@ow.contraction
def convolve(x: Operand, filter: Operand, *, strides: Any, padding: Any, dilations: Any, groups: int) -> Any:
    """A convolution over any number of axes, with the outputs of each group on an axis of their own."""
    return convolution_sum(
        x, filter, ow.array.windows(x.shape, filter.shape[:-2], strides, dilations, padding), groups
    )


def _convolved(x: Tensor, filter: Tensor, rank: int, *options: Any) -> Tensor:
    _require_ranks(x, filter, rank)
    y = convolve(x, filter, *options)
    return ow.reshape(y, (*y.shape[:-2], filter.shape[-1]))


@ow.composite
def conv2d(
    x: Tensor, filter: Tensor, *, strides: Any = 1, padding: Any = "SAME", dilations: Any = 1, groups: int = 1
) -> Tensor:
    """Slides a filter (height, width, inputs, outputs) over images (batch, height, width, channels).

    y[n, i, j, o] = Σ x[n, i * stride + u * dilation, j * stride + v * dilation, c] * filter[u, v, c, o]

    `padding` is "SAME", "VALID", a number, one for each axis, or ((top, bottom), (left, right)). With
    `groups`, each group of outputs reads only its own group of channels, so the filter has
    channels / groups inputs. One group for each channel makes a depthwise convolution.
    """
    return _convolved(x, filter, 2, strides, padding, dilations, groups)


@ow.composite
def conv3d(
    x: Tensor, filter: Tensor, *, strides: Any = 1, padding: Any = "SAME", dilations: Any = 1, groups: int = 1
) -> Tensor:
    """`conv2d` with a filter (depth, height, width, inputs, outputs), on volumes with their channels last."""
    return _convolved(x, filter, 3, strides, padding, dilations, groups)


def _gradient(position: int, dy: Tensor, x: Tensor, filter: Tensor, *options: Any, rank: int = 2) -> Tensor:
    _require_ranks(x, filter, rank)
    wanted = convolve(x, filter, *options).shape
    for found, size in zip(require_rank(dy, rank, "dy").shape, (*wanted[:-2], filter.shape[-1]), strict=True):
        ow.same_size(found, size, "dy has a size of {} where the convolution gives {}")
    return convolve.gradient_for(position, ow.reshape(dy, wanted), x, filter, *options)


@ow.composite
def conv2d_input_gradient(
    dy: Tensor,
    filter: Tensor,
    *,
    shape: Any,
    strides: Any = 1,
    padding: Any = "SAME",
    dilations: Any = 1,
    groups: int = 1,
) -> Tensor:
    """The gradient of `conv2d` for an `x` of this shape."""
    return _gradient(0, dy, ow.full(shape, 0, dy.dtype), filter, strides, padding, dilations, groups)


@ow.composite
def conv2d_filter_gradient(
    dy: Tensor,
    x: Tensor,
    *,
    shape: Any,
    strides: Any = 1,
    padding: Any = "SAME",
    dilations: Any = 1,
    groups: int = 1,
) -> Tensor:
    """The gradient of `conv2d` for a filter of this shape."""
    return _gradient(1, dy, x, ow.full(shape, 0, dy.dtype), strides, padding, dilations, groups)


@ow.size_function
def _covered(places: int, span: int, stride: int, padding: int) -> int:
    """The shortest axis on which a window has that many places."""
    length = (places - 1) * stride + span - padding
    if places and length < 1:
        raise ValueError(f"a padding of {padding} in all leaves nothing of {length + padding} pixels")
    return length if places else 0


def _transposed_size(x: Tensor, filter: Tensor, strides: Any, padding: Any, dilations: Any) -> list[Any]:
    slides = ow.array.windows(x.shape, filter.shape[:-2], strides, dilations, "SAME")
    if isinstance(padding, str) and padding.upper() == "SAME":
        return [places * slide.stride for places, slide in zip(x.shape[1:-1], slides, strict=True)]
    # A single pixel grows by just the padding, in whatever form that is given.
    padded = ow.array.windows((1,) * x.ndim, 1, 1, 1, padding)
    return [
        ow.size_from(_covered, places, (slide.size - 1) * slide.dilation + 1, slide.stride, pixel.count - 1)
        for places, slide, pixel in zip(x.shape[1:-1], slides, padded, strict=True)
    ]


def _transposed(x: Tensor, filter: Tensor, rank: int, output_size: Any, *options: Any) -> Tensor:
    strides, padding, dilations, groups = options
    _require_ranks(x, filter, rank, "outputs and inputs")
    if output_size is None:
        output_size = tuple(_transposed_size(x, filter, strides, padding, dilations))
    lengths = output_size if isinstance(output_size, tuple) else (output_size,)
    if len(lengths) != rank:
        raise ValueError(f"output_size must be ({IMAGE_AXES[rank]}), not {output_size!r}")
    ow.same_size(x.shape[-1], filter.shape[-1], "x has {} channels but the filter's last axis has {}")
    shape = (x.shape[0], *lengths, filter.shape[-2] * groups)
    slides = ow.array.windows(shape, filter.shape[:-2], strides, dilations, padding)
    for size, slide in zip(x.shape[1:-1], slides, strict=True):
        ow.same_size(
            size, slide.count, f"x has a size of {{}} where the output size {output_size} needs {{}}"
        )
    return _gradient(0, x, ow.full(shape, 0, x.dtype), filter, *options, rank=rank)


@ow.composite
def conv2d_transpose(
    x: Tensor,
    filter: Tensor,
    *,
    strides: Any = 1,
    padding: Any = "SAME",
    dilations: Any = 1,
    groups: int = 1,
    output_size: Any = None,
) -> Tensor:
    """The transpose of `conv2d` with the same filter: from that filter's outputs back to its inputs.

    Strides map several image sizes to one, and `output_size=(height, width)` chooses among them. The default
    is size * stride for "SAME", and else the smallest.
    """
    return _transposed(x, filter, 2, output_size, strides, padding, dilations, groups)


@ow.composite
def conv1d_transpose(
    x: Tensor,
    filter: Tensor,
    *,
    strides: Any = 1,
    padding: Any = "SAME",
    dilations: Any = 1,
    groups: int = 1,
    output_size: Any = None,
) -> Tensor:
    """The transpose of `conv1d` with the same filter. `output_size` is as for `conv2d_transpose`."""
    return _transposed(x, filter, 1, output_size, strides, padding, dilations, groups)


@ow.composite
def conv3d_transpose(
    x: Tensor,
    filter: Tensor,
    *,
    strides: Any = 1,
    padding: Any = "SAME",
    dilations: Any = 1,
    groups: int = 1,
    output_size: Any = None,
) -> Tensor:
    """The transpose of `conv3d` with the same filter. `output_size` is as for `conv2d_transpose`."""
    return _transposed(x, filter, 3, output_size, strides, padding, dilations, groups)


@ow.composite
def conv1d(
    x: Tensor, filter: Tensor, *, strides: int = 1, padding: Any = "SAME", dilations: int = 1, groups: int = 1
) -> Tensor:
    """Slides a filter (width, inputs, outputs) over sequences (batch, width, channels).

    `padding` is "SAME", "VALID", a number, or (left, right). The rest is as for `conv2d`.
    """
    return _convolved(x, filter, 1, strides, padding, dilations, groups)


class _Case(NamedTuple):
    """A convolution and both its gradients, worked out by NumPy."""

    x: np.ndarray
    filter: np.ndarray
    y: np.ndarray
    dy: np.ndarray
    dx: np.ndarray
    dfilter: np.ndarray
    attrs: dict[str, Any]


def _case(rng: np.random.Generator, rows: np.ndarray, columns: np.ndarray, **attrs: Any) -> _Case:
    groups = attrs.get("groups", 1)
    x = rng.normal(size=(2, rows.shape[2], columns.shape[2], groups, 2))
    filter = rng.normal(size=(rows.shape[1], columns.shape[1], 2, groups, 3))
    dy = rng.normal(size=(2, len(rows), len(columns), groups, 3))
    y = np.einsum("iuh,jvw,nhwgc,uvcgo->nijgo", rows, columns, x, filter, optimize=True)
    dx = np.einsum("iuh,jvw,nijgo,uvcgo->nhwgc", rows, columns, dy, filter, optimize=True)
    dfilter = np.einsum("iuh,jvw,nhwgc,nijgo->uvcgo", rows, columns, x, dy, optimize=True)
    x, filter, y, dy, dx, dfilter = (a.reshape(*a.shape[:3], -1) for a in (x, filter, y, dy, dx, dfilter))
    return _Case(x, filter, y, dy, dx, dfilter, attrs)


def _cases(rng: np.random.Generator) -> Iterator[_Case]:
    yield _case(rng, taps(6, 3, 2, (0, 1)), taps(5, 2, 1, (0, 1)), strides=(2, 1), padding="SAME")
    options = {"strides": 1, "padding": ((2, 0), (1, 1)), "dilations": (2, 1), "groups": 2}
    yield _case(rng, taps(5, 2, 1, (2, 0), 2), taps(4, 3, 1, (1, 1)), **options)


@convolve.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    *_, case = _cases(rng)
    yield Sample(case.x, case.filter, expect=case.y.reshape(*case.y.shape[:3], 2, 3), **case.attrs)


@conv2d.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    for case in _cases(rng):
        yield Sample(case.x, case.filter, expect=case.y, **case.attrs)


@conv2d_input_gradient.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    for case in _cases(rng):
        yield Sample(case.dy, case.filter, expect=case.dx, shape=case.x.shape, **case.attrs)


@conv2d_filter_gradient.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    for case in _cases(rng):
        yield Sample(case.dy, case.x, expect=case.dfilter, shape=case.filter.shape, **case.attrs)


@conv2d_transpose.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    for case in _cases(rng):
        yield Sample(case.dy, case.filter, expect=case.dx, **case.attrs)


def _line(rng: np.random.Generator) -> _Case:
    return _case(rng, taps(1, 1), taps(9, 3, 2, (4, 0), 2), strides=2, padding=(4, 0), dilations=2)


@conv1d.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    case = _line(rng)
    yield Sample(case.x[:, 0], case.filter[0], expect=case.y[:, 0], **case.attrs)


@conv1d_transpose.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    case = _line(rng)
    yield Sample(case.dy[:, 0], case.filter[0], expect=case.dx[:, 0], **case.attrs)


@conv3d.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    case = _case(rng, taps(4, 2, 2), taps(3, 2), strides=(1, 2, 1), padding="VALID")
    yield Sample(case.x[None], case.filter[None], expect=case.y[None], **case.attrs)


@conv3d_transpose.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    case = _case(rng, taps(4, 2, 2), taps(3, 2), strides=(1, 2, 1), padding="VALID")
    yield Sample(case.dy[None], case.filter[None], expect=case.dx[None], **case.attrs)
