"""The whole page as one HTML file, with the server's answers inside it.

Graphviz is not in the file, so views are laid out now: the first one, and then each group opened or closed
on its own, outermost first, for as long as a budget lasts. `web/archive.js` reads them.
"""

import base64
import gzip
import hashlib
import json
import re
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, get_args

from opweave_inspector.assets import assets, modules
from opweave_inspector.comparison import compare
from opweave_inspector.layout.worker import LayoutWorker
from opweave_inspector.measures.live import byte_sizes, last_shapes
from opweave_inspector.plugins import installed_plugins
from opweave_inspector.schema import Table, to_json
from opweave_inspector.subject import Subject, Wants
from opweave_inspector.view.scene import Look

_BOX_BUDGET = 6000  # over all views of all functions
_MOST_COMPARED = 4


def as_page(subjects: Sequence[Subject], worker: LayoutWorker) -> str:
    answers: dict[str, Any] = {"functions": [s.summary() for s in subjects], "plugins": installed_plugins()}
    for subject in subjects:
        plan, budget = subject.timed()[1], _BOX_BUDGET / len(subjects)
        answers[f"{subject.id}/problem"] = subject.problem()
        answers[f"{subject.id}/written"] = _graph(subject, Look(), worker, budget)
        if plan is not None:
            answers[f"{subject.id}/run"] = _graph(subject, Look(plan.number), worker, budget / 4)
    for pair in combinations(subjects[:_MOST_COMPARED], 2):
        for first, second in (pair, pair[::-1]):
            answers[f"compare/{first.id}/{second.id}"] = compare(first, second)
    return _page(base64.b64encode(gzip.compress(to_json(answers).encode(), mtime=0)).decode())


def _graph(subject: Subject, first: Look, worker: LayoutWorker, budget: float) -> dict[str, Any]:
    """Return a graph's views, keyed by the change that opens each (`+scope1-4-9`), and its box details."""
    views: dict[str, Any] = {}
    details: dict[str, Any] = {}
    pending, seen = deque([("", first)]), set()
    while pending and budget > 0:
        key, look = pending.popleft()
        view = subject.view(look, worker)
        views[key] = {"view": view, "live": subject.live(replace(look, reduced=view.reduced), Wants(None))}
        for pane in view.panes:
            budget -= len(pane.boxes) + 1
            for box in pane.boxes:
                if box.id not in details:
                    details[box.id] = subject.details(first.plan, box.id)
                if box.role == "group" and box.id not in seen:
                    seen.add(box.id)
                    pending.append((f"+{box.id}", replace(first, opened=(box.id,))))
        for frame in (frame for pane in view.panes for frame in pane.frames if frame.id not in seen):
            seen.add(frame.id)
            pending.append((f"-{frame.id}", replace(first, closed=(frame.id,))))
    tables = {table: subject.live(first, Wants(table, timeline=True)) for table in get_args(Table)}
    entries = subject.index(first.plan).entries
    matches = [(int(box[1:]), *entries[int(box[1:])]) for box in details if box.startswith("n")]
    by_serial, shapes = subject.scene(first).graph.by_serial, subject.timed()[0].shapes
    wires = [by_serial[int(v.id[1:])] for found in details.values() for v in (*found.inputs, *found.outputs)]
    sizes = {"shapes": last_shapes(wires, shapes), "bytes": byte_sizes(wires, shapes)}
    return {"views": views, "details": details, "tables": tables, "matches": sorted(matches), **sizes}


def _page(answers: str) -> str:
    """Return `index.html` with its files inlined as data addresses. It holds no name of the user's."""

    def inlined(address: str) -> str:
        text, kind = assets()[address]
        # A data address has no folder to be relative to, so modules name each other through the import map.
        text = text.replace(' from "./', ' from "web/')
        return f"data:{kind};charset=utf-8;base64,{base64.b64encode(text.encode()).decode()}"

    imports = json.dumps({"imports": {address: inlined(address) for address in modules()}})
    digest = base64.b64encode(hashlib.sha256(imports.encode()).digest()).decode()
    policy = f"default-src 'none'; script-src data: 'sha256-{digest}'; style-src data:; img-src data:"
    head = (
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        f'<script type="importmap">{imports}</script>\n'
        f'<script type="application/octet-stream" id="archive">{answers}</script>\n'
    )
    page = re.sub(r'"(web/[\w.]+)"', lambda m: f'"{inlined(m[1])}"', assets()["web/index.html"].text)
    return page.replace("<title>", f"{head}<title>", 1)
