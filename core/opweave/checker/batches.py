"""`ow.vmap` of an op against one call for each example."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence

import numpy as np

import opweave as ow
from opweave.checker import runs, values
from opweave.checker.rounding import Computation, is_float, narrowest
from opweave.kinds.regions import within

Feeds = Sequence[np.ndarray]

# How `vmap` refuses a result whose size would differ between examples.
_REFUSALS = ("the size of its result depends on values", "may not differ between steps or examples")


def check_vmap(op: ow.Op, sample: ow.Sample) -> None:
    """Map all arrays, then only the first, then all but the first."""
    single = runs.build(op, sample, 0).run()
    arrays = range(len(single.feeds))
    for mapped in dict.fromkeys(filter(None, [arrays, arrays[:1], arrays[1:]])):
        try:
            _compare(op, sample, single, mapped)
        except ValueError as error:
            if not any(words in str(error) for words in _REFUSALS):
                raise


def _compare(op: ow.Op, sample: ow.Sample, single: runs.Run, mapped: Collection[int]) -> None:
    examples = [single.feeds, *(_another_example(single, mapped, number) for number in (1, 2))]
    columns = enumerate(zip(*examples, strict=True))
    feeds = [np.stack(column) if n in mapped else column[0] for n, column in columns]
    inputs = [ow.input(f"x{n}", feed.shape, feed.dtype) for n, feed in enumerate(feeds)]
    axes = [0 if n in mapped else None for n in range(len(feeds))]
    batched = ow.compile(inputs, ow.vmap(runs.on_tensors(op, sample), axes)(*inputs))

    def looped(*arrays: np.ndarray) -> list[np.ndarray]:
        rows = [
            single.function(*(x[number, ...] if n in mapped else x for n, x in enumerate(arrays)))[0]
            for number in range(len(examples))
        ]
        return [np.stack(column) for column in zip(*rows, strict=True)]

    which = "array" + "s" * (len(mapped) > 1) + " " + ", ".join(str(n + 1) for n in mapped)
    names = [
        f"with {which} mapped, against a loop over {len(examples)} examples, result {n}"
        for n in range(len(single.values[0]))
    ]
    ways = [Computation(way, feeds) for way in (looped, batched)]
    values.check_equal(batched(*feeds), looped(*feeds), names, ways, bits=narrowest(feeds))


def _another_example(single: runs.Run, mapped: Collection[int], number: int) -> Feeds:
    """Return feeds as unlike the sample's as the op allows, for results of the same shapes."""
    # A hand-written kernel may trust the order of its integers, as it would that of offsets.
    trusting = any(node.op.kind == "general" for node in within(ow.walk(single.tensors[0])))

    def changed(x: np.ndarray, *, reordered: bool, scale: float) -> np.ndarray:
        if reordered and (is_float(x) or not trusting):
            x = np.flip(x) if number == 1 else np.roll(x, 1)
        return np.array(x * scale if is_float(x) else x, x.dtype)

    for scale, reordered in itertools.product((1 - number / 8, 1), (True, False)):
        feeds = [
            changed(x, reordered=reordered, scale=scale) if n in mapped else x
            for n, x in enumerate(single.feeds)
        ]
        try:
            results = single.function(*feeds)[0]
        except Exception:  # outside the op's domain
            continue
        if list(map(np.shape, results)) == list(map(np.shape, single.values[0])):
            return feeds
    return single.feeds
