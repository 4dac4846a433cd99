"""`opweave run`: a script, and then where its time went; or a saved function."""

from typing import Annotated

import typer

import opweave as ow
from opweave.cli.model import run_model
from opweave.cli.options import as_command
from opweave.cli.profile import Profile
from opweave.cli.terminal import console, fail


def run(
    target: Annotated[
        str, typer.Argument(metavar="SCRIPT|MODEL", help="A Python file, or a saved function.")
    ],
    args: Annotated[list[str] | None, typer.Argument(metavar="ARGS", help="The script's own.")] = None,
    check_numerics: Annotated[
        bool,
        typer.Option("--check-numerics", help="Raise at the first NaN or infinity, and say where it began."),
    ] = False,
) -> None:
    """Run a script and show where its time went, or call a saved function.

    For a saved function: opweave run MODEL --input NAME=FILE --output FILE. See opweave run MODEL --help.
    """
    try:
        if not ow.is_model(target):
            raise typer.Exit(_profile(target, args or [], check_numerics))
    except OSError as error:
        fail(f"cannot run {target}: {error.strerror}", status=2)
    options = [*(args or []), *["--check-numerics"] * check_numerics]
    as_command("run", run_model)([target, *options], prog_name="opweave run")


# Everything after SCRIPT is the script's, even `--help`.
run.context_settings = {"allow_interspersed_args": False}  # type: ignore[attr-defined]


def _profile(script: str, args: list[str], check_numerics: bool) -> int:
    ow.registry.load_extensions()  # one may have to know how the script ends
    profile = Profile()

    def watch(function: ow.Function) -> None:
        profile.watch(function)
        if check_numerics:
            function.watch_numerics(raising=True)

    stop_watching = ow.on_compile(watch)
    try:
        status = ow.run_script(script, args)
    finally:
        stop_watching()
    # stdout stays the script's alone. The block makes one write, so that MPI ranks' tables do not mingle.
    with console(stderr=True) as errors:
        profile.show(errors)
    return status
