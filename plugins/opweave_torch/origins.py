"""Where a node of an FX graph comes from: its modules, and the user's line."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

import opweave as ow

_FRAME = re.compile(r'File "(.+)", line (\d+)')
_TORCH = os.path.dirname(torch.__file__) + os.sep
# Dynamo writes `L['self']._modules['layers'][0].norm` where the user would write `self.layers[0].norm`.
_STEP = re.compile(r"\w+")
_INNER = frozenset({"L", "G", "self", "_modules", "getattr", "_orig_mod", "fn", "__self__", "slice", "None"})


@dataclass(frozen=True)
class Origin:
    scope: tuple[str, ...] = ()
    file: str | None = None
    line: int = 0

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}" if self.file else "an unknown line"

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Give the tensors that are built in the block this scope and line."""
        with contextlib.ExitStack() as blocks:
            for name in self.scope:
                blocks.enter_context(ow.scope(name))
            if self.file:
                blocks.enter_context(ow.source_line(self.file, self.line))
            yield


def origin_of(node: Any) -> Origin:
    """A node of the backward pass has the origin of the one whose gradient it is part of."""
    modules = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    path = next((path for path, _ in reversed(modules.values())), "")
    return _origin(path, node.meta.get("stack_trace") or "")


@functools.lru_cache(4096)
def _origin(path: str, stack: str) -> Origin:
    scope = tuple(step for step in _STEP.findall(path) if step not in _INNER)
    frames = _FRAME.findall(stack)
    users = [(file, line) for file, line in frames if not file.startswith(_TORCH)] or frames
    return Origin(scope, users[-1][0], int(users[-1][1])) if users else Origin(scope)
