"""`opweave run MODEL`: a saved function, on arrays from files."""

from pathlib import Path
from typing import Annotated

import typer

import opweave as ow
from opweave.cli.options import FunctionOption, InputsOption
from opweave.cli.terminal import console, fail
from opweave.files.data import check_fits, write_arrays
from opweave.files.feeds import parse_feed


def run_model(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A file that ow.load opens.")],
    inputs: InputsOption = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A .npy, .npz or .safetensors file for the results.")
    ] = None,
    key: FunctionOption = None,
    device: Annotated[str, typer.Option(help="Where to run it.")] = "cpu",
    check_numerics: Annotated[
        bool, typer.Option("--check-numerics", help="Fail on a NaN or an infinity, and say where it began.")
    ] = False,
) -> None:
    """Call a saved function once. Its file does not change."""
    try:
        function, feeds = ow.load_with_feeds(model, inputs or (), key, device=device)
        if check_numerics:
            function.watch_numerics(raising=True)
        if output is not None:
            output = output.expanduser()  # a shell leaves a ~ after = alone
            check_fits(output, len(function.outputs))
            given = [parse_feed(text, function) for text in inputs or ()]
            for source in (model, *(path for _, path, _ in given)):
                if output.exists() and output.samefile(source):
                    raise ValueError(f"the output would overwrite {source}")
        results, _ = ow.tree_flatten(function(*feeds))
        named = dict(zip(function.output_names, results, strict=True))
        if output is not None:
            write_arrays(output, named)
    except Exception as error:  # no code of the user's has run, so a traceback would show nothing to mend
        fail(error)
    for name, array in named.items():
        console().print(
            f"{name}: {array.shape} {array.dtype}" + ("" if output else f"\n{array}"), soft_wrap=True
        )
