"""An equation's name stack as scopes, and the user's own line in its traceback."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
from jax._src.source_info_util import Scope, Traceback

import opweave as ow

_JAX = str(Path(jax.__file__).parent / "_src")
_IMPORTER = str(Path(__file__).with_name("tracing.py"))
# Wrappers and operators of trees, which say less than the line that has called them.
_PLUMBING = re.compile(
    r"-packages[\\/](jaxtyping|equinox[\\/](internal|_\w+\.py)|flax[\\/](core|linen[\\/]module))"
)
_RECOMPUTED = "rematted_computation"


@dataclass(frozen=True)
class Site:
    """Where an equation was written. Its derivatives have the same site."""

    scopes: tuple[str, ...]
    lines: tuple[tuple[str, int], ...]  # the innermost first
    calls: tuple[tuple[int, int], ...]  # of every frame outside JAX, its code's identity and its instruction

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Give the tensors of a block these scopes and a line. Without one they keep the caller's."""
        with contextlib.ExitStack() as stack:
            for name in self.scopes:
                stack.enter_context(ow.scope(name))
            stack.enter_context(ow.source_among(self.lines))
            yield


def site_of(equation: Any) -> Site:
    info = equation.source_info
    names = (entry.name for entry in info.name_stack.stack if isinstance(entry, Scope))
    frames = _outside_jax(info.traceback)
    return Site(
        tuple([name for name in names if name and name != _RECOMPUTED]),
        tuple(
            [_line(code, instruction) for code, instruction in frames if not _is_plumbing(code.co_filename)]
        ),
        tuple([(id(code), instruction) for code, instruction in frames]),
    )


def transforms_of(equation: Any) -> list[str]:
    """Return the transforms that made an equation, such as "jvp" and "transpose", within its own jaxpr."""
    return [entry.name for entry in equation.source_info.name_stack.stack if not isinstance(entry, Scope)]


def current_line() -> str:
    """Return the file and line that a tensor would get now."""
    return str(ow.constant(0).info.source)


def is_from_jax(jaxpr: Any) -> bool:
    """Say whether the function that a jaxpr was traced from is a part of JAX."""
    return _JAX in (jaxpr.debug_info.func_src_info or "")


def _outside_jax(traceback: Any) -> list[tuple[Any, int]]:
    found = []
    for code, instruction in zip(*(traceback.raw_frames() if traceback else ((), ())), strict=True):
        if (file := code.co_filename) == _IMPORTER:  # the frames from here on have called opweave, not JAX
            break
        if not file.startswith(_JAX):
            found.append((code, instruction))
    return found


@functools.lru_cache(maxsize=4096)
def _is_plumbing(file: str) -> bool:
    return _PLUMBING.search(file) is not None


def _line(code: Any, instruction: int) -> tuple[str, int]:
    return code.co_filename, Traceback.code_addr2line(code, instruction)
