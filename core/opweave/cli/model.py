"""`opweave run MODEL`: a saved function, on arrays from files."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import opweave as ow
from opweave.cli.main import as_command
from opweave.cli.terminal import console, fail
from opweave.files.data import check_fits, read_arrays, write_arrays
from opweave.graph.trees import flatten

Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "--input",
        "-i",
        metavar="[NAME=]FILE[:KEY]",
        help="An array for one input, or an archive with arrays named like the inputs. May be repeated.",
    ),
]
Which = Annotated[str | None, typer.Option("--function", metavar="KEY", help="Which of several to run.")]
_PREVIEW_CALLS = 5  # enough for the times to outvote the cold first call
_PROBLEMS = (OSError, ValueError, TypeError, ImportError, LookupError, ArithmeticError, MemoryError)


def run_model(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A file that ow.load opens.")],
    inputs: Inputs = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A .npy, .npz or .safetensors file for the results.")
    ] = None,
    key: Which = None,
    device: Annotated[str, typer.Option(help="Where to run it.")] = "cpu",
) -> None:
    """Call a saved function once. Its file does not change."""
    try:
        function = chosen(ow.load(model, device=device), key)
        if output is not None:
            check_fits(output, len(function.outputs))
            for source in (model, *(_parsed(text, function)[1] for text in inputs or ())):
                if output.exists() and output.samefile(source):
                    raise ValueError(f"the output would overwrite {source}")
        results = function(*read_feeds(function, inputs or ()))
        named = dict(zip(function.output_names, flatten(results)[0], strict=True))
        if output is not None:
            write_arrays(output, named)
    except _PROBLEMS as error:
        fail(described(error))
    for name, array in named.items():
        console().print(
            f"{name}: {array.shape} {array.dtype}" + ("" if output else f"\n{array}"), soft_wrap=True
        )


def preview(model: str, args: Sequence[str]) -> int:
    """Load a file, missing plugins or not, for whatever watches `ow.compile`. With inputs, call it too."""

    def command(inputs: Inputs = None, key: Which = None) -> None:
        try:
            loaded = ow.load(model, strict=False)
            if inputs or key:
                function = chosen(loaded, key)
                feeds = read_feeds(function, inputs or ())
                for _ in range(_PREVIEW_CALLS):
                    function(*feeds)
        except _PROBLEMS as error:
            fail(described(error))

    try:
        as_command("inspect", command)(list(args), prog_name="opweave inspect MODEL")
    except SystemExit as stop:
        if stop.code:
            raise
    return 0


def described(error: Exception) -> str:
    return (
        f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
    )


def chosen(loaded: Any, key: str | None) -> ow.Function:
    functions = loaded if isinstance(loaded, dict) else {loaded.name: loaded}
    if key is None and len(functions) == 1:
        (key,) = functions
    if key not in functions:
        raise ValueError(f"choose a function with --function: {', '.join(functions)}")
    return functions[key]


def read_feeds(function: ow.Function, options: Sequence[str]) -> list[np.ndarray | None]:
    """An array for each input, or None where the options give none."""
    feeds: dict[ow.Tensor, np.ndarray] = {}
    for text in options:
        tensor, path, key = _parsed(text, function)
        found = read_arrays(path)
        if key is not None:
            if not isinstance(found, dict) or key not in found:
                raise ValueError(f"{path} has no array named {key!r}{_contents(found)}")
            found = found[key]
        for fed, array in _matched(function, tensor, found, path).items():
            if feeds.setdefault(fed, array) is not array:
                raise ValueError(f"input {fed.name!r} is fed twice")
    return [feeds.get(tensor) for tensor in function.inputs]


def _parsed(text: str, function: ow.Function) -> tuple[ow.Tensor | None, str, str | None]:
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


def _matched(
    function: ow.Function, tensor: ow.Tensor | None, found: Any, path: str
) -> dict[ow.Tensor, np.ndarray]:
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


def _names(function: ow.Function) -> str:
    return ", ".join(x.name for x in function.inputs) or "none"


def _contents(found: Any) -> str:
    return f" (it has: {', '.join(found) or 'none'})" if isinstance(found, dict) else ""
