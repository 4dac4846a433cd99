"""How commands write to the terminal."""

import io
import sys
from typing import NoReturn

import typer
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from opweave.cli.wording import described


def console(*, stderr: bool = False) -> Console:
    """Return a console that prints text as it is: a user's `[red]` or `:smile:` is not an instruction."""
    if not stderr and isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr has it, for what the encoding lacks
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def table(*headers: str, numeric: int = 0) -> Table:
    """Return a table whose first `numeric` columns are right-aligned. Long cells wrap and lose nothing."""
    columns = [
        Column(header, justify="right" if position < numeric else "left", overflow="fold")
        for position, header in enumerate(headers)
    ]
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False)


def complain(reason: str | Exception) -> None:
    message = reason if isinstance(reason, str) else described(reason)
    console(stderr=True).print(Text.assemble(("error: ", "bold red"), message), soft_wrap=True)


def fail(reason: str | Exception, status: int = 1) -> NoReturn:
    """Print `error: ` and the reason on stderr, and end the command with `status`."""
    complain(reason)
    raise typer.Exit(status)
