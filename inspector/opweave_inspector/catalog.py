"""The functions that an inspector shows."""

import itertools
import threading
import weakref
from collections import deque

from opweave import Function
from opweave_inspector.errors import NotFoundError
from opweave_inspector.measures.problems import RaisedConflict, find_conflict
from opweave_inspector.schema import FunctionSummary
from opweave_inspector.subject import Subject

NEWEST_KEPT = BUSIEST_KEPT = _CONFLICTS_KEPT = 4
Shown = Function | BaseException


def showable(shown: object) -> Function | RaisedConflict:
    if isinstance(shown, Function):
        return shown
    if isinstance(shown, BaseException) and (conflict := find_conflict(shown)):
        return conflict
    raise TypeError(
        "the inspector shows a function made by ow.compile, or an error from building a graph, "
        f"not a {type(shown).__name__}"
    )


class Catalog:
    """Lists functions for as long as they live, and keeps a few alive so that a script's outlast it."""

    def __init__(self) -> None:
        self._functions: weakref.WeakKeyDictionary[Function, Subject] = weakref.WeakKeyDictionary()
        self._conflicts: deque[Subject] = deque(maxlen=_CONFLICTS_KEPT)
        self._alive: list[Function] = []
        self._ids = itertools.count(1)
        self._lock = threading.Lock()

    def add(self, shown: Shown) -> None:
        found = showable(shown)
        if not isinstance(found, Function):
            with self._lock:
                self._conflicts.append(Subject(next(self._ids), found))
            return
        if found in self._functions:
            return
        found.start_timing()
        if found.failure is None:  # watching again would forget it
            found.watch_numerics()
        with self._lock:
            self._functions.setdefault(found, Subject(next(self._ids), found))
            self._alive.append(found)
            if len(self._alive) > NEWEST_KEPT + BUSIEST_KEPT:
                self._alive.remove(min(self._alive[:-NEWEST_KEPT], key=_interest))

    def subjects(self) -> list[Subject]:
        with self._lock:
            for function, subject in list(self._functions.items()):
                if function.handover and not subject.has_two_passes:
                    # A new id makes an open page start again.
                    alone = self._functions.pop(function.handover.forward, subject)
                    self._functions[function] = Subject(next(self._ids), function)
                    self._functions[function].rank = alone.rank
            return sorted([*self._functions.values(), *self._conflicts], key=lambda subject: subject.rank)

    def summaries(self) -> list[FunctionSummary]:
        return [subject.summary() for subject in self.subjects()]

    def find(self, function_id: int) -> Subject:
        for subject in self.subjects():
            if subject.id == function_id:
                return subject
        raise NotFoundError(f"there is no function {function_id}, or no longer")

    def clear(self) -> None:
        with self._lock:
            self._functions.clear()
            self._conflicts.clear()
            self._alive.clear()


def _interest(function: Function) -> tuple[bool, int]:
    return function.failure is not None, function.timings().calls
