"""Names for the inputs of a trace, from the parameters of its function: `x`, `params.dense.kernel`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from opweave.trees import Path, Tree


def argument_names(function: Callable[..., Any], tree: Tree) -> list[str]:
    """Return a name for each leaf of `tree`, which is that of `(args, kwargs)`."""
    return names_at(function, tree.paths())


def names_at(function: Callable[..., Any], paths: Iterable[Path]) -> list[str]:
    """Return a name for each of these paths into `(args, kwargs)`."""
    positional: list[str] = []
    with suppress(TypeError, ValueError):  # it has no signature
        parameters = inspect.signature(function).parameters.values()
        positional = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]

    def name(path: Path) -> str:
        is_keyword, first, *rest = path
        if not is_keyword:
            first = positional[first] if first < len(positional) else f"argument {first}"
        return first + "".join(f".{key}" if isinstance(key, str) else f"[{key}]" for key in rest)

    return list(map(name, paths))
