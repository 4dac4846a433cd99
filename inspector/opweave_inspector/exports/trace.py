"""The last sampled call of each function, in the Trace Event format that Perfetto opens."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from opweave_inspector.errors import RefusedError
from opweave_inspector.measures.timeline import timeline_of
from opweave_inspector.subject import Subject
from opweave_inspector.view.wording import full_name

_MICROSECONDS = 1e6


def as_trace(subjects: Sequence[Subject]) -> str:
    events = [event for subject in subjects for event in _events(subject)]
    if not events:
        raise RefusedError(
            "a trace needs a timed call: call the function after start_timing(), or give a model --input"
        )
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ns"})


def _events(subject: Subject) -> Iterator[dict[str, Any]]:
    _, plan = subject.timed()
    if plan is None or (timeline := timeline_of(plan, plan.written, None)) is None:
        return
    process, nodes = {"pid": subject.id}, plan.written.graph.nodes
    yield {"ph": "M", "name": "process_name", **process, "args": {"name": subject.name}}
    for thread in range(timeline.threads):
        yield {
            "ph": "M",
            "name": "thread_name",
            **process,
            "tid": thread + 1,
            "args": {"name": f"thread {thread}"},
        }
    for span in timeline.spans:
        # Whole nanoseconds at both ends, so that rounding makes no two neighbours overlap.
        start, end = (round(time * _MICROSECONDS, 3) for time in (span.start, span.start + span.seconds))
        yield {
            "ph": "X",
            "name": span.label,
            "cat": span.pane or "copy",
            **process,
            "tid": span.thread + 1,
            "ts": start,
            "dur": round(end - start, 3),
            "args": {"ops": [full_name(nodes[number]) for number in span.nodes]},
        }
