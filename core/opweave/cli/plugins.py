"""`opweave plugins`: all that installed packages publish, and whether it loads."""

from typing import Annotated

import typer
from rich.text import Text

import opweave as ow
from opweave import registry
from opweave.cli.main import load_command
from opweave.cli.ops import ops_of
from opweave.cli.terminal import complain, console, table
from opweave.cli.wording import counted

_KINDS = {
    registry.PLUGINS: "plugin",
    registry.EXTENSIONS: "extension",
    registry.DEVICES: "device",
    registry.VIEWERS: "viewer",
    registry.BRIDGES: "bridge",
    registry.FORMATS: "format",
    registry.COMMANDS: "command",
}


def plugins(
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 if any is broken.")] = False,
) -> None:
    """List the installed plugins, and report those that fail to load."""
    rows = table("name", "kind", "distribution", "status")
    problems = []
    for group, kind in _KINDS.items():
        for entry in registry.entries(group).values():
            try:
                status = Text(_load(group, entry))
            except ow.PluginError as error:
                status = Text("broken", style="red")
                problems.append(str(error))
            rows.add_row(entry.name, kind, entry.distribution, status)
            for rival in map(registry.Entry, entry.rivals):
                hidden = Text(f"hidden by {entry.distribution}", style="yellow")
                rows.add_row(rival.name, kind, rival.distribution, hidden)
                problems.append(
                    f"{rival.name!r} from {rival.distribution} has a name that {entry.distribution} has too"
                )
    console().print(rows)
    for problem in problems:
        complain(problem)
    if problems and strict:
        raise typer.Exit(1)


def _load(group: str, entry: registry.Entry) -> str:
    """Load the entry as its users would, and return its status."""
    if group == registry.PLUGINS and (count := len(ops_of(entry))):
        return f"ok, {counted(count, 'op')}"
    if group == registry.COMMANDS:
        load_command(entry)
    else:
        entry.load()
    return "ok"
