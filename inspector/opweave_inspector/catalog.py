"""The functions that an inspector shows."""

import functools
import itertools
import threading
import weakref

from opweave import Function
from opweave_inspector.schema import FunctionSummary
from opweave_inspector.view.folding import Outline, outline_of
from opweave_inspector.view.graph import Graph, read_graph

NEWEST_KEPT = BUSIEST_KEPT = 4


class Entry:
    """One function. Its graph is read when first looked at, not as it is added."""

    def __init__(self, summary: FunctionSummary, function: Function) -> None:
        self.summary, self.function = summary, weakref.ref(function)
        self._signature = (function.inputs, function.outputs, function.updates)

    @functools.cached_property
    def structure(self) -> tuple[Graph, Outline]:
        graph = read_graph(*self._signature)
        return graph, outline_of(graph)


class Catalog:
    """Lists functions for as long as they live, and keeps a few alive so that a script's outlast it."""

    def __init__(self) -> None:
        self._entries: weakref.WeakKeyDictionary[Function, Entry] = weakref.WeakKeyDictionary()
        self._kept: list[Function] = []
        self._ids = itertools.count(1)
        self._lock = threading.Lock()

    def add(self, function: Function) -> None:
        with self._lock:
            if function in self._entries:
                return
            function.start_timing()
            summary = FunctionSummary(next(self._ids), function.name, len(function.updates))
            self._entries[function] = Entry(summary, function)
            self._kept.append(function)
            if len(self._kept) > NEWEST_KEPT + BUSIEST_KEPT:
                self._kept.remove(min(self._kept[:-NEWEST_KEPT], key=lambda older: older.timings().calls))

    def summaries(self) -> list[FunctionSummary]:
        with self._lock:
            return [entry.summary for entry in self._entries.values()]

    def find(self, function_id: int) -> Entry | None:
        with self._lock:
            return next((entry for entry in self._entries.values() if entry.summary.id == function_id), None)

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self._kept.clear()
