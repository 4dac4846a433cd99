"""Runs the demo's script, with the inspector attached to its training step."""

import contextlib
import runpy
import time
from typing import Annotated

import typer

import opweave as ow


def demo(
    inspector: Annotated[bool, typer.Option(help="Serve the live graph, until Ctrl-C.")] = True,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The inspector's port; 0 takes a free one.")
    ] = 0,
    browser: Annotated[bool, typer.Option(help="Open the inspector in a browser.")] = True,
) -> None:
    """Train a small convolutional net on handwritten digits, and watch it in the inspector."""

    def serve(function: ow.Function) -> None:
        if inspector and function.name == "train":
            try:
                url = ow.inspect(function, port=port, open_browser=browser).url
            except OSError as error:
                raise typer.BadParameter(error.strerror or str(error), param_hint="--port") from None
            print(f"Inspector: {url}", flush=True)

    stop_watching = ow.on_compile(serve)
    try:
        # Run as a script, its lines are the ones that the inspector shows; a plugin's own are skipped.
        runpy.run_module("opweave_train.demo.convnet", run_name="__main__")
    finally:
        stop_watching()
    if inspector:
        with contextlib.suppress(KeyboardInterrupt):
            print("The inspector is still serving. Press Ctrl-C to stop.", flush=True)
            while True:
                time.sleep(3600)
