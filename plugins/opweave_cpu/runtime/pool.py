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


def pool_address() -> int:
    with _starting:
        if not _pools:
            pool = aligned_empty((Pool.QUEUES + LINE * thread_count(),), np.int64)
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(pool))  # workers read it until the process ends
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
