"""Picks a format by a file's suffix, and writes it."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Literal

from opweave import Function, replacing
from opweave_inspector.catalog import Shown, showable
from opweave_inspector.exports.dot import as_dot
from opweave_inspector.exports.page import as_page
from opweave_inspector.exports.picture import as_svg
from opweave_inspector.exports.trace import as_trace
from opweave_inspector.layout.worker import LayoutWorker
from opweave_inspector.subject import Subject

Suffix = Literal["html", "svg", "dot", "json"]
FORMATS: dict[Suffix, str] = {
    "html": "text/html",
    "svg": "image/svg+xml",
    "dot": "text/vnd.graphviz",
    "json": "application/json",
}


def export(shown: Shown | Sequence[Shown] | Mapping[str, Shown], path: str | os.PathLike[str]) -> None:
    """Write one function or several as `.html`, `.svg`, `.dot`, or a Perfetto trace in `.json`.

    Times are included for a function that was called after `start_timing()`, or under an inspector.
    """
    listed = list(shown.values()) if isinstance(shown, Mapping) else shown
    several = listed if isinstance(listed, list | tuple) else [listed]
    found = [showable(one) for one in several]  # subjects do not keep their functions alive
    write([Subject(number, one) for number, one in enumerate(found, 1)], path)


def notebook(function: Function) -> dict[str, str]:
    """Return a function's picture, as the mime bundle that a notebook shows."""
    with closing(LayoutWorker()) as worker:
        picture = as_svg([Subject(1, showable(function))], worker)
    return {"image/svg+xml": picture, "text/plain": repr(function)}


def write(subjects: Sequence[Subject], path: str | os.PathLike[str]) -> None:
    suffix = suffix_of(path)
    if not subjects:
        raise ValueError("there is no function to export")
    with closing(LayoutWorker()) as worker:
        content = rendered(subjects, suffix, worker)
    with replacing(path) as draft:
        draft.write_bytes(content)


def suffix_of(path: str | os.PathLike[str]) -> Suffix:
    suffix = Path(path).suffix.lower().removeprefix(".")
    if suffix not in FORMATS:
        raise ValueError(f"cannot export to {path}: its name must end in .{', .'.join(FORMATS)}")
    return suffix


def rendered(subjects: Sequence[Subject], suffix: Suffix, worker: LayoutWorker) -> bytes:
    if suffix in ("html", "svg"):
        return (as_page if suffix == "html" else as_svg)(subjects, worker).encode()
    return (as_dot if suffix == "dot" else as_trace)(subjects).encode()
