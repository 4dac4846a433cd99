"""Turns the new value of an argument back into the few writes that made it, as for a key-value cache.

cache.copy_(slice_scatter(cache, rows, 0, 4, 6))   ->   slice(cache, 0, 4, 6).copy_(rows)
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree as pytree

aten = torch.ops.aten
_LARGE, _FEW = 1 << 14, 4  # elements of an argument; times fewer that the writes must take

_VIEWS = {aten.slice_scatter.default: aten.slice.Tensor, aten.select_scatter.default: aten.select.int}


class _Indexed(NamedTuple):
    in_place: Any
    read: Any  # of the same places, from the first so many arguments
    arguments: int


_INDEXED = {
    aten.index_put.default: _Indexed(aten.index_put_.default, aten.index.Tensor, 1),
    aten.index_copy.default: _Indexed(aten.index_copy_.default, aten.index_select.default, 2),
    aten.index_add.default: _Indexed(aten.index_add_.default, aten.index_select.default, 2),
    aten.scatter.src: _Indexed(aten.scatter_.src, aten.gather.default, 2),
}


class Step(NamedTuple):
    """An operator, and its arguments after the first."""

    operator: Any
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any] = {}


class Write(NamedTuple):
    views: tuple[Step, ...]  # from the argument to what is changed
    change: Step
    check: Step | None = None  # it raises if the change would, but changes nothing

    @property
    def operands(self) -> list[Any]:
        steps = [(step.args, dict(step.kwargs)) for step in (*self.views, self.change)]
        return [x for x in pytree.tree_leaves(steps) if isinstance(x, torch.fx.Node)]


def few_writes(argument: Any, value: Any) -> list[Write] | None:
    """Return the writes that give a placeholder its new value, unless copying all of that is as quick."""
    writes = _writes(value, lambda node: node is argument, ())
    written = sum(_elements(x) for write in writes for x in write.operands)
    return writes if max(_LARGE, _FEW * written) <= _elements(argument) < math.inf else None


def _writes(value: Any, is_old: Callable[[Any], bool], views: tuple[Step, ...]) -> list[Write]:
    node, writes = value, list[Write]()
    while not is_old(node):
        if node.target in _VIEWS and not node.kwargs:
            writes[:0] = _through_view(node, views)
        elif indexed := _INDEXED.get(node.target):
            check = Step(indexed.read, node.args[1 : 1 + indexed.arguments])
            writes.insert(0, Write(views, Step(indexed.in_place, node.args[1:], node.kwargs), check))
        else:
            return [Write(views, Step(aten.copy_.default, (value,)))]
        node = node.args[0]
    return writes


def _through_view(scatter: Any, views: tuple[Step, ...]) -> list[Write]:
    (base, source, *args), view = scatter.args, _VIEWS[scatter.target]
    return _writes(
        source,
        lambda node: node.target is view and node.args == (base, *args) and not node.kwargs,
        (*views, Step(view, tuple(args))),
    )


def _elements(node: Any) -> float:
    """A size that data decides may be any."""
    fake = node.meta["val"]
    count = fake.numel() if isinstance(fake, torch.Tensor) else 1
    hint = count if isinstance(count, int) else count.node.hint
    return math.inf if hint is None else hint
