"""Runs a compiled function over a data set, batch by batch."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave_train import arguments
from opweave_train.datasets import as_data_set
from opweave_train.layer import Layer
from opweave_train.progress import Bar

_SHUFFLING = "shuffling"  # among a function's extras
_FOLD_EVERY = 256  # batches whose results are kept until they are added up
_ONE_RESULT = ow.tree_flatten(0)[1]


def batches(
    *arrays: Any, batch_size: int, shuffle: bool | np.random.Generator = False, drop_remainder: bool = False
) -> Iterator[tuple[np.ndarray, ...]]:
    """The same rows of each array, `batch_size` at a time. `shuffle=True` draws from `ow.host_rng()`."""
    data, batch_size = as_data_set(*arrays), arguments.count("batches", "batch_size", batch_size)
    starts = _starts(len(data[0]), batch_size, drop_remainder)
    if not shuffle:
        return (tuple([array[start : start + batch_size] for array in data]) for start in starts)
    order = (shuffle if isinstance(shuffle, np.random.Generator) else ow.host_rng()).permutation(len(data[0]))
    # `take` is faster than indexing, but would copy a whole array that is not contiguous.
    pick = [array.take if array.flags.c_contiguous else lambda rows, _, a=array: a[rows] for array in data]
    return (tuple([take(order[start : start + batch_size], 0) for take in pick]) for start in starts)


def fit(
    step: Callable[..., Any],
    *arrays: Any,
    epochs: int = 1,
    batch_size: int = 32,
    shuffle: bool | np.random.Generator = True,
    drop_remainder: bool = False,
    progress: bool = True,
    after_epoch: Callable[[int, Any], Any] | None = None,
) -> list[Any]:
    """Call `step` on every batch, `epochs` times over. Gives each epoch's mean results, nested as they are.

    `after_epoch(number, means)` may stop the training by returning True. The order of the batches is part
    of a compiled function's state, so a saved and loaded one goes on as it would have.
    """
    _refuse_layer("fit", step)
    data, batch_size = as_data_set(*arrays), arguments.count("fit", "batch_size", batch_size)
    count = len(_starts(len(data[0]), batch_size, drop_remainder))
    if not count:
        raise ValueError(f"fit: {len(data[0])} rows make no batch of {batch_size}")
    if not isinstance(epochs, int | np.integer) or epochs < 0:
        raise ValueError(f"fit: epochs must be a whole number, not {epochs!r}")
    _require_fitting_batches(step, len(data[0]), batch_size, drop_remainder)
    history: list[Any] = []
    with Bar(epochs, count, shown=progress) as bar:
        for epoch in range(1, epochs + 1):
            means = _Means()
            order = shuffle if isinstance(shuffle, np.random.Generator) else shuffle and _next_order(step)
            for number, batch in enumerate(
                batches(*data, batch_size=batch_size, shuffle=order, drop_remainder=drop_remainder)
            ):
                means.add(step(*batch), len(batch[0]))
                if time.monotonic() > bar.due:
                    bar.show(epoch, number + 1, means.named())
            history.append(means.nested())
            if epoch == epochs or time.monotonic() > bar.due:
                bar.show(epoch, count, means.named())
            if after_epoch is not None and _is_true(after_epoch(epoch, history[-1])):
                bar.show(epoch, count, means.named())
                break
    return history


def predict(function: Callable[..., Any], *arrays: Any, batch_size: int = 256) -> Any:
    """The results of `function` on all batches, joined along their first axis."""
    _refuse_layer("predict", function)
    data = as_data_set(*arrays)
    found = [
        ow.tree_flatten(function(*batch))
        for batch in list(batches(*data, batch_size=batch_size)) or [tuple(data)]
    ]
    if any(np.ndim(leaf) == 0 for leaf in found[0][0]):
        raise ValueError(
            "predict: each result needs one row for each example; `fit` gives means over batches"
        )
    return found[0][1].fill(map(np.concatenate, zip(*(leaves for leaves, _ in found), strict=True)))


class _Means:
    """Of every element of each result so far, with batches weighted by their rows."""

    def __init__(self) -> None:
        self._waiting: list[Any] = []
        self._weights: list[int] = []
        self._totals: Any = 0.0
        self._rows = 0
        self._nesting: Any = None

    def add(self, results: Any, rows: int) -> None:
        if type(results) is not np.ndarray or results.ndim:
            leaves, nesting = ow.tree_flatten(results)
            results = [
                leaf if not np.ndim(leaf) else np.mean(leaf) if np.size(leaf) else math.nan for leaf in leaves
            ]
        else:
            nesting = _ONE_RESULT
        if self._nesting not in (None, nesting):
            raise ValueError(
                f"fit: every step must give the same results in the same order, but one gave "
                f"{self._nesting.paths()} and another {nesting.paths()}"
            )
        self._nesting = nesting
        self._waiting.append(results)
        self._weights.append(rows)
        if len(self._weights) == _FOLD_EVERY:
            self._fold()

    def _fold(self) -> np.ndarray:
        if self._weights:
            values = np.array(self._waiting).reshape(len(self._weights), np.size(self._waiting[0]))
            with np.errstate(invalid="ignore"):
                self._totals += (np.array(self._weights, float)[:, None] * values).sum(0)
            self._rows += sum(self._weights)
            self._waiting, self._weights = [], []
        return self._totals / self._rows

    def nested(self) -> Any:
        return self._nesting.fill(self._fold().tolist())

    def named(self) -> dict[tuple[Any, ...], float]:
        return dict(zip(self._nesting.paths(), self._fold().tolist(), strict=True))


def _refuse_layer(name: str, function: Any) -> None:
    if isinstance(function, Layer):
        raise TypeError(f"{name}: a layer only builds a graph; give the function that ow.compile makes of it")


def _starts(rows: int, batch_size: int, drop_remainder: bool) -> range:
    return range(0, rows - (rows % batch_size if drop_remainder else 0), batch_size)


def _require_fitting_batches(step: Any, rows: int, batch_size: int, drop_remainder: bool) -> None:
    """Before any step is taken, rather than at the end of the first epoch."""
    first = step.inputs[0] if isinstance(step, ow.Function) and step.inputs else None
    fixed = first is not None and first.shape and first.shape[0] == batch_size
    if fixed and rows % batch_size and not drop_remainder:
        raise ValueError(
            f"fit: the function takes exactly {batch_size} rows, but the last batch has {rows % batch_size}: "
            'pass drop_remainder=True, or give the input a size such as "batch"'
        )


def _next_order(step: Any) -> np.random.Generator:
    if not isinstance(step, ow.Function):
        return ow.host_rng()
    if _SHUFFLING not in step.extras:
        step.extras[_SHUFFLING] = ow.RandomStream()
    state = step.extras[_SHUFFLING].numpy()
    step.extras[_SHUFFLING].assign(state + np.array([0, 1], np.uint64))
    return np.random.default_rng(state)


def _is_true(answer: Any) -> bool:
    """A callback may well return something else, such as an accuracy."""
    return isinstance(answer, bool | np.bool_) and bool(answer)
