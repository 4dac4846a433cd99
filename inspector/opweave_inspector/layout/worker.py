"""Runs Graphviz in another process, where it can neither hold the GIL nor crash the training."""

import contextlib
import functools
import json
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

from opweave_inspector.errors import LayoutError
from opweave_inspector.layout.dot import read_layout, write_dot
from opweave_inspector.schema import Layout, Pane


class LayoutWorker:
    """A Graphviz process, which starts when first needed and again after a failure."""

    def __init__(self, seconds: float = 5.0) -> None:
        self.seconds = seconds
        self._process: subprocess.Popen[str] | None = None
        self._closed = False
        self._lock = threading.Lock()
        self._place = functools.lru_cache(32)(self._ask)  # opening a group changes only one pane

    def lay_out(self, pane: Pane) -> Layout:
        return read_layout(pane, self._place(write_dot(pane)))

    def prepare(self) -> None:
        """Start the process now, so that it loads Graphviz while the browser loads the page."""
        if self._lock.acquire(blocking=False):
            try:
                if self._process is None and not self._closed:
                    self._process = _start()
            finally:
                self._lock.release()

    def close(self) -> None:
        self._closed = True
        if process := self._process:
            process.kill()  # which frees the lock
        with self._lock:
            self._stop()

    def _ask(self, dot: str) -> Any:
        with self._lock:
            if self._closed:
                raise LayoutError("the inspector is closed")
            process = self._process = self._process or _start()
            assert process.stdout is not None
            try:
                print(json.dumps([dot, self.seconds]), file=process.stdin, flush=True)
                return json.loads(process.stdout.readline())
            except (OSError, ValueError):
                self._stop()
                raise LayoutError(f"Graphviz failed or ran for over {self.seconds:g} s") from None

    def _stop(self) -> None:
        if self._process:
            with contextlib.suppress(OSError), self._process as process:  # closes the pipes and waits
                process.kill()
            self._process = None


def _start() -> subprocess.Popen[str]:
    return subprocess.Popen(
        [sys.executable, "-P", Path(__file__).with_name("worker_main.py")],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        start_new_session=True,  # Ctrl-C is for the parent; this one ends with its pipe
    )
