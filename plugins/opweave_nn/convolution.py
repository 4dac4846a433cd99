"""Convolution, as deep learning has it: the filter is not flipped."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import opweave as ow
from opweave import Operand, Sample, Tensor
from opweave_nn.taps import taps


def _require_count(name: str, value: Any) -> None:
    if not (isinstance(value, ow.Size) or (isinstance(value, int) and value > 0)):
        raise ValueError(f"{name} must be a positive integer, not {value!r}")


@ow.contraction
def convolve(x: Operand, filter: Operand, *, strides: Any, padding: Any, dilations: Any, groups: int) -> Any:
    """`conv2d`, with the outputs of each group on an axis of their own."""
    if filter.ndim != 4:
        raise ValueError("the filter must have the four axes height, width, inputs and outputs")
    rows, columns = ow.array.windows(x.shape, filter.shape[:2], strides, dilations, padding)
    inputs, outputs = filter.shape[2:]
    _require_count("groups", groups)
    if isinstance(outputs, int) and isinstance(groups, int) and outputs % groups:
        raise ValueError(f"the filter's {outputs} outputs do not divide into {groups} groups")
    ow.same_size(x.shape[3], inputs * groups, "x has {} channels but the filter expects {}")

    def term(n: Any, i: Any, j: Any, g: Any, o: Any, u: Any, v: Any, c: Any) -> Any:
        pixel = x.viewed((*x.shape[:3], groups, inputs))[n, rows.source(i, u), columns.source(j, v), g, c]
        return pixel.padded() * filter.viewed((*filter.shape[:3], groups, outputs // groups))[u, v, c, g, o]

    return (
        (x.shape[0], rows.count, columns.count, groups, outputs // groups),
        (rows.size, columns.size, inputs),
        term,
    )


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
    y = convolve(x, filter, strides, padding, dilations, groups)
    return ow.reshape(y, (*y.shape[:3], filter.shape[3]))


def _gradient(position: int, dy: Tensor, x: Tensor, filter: Tensor, *options: Any) -> Tensor:
    wanted = convolve(x, filter, *options).shape
    if dy.ndim != 4:
        raise ValueError("dy must have the four axes batch, height, width and channels")
    for found, size in zip(dy.shape, (*wanted[:3], filter.shape[3]), strict=True):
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
    slides = ow.array.windows(x.shape, filter.shape[:2], strides, dilations, "SAME")
    if isinstance(padding, str) and padding.upper() == "SAME":
        return [places * slide.stride for places, slide in zip(x.shape[1:3], slides, strict=True)]
    # A single pixel grows by just the padding, in whatever form that is given.
    padded = ow.array.windows((1, 1, 1, 1), 1, 1, 1, padding)
    return [
        ow.size_from(_covered, places, (slide.size - 1) * slide.dilation + 1, slide.stride, pixel.count - 1)
        for places, slide, pixel in zip(x.shape[1:3], slides, padded, strict=True)
    ]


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
    if filter.ndim != 4:
        raise ValueError("the filter must have the four axes height, width, outputs and inputs")
    if output_size is None:
        output_size = tuple(_transposed_size(x, filter, strides, padding, dilations))
    if not isinstance(output_size, tuple) or len(output_size) != 2:
        raise ValueError(f"output_size must be (height, width), not {output_size!r}")
    if x.ndim != 4:
        raise ValueError("x must have the four axes batch, height, width and channels")
    ow.same_size(x.shape[3], filter.shape[3], "x has {} channels but the filter's last axis has {}")
    shape = (x.shape[0], *output_size, filter.shape[2] * groups)
    slides = ow.array.windows(shape, filter.shape[:2], strides, dilations, padding)
    for size, slide in zip(x.shape[1:3], slides, strict=True):
        ow.same_size(
            size, slide.count, f"x has a size of {{}} where the output size {output_size} needs {{}}"
        )
    return conv2d_input_gradient(x, filter, shape, strides, padding, dilations, groups)


@ow.composite
def conv1d(
    x: Tensor, filter: Tensor, *, strides: int = 1, padding: Any = "SAME", dilations: int = 1, groups: int = 1
) -> Tensor:
    """Slides a filter (width, inputs, outputs) over sequences (batch, width, channels).

    `padding` is "SAME", "VALID", a number, or (left, right). The rest is as for `conv2d`.
    """
    if x.ndim != 3 or filter.ndim != 3:
        raise ValueError("x must be (batch, width, channels) and the filter (width, inputs, outputs)")
    _require_count("strides", strides)
    _require_count("dilations", dilations)
    sides = padding if isinstance(padding, tuple) else (padding, padding)
    named = isinstance(padding, str) and padding.upper() in ("SAME", "VALID")
    if not named and (len(sides) != 2 or not all(isinstance(side, int | ow.Size) for side in sides)):
        raise ValueError(f"padding must be 'SAME', 'VALID', a number or (left, right), not {padding!r}")
    padding = padding if named else (0, padding)
    return conv2d(x[:, None], filter[None], (1, strides), padding, (1, dilations), groups)[:, 0]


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


@conv1d.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    case = _case(rng, taps(1, 1), taps(9, 3, 2, (4, 0), 2), strides=2, padding=(4, 0), dilations=2)
    yield Sample(case.x[:, 0], case.filter[0], expect=case.y[:, 0], **case.attrs)
