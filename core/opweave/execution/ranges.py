"""Plans that each serve a range of sizes. A function makes one when a size takes its second value."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from opweave.compiler.specialise import Specialiser
from opweave.execution.device import Arrays
from opweave.execution.feeds import named_sizes
from opweave.execution.samples import HISTORY, SAMPLES, Column, Limits, with_columns
from opweave.execution.segments import Plan, Progress, Segment, holds_sizes
from opweave.graph.bounds import at_most
from opweave.graph.dynamic import SizeNeeded, SizeTrace
from opweave.graph.tensor import Tensor

Make = Callable[[Specialiser], Plan | Segment]
MAX_RANGES = 64
_HOT, _WINDOW = 64, 256  # sizes that come that often in so many calls get a plan of their own


class _Step(NamedTuple):
    """A segment or the end of a plan, with what a call must have come to for it to run."""

    form: Hashable
    replay: Callable[[Sequence[int]], Sequence[Any] | None]
    stage: Plan | Segment


class _Range:
    def __init__(self, trace: SizeTrace) -> None:
        self.trace = trace
        self.steps: list[_Step] = []
        self._bound: dict[int, tuple[int, ...]] = {}  # by step, the sizes that it is set up for

    def accepts(self, progress: Progress) -> bool:
        """Say whether the next step serves this call, and if so set it up."""
        form, replay, stage = self.steps[progress.depth]
        if form != progress.form:
            return False
        if self._bound.get(progress.depth) != progress.sizes:
            if (numbers := replay(progress.sizes)) is None:
                return False
            self._bound.pop(progress.depth, None)
            stage.executable.resize(numbers)
            self._bound[progress.depth] = progress.sizes
        self.trace.sizes = progress.sizes
        return True

    def at_samples(self, segment: Segment, progress: Progress) -> list[Sequence[int]]:
        """Return the samples of each size that the last segment has computed from other sizes."""
        executable, found = segment.executable, progress.found[0]
        rows = [found.ravel().tolist()] * SAMPLES
        self._bound.clear()
        for sample in itertools.compress(range(SAMPLES), self.trace.live):
            executable.resize([number.values[sample] for number in executable.dynamic])
            with suppress(ArithmeticError, ValueError, IndexError):
                if (results := executable.run(())) is not None and results[0].shape == found.shape:
                    rows[sample] = results[0].ravel().tolist()
        return list(zip(*rows, strict=True))


class Ranges:
    def __init__(self, inputs: Sequence[Tensor]) -> None:
        self._inputs = inputs
        self._ranges: list[_Range] = []  # the last used first
        self._history: dict[Hashable, deque[tuple[int, ...]]] = defaultdict(lambda: deque(maxlen=HISTORY))
        # How often each size's value has been needed. Once may be chance, as when a slice is empty. Calls of
        # each magnitude are counted apart, since a loop may need it only while its tensors fit registers.
        self._needed: dict[int, Counter[Hashable]] = defaultdict(Counter)
        self._magnitude = 0  # of the call that is being planned
        self._limits = Limits()  # of the plan that is being made
        self._failures = 0  # in a row
        self._counts: Counter[Hashable] = Counter()
        self._calls = 0

    def __len__(self) -> int:
        return len(self._ranges)

    def find(self, start: Progress) -> tuple[Plan, Arrays] | None:
        """Return a plan whose range holds the call, set up for it, and its inputs."""
        for number, candidate in enumerate(self._ranges):
            progress = start
            while candidate.accepts(progress):
                stage = candidate.steps[progress.depth].stage
                if isinstance(stage, Plan):
                    if number:
                        self._ranges.insert(0, self._ranges.pop(number))
                    return stage, progress.feeds
                progress = progress.after(stage)
        return None

    def is_hot(self, start: Progress) -> bool:
        """Count a call, and say whether its sizes come often enough to deserve a plan of their own."""
        if not self._ranges or len(self._ranges[0].steps) > 1:
            return False
        self._calls += 1
        if self._calls % _WINDOW == 0:
            self._counts.clear()
        self._counts[start.sizes] += 1
        return self._counts[start.sizes] >= _HOT

    def generalise(self, start: Progress, reached: Progress, make: Make) -> tuple[Plan, Arrays] | None:
        """Make a plan for a range, if some size that the call has `reached` has had another value before."""
        self._magnitude = sum(size.bit_length() for size in start.sizes) // 2
        self._limits = Limits({name for name, count in self._needed[self._magnitude].items() if count > 1})
        while any(column.free for column in self._columns(reached, [])):
            self._failures += 1
            if self._failures > 2 and self._failures.bit_count() > 1:  # what keeps failing is tried ever less
                break
            try:
                found = self._plan(start, make)
            except _UnplannedError as failure:
                if self._learn_from(failure.__cause__):
                    self._failures -= 1
                    continue
                break
            self._failures = 0
            return found
        return None

    def _learn_from(self, error: BaseException | None) -> bool:
        """Say whether another try may do better."""
        limits = self._limits
        if isinstance(error, SizeNeeded) and not error.symbols <= limits.fixed:
            limits.fixed |= error.symbols
        elif isinstance(error, SizeNeeded) and len(error.differing) > SAMPLES // 3 and not limits.strided:
            limits.strided, limits.dropped = True, set()
        elif isinstance(error, SizeNeeded) and not error.differing <= limits.dropped:
            limits.dropped |= error.differing
            return len(limits.dropped) <= SAMPLES * 3 // 4  # else two sizes are equal only by chance
        elif isinstance(error, MemoryError) and not limits.tight:
            limits.tight = True
        else:
            return False
        return True

    def _plan(self, start: Progress, make: Make) -> tuple[Plan, Arrays]:
        made, columns, progress = _Range(SizeTrace(SAMPLES)), list[Column](), start
        last: Segment | None = None
        path = [start]
        while True:
            known = len(columns)
            if last is not None and last.graph_break.only_sizes and len(progress.sizes) > known:
                symbols = frozenset().union(*(column.symbols for column in columns))
                columns += [Column((), samples, symbols) for samples in made.at_samples(last, progress)]
            sizes = [_read(made.trace, column) for column in self._columns(progress, columns)[known:]]
            try:
                stage = make(self._specialiser(last, progress, sizes))
            except (Exception, SizeNeeded) as error:
                raise _UnplannedError from error
            made.steps.append(_Step(progress.form, made.trace.replay(stage.executable.dynamic), stage))
            accepted = made.accepts(progress)
            assert accepted, "a plan must serve the call that it was made for"
            if isinstance(stage, Plan):
                break
            path.append(progress := progress.after(last := stage))
        self.remember(*path)
        self._ranges = [made, *self._ranges[: MAX_RANGES - 1]]
        return stage, progress.feeds

    def _specialiser(self, last: Segment | None, progress: Progress, sizes: Sequence[Any]) -> Specialiser:
        if last is not None and last.graph_break.host is None:
            value = progress.found[0]
            return last.specialiser.knowing_value(
                last.graph_break, value, sizes if holds_sizes(value) else None
            )
        rest = iter(sizes)
        shapes = [tuple(itertools.islice(rest, x.ndim)) for x in (progress.found if last else progress.feeds)]
        if last is not None:
            return last.specialiser.knowing_shapes(last.graph_break, shapes)
        return Specialiser(self._inputs, shapes, named_sizes(self._inputs, shapes))

    def _columns(self, progress: Progress, columns: list[Column]) -> list[Column]:
        """Add to `columns` the sizes that they lack."""
        calls = [progress.sizes, *reversed(self._history[progress.depth, len(progress.sizes)])]
        return with_columns(columns, calls, self._limits)

    def expect(self, calls: Iterable[tuple[int, ...]]) -> None:
        """Learn the sizes of calls that another function has served."""
        for sizes in calls:
            self._history[0, len(sizes)].append(sizes)

    def remember(self, *path: Progress) -> None:
        """Learn from a call that has been planned. One whose sizes do not fit teaches nothing."""
        self._needed[self._magnitude].update(self._limits.fixed)
        self._limits = Limits()
        for progress in path:
            if progress.sizes not in (calls := self._history[progress.depth, len(progress.sizes)]):
                calls.append(progress.sizes)


class _UnplannedError(Exception):
    """No plan for a range could be made. If the fault is the call's own, an exact plan will raise it."""


def _read(trace: SizeTrace, column: Column) -> Any:
    size = trace.read(column.samples, column.symbols)
    if column.free:
        at_most(min(column.samples), size)
        at_most(size, max(column.samples))
    return size
