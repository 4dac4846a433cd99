"""`opweave inspect`: a script, with the inspector attached."""

import functools
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from opweave import cli, is_model, load, load_with_feeds, on_compile, run_script
from opweave_inspector import inspector
from opweave_inspector.catalog import Catalog, Shown
from opweave_inspector.errors import LayoutError, RefusedError
from opweave_inspector.exports.files import suffix_of, write
from opweave_inspector.measures.problems import find_conflict

_MODEL_CALLS = 5  # enough for the times to outvote the cold first call
_fail = functools.partial(cli.fail, status=2)


class _Stop(KeyboardInterrupt, SystemExit):
    """A stop signal, which is Ctrl-C to a script that handles that, and else an exit with no traceback."""


def inspect(
    script: Annotated[
        str, typer.Argument(metavar="SCRIPT|MODEL", help="A Python file, or one that ow.load opens.")
    ],
    args: Annotated[
        list[str] | None,
        typer.Argument(metavar="[ARGS]...", help="The script's own. After --, even --port is the script's."),
    ] = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port to serve on; 0 picks a free one.")
    ] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
    export: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            readable=False,
            help="Serve nothing, and write this file at the end: .html, .svg, .dot, or .json for Perfetto.",
        ),
    ] = None,
) -> None:
    """Run a script and show its compiled functions live, or show a saved function. Serves until Ctrl-C.

    A saved function is called a few times if it gets --input NAME=FILE, as for opweave run.
    """
    if not Path(script).is_file():
        _fail(f"cannot run {script}: there is no such file")
    if export is not None:
        raise typer.Exit(_export(script, args or [], export))
    try:
        server = inspector.inspect(port=port, open_browser=browser)
    except OSError as error:
        _fail(error)
    status = 0
    with server:
        try:
            stops = _stop_on_signals()
            typer.echo(f"Inspector: {server.url}")
            status = _run(script, args or [], server.add)
            if not stops:
                _stop_on_signals()  # the script may have set its own handlers
                ending = f"failed with status {status}" if status else "ended"
                typer.echo(
                    ("Serving" if is_model(script) else f"The script {ending}. Still serving")
                    + "; Ctrl-C stops."
                )
                while True:
                    time.sleep(0.5)  # a signal that another thread takes would not end a longer wait
        except OSError as error:
            _fail(f"cannot run {script}: {error.strerror}")
        except KeyboardInterrupt:
            pass
    raise typer.Exit(status)


def _run(script: str, args: list[str], show: Callable[[Shown], None]) -> int:
    if is_model(script):
        _open_model(script, args)
        return 0
    return run_script(script, args, on_error=lambda error: show(error) if find_conflict(error) else None)


def _open_model(path: str, args: list[str]) -> None:
    """Load a model for whatever watches `ow.compile`, even if plugins are missing. With inputs, call it."""

    def open_with(inputs: cli.InputsOption = None, key: cli.FunctionOption = None) -> None:
        try:
            if inputs or key:
                function, feeds = load_with_feeds(path, inputs or (), key, strict=False)
                for _ in range(_MODEL_CALLS):
                    function(*feeds)
            else:
                load(path, strict=False)
        except Exception as error:  # no code of the user's has run, so a traceback would show nothing to mend
            _fail(error)

    command = cli.as_command("inspect", open_with, context_settings={"help_option_names": ["-h", "--help"]})
    # Calling the command would end the process.
    with command.make_context("opweave inspect MODEL", args) as context:
        command.invoke(context)


def _export(script: str, args: list[str], path: Path) -> int:
    """Run the script, write what it compiled even if it fails or is interrupted, and return its status."""
    catalog, target = Catalog(), path.expanduser().absolute()  # the script may change directory
    try:
        suffix_of(path)
        if not target.parent.is_dir():
            raise ValueError(f"cannot export to {path}: there is no folder {path.parent}")
        if target.exists() and target.samefile(script):
            raise ValueError(f"the export would overwrite {script}")
        stop_following = on_compile(catalog.add)
        status = _run(script, args, catalog.add)
        stop_following()
        write(catalog.subjects(), target)
    except (OSError, ValueError, RefusedError, LayoutError) as error:
        _fail(error)
    typer.echo(f"Wrote {path}")
    return status


def _stop_on_signals() -> list[int]:
    """Make SIGINT and SIGTERM raise `_Stop`, and return a list that collects them as they come."""
    received: list[int] = []

    def stop(number: int, _frame: object) -> None:
        received.append(number)
        raise _Stop

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    return received
