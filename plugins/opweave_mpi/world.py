"""This process among the ranks of its job.

Before each collective the ranks tell each other what they are about to do, and a rank that exits says so in
the same way. So a job in which they differ ends with an error, where plain MPI would hang or mix up data.
"""

from __future__ import annotations

import atexit
import functools
import importlib.util
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

_LAUNCHED = ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK")
_NOTE_BYTES = 256
_EXITED = "has exited"
_turn = threading.RLock()


class RankError(RuntimeError):
    """The ranks did not meet in the same collective."""


def rank() -> int:
    """This process's number, from 0."""
    return joined.rank if (joined := _communicator()) else 0


def size() -> int:
    """How many ranks the job has: 1 if it was not started by `mpiexec`."""
    return joined.size if (joined := _communicator()) else 1


@contextmanager
def meeting(action: str, array: np.ndarray) -> Iterator[Any]:
    """The communicator, once all ranks have come to do `action` with such an array."""
    with _turn:
        notes = _exchange(own := f"calls {action} on {array.dtype}{list(array.shape)}")
        if (other := next((n for n, note in enumerate(notes) if note != notes[rank()]), None)) is not None:
            raise RankError(f"rank {rank()} {own}, but rank {other} {notes[other]}")
        yield _communicator()


@functools.cache
def _communicator() -> Any:
    """One of our own, so that the user's messages cannot meet ours. None for a process on its own."""
    if importlib.util.find_spec("mpi4py") is None:
        if any(name in os.environ for name in _LAUNCHED):
            raise ModuleNotFoundError(
                "ow.mpi needs mpi4py: install opweave with the extra [mpi]", name="mpi4py"
            )
        return None
    from mpi4py import MPI, run  # noqa: PLC0415 (it starts MPI)

    if MPI.COMM_WORLD.size == 1:
        return None
    report = sys.excepthook

    def abort_at_exit(kind: Any, error: BaseException, traceback: Any) -> None:
        atexit.unregister(_leave)
        run.set_abort_status(error)
        report(kind, error, traceback)

    sys.excepthook = abort_at_exit
    atexit.register(_leave, os.getpid(), MPI)
    return MPI.COMM_WORLD.Dup()


def _exchange(note: str) -> list[str]:
    notes = np.empty(size(), f"S{_NOTE_BYTES}")
    _communicator().Allgather(np.array([note], notes.dtype).view(np.uint8), notes.view(np.uint8))
    return notes.astype(str).tolist()


def _leave(process: int, mpi: Any) -> None:
    while os.getpid() == process and not mpi.Is_finalized() and set(_exchange(_EXITED)) != {_EXITED}:
        pass
