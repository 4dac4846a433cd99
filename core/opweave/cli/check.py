"""`opweave check`."""

from typing import Annotated

import typer
from rich.text import Text

import opweave as ow
from opweave import registry
from opweave.cli.terminal import complain, console


def check(
    targets: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[PLUGIN[.OP]]...", help="By default, every installed plugin.", show_default=False
        ),
    ] = None,
    order: Annotated[int, typer.Option(min=0, max=4, help="The highest derivative to check.")] = 2,
) -> None:
    """Check ops' shapes, kernels and derivatives on their samples. Exits with 1 if any fails."""
    names, broken, passed, failed, out = [], 0, 0, 0, console()
    for target in targets or registry.entries(registry.PLUGINS):
        try:
            names += ow.op_names(target)
        except (ow.PluginError, LookupError) as error:
            complain(str(error))
            broken += 1
    for name in names:
        try:
            ow.check(name, order=order)
        except ow.CheckError as error:
            failed += 1
            out.print(Text.assemble(("FAILED ", "bold red"), f"{name}\n{error}\n"), soft_wrap=True)
        except ow.PluginError as error:
            out.print(Text.assemble(("skip   ", "yellow"), f"{name}: {error}"), soft_wrap=True)
        else:
            passed += 1
            out.print(Text.assemble(("ok     ", "green"), name))
    skipped = len(names) - passed - failed
    out.print(f"{passed} passed, {failed} failed" + (f", {skipped} skipped" if skipped else ""))
    raise typer.Exit(1 if failed or broken else 0)
