"""A saved function with feeds from files, which are named as `[NAME=]FILE[:KEY]`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from opweave.execution.function import Function
from opweave.files.atomic import AnyPath
from opweave.files.data import read_arrays
from opweave.files.models import load
from opweave.graph.tensor import Tensor


def load_with_feeds(
    path: AnyPath, inputs: Sequence[str], key: str | None = None, **options: Any
) -> tuple[Function, list[np.ndarray | None]]:
    """A function of the file and the arguments to call it with, as `opweave run MODEL` finds them.

    `inputs` are the values of its `--input`, and `key` is its `--function`. `options` go to `ow.load`.
    """
    loaded = load(path, **options)
    functions = loaded if isinstance(loaded, dict) else {loaded.name: loaded}
    if key is None and len(functions) == 1:
        (key,) = functions
    if key not in functions:
        raise ValueError(f"choose a function with --function: {', '.join(functions)}")
    return functions[key], _read_feeds(functions[key], inputs)


def _read_feeds(function: Function, inputs: Sequence[str]) -> list[np.ndarray | None]:
    """An array for each input, or None where none is given."""
    feeds: dict[Tensor, np.ndarray] = {}
    for text in inputs:
        tensor, path, key = parse_feed(text, function)
        found = read_arrays(path)
        if key is not None:
            if not isinstance(found, dict) or key not in found:
                raise ValueError(f"{path} has no array named {key!r}{_contents(found)}")
            found = found[key]
        for fed, array in _matched(function, tensor, found, path).items():
            if feeds.setdefault(fed, array) is not array:
                raise ValueError(f"input {fed.name!r} is fed twice")
    return [feeds.get(tensor) for tensor in function.inputs]


def parse_feed(text: str, function: Function) -> tuple[Tensor | None, str, str | None]:
    """The input, the file and the array in it. Names and paths may themselves contain = and :."""
    tensor = None
    if not os.path.exists(text):
        names = [
            (name, x) for x in function.inputs for name in (x.name, x.label) if text.startswith(f"{name}=")
        ]
        if names:
            name, tensor = max(names, key=lambda pair: len(pair[0] or ""))
            text = text.removeprefix(f"{name}=")
        elif "=" in text:
            raise ValueError(f"no input is named {text.partition('=')[0]!r} (inputs: {_names(function)})")
    path = os.path.expanduser(text)  # a shell leaves a ~ after NAME= alone
    cuts = [at for at, letter in enumerate(path) if letter == ":" and os.path.isfile(path[:at])]
    return (
        (tensor, path[: cuts[-1]], path[cuts[-1] + 1 :])
        if cuts and not os.path.exists(path)
        else (tensor, path, None)
    )


def _matched(function: Function, tensor: Tensor | None, found: Any, path: str) -> dict[Tensor, np.ndarray]:
    targets = function.inputs if tensor is None else [tensor]
    if isinstance(found, dict):
        named = {x: found[name] for x in targets for name in (x.label, x.name) if name in found}
        if named:
            return named
        if len(found) != 1:
            raise ValueError(
                f"{path} has no array named like an input{_contents(found)}: write NAME=FILE:KEY"
            )
        (found,) = found.values()
    if tensor is None:
        targets = [x for x in targets if "default" not in x.attrs] or targets
    if len(targets) != 1:
        raise ValueError(f"say which input {path} is for, as NAME={path} (inputs: {_names(function)})")
    return {targets[0]: found}


def _names(function: Function) -> str:
    return ", ".join(x.name for x in function.inputs) or "none"


def _contents(found: Any) -> str:
    return f" (it has: {', '.join(found) or 'none'})" if isinstance(found, dict) else ""
