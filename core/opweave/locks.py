"""One lock for each set of functions and variables that are connected by sharing."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

Result = TypeVar("Result")


class Turn:
    """A lock that can be merged into another, which from then on stands for both."""

    __slots__ = ("__weakref__", "_gate", "lock", "merged", "plain")

    def __init__(self) -> None:
        self.lock: Any = threading.RLock()
        self.merged: Turn | None = None
        self.plain = True  # whoever gets `lock` may go ahead: it is not merged, and nobody waits in `take`
        self._gate = threading.Lock()
        _TURNS.add(self)

    def root(self) -> Turn:
        turn = self
        while turn.merged is not None:
            turn = turn.merged
        return turn

    def take(self, work: Callable[..., Result], *arguments: Any) -> Result:
        turn = self
        while True:
            turn._acquire()
            try:
                if turn.merged is None:
                    return work(*arguments)
            finally:
                turn.lock.release()
            turn = turn.root()

    def _acquire(self) -> None:
        """A loop takes a lock again before a waiting thread has woken, so the waiter holds a gate shut."""
        if self.lock._is_owned():
            self.lock.acquire()
            return
        with self._gate:
            try:
                if not self.lock.acquire(blocking=False):
                    self.plain = False
                    self.lock.acquire()
            finally:
                self.plain = self.merged is None


_TURNS: weakref.WeakSet[Turn] = weakref.WeakSet()


def _forget_other_threads() -> None:
    """In a forked child, which has none of them. A step that one had begun has not happened."""
    for turn in _TURNS:
        turn._gate = threading.Lock()
        if not turn.lock._is_owned():
            turn.lock = threading.RLock()


os.register_at_fork(after_in_child=_forget_other_threads)


def shared_turn(turns: Iterable[Turn]) -> Turn:
    """One turn that stands for all of `turns`. It waits for calls that hold any of them."""
    shared = None
    for turn in turns:
        shared = turn.root() if shared is None else _merge(shared, turn)
    return shared or Turn()


def _merge(a: Turn, b: Turn) -> Turn:
    while True:
        # Always towards the lower address, so that two threads cannot merge two turns into each other.
        keep, drop = sorted((a.root(), b.root()), key=id)
        if keep is drop:
            return keep
        drop._acquire()
        try:
            if drop.merged is None:
                drop.merged, drop.plain = keep, False
                return keep.root()
        finally:
            drop.lock.release()
