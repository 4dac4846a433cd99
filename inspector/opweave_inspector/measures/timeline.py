"""The last sampled call, thread by thread.

The engine records how long each phase took and how long each thread spent in each kernel, not when. Phases
follow each other, and within one a thread's kernels are laid end to end.
"""

from itertools import groupby

import numpy as np

from opweave_inspector.measures.plan import Placement, TimedPlan
from opweave_inspector.schema import Span, Timeline

_MOST_SPANS = 600


def timeline_of(plan: TimedPlan, placement: Placement, most: int | None = _MOST_SPANS) -> Timeline | None:
    sample = plan.timings.last
    if sample is None:
        return None
    busy, starts, clock, first = sample.busy.copy(), np.zeros(sample.busy.shape), 0.0, 0
    for _, grouped in groupby(plan.kernels, lambda kernel: kernel.phase):
        phase = slice(first, first := first + len(list(grouped)))
        ends, wall = busy[:, phase].cumsum(1), float(sample.shares[phase].sum())
        starts[:, phase] = clock + ends - busy[:, phase]
        clock += max(wall, float(ends.max()))
    longest = np.argsort(-busy, axis=None, kind="stable")[: np.count_nonzero(busy)][:most]
    spans = []
    for thread, index in (divmod(flat, len(plan.kernels)) for flat in np.sort(longest).tolist()):
        lead = plan.leads[index]
        when = float(starts[thread, index]), float(busy[thread, index])
        spans.append(
            Span(plan.labels[index], lead.pane if lead else "", thread, *when, placement.nodes(index))
        )
    return Timeline(clock, max((span.thread for span in spans), default=0) + 1, spans)
