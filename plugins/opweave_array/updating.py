"""`x.at[key]`: a copy of `x` in which the elements `x[key]` are changed.

An update takes one of three roads. Under a lone mask it is a `where`, which needs no count of the mask. Where
no place can be named twice, it reads, computes and writes. Otherwise it is a scatter that sees every repeat.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_array import combining, indexing
from opweave_array.checks import within_kind
from opweave_array.creation import ones, positions, zeros
from opweave_array.gathering import gather
from opweave_array.joining import concatenate
from opweave_array.shapes import broadcast_to, ravel, reshape

_MODES = {None: "raise", "raise": "raise", "promise_in_bounds": "raise", "clip": "clip"}
_MODES |= {"drop": "fill", "fill": "fill"}
_KERNELS = {
    "multiply": combining.multiply_rows,
    "divide": combining.divide_rows,
    "minimum": combining.minimum_rows,
    "maximum": combining.maximum_rows,
}
_FEW = 32  # times fewer updates than rows, from which sorting the updates beats a pass over all rows


def _groups(ids: Tensor) -> Tensor:
    """For each id a number below their count, which is the same for equal ids and only for those."""
    order = ow.argsort(ids)
    ordered = gather(ids, order)
    ranks = ow.cumsum(concatenate([[False], ordered[1:] != ordered[:-1]]))
    return gather.set_into(zeros(ids.shape, np.int64), ranks, order)


@ow.composite(name="index_combine")
def _combined(
    x: Tensor, values: Tensor, indices: Sequence[Tensor], *, key: tuple[Any, ...], how: str, mode: str
) -> Tensor:
    """What `np.<how>.at(x, key, values)` leaves in `x`, for a parsed key."""
    read, *args = indexing.reader(indices, key, mode)
    old, whole = read(x, *args), indexing.whole_trailing_axes(key, x.shape)
    front, width = x.shape[: x.ndim - whole], [math.prod(x.shape[-whole:])] if whole else []
    _, *marking = indexing.reader(indices, key, mode, -1)
    ids = ravel(read(positions((*front, *[1] * whole)), *marking))
    values = broadcast_to(values, old.shape)
    if not old.size:
        return x

    def rows(tensor: Tensor) -> Tensor:
        return ow.astype(reshape(tensor, (-1, *width)), ow.dtypes.computed_as(x.dtype))

    if _FEW * ow.size_hint(ids.size) > ow.size_hint(math.prod(front)):
        return ow.astype(reshape(_KERNELS[how](rows(x), ids, rows(values)), x.shape), x.dtype)
    groups = _groups(ids)
    start = gather.set_into(zeros((ids.size, *width), rows(old).dtype), rows(old), groups)
    new = gather(_KERNELS[how](start, ow.where(ids < 0, -1, groups), rows(values)), groups)
    return read.set_into(x, reshape(new, old.shape), *args)


@_combined.shape
def _(x: Tensor, _values: Tensor, _indices: Sequence[Tensor], **_attrs: Any) -> ow.Spec:
    return x.spec


@_combined.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x, values, i = rng.normal(size=(3, 2)), rng.normal(size=(3, 2)), np.array([2, 0, -1])
    expect = x * np.stack([values[1], np.ones(2), values[0] * values[2]])
    yield Sample(x, values, [i], key=(indexing.INDICES,), how="multiply", mode="raise", expect=expect)


def _default_fill(dtype: np.dtype) -> Any:
    """JAX's."""
    lowest, highest = ow.dtypes.extremes(dtype)
    return math.nan if ow.dtypes.is_inexact(dtype) else lowest or highest


@dataclass(frozen=True, eq=False)
class Places:
    """What `x.at[key]` gives. Every method returns a new tensor of the dtype of `x`, and leaves `x` as it is.

    An index out of range raises IndexError. With `mode="clip"` it is brought into range, and with
    `mode="drop"` its update is left out. JAX's `indices_are_sorted` and `unique_indices` change nothing.
    """

    x: Tensor
    key: Any

    def get(self, *, fill_value: Any = None, **options: Any) -> Tensor:
        """`x[key]`. With `mode="fill"`, an index out of range gives `fill_value`; for floats NaN."""
        fill = _default_fill(self.x.dtype) if fill_value is None else fill_value
        read, *args = self._reader(_mode(**options), fill)
        return read(self.x, *args)

    def set(self, values: Any, **options: Any) -> Tensor:
        """`x[key] = values`. Of repeated indices the last wins."""
        read_as = _mode(**options)
        if (mask := self._lone_mask(values)) is not None:
            return ow.where(mask, ow.as_tensor(values, self.x.dtype), self.x)
        read, *args = self._reader(read_as)
        return read.set_into(self.x, self._landing(values, read_as), *args)

    def add(self, values: Any, **options: Any) -> Tensor:
        """`x[key] += values`, once for each time that an index is given."""
        read_as = _mode(**options)
        within_kind(ow.as_tensor(values), self.x)
        if (mask := self._lone_mask(values)) is not None:
            return ow.where(mask, self.x + self._typed(values), self.x)
        read, *args = self._reader(read_as)
        return read.add_into(self.x, self._landing(values, read_as), *args)

    def subtract(self, values: Any, **options: Any) -> Tensor:
        """`x[key] -= values`, once for each time that an index is given."""
        return self.add(-self._typed(values), **options)

    def multiply(self, values: Any, **options: Any) -> Tensor:
        """`x[key] *= values`, once for each time that an index is given."""
        return self._combine("multiply", values, _mode(**options))

    def divide(self, values: Any, **options: Any) -> Tensor:
        """`x[key] /= values`, once for each time that an index is given."""
        if not ow.dtypes.is_inexact(self.x.dtype):
            raise TypeError(f"x.at[...].divide: quotients cannot go into {self.x.dtype}: convert x first")
        return self._combine("divide", values, _mode(**options))

    def min(self, values: Any, **options: Any) -> Tensor:
        """The least of each element and its values; NaN if one is. Ties share the gradient equally."""
        return self._combine("minimum", values, _mode(**options))

    def max(self, values: Any, **options: Any) -> Tensor:
        """The largest of each element and its values; NaN if one is. Ties share the gradient equally."""
        return self._combine("maximum", values, _mode(**options))

    def power(self, values: Any, **options: Any) -> Tensor:
        """`x[key] **= values`. The exponents of a repeated index are multiplied."""
        exponents = self._typed(values)
        if self._lone_mask(values) is None and self._may_repeat():
            products = Places(ones(self.x.shape, self.x.dtype), self.key).multiply(exponents, **options)
            exponents = Places(products, self.key).get(fill_value=1, **options)
        return self._mapped(lambda old: old**exponents, values, _mode(**options))

    def apply(self, function: Callable[[Tensor], Any], **options: Any) -> Tensor:
        """`x[key] = function(x[key])` for an elementwise function, once for each time an index is given."""
        if self._lone_mask(0) is not None or not self._may_repeat():
            return self._mapped(function, 0, _mode(**options))
        counts = Places(zeros(self.x.shape, np.int64), self.key).add(1, **options)
        counts = Places(counts, self.key).get(fill_value=0, **options)

        def step(i: Tensor, old: Tensor) -> Tensor:
            return ow.where(i < counts, self._typed(function(old)), old)

        most = ow.max(concatenate([[0], ravel(counts)]))
        return self._mapped(lambda old: ow.fori_loop(0, most, step, old), counts, _mode(**options))

    mul = multiply

    def _typed(self, values: Any) -> Tensor:
        within_kind(ow.as_tensor(values), self.x)
        return ow.as_tensor(values, self.x.dtype)

    def _reader(self, mode: str, fill: Any = 0) -> tuple[Any, ...]:
        return indexing.reader(*indexing.parsed(self.key, as_tensors=mode != "raise"), mode, fill)

    def _landing(self, values: Any, mode: str) -> Any:
        """`values` through a `where`, so that those which are dropped add no NaN to a gradient."""
        if mode != "fill" or not isinstance(values, Tensor) or not ow.dtypes.is_inexact(values.dtype):
            return values
        read, *args = self._reader(mode, False)
        return ow.where(
            ow.routing(read(ow.ones_like(self.x, bool), *args)), ow.as_tensor(values, self.x.dtype), 0
        )

    def _may_repeat(self) -> bool:
        return any(x.dtype != bool and x.shape != () for x in indexing.index_tensors(self.key))

    def _mapped(self, function: Callable[[Tensor], Any], operand: Any, mode: str) -> Tensor:
        """`x[key] = function(x[key])`, for a function that broadcasts its argument with `operand`."""
        if (mask := self._lone_mask(operand)) is not None:
            return ow.where(mask, self._typed(function(self.x)), self.x)
        read, *args = self._reader(mode, 1)
        return read.set_into(self.x, self._landing(self._typed(function(read(self.x, *args))), mode), *args)

    def _combine(self, how: str, values: Any, mode: str) -> Tensor:
        typed = self._typed(values)
        if not self._may_repeat():
            return self._mapped(lambda old: getattr(ow, how)(old, typed), typed, mode)
        tensors, key = indexing.parsed(self.key, as_tensors=mode != "raise")
        return _combined(self.x, typed, tensors, key, how, mode)

    def _lone_mask(self, values: Any) -> Tensor | None:
        """The key's mask, to broadcast against `x`, if that is all the key picks by and one value serves."""
        items = list(self.key) if isinstance(self.key, tuple) else [self.key]
        picking = [k for k, item in enumerate(items) if item is not ... and not _is_whole(item)]
        if len(picking) != 1 or not isinstance(mask := items[at := picking[0]], Tensor) or mask.dtype != bool:
            return None
        given = ow.as_tensor(values).shape
        dots = [k for k, item in enumerate(items) if item is ...]
        if None in (self.x.shape, mask.shape, given) or mask.op.kind == "constant" or len(dots) > 1:
            return None
        missing = self.x.ndim - mask.ndim - (len(items) - len(dots) - 1)
        first = at - 1 + missing if dots and dots[0] < at else at
        rest = self.x.shape[first + mask.ndim :]
        if missing < 0 or not mask.ndim or len(given) > len(rest):
            return None
        if any(n not in (1, size) for n, size in zip(given[::-1], rest[::-1], strict=False)):
            return None
        return indexing.mask_for_axes(mask, self.x.shape[first : first + mask.ndim], len(rest))


def _is_whole(item: Any) -> bool:
    return isinstance(item, slice) and all(part is None for part in (item.start, item.stop, item.step))


def _mode(*, mode: str | None = None, indices_are_sorted: bool = False, unique_indices: bool = False) -> str:
    if mode not in _MODES:
        raise ValueError(f"x.at[...]: mode must be one of {tuple(_MODES)}, not {mode!r}")
    return _MODES[mode]


@dataclass(frozen=True, eq=False)
class At:
    """What `x.at` gives."""

    x: Tensor

    def __getitem__(self, key: Any) -> Places:
        return Places(self.x, key)

    __iter__ = None  # or `__getitem__` would serve for ever


def index_set(x: Any, key: Any, values: Any) -> Tensor:
    """`x.at[key].set(values)`. Of repeated indices the last wins. Write a key as `np.s_[1:, i]`."""
    return Places(ow.as_tensor(x), key).set(values)


def index_add(x: Any, key: Any, values: Any) -> Tensor:
    """`x.at[key].add(values)`. Repeated indices add up."""
    return Places(ow.as_tensor(x), key).add(values)
