"""`opweave ops`: the ops that installed plugins publish."""

from typing import Annotated

import typer

import opweave as ow
from opweave import registry
from opweave.cli.terminal import complain, console, fail, table
from opweave.cli.wording import summary_of


def ops(
    pattern: Annotated[
        str,
        typer.Argument(metavar="TEXT", help="Only ops with this in their plugin.name.", show_default=False),
    ] = "",
) -> None:
    """List the installed ops."""
    rows = table("op", "kind", "description")
    rows.columns[0].no_wrap = True
    for entry in registry.entries(registry.PLUGINS).values():
        try:
            found = ops_of(entry)
        except ow.PluginError as error:
            complain(str(error))
            continue
        for name, op in found.items():
            if pattern.lower() in f"{entry.name}.{name}".lower():
                rows.add_row(f"{entry.name}.{name}", op.kind, summary_of(op))
    if not rows.row_count:
        fail(f"no installed op has {pattern!r} in its name")
    console().print(rows)


def ops_of(entry: registry.Entry) -> dict[str, ow.Op]:
    module = registry.load(registry.PLUGINS, entry.name)
    try:
        return ow.published_ops(module)
    except ow.PluginError as error:
        raise ow.PluginError(f"{entry.name!r} from {entry.distribution} is broken: {error}") from None
