"""One lock for each set of functions and variables that are connected by sharing."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

Result = TypeVar("Result")


class SharedLock:
    """A lock that can be merged into another, which from then on stands for both."""

    __slots__ = ("__weakref__", "_gate", "merged", "mutex", "plain")

    def __init__(self) -> None:
        self.mutex: Any = threading.RLock()
        self.merged: SharedLock | None = None
        self.plain = True  # whoever gets `mutex` may go ahead: it is not merged, and nobody waits in `take`
        self._gate = threading.Lock()
        _LOCKS.add(self)

    def root(self) -> SharedLock:
        lock = self
        while lock.merged is not None:
            lock = lock.merged
        return lock

    def take(self, work: Callable[..., Result], *arguments: Any) -> Result:
        lock = self
        while True:
            lock._acquire()
            try:
                if lock.merged is None:
                    return work(*arguments)
            finally:
                lock.mutex.release()
            lock = lock.root()

    def without(self, work: Callable[[], Result]) -> Result:
        """Let go of a lock that `take` has taken while `work` runs. It may have been merged by the end."""
        self.mutex.release()
        try:
            return work()
        finally:
            self._acquire()

    def _acquire(self) -> None:
        """A loop takes a lock again before a waiting thread has woken, so the waiter holds a gate shut."""
        if self.mutex._is_owned():
            self.mutex.acquire()
            return
        with self._gate:
            try:
                if not self.mutex.acquire(blocking=False):
                    self.plain = False
                    self.mutex.acquire()
            finally:
                self.plain = self.merged is None


_LOCKS: weakref.WeakSet[SharedLock] = weakref.WeakSet()


def _forget_other_threads() -> None:
    """Free other threads' locks in a forked child. A step that one had begun has not happened."""
    for lock in _LOCKS:
        lock._gate = threading.Lock()
        if not lock.mutex._is_owned():
            lock.mutex = threading.RLock()


os.register_at_fork(after_in_child=_forget_other_threads)


def merged_lock(locks: Iterable[SharedLock]) -> SharedLock:
    """Return one lock that stands for all of `locks`. It waits for calls that hold any of them."""
    shared = None
    for lock in locks:
        shared = lock.root() if shared is None else _merge(shared, lock)
    return shared or SharedLock()


def _merge(a: SharedLock, b: SharedLock) -> SharedLock:
    while True:
        # Always towards the lower address, so that two threads cannot merge two locks into each other.
        keep, drop = sorted((a.root(), b.root()), key=id)
        if keep is drop:
            return keep
        drop._acquire()
        try:
            if drop.merged is None:
                drop.merged, drop.plain = keep, False
                return keep.root()
        finally:
            drop.mutex.release()
