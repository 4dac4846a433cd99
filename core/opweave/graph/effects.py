"""Keeps the effects of a traced function, such as `ow.print`, whose results the function does not use.

An op runs only if a result reads it. So whoever traces a function collects the effects that it builds, and
gives its results a *token*: a bool that reads them all, and which no derivative passes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

from opweave.graph.leaves import constant
from opweave.graph.node_type import BUNDLE, OUTPUT, bundle
from opweave.graph.tensor import Tensor
from opweave.graph.weak import Weak, strong
from opweave.trees import tree_map

_collected: ContextVar[tuple[list[Tensor], ...]] = ContextVar("effects of the enclosing blocks", default=())


class Collecting(AbstractContextManager[list[Tensor]]):
    """Gives the list of the effects that are built in this block, other than in an inner one."""

    def __enter__(self) -> list[Tensor]:
        effects: list[Tensor] = []
        self._token = _collected.set((*_collected.get(), effects))
        return effects

    def __exit__(self, *_: object) -> None:
        _collected.reset(self._token)


class _AfterEffects(Tensor):
    __slots__ = ()


def is_collecting() -> bool:
    return bool(_collected.get())


def collected() -> Iterator[Tensor]:
    """Yield the effects of all the enclosing blocks so far, in order."""
    return (effect for block in _collected.get() for effect in block)


def keep(effects: Sequence[Tensor]) -> None:
    """Have these tensors computed with the function that is being traced, if there is one."""
    if blocks := _collected.get():
        blocks[-1].extend(effects)


def keep_if_observing(found: Any) -> Any:
    """Return an op's result or results, which are kept if the op prints, or its function does."""
    if _collected.get() and isinstance(y := found[0] if type(found) is tuple and found else found, Tensor):
        y = strong(y)
        node = y.inputs[0] if y.op is OUTPUT else y
        body = node.body
        if body is not None and body.op is BUNDLE and body.inputs:
            body = body.inputs[0]
        if node.op.observes or is_after_effects(body):
            keep([y])
    return found


def token_for(tensors: Sequence[Tensor]) -> Tensor:
    return _first(Tensor, constant(False), *tensors)


def after(value: Any, tensors: Sequence[Tensor], kind: type[Tensor] = Tensor) -> Any:
    """Return a tree of equal tensors, any of which brings `tensors` into a plan."""
    if not tensors:
        return value
    token = token_for(tensors)

    def later(y: Any) -> Any:
        if isinstance(y, Weak):
            wide = later(y.wide)
            return Weak(wide, wide if y.body is y.wide else later(y.body), pure=y.pure)
        return _first(kind, y, token) if isinstance(y, Tensor) else y

    return tree_map(later, value)


def with_effects(value: Any, effects: Sequence[Tensor]) -> Any:
    """Return a function's results so that computing any of them has the function's effects."""
    return after(value, effects, _AfterEffects)


def is_after_effects(tensor: Tensor | None) -> bool:
    return isinstance(tensor.wide if isinstance(tensor, Weak) else tensor, _AfterEffects)


def handed_on(value: Any, effects: Sequence[Tensor]) -> Any:
    """Return a transform's results. Its effects go to the enclosing trace, or else with the results."""
    keep(effects)
    return value if is_collecting() else with_effects(value, effects)


def _first(kind: type[Tensor], y: Tensor, *others: Tensor) -> Tensor:
    return kind(OUTPUT, (bundle([y, *others]),), {"index": 0}, y.spec)
