"""Chooses a tensor's source among the frames of a stack that another framework has recorded."""

from __future__ import annotations

import functools
import os
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import PurePath
from typing import Literal

from opweave.graph.source_info import At, Source, current

_STANDARD = sysconfig.get_path("stdlib") + os.sep
_CORE = str(PurePath(__file__).parents[1]) + os.sep


class SourceViaLibrary(Source):
    """The user's line, which has called a library. `inner` is that library's own line."""

    inner: Source

    def __str__(self) -> str:
        return f"{super().__str__()} via {self.inner}"


def source_among(frames: Iterable[tuple[str, int]]) -> At:
    """Give the tensors built in a `with` block a source from these files and lines, the innermost first.

    It is the first of the user's own, with the first of an installed library beside it. A stack that has none
    of the user's continues that of the enclosing block. The caller leaves out its framework's frames.
    """
    outer, library = current().source, None
    for file, line in frames:
        if (author := _author(file)) == "user":
            outer = Source(file, line)
            break
        if author == "library" and library is None:
            library = Source(file, line)
    if library is not None and outer is not None and _author(outer.file) == "user":
        outer = SourceViaLibrary(*outer)
        outer.inner = library
    elif library is not None:
        outer = library
    return At(current()._replace(source=outer))


@functools.lru_cache(4096)
def _author(file: str) -> Literal["user", "library", "system"]:
    folders = PurePath(file).parts[:-1]
    if file.startswith((_CORE, "<frozen ", "<@", "<eval_with_key>")) or any(map(_is_plugin, folders)):
        return "system"
    if "site-packages" in folders or "dist-packages" in folders:
        return "library"
    return "system" if file.startswith(_STANDARD) else "user"


def _is_plugin(folder: str) -> bool:
    """A user's project folder may have such a name too, but is no module."""
    return folder.startswith("opweave_") and folder in sys.modules
