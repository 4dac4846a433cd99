"""The options that several commands take, and the parsing of a function's options."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

InputsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--input",
        "-i",
        metavar="[NAME=]FILE[:KEY]",
        help="An array for one input, or an archive with arrays named like the inputs. May be repeated.",
    ),
]
FunctionOption = Annotated[
    str | None, typer.Option("--function", metavar="KEY", help="Which of several to run.")
]


def as_command(name: str, function: Callable[..., Any], **options: Any) -> Any:
    """Return the command that parses arguments for a Typer-style function. `options` go to Typer."""
    app = typer.Typer(add_completion=False)
    app.command(name, **options)(function)
    return typer.main.get_command(app)
