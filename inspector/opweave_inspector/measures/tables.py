"""A plan's times by kernel, by forward op and by scope. A gradient counts for the op that it comes from."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from opweave_inspector.measures.plan import Placement, TimedPlan
from opweave_inspector.schema import TimeRow, Times
from opweave_inspector.view.graph import FORWARD, UPDATES, Node
from opweave_inspector.view.wording import shapes_text

_MOST_ROWS = 100
_Heading = tuple[str, str, int]  # a label, a place, and what tells it from others with the same


class TimeTable:
    """A table of times. It sorts the kernels into rows once, so that each update only sums."""

    def __init__(self, plan: TimedPlan, by: str) -> None:
        self.plan, self.by = plan, by
        rows: dict[_Heading, list[int]] = defaultdict(list)
        for index, lead in enumerate(plan.leads):
            for heading in self._headings(index, lead):
                rows[heading].append(index)
        self.rows = list(rows.items())
        self._row = np.repeat(np.arange(len(rows)), [len(kernels) for kernels in rows.values()])
        self._kernel = np.array([index for kernels in rows.values() for index in kernels], int)
        self._flops = self._summed(np.array([kernel.flops for kernel in plan.kernels], float))
        self._backward = np.array([bool(n and n.pane not in (FORWARD, UPDATES)) for n in plan.leads])

    def times(self, placement: Placement, calls: int) -> Times:
        each = self.plan.seconds
        seconds, backward = self._summed(each), self._summed(each * self._backward)
        p95 = self._summed(np.array(self.plan.timings.kernel_p95))
        runs = calls * self._summed(each > 0)  # the engine skips a call-invariant kernel
        rows = []
        for n in np.argsort(-seconds, kind="stable")[:_MOST_ROWS].tolist():
            (label, place, key), kernels = self.rows[n]
            is_op = self.by == "ops" and key >= 0 and placement is self.plan.written
            nodes = [key] if is_op else placement.nodes(kernels[0])
            count, flops = int(runs[n]), int(self._flops[n])
            rows.append(TimeRow(label, place, seconds[n], p95[n], count, flops, backward[n], nodes))
        return Times(rows, len(self.rows) - len(rows), float(each.sum()))

    def _summed(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._row, values[self._kernel], len(self.rows))

    def _headings(self, index: int, lead: Node | None) -> Iterator[_Heading]:
        graph = self.plan.written.graph
        if self.by == "kernels":
            yield self.plan.labels[index], _place(lead), index
        elif lead is None or lead.pane == UPDATES:
            yield "copies" if lead is None else "updates", "", -1
        elif self.by == "ops":
            origin = graph.nodes[graph.origins[lead.start]]
            title = origin.title if origin.forward is None else origin.forward.name
            yield title, _place(origin), origin.start
        else:
            yield from (("/".join(lead.scope[:n]), "", 0) for n in range(1, len(lead.scope) + 1))
            if not lead.scope:
                yield "outside any scope", "", -1


def _place(lead: Node | None) -> str:
    if lead is None:
        return ""
    if lead.variable is not None:
        return f"update · {lead.variable.name}"
    return "/".join(lead.scope) or ("" if lead.tensor is None else shapes_text(lead.tensor))
