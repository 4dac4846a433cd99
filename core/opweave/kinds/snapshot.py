"""Keeps what ops' functions read from outside themselves, so that all plans of a function agree on it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

Found = TypeVar("Found")
active_snapshot: ContextVar[Snapshot] = ContextVar("snapshot")


class Snapshot:
    def __init__(self) -> None:
        self._values: dict[tuple[int, str], Any] = {}
        self._owners: list[Any] = []  # while they live, no other object has their id

    @staticmethod
    def current() -> Snapshot:
        """The active snapshot, or else an empty one."""
        return active_snapshot.get(None) or Snapshot()

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        token = active_snapshot.set(self)
        try:
            yield
        finally:
            active_snapshot.reset(token)

    def first(self, owner: Any, name: str, read: Callable[[], Found]) -> Found:
        """What `read()` gave when this was first asked for `owner`'s `name`."""
        key = id(owner), name
        if key not in self._values:
            self._owners.append(owner)
            self._values.setdefault(key, read())
        return self._values[key]
