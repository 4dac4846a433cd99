"""Where a tensor came from: its scope, the user's line, and the tensor it was derived from."""

from __future__ import annotations

import sys
from contextlib import AbstractContextManager
from contextvars import ContextVar
from pathlib import PurePath
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

from opweave import registry

if TYPE_CHECKING:
    from opweave.graph.tensor import Tensor


class Source(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{PurePath(self.file).name}:{self.line}"


class SourceInfo(NamedTuple):
    scope: tuple[str, ...] = ()
    source: Source | None = None
    forward: Tensor | None = None  # in a gradient, the tensor whose rule built this one
    order: int = 0  # of the derivative; 0 in the forward graph
    within: str | None = None  # the outermost composite whose body this is part of
    written: Tensor | None = None  # in a plan, the tensor of the user's graph that this one computes
    overrides: Any = None  # from ops to copies of them with other gradient rules
    device: str | None = None  # where it was asked to run

    def computing(self, written: Tensor) -> SourceInfo:
        """Return this with another `written`, in a third of the time that `_replace` takes."""
        scope, source, forward, order, within, _, overrides, device = self
        return tuple.__new__(SourceInfo, (scope, source, forward, order, within, written, overrides, device))


_OURS = ("opweave.", "opweave_")  # the starts of our modules' names
_current: ContextVar[SourceInfo] = ContextVar("info", default=SourceInfo())  # noqa: B039 (it is immutable)


def current() -> SourceInfo:
    """What the enclosing blocks have set."""
    return _current.get()


def here() -> SourceInfo:
    """Return the source info of a tensor built now."""
    info = _current.get()
    if info.source is not None:
        return info
    return SourceInfo(info.scope, users_line(), *info[2:])


def users_line() -> Source:
    """Return the innermost line that is running outside opweave."""
    frame: FrameType = sys._getframe(1)
    while frame.f_globals.get("__name__", "").startswith(_OURS) and (caller := frame.f_back):
        frame = caller
    return Source(frame.f_code.co_filename, frame.f_lineno)


def is_ours(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").startswith(_OURS)


class At(AbstractContextManager[None]):
    """Tensors built inside this block get `info`."""

    def __init__(self, info: SourceInfo) -> None:
        self.info = info

    def __enter__(self) -> None:
        self.token = _current.set(self.info)

    def __exit__(self, *_: object) -> None:
        _current.reset(self.token)


# Inside an `At` block, this changes the info for the rest of the block, at less cost than another block.
move_to = _current.set


def device(name: str) -> At:
    """Put the ops and variables that are built in a `with` block, and their gradients, on that device."""
    registry.require_device(name)
    return At(_current.get()._replace(device=name))


def source_line(file: str, line: int) -> At:
    """Give the tensors built in a `with` block that line as their source, as an importer of programs does."""
    return At(_current.get()._replace(source=Source(file, line)))


def gradient_of(forward: Tensor | None, *, or_unknown: bool = False) -> At:
    """Mark the tensors built in a `with` block as parts of the gradient of `forward`.

    With `or_unknown`, None stands for a tensor that is not known. Without, it makes them forward ops. Inside
    the block of a gradient, those are ops that it computes again.
    """
    info = _current.get()
    if forward is None and not or_unknown:
        return At(info._replace(order=0))
    return At(info._replace(forward=forward, order=1 if forward is None else forward.info.order + 1))


def scope(name: str) -> At:
    """Group the tensors built in a `with` block under a name. Scopes nest."""
    if not isinstance(name, str) or not name:
        raise TypeError(f"a scope's name must be a non-empty string, not {name!r}")
    info = _current.get()
    return At(info._replace(scope=(*info.scope, name)))
