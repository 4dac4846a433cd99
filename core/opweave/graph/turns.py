"""One lock for each set of functions and variables that are connected by sharing."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

Result = TypeVar("Result")


class Turn:
    """A lock that can be merged into another, which from then on stands for both."""

    __slots__ = ("lock", "merged")

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.merged: Turn | None = None

    def root(self) -> Turn:
        turn = self
        while turn.merged is not None:
            turn = turn.merged
        return turn

    def take(self, work: Callable[..., Result], *arguments: Any) -> Result:
        turn = self
        while True:
            with turn.lock:
                if turn.merged is None:
                    return work(*arguments)
            turn = turn.root()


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
        with drop.lock:
            if drop.merged is None:
                drop.merged = keep
                return keep.root()
