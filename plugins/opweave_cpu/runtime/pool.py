"""The worker threads. They start when the first tape needs them, and again in a forked child."""

from __future__ import annotations

import ctypes
import functools
import os
import threading

import numpy as np

from opweave.backend import aligned_empty
from opweave_cpu.runtime import native
from opweave_cpu.runtime.records import LINE, Pool, WorkerQueue
from opweave_cpu.target import thread_count

_starting = threading.Lock()
_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)
_pools: list[np.ndarray] = []


def _new_pool() -> np.ndarray:
    pool = aligned_empty((Pool.QUEUES + LINE * thread_count(),), np.int64)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(pool))  # workers read it until the process ends
    pool[:] = 0
    pool[Pool.THREADS] = thread_count()
    return pool


def pool_address() -> int:
    with _starting:
        if not _pools:
            pool = _new_pool()
            _start(pool)
            _pools.append(pool)
            os.register_at_fork(after_in_child=functools.partial(_start, pool))
        return _pools[0].ctypes.data


def _start(pool: np.ndarray) -> None:
    serve = native.serve()
    pool[:] = 0
    pool[Pool.THREADS] = thread_count()
    for thread in range(1, thread_count()):
        pool[Pool.QUEUES + LINE * thread + WorkerQueue.LOCK] = lock = _new_lock()
        _acquire(lock, 0)
        threading.Thread(
            target=serve, args=(pool.ctypes.data, thread), name=f"opweave-{thread}", daemon=True
        ).start()


class OpenMpThreads:
    """In a `with` block, kernels run on the OpenMP threads of a library, as many as it allows.

    Idle threads spin, ours and OpenMP's alike, so two pools that take turns would slow each other. If the
    library has no OpenMP, and in a forked child, where OpenMP would hang, the block changes nothing.
    """

    _FUNCTIONS = (
        (Pool.PARALLEL, "GOMP_parallel"),
        (Pool.THREAD_NUMBER, "omp_get_thread_num"),
        (Pool.TEAM_SIZE, "omp_get_max_threads"),
    )

    def __init__(self, library: ctypes.CDLL) -> None:
        self._inside: list[None] = []
        self._address, self._guest = 0, ctypes.c_int64()
        if thread_count() == 1 or not all(hasattr(library, name) for _, name in self._FUNCTIONS):
            return
        pool = _new_pool()
        for field, name in self._FUNCTIONS:
            pool[field] = ctypes.cast(getattr(library, name), ctypes.c_void_p).value
        pool[Pool.MEMBER] = native.team_member_address()
        self._address = pool.ctypes.data
        self._guest = ctypes.c_int64.from_address(pool_address() + pool.itemsize * Pool.GUEST)
        os.register_at_fork(after_in_child=functools.partial(setattr, self, "_address", 0))

    def __enter__(self) -> None:
        self._inside.append(None)
        self._guest.value = self._address

    def __exit__(self, *_: object) -> None:
        self._inside.pop()
        if not self._inside:
            self._guest.value = 0
