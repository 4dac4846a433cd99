"""One call's way through the segments of a plan, which graph breaks divide it into."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from opweave.compiler.specialise import GraphBreak, Specialiser
from opweave.dtypes import is_integer
from opweave.execution.device import Arrays, Executable
from opweave.graph.tensor import Tensor

_MOST_SIZES = 32  # elements of an integer tensor that may count as sizes


@dataclass(frozen=True)
class Plan:
    executable: Executable
    shapes: Mapping[Tensor, tuple[int, ...]]
    whole: bool  # the feeds' shapes alone lead to it, and it serves no others


@dataclass(frozen=True)
class Segment:
    """The part of a plan that must run before the rest can be planned."""

    executable: Executable
    specialiser: Specialiser
    graph_break: GraphBreak


class Progress(NamedTuple):
    """How far a call has come."""

    feeds: Arrays  # the function's, and then what its segments gave
    found: Sequence[np.ndarray]  # at the last graph break: a value, or a host op's results
    form: Hashable  # all about that, or about the feeds, that a plan depends on, other than `sizes`
    sizes: tuple[int, ...]  # of the feeds, and then those found at each graph break
    depth: int  # the number of segments that have run
    # What each segment that ran from here has led to. Another plan's may be the same, and need not run again.
    next: dict[Hashable, Progress]

    @staticmethod
    def start(feeds: Arrays) -> Progress:
        sizes = tuple([n for array in feeds for n in array.shape])
        return Progress(feeds, (), tuple([array.ndim for array in feeds]), sizes, 0, {})

    def after(self, segment: Segment) -> Progress:
        """Run a segment, unless an equal one has run."""
        graph_break = segment.graph_break
        if (known := self.next.get(graph_break.signature)) is not None:
            return known
        results = segment.executable.run(() if graph_break.only_sizes else self.feeds)
        assert results is not None
        count = len(graph_break.needs)
        found, feeds = list(map(np.asarray, results[:count])), (*self.feeds, *results[count:])
        form: Hashable
        if graph_break.host is not None:
            found = graph_break.run_host(found)
            feeds, form = (*feeds, *found), tuple([array.ndim for array in found])
            sizes = [n for array in found for n in array.shape]
        elif holds_sizes(found[0]):
            form, sizes = found[0].shape, found[0].ravel().tolist()
        else:
            form, sizes = (found[0].shape, found[0].tobytes()), []
        progress = Progress(feeds, found, form, (*self.sizes, *sizes), self.depth + 1, {})
        self.next[graph_break.signature] = progress
        return progress


def holds_sizes(array: np.ndarray) -> bool:
    return is_integer(array.dtype) and array.size <= _MOST_SIZES
