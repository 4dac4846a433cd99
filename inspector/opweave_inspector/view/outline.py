"""Nests a graph's nodes in groups.

A group is a scope, the ops of one gradient rule, the update of one variable, one step of a repeat, the stack
of its other steps, or a section of a run too long to show. Each holds nodes that were built in a row, so a
scope entered twice is two groups and folding one makes no cycle. A group is arranged when first opened.
"""

from __future__ import annotations

import itertools
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np

from opweave_inspector.view.graph import FORWARD, UPDATES, Graph, Node
from opweave_inspector.view.repeats import find_repeats
from opweave_inspector.view.wording import TIMES, gradient_title

_LONGEST_RUN, _SECTION_LENGTH = 90, 24
_FLAT_OPS = 48  # a forward graph this small is shown with its repeats written out
_SMALLEST_STACK = 6  # nodes
_DEEPEST_SCOPE = 40
_ID = re.compile(r"n(\d{1,9})|[a-z]+\d+-(\d{1,9})-\d+", re.ASCII)

GroupKind = Literal["scope", "rule", "update", "step", "repeats", "section"]


@dataclass(eq=False)
class Group:
    kind: GroupKind
    title: str
    start: int
    stop: int
    depth: int  # how many scopes lie around what it holds
    arrange: Callable[[Group], Sequence[Item]]
    copies: int = 1

    @property
    def id(self) -> str:
        return f"{self.kind}{self.depth}-{self.start}-{self.stop}"

    @cached_property
    def children(self) -> Sequence[Item]:
        return self.arrange(self)


Item = Group | Node


class Outline:
    def __init__(self, graph: Graph, *, framed: bool = True) -> None:
        """Nest the graph's nodes. Unless `framed`, scopes make no groups, and are rows in the boxes."""
        self.graph, self._deepest = graph, _DEEPEST_SCOPE if framed else 0
        forward = graph.panes.get(FORWARD, range(0))
        self._folds_repeats = graph.ops_in(forward.start, forward.stop) > _FLAT_OPS
        self.panes = {pane: self._nest(span.start, span.stop, 0) for pane, span in graph.panes.items()}

    def path(self, item_id: str) -> list[Item]:
        """Return the groups around an item, outermost first, and then the item; [] if there is none."""
        match = _ID.fullmatch(item_id)
        if not match or (start := int(match[1] or match[2])) >= len(self.graph.nodes):
            return []
        items: Sequence[Item] = self.panes[self.graph.nodes[start].pane]
        path: list[Item] = []
        while True:
            path.append(item := items[bisect_right(items, start, key=lambda item: item.start) - 1])
            if item.id == item_id:
                return path
            if isinstance(item, Node):
                return []
            items = item.children

    @cached_property
    def _codes(self) -> list[int]:
        """Return a number for each node, which is equal for nodes that look alike."""
        known: dict[Any, int] = {}
        return [
            known.setdefault(
                (
                    node.role if node.scope and node.role != "op" else node.title,
                    node.gives[-1].shape if node.gives else None,
                ),
                len(known),
            )
            for node in self.graph.nodes
        ]

    def _nest(self, start: int, stop: int, depth: int) -> Sequence[Item]:
        items: list[Item] = []
        nested, flat = self._nested, self._flat  # shared, since there may be 50,000 groups
        for key, grouped in itertools.groupby(
            self.graph.nodes[start:stop], partial(_key, depth, self._deepest)
        ):
            run = list(grouped)
            first, span = run[0], (run[0].start, run[-1].stop)
            if isinstance(key, str) and not (depth and _is_one_op(run)):
                items.append(Group("scope", key, *span, depth + 1, nested))
            elif key is None or len(run) == 1:
                items += run
            elif first.forward is not None and first.pane != UPDATES:
                title = gradient_title(first.forward)
                items.append(Group("rule", title, *span, depth, flat))
            else:
                title = "/".join(first.scope) or "shared" if first.variable is None else first.variable.name
                items.append(Group("update", title, *span, depth, flat))
        return self._arranged(items, depth)

    def _nested(self, scope: Group) -> Sequence[Item]:
        return self._nest(scope.start, scope.stop, scope.depth)

    def _flat(self, group: Group) -> Sequence[Item]:
        return self._sectioned(self.graph.nodes[group.start : group.stop], group.depth)

    def _arranged(self, items: Sequence[Item], depth: int) -> Sequence[Item]:
        if self._folds_repeats and len(items) > 2 and self.graph.nodes[items[0].start].pane != UPDATES:
            items = list(self._with_stacks(items, depth))
        return self._sectioned(items, depth)

    def _with_stacks(self, items: Sequence[Item], depth: int) -> Iterator[Item]:
        """Replace each repeat by one of its steps and a stack of the others."""
        codes, done = self._codes, 0
        for repeat in find_repeats([hash(tuple(codes[item.start : item.stop])) for item in items]):
            run = items[repeat.start : repeat.stop]
            if run[-1].stop - run[repeat.period].start < _SMALLEST_STACK:
                continue
            yield from items[done : repeat.start]
            done = repeat.stop
            period, title = repeat.period, f"1 of {repeat.copies:,} steps"
            if self.graph.nodes[run[0].start].pane == FORWARD:
                yield from (self._step(run[:period], title, depth), self._stack(run[period:], period, depth))
            else:  # a gradient is built from the last step to the first
                yield from (
                    self._stack(run[:-period], period, depth),
                    self._step(run[-period:], title, depth),
                )
        yield from items[done:]

    def _step(self, items: Sequence[Item], title: str, depth: int) -> Item:
        if len(items) == 1:
            return items[0]
        return Group(
            "step", title, items[0].start, items[-1].stop, depth, lambda _: self._arranged(items, depth)
        )

    def _stack(self, run: Sequence[Item], period: int, depth: int) -> Group:
        copies = len(run) // period

        def arrange(_: Group) -> Sequence[Item]:
            numbers = range(2, copies + 2)
            is_forward = self.graph.nodes[run[0].start].pane == FORWARD
            steps = [
                self._step(run[at * period : (at + 1) * period], f"step {number:,}", depth)
                for at, number in enumerate(numbers if is_forward else reversed(numbers))
            ]
            return self._sectioned(steps, depth, _SECTION_LENGTH)

        title = f"{copies:,} more steps"
        if period == 1:
            title = self._named_range(run) or f"{run[0].title} {TIMES}{copies:,}"
        return Group("repeats", title, run[0].start, run[-1].stop, depth, arrange, copies)

    def _sectioned(self, items: Sequence[Item], depth: int, longest: int = _LONGEST_RUN) -> Sequence[Item]:
        if len(items) > longest:
            while len(items) > _SECTION_LENGTH:
                cuts = itertools.pairwise(self._cuts(items))
                items = [self._section(items[a:b], depth) for a, b in cuts]
        return items

    def _cuts(self, items: Sequence[Item]) -> list[int]:
        """Return roughly even places to cut `items` into sections, each where the fewest tensors cross."""
        crossing = self.graph.crossings[[item.start for item in items]]
        count = -(-len(items) // _SECTION_LENGTH)
        reach = len(items) // count // 3
        offsets = np.array(sorted(range(-reach, reach + 1), key=abs))
        choices = (np.arange(1, count) * len(items) // count)[:, None] + offsets
        return [0, *choices[np.arange(count - 1), crossing[choices].argmin(1)].tolist(), len(items)]

    def _section(self, items: Sequence[Item], depth: int) -> Group:
        start, stop = items[0].start, items[-1].stop
        base = self.graph.panes[self.graph.nodes[start].pane].start
        before, through = self.graph.ops_in(base, start), self.graph.ops_in(base, stop)
        numbers = f"{self.graph.noun}s {before + 1:,} to {through:,}"
        title = numbers if through > before else f"{stop - start:,} tensors"
        return Group("section", self._named_range(items) or title, start, stop, depth, lambda _: items)

    def _named_range(self, items: Sequence[Item]) -> str | None:
        """Return a title such as `block_2 … block_9`, in the forward order, if the ends have names."""
        ends = [items[0], items[-1]]
        if ends[0].title == ends[1].title or not all(
            isinstance(end, Group) and end.kind in ("scope", "update", "step") for end in ends
        ):
            return None
        is_gradient = self.graph.nodes[items[0].start].pane not in (FORWARD, UPDATES)
        return " … ".join(end.title for end in (ends[::-1] if is_gradient else ends))


def _key(depth: int, deepest: int, node: Node) -> str | int | tuple[str, ...] | None:
    """Return the key that groups a node: its scope's name, or else the tensor that it works towards."""
    if node.variable is not None:
        return node.variable.serial
    if node.pane == UPDATES:
        return node.scope if node.role == "op" and node.tensor is not None else None
    if depth < len(node.scope) and depth < deepest:
        return node.scope[depth]
    return None if node.forward is None else node.forward.serial


def _is_one_op(run: Sequence[Node]) -> bool:
    """Return whether `run` is a single op or one op's gradient, which needs no frame around it."""
    forward = run[0].forward
    return len(run) == 1 or (forward is not None and all(node.forward is forward for node in run))
