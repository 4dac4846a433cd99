"""A fork waits until no other thread is planning: a child could never get Numba's and LLVM's locks."""

import os
import threading
import weakref
from typing import Any

_locks: weakref.WeakKeyDictionary[threading.Thread, Any] = weakref.WeakKeyDictionary()
_listing = threading.RLock()
_held: list[Any] = []


def no_fork() -> Any:
    """A context manager. Each thread has its own lock, so that none waits for another's plan."""
    if (thread := threading.current_thread()) not in _locks:
        with _listing:
            _locks[thread] = threading.RLock()
    return _locks[thread]


def _hold() -> None:
    _listing.acquire()
    _held.append(_listing)
    for lock in list(_locks.values()):
        lock.acquire()
        _held.append(lock)


def _release() -> None:
    for lock in [_held.pop() for _ in range(len(_held))]:
        lock.release()


os.register_at_fork(before=_hold, after_in_parent=_release, after_in_child=_release)
