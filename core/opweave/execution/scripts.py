"""Runs a user's script in this process, so that tools can watch the functions it compiles."""

from __future__ import annotations

import builtins
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any

_INTERRUPTED = 130  # 128 + SIGINT, as a shell reports it


def run_script(
    path: str | os.PathLike[str],
    args: Sequence[str] = (),
    *,
    on_error: Callable[[BaseException], Any] | None = None,
) -> int:
    """Run a file as `python path args...` would, and return its exit status.

    An uncaught exception is printed without the frames of this function, and goes to `on_error`, and gives 1;
    Ctrl-C gives 130.
    Only a file that cannot be read raises, with an `OSError`.
    """
    filename = os.path.abspath(path)
    with open(filename, "rb") as file:
        source = file.read()
    with _as_main(filename, [os.fspath(path), *args]) as main:
        try:
            exec(compile(source, filename, "exec", dont_inherit=True), vars(main))
        except SystemExit as request:
            return _exit_status(request)
        except BaseException as error:
            script_frames = error.__traceback__.tb_next if error.__traceback__ else None
            sys.excepthook(type(error), error.with_traceback(script_frames), script_frames)
            if on_error is not None:
                on_error(error)
            return _INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
    return 0


@contextmanager
def _as_main(filename: str, argv: list[str]) -> Iterator[ModuleType]:
    """Set up a fresh `__main__`, with the arguments and import path that `python` gives a script."""
    main = ModuleType("__main__")
    vars(main).update(
        __file__=filename,
        __loader__=SourceFileLoader("__main__", filename),
        __builtins__=builtins,
        __cached__=None,
    )
    before = sys.modules["__main__"], sys.argv, sys.path
    sys.modules["__main__"], sys.argv = main, argv
    sys.path = [os.path.dirname(os.path.realpath(filename)), *sys.path]
    try:
        yield main
    finally:
        sys.modules["__main__"], sys.argv, sys.path = before


def _exit_status(request: SystemExit) -> int:
    if request.code is None or isinstance(request.code, int):
        return int(request.code or 0)
    print(request.code, file=sys.stderr)
    return 1
