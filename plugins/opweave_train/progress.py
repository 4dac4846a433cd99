"""The progress bar of `fit`, on stderr. Where that is no terminal, it writes a line now and then."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from typing import Any, Self

_REDRAW, _LOG = 0.1, 10.0  # seconds


class Bar:
    """The loop calls `show` once the clock has passed `due`, so that a fast step does not wait for it."""

    def __init__(self, epochs: int, batches: int, *, shown: bool) -> None:
        self.epochs, self.batches, self.due = epochs, batches, math.inf
        self._progress: Any = None
        if shown:
            from rich import console, progress  # noqa: PLC0415 (slow to import)

            self._console = console.Console(stderr=True, markup=False, highlight=False)
            self._live = self._console.is_terminal or self._console.is_jupyter
            self._progress = progress.Progress(
                progress.TextColumn("{task.fields[epoch]}"),
                progress.BarColumn(),
                progress.TimeRemainingColumn(elapsed_when_finished=True),
                progress.TextColumn("{task.description}", markup=False),
                console=self._console,
                auto_refresh=False,
                redirect_stdout=console.Console().is_terminal,  # else the script's output would go to stderr
            )
            self._task = self._progress.add_task("compiling", total=epochs * batches, epoch="")
            self.due = time.monotonic() + (0 if self._live else _LOG)

    def show(self, epoch: int, batch: int, means: Mapping[tuple[Any, ...], float]) -> None:
        if self._progress is None:
            return
        text = "  ".join(f"{'/'.join(map(str, path)) or 'loss'} {mean:.4g}" for path, mean in means.items())
        where, done = f"epoch {epoch}/{self.epochs}", (epoch - 1) * self.batches + batch
        if self._live:
            self._progress.update(self._task, completed=done, description=text, epoch=where, refresh=True)
        else:
            self._console.print(f"{where}, batch {batch}/{self.batches}: {text}", soft_wrap=True)
        self.due = time.monotonic() + (_REDRAW if self._live else _LOG)

    def __enter__(self) -> Self:
        if self._progress is not None and self._live:
            self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._progress is not None and self._live:
            self._progress.stop()
