"""SciPy's LAPACK and BLAS, for general kernels.

    potrf = lapack("potrf")

    hold_threads()
    info = potrf("U", n, matrix, n)   # the dtype of `matrix` picks spotrf, dpotrf, cpotrf or zpotrf
    release_threads()

LAPACK reads a row-major matrix as its transpose. Its integers are int32, and its pivots count from 1.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import os
from typing import Any

import numpy as np

import opweave as ow

_LAPACK, _BLAS = "scipy.linalg.cython_lapack", "scipy.linalg.cython_blas"
# The functions that get and set a library's number of threads.
_THREAD_CONTROLS = [
    ("scipy_openblas_get_num_threads", "scipy_openblas_set_num_threads"),
    ("openblas_get_num_threads", "openblas_set_num_threads"),
    ("MKL_Get_Max_Threads", "MKL_Set_Num_Threads"),
    ("flexiblas_get_num_threads", "flexiblas_set_num_threads"),
]
_HOLDERS, _OWN_SETTING, _MUTEX = 0, 1, 8  # places in the state


def lapack(real: str, complex: str | None = None) -> Any:
    """Return a LAPACK routine for all four dtypes. `complex` is its name for those, if that differs."""
    return ow.cython_function(_LAPACK, *_names(real, complex or real))


def blas(real: str, complex: str | None = None) -> Any:
    """Return a BLAS routine for all four dtypes. `complex` is its name for those, if that differs."""
    return ow.cython_function(_BLAS, *_names(real, complex or real))


def _names(real: str, complex: str) -> list[str]:
    return [f"d{real}", f"s{real}", f"z{complex}", f"c{complex}"]


def hold_threads() -> None:
    """In a kernel, keep the library on one thread until `release_threads`. Nothing in between may raise.

    Its own threads would fight the tape's workers, and their number changes its results' last bits. The
    setting is one for the whole process, so the first kernel to come saves it and the last restores it.
    """
    state = _shared_state()
    _lock(state[_MUTEX:])
    if state[_HOLDERS] == 0:
        state[_OWN_SETTING] = _get_threads()
        if state[_OWN_SETTING] > 1:
            _set_threads(1)
    state[_HOLDERS] += 1
    _unlock(state[_MUTEX:])


def release_threads() -> None:
    state = _shared_state()
    _lock(state[_MUTEX:])
    state[_HOLDERS] -= 1
    if state[_HOLDERS] == 0 and state[_OWN_SETTING] > 1:
        _set_threads(state[_OWN_SETTING])
    _unlock(state[_MUTEX:])


@functools.cache
def _thread_controls() -> tuple[Any, Any]:
    getter, setter = ctypes.CFUNCTYPE(ctypes.c_int), ctypes.CFUNCTYPE(None, ctypes.c_int)
    library = ctypes.CDLL(importlib.import_module(_LAPACK).__file__)  # a look-up searches what it links to
    for get, put in _THREAD_CONTROLS:
        if hasattr(library, get) and hasattr(library, put):
            return getter((get, library)), setter((put, library))
    # A library without a setting, such as Accelerate: this getter returns 0, so nothing is ever set.
    return getter(("sched_yield", library)), setter(("abs", library))


def _mutex_function(name: str, count: int = 1) -> Any:
    return ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * count)((name, ctypes.CDLL(None)))


def _new_state() -> np.ndarray:
    state, initialise = np.zeros(_MUTEX + 16, np.int64), _mutex_function("pthread_mutex_init", 2)
    _, set_threads = _thread_controls()

    def reset() -> None:
        """A forked child has none of the threads that held the library."""
        if state[_HOLDERS] and state[_OWN_SETTING] > 1:
            set_threads(int(state[_OWN_SETTING]))
        state[:] = 0
        initialise(state[_MUTEX:].ctypes.data, None)

    reset()
    os.register_at_fork(after_in_child=reset)
    return state


_shared_state = ow.c_array("blas_thread_state", _new_state)
_get_threads = ow.c_function("blas_get_threads", lambda: _thread_controls()[0])
_set_threads = ow.c_function("blas_set_threads", lambda: _thread_controls()[1])
_lock = ow.c_function("pthread_mutex_lock", lambda: _mutex_function("pthread_mutex_lock"))
_unlock = ow.c_function("pthread_mutex_unlock", lambda: _mutex_function("pthread_mutex_unlock"))
