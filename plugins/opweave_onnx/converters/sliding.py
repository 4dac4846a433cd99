"""How a window slides over any number of image axes, for convolution and pooling."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

import opweave as ow
from opweave import Operand, Sample
from opweave_onnx.importing.node import Node


class Slide(NamedTuple):
    """A window's geometry along one axis of an image."""

    size: Any
    stride: int
    dilation: int
    before: Any  # padding
    after: Any
    places: Any

    @property
    def span(self) -> Any:
        return (self.size - 1) * self.dilation + 1


def per_axis(node: Node, name: str, rank: int, least: int = 1) -> tuple[int, ...]:
    """Return an attribute that has a number for each axis, and defaults to the least allowed."""
    values = node.attrs.get(name) or (least,) * rank
    if len(values) != rank or min(values, default=least) < least:
        raise ValueError(f"{name} must be {rank} numbers of at least {least}, not {values}")
    return values


def pads_of(node: Node, rank: int) -> list[tuple[int, int]]:
    pads = per_axis(node, "pads", 2 * rank, 0)
    return list(zip(pads[:rank], pads[rank:], strict=True))


def odd_pixel_first(node: Node) -> bool | None:
    """Return whether SAME padding puts its odd pixel first, or None if the padding is not SAME."""
    modes = {"NOTSET": None, "": None, "VALID": None, "SAME_UPPER": False, "SAME_LOWER": True}
    return node.choice("auto_pad", modes, "NOTSET")


def slides_of(node: Node, lengths: Sequence[Any], sizes: Sequence[Any]) -> list[Slide]:
    rank, first = len(lengths), odd_pixel_first(node)
    if not rank or len(sizes) != rank or any(isinstance(size, int) and size < 1 for size in sizes):
        raise ValueError(f"a window of {tuple(sizes)} does not suit an image of {tuple(lengths)}")
    options = per_axis(node, "strides", rank), per_axis(node, "dilations", rank), pads_of(node, rank)
    slides = []
    for length, size, stride, dilation, (before, after) in zip(lengths, sizes, *options, strict=True):
        span = (size - 1) * dilation + 1
        if first is not None:
            places = (length + stride - 1) // stride
            total = ow.size_from(max, (places - 1) * stride + span - length, 0)
            before = (total + first) // 2
            after = total - before
        elif node.attrs.get("ceil_mode") and node.attrs["auto_pad"] != "VALID":
            places = (length + before + after - span + stride - 1) // stride + 1
            # None starts in the padding.
            places = ow.size_from(min, places, (length + before - 1) // stride + 1)
        else:
            places = (length + before + after - span) // stride + 1
        slides.append(Slide(size, stride, dilation, before, after, places))
    return slides


def plain_padding(slides: Sequence[Slide], lengths: Sequence[Any]) -> tuple[tuple[int, int], ...] | None:
    """Return the padding under which `ow.nn`'s ops give these places, if there is one."""
    if len(slides) > 3:
        return None
    pads = []
    for slide, length in zip(slides, lengths, strict=True):
        after = slide.after
        if slide.places != (length + slide.before + after - slide.span) // slide.stride + 1:
            after = (slide.places - 1) * slide.stride + slide.span - length - slide.before
        pads.append((slide.before, after))
    return tuple(pads) if all(isinstance(n, int) and n >= 0 for pair in pads for n in pair) else None


def as_attribute(slides: Sequence[Slide]) -> tuple[Any, ...]:
    return tuple(map(tuple, slides))


def as_windows(slides: Any) -> list[Any]:
    """Return an op's attribute in the form that `ow.array` and `ow.nn` share."""
    return [
        ow.array.Window(s.size, s.stride, s.dilation, s.before, s.places) for s in map(Slide._make, slides)
    ]


@ow.index_map
def sliding_windows(x: Operand, *, slides: Any, fill: Any = 0) -> Any:
    """`ow.extract_windows`, for windows that may overhang their padding."""
    return ow.array.window_view(x, as_windows(slides), fill)


@sliding_windows.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(2, 4, 3))
    expected = np.pad(x, ((0, 0), (1, 0), (0, 0)))[:, [[0, 2], [2, 4]]]
    yield Sample(x, slides=((2, 2, 2, 1, 0, 2),), expect=expected)
