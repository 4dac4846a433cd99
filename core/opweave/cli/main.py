"""Finds sub-commands in the entry-point group `opweave.commands`, and imports only the one that runs."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from typing import Annotated, Any

import typer
from rich.markup import escape
from typer.core import TyperGroup

from opweave import registry
from opweave.cli.options import as_command
from opweave.cli.terminal import complain, fail
from opweave.errors import PluginError


def main() -> None:
    app = typer.Typer(cls=_PublishedGroup, add_completion=False, no_args_is_help=True)
    app.callback()(_opweave)
    try:
        # Calling the app itself would replace sys.excepthook, and restyle the tracebacks of users' scripts.
        typer.main.get_command(app)(prog_name="opweave")
    except OSError as error:
        complain(error)
        sys.exit(1)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"opweave {version('opweave')}")
        raise typer.Exit


def _opweave(
    _version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Write a differentiable op once in Python; get fused native code, gradients and a live graph."""


class _PublishedGroup(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**{**settings, "commands": _PublishedCommands()})

    def list_commands(self, ctx: Any) -> list[str]:
        return list(self.commands)


class _PublishedCommands(Mapping[str, Any]):
    def __iter__(self) -> Iterator[str]:
        return iter(registry.entries(registry.COMMANDS))

    def __len__(self) -> int:
        return len(registry.entries(registry.COMMANDS))

    def __getitem__(self, name: str) -> Any:
        entry = registry.entries(registry.COMMANDS)[name]
        try:
            return load_command(entry)
        except PluginError as error:
            return _broken_command(name, str(error))


def load_command(entry: registry.Entry) -> Any:
    """Return the command for a published function. Its `context_settings` attribute goes to Typer."""
    function = entry.load()
    try:
        # A function that collects `args` passes them on, so options that it does not know belong there.
        settings = {"ignore_unknown_options": "args" in inspect.signature(function).parameters}
        return as_command(
            entry.name, function, context_settings=getattr(function, "context_settings", settings)
        )
    except Exception as error:
        raise PluginError(f"{entry.name!r} from {entry.distribution} is not a command: {error}") from error


def _broken_command(name: str, reason: str) -> Any:
    """Return a placeholder for a command that failed to load, which prints the reason when it is run."""
    settings = {"ignore_unknown_options": True, "allow_extra_args": True}
    return as_command(name, lambda: fail(reason), help=escape(f"Broken: {reason}"), context_settings=settings)
