"""`opweave run`: a script, and then where its time went."""

from typing import Annotated

import typer

import opweave as ow
from opweave.cli.profile import Profile
from opweave.cli.terminal import console, fail


def run(
    script: Annotated[str, typer.Argument(metavar="SCRIPT", help="A Python file.")],
    args: Annotated[list[str] | None, typer.Argument(metavar="ARGS", help="The script's own.")] = None,
) -> None:
    """Run a script, then show where the time of each compiled function went."""
    profile = Profile()
    stop_watching = ow.on_compile(profile.watch)
    try:
        status = ow.run_script(script, args or [])
    except OSError as error:
        fail(f"cannot run {script}: {error.strerror}", status=2)
    finally:
        stop_watching()
    profile.show(console(stderr=True))  # stdout stays the script's alone
    raise typer.Exit(status)


# Everything after SCRIPT is the script's, even `--help`.
run.context_settings = {"allow_interspersed_args": False}  # type: ignore[attr-defined]
