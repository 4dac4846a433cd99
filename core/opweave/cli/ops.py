"""`opweave ops`: the ops that installed plugins publish."""

from inspect import cleandoc
from typing import Annotated

import typer

import opweave as ow
from opweave import registry
from opweave.cli.terminal import complain, console, fail, table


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
                rows.add_row(f"{entry.name}.{name}", op.kind, _summary(op))
    if not rows.row_count:
        fail(f"no installed op has {pattern!r} in its name")
    console().print(rows)


def ops_of(entry: registry.Entry) -> dict[str, ow.Op]:
    module = registry.load(registry.PLUGINS, entry.name)
    try:
        return ow.published_ops(module)
    except ow.PluginError as error:
        raise ow.PluginError(f"{entry.name!r} from {entry.distribution} is broken: {error}") from None


def _summary(op: ow.Op) -> str:
    """The first paragraph of the op's docstring."""
    return " ".join(cleandoc(op.function.__doc__ or "").split("\n\n")[0].split())
