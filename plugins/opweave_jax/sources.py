"""An equation's name stack as scopes, and the user's own line in its traceback."""

from __future__ import annotations

import contextlib
import functools
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
from jax._src.source_info_util import Scope, raw_frame_to_frame

import opweave as ow

_JAX = str(Path(jax.__file__).parent / "_src")
_LIBRARIES = (_JAX, sysconfig.get_path("stdlib"), "<frozen ", "<@")
_IMPORTER = str(Path(__file__).with_name("tracing.py"))


@contextlib.contextmanager
def placed(equation: Any) -> Iterator[None]:
    """Give the tensors of a block the equation's scopes and line. Without a line they keep the caller's."""
    info = equation.source_info
    with contextlib.ExitStack() as stack:
        for entry in info.name_stack.stack:  # `jvp` and `transpose` are left out, so both passes share scopes
            if isinstance(entry, Scope) and entry.name:
                stack.enter_context(ow.scope(entry.name))
        if (frame := _users_frame(info.traceback)) is not None:
            stack.enter_context(ow.source_line(frame.file_name, frame.start_line))
        yield


def current_line() -> str:
    """Return the file and line that a tensor would get now."""
    return str(ow.constant(0).info.source)


def is_from_jax(jaxpr: Any) -> bool:
    """Say whether the function that a jaxpr was traced from is a part of JAX."""
    return _JAX in (jaxpr.debug_info.func_src_info or "")


def _users_frame(traceback: Any) -> Any:
    for code, instruction in zip(*(traceback.raw_frames() if traceback else ((), ())), strict=True):
        if code.co_filename == _IMPORTER:  # the frames from here on have called opweave, and not JAX
            break
        if _is_users(code.co_filename):
            return raw_frame_to_frame(code, instruction)
    return None


@functools.lru_cache(maxsize=4096)
def _is_users(file: str) -> bool:
    is_ours = Path(file).parent == Path(__file__).parent
    return not (is_ours or file.startswith(_LIBRARIES) or "-packages" in file)
