"""What a process owes its launcher. As an extension, this runs before any kernel does, and starts no MPI."""

import atexit
import os
import signal
import sys
from typing import Any

_LOCAL_RANKS = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE")  # MPICH and its kin, and Open MPI


def _share(ranks: int) -> int:
    """A launcher that binds its ranks to cores has left each fewer than it has itself."""
    if not hasattr(os, "sched_getaffinity"):
        return (os.cpu_count() or 1) // ranks
    return min(len(os.sched_getaffinity(0)), len(os.sched_getaffinity(os.getppid())) // ranks)


def _end_the_job(kind: Any, error: BaseException, traceback: Any, report: Any = sys.excepthook) -> None:
    """MPICH lets the others wait for a rank that exits before it has joined, but not for a killed one."""
    report(kind, error, traceback)
    if "mpi4py.MPI" not in sys.modules:
        sys.stdout.flush()
        atexit.register(os.kill, os.getpid(), signal.SIGKILL)


if int(os.environ.get("PMI_SIZE", "1")) > 1:
    sys.excepthook = _end_the_job
for _name in _LOCAL_RANKS:
    if int(os.environ.get(_name, "1")) > 1 and not os.environ.get("OPWEAVE_THREADS"):
        os.environ["OPWEAVE_THREADS"] = str(max(1, _share(int(os.environ[_name]))))
