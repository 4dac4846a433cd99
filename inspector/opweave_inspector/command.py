"""`opweave inspect`: a script, with the inspector attached."""

import signal
import time
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from opweave import is_model, run_script
from opweave.cli.model import preview
from opweave_inspector import inspector


class _Stop(KeyboardInterrupt, SystemExit):
    """Ctrl-C to a script that handles it, and else an exit with no traceback."""


def inspect(
    script: Annotated[
        str, typer.Argument(metavar="SCRIPT|MODEL", help="A Python file, or a saved function.")
    ],
    args: Annotated[
        list[str] | None,
        typer.Argument(metavar="[ARGS]...", help="The script's own. After --, even --port is the script's."),
    ] = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port to serve on; 0 picks a free one.")
    ] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
) -> None:
    """Run a script and show its compiled functions live, or show a saved function. Serves until Ctrl-C.

    A saved function is called a few times if it gets --input NAME=FILE, as for opweave run.
    """
    if not Path(script).is_file():
        _fail(f"cannot run {script}: there is no such file")
    try:
        server = inspector.inspect(port=port, open_browser=browser)
    except OSError as error:
        _fail(error.strerror or str(error))
    status = 0
    with server:
        try:
            stops = _stop_on_signals()
            typer.echo(f"Inspector: {server.url}")
            status = preview(script, args or []) if is_model(script) else run_script(script, args or [])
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


def _stop_on_signals() -> list[int]:
    """Returns a list that collects the signals as they come."""
    received: list[int] = []

    def stop(number: int, _frame: object) -> None:
        received.append(number)
        raise _Stop

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    return received


def _fail(message: str) -> NoReturn:
    typer.echo(f"error: {message}", err=True)
    raise typer.Exit(2)
