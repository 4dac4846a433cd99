"""Borders around the last axes. A negative width cuts instead."""

from collections.abc import Sequence
from typing import Any

import opweave as ow
from opweave import Tensor
from opweave_torch.table import operator, pullback

Widths = Sequence[tuple[Any, Any]]  # before and after each axis


def with_border(x: Tensor, widths: Widths, mode: str = "constant", **options: Any) -> Tensor:
    """`ow.pad`, where widths may be negative. The border is made first, so it may mirror what is cut off."""
    added = tuple(tuple(ow.size_from(max, n, 0) for n in pair) for pair in widths)
    cut = tuple(tuple(ow.size_from(max, -n, 0) for n in pair) for pair in widths)
    y = ow.pad(x, added, mode, **options) if _any_width(added) else x
    if not _any_width(cut):
        return y
    return y[tuple(slice(before, n - after) for n, (before, after) in zip(y.shape, cut, strict=True))]


def _any_width(widths: Sequence[Sequence[Any]]) -> bool:
    return any(isinstance(n, ow.Size) or n != 0 for pair in widths for n in pair)


def _widths(x: Tensor, pad: Sequence[Any]) -> Widths:
    """PyTorch lists them from the last axis backwards."""
    pairs = list(zip(pad[::2], pad[1::2], strict=True))
    return [(0, 0)] * (x.ndim - len(pairs)) + pairs[::-1]


@operator("aten.constant_pad_nd")
def _(x: Tensor, pad: Sequence[Any], value: Any = 0) -> Tensor:
    return with_border(x, _widths(x, pad), constant_values=value)


def _declare(name: str, mode: str) -> None:
    @operator(*(f"aten.{name}_pad{rank}d" for rank in (1, 2, 3)))
    def padded(x: Tensor, pad: Sequence[Any]) -> Tensor:
        return with_border(x, _widths(x, pad), mode)

    @operator(*(f"aten.{name}_pad{rank}d_backward" for rank in (1, 2, 3)))
    def _(dy: Tensor, x: Tensor, pad: Sequence[Any]) -> Tensor:
        return pullback(lambda x: padded(x, pad), [x], dy)[0]


_declare("reflection", "reflect")
_declare("replication", "edge")
