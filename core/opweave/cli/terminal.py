"""How commands write to the terminal."""

import io
import sys
from typing import NoReturn

import typer
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text


def console(*, stderr: bool = False) -> Console:
    """A console that prints text as it is: a user's `[red]` or `:smile:` is not an instruction."""
    if not stderr and isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr has it, for what the encoding lacks
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def table(*headers: str, numeric: int = 0) -> Table:
    """A table whose first `numeric` columns are set to the right. Long cells wrap and lose nothing."""
    columns = [
        Column(header, justify="right" if position < numeric else "left", overflow="fold")
        for position, header in enumerate(headers)
    ]
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def described(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) or type(error).__name__


def complain(message: str) -> None:
    console(stderr=True).print(Text.assemble(("error: ", "bold red"), message), soft_wrap=True)


def fail(message: str, status: int = 1) -> NoReturn:
    complain(message)
    raise typer.Exit(status)
