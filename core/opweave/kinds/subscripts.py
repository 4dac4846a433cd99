"""What the author of an index map or a contraction computes with: `x[i, 2 * j + 1]`."""

from __future__ import annotations

import functools
import numbers
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from opweave.graph import indices
from opweave.graph.indices import ALWAYS, Index, Table, nonnegative
from opweave.graph.tensor import Tensor


def index_of(value: Any) -> Index:
    return value.index if isinstance(value, Subscript) else indices.number(operator.index(value))


def _operator(function: Callable[[Index, Index], Index], swap: bool = False) -> Callable[..., Subscript]:
    def method(self: Subscript, other: Any) -> Subscript:
        pair = index_of(self), index_of(other)
        return Subscript(function(*(pair[::-1] if swap else pair)))

    return method


def _equal(a: Index, b: Index) -> Index:
    return indices.minimum(nonnegative(a - b), nonnegative(b - a))


def _condition(index: Index) -> Index:
    """What is computed from comparisons or index tensors is taken on trust: its bounds may be too wide."""
    if not index.within(2) and not any(call.kind in ("read", "nonnegative") for call in index.calls()):
        raise TypeError("&, |, ~ and choose take conditions, such as i % 2 == 1, and do not work on bits")
    return index


class Subscript:
    """A symbolic integer. Comparisons give 0 or 1, and combine with `&`, `|` and `~`."""

    __array_ufunc__ = None

    def __init__(self, index: Index) -> None:
        self.index = index

    __add__ = __radd__ = _operator(operator.add)
    __mul__ = __rmul__ = _operator(operator.mul)
    __sub__, __rsub__ = _operator(operator.sub), _operator(operator.sub, swap=True)
    minimum, maximum = _operator(indices.minimum), _operator(indices.maximum)
    __and__ = __rand__ = _operator(lambda a, b: indices.minimum(_condition(a), _condition(b)))
    __or__ = __ror__ = _operator(lambda a, b: indices.maximum(_condition(a), _condition(b)))
    __ge__ = _operator(lambda a, b: nonnegative(a - b))
    __le__ = _operator(lambda a, b: nonnegative(b - a))
    __gt__ = _operator(lambda a, b: nonnegative(a - b - 1))
    __lt__ = _operator(lambda a, b: nonnegative(b - a - 1))
    __eq__: Any = _operator(_equal)
    __ne__: Any = _operator(lambda a, b: ALWAYS - _equal(a, b))
    __hash__ = None  # type: ignore[assignment]

    def __floordiv__(self, divisor: int) -> Subscript:
        return Subscript(self.index // operator.index(divisor))

    def __mod__(self, divisor: int) -> Subscript:
        return Subscript(self.index % operator.index(divisor))

    def __neg__(self) -> Subscript:
        return self * -1

    def __invert__(self) -> Subscript:
        return Subscript(ALWAYS - _condition(self.index))

    def __abs__(self) -> Subscript:
        return Subscript(indices.maximum(self.index, self.index * -1))

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "an index has no single truth value: use condition.choose(a, b) or x[i].where(condition)"
        )

    def choose(self, if_true: Any, if_false: Any) -> Subscript:
        return Subscript(_condition(self.index)) * (Subscript(index_of(if_true)) - if_false) + if_false

    def clip(self, low: Any, high: Any) -> Subscript:
        return Subscript(indices.minimum(indices.maximum(self.index, index_of(low)), index_of(high)))

    def from_end(self, size: int) -> Subscript:
        """NumPy's reading of a negative index. One below `-size` stays as it is, to be reported."""
        return self + ((self < 0) & (self >= -size)) * size


@dataclass(frozen=True)
class Element:
    """One element of a tensor. Where `guard` is 0 it is `fill` instead."""

    operand: int
    shape: tuple[int, ...]
    index: tuple[Index, ...]
    guard: Index = ALWAYS
    fill: Any = 0

    def where(self, condition: Any, fill: Any = 0) -> Element:
        """This element where `condition` holds, and `fill` elsewhere."""
        return self._guarded([index_of(condition)], fill)

    def padded(self, fill: Any = 0) -> Element:
        """This element, or `fill` where its index is out of range."""
        return self._guarded(map(indices.inside, self.index, self.shape), fill)

    def _guarded(self, conditions: Iterable[Index], fill: Any) -> Element:
        guard = functools.reduce(indices.minimum, conditions, self.guard)
        if guard == self.guard:
            return self
        if not isinstance(fill, numbers.Number | np.generic | np.ndarray):
            raise TypeError(f"a fill must be a number, not {fill!r}")
        if self.guard != ALWAYS and not np.array_equal(np.asarray(fill), self.fill, equal_nan=True):
            raise ValueError(f"an element has one fill, but this one is given {self.fill} and {fill}")
        return replace(self, guard=guard, fill=fill)

    @property
    def only_padded(self) -> bool:
        """Whether this is a matter of strides, with a guard that says no more than that it is in range."""
        return all(i.affine for i in self.index) and self.guard == replace(self, guard=ALWAYS).padded().guard

    def with_border(self) -> tuple[Element, list[int]]:
        """The same element of a tensor that spans all of its indices, and the old one's start in that."""
        lows = [min(index.bounds[0], 0) for index in self.index]
        ends = [max(index.bounds[1] + 1, size) for index, size in zip(self.index, self.shape, strict=True)]
        index = tuple(i - low for i, low in zip(self.index, lows, strict=True))
        shape = tuple(end - low for end, low in zip(ends, lows, strict=True))
        return Element(self.operand, shape, index), [-low for low in lows]

    def __mul__(self, other: Element) -> tuple[Element, Element]:
        return self, other


class Operand:
    """A tensor as an index map or a contraction sees it: a shape, a dtype, and subscripts."""

    def __init__(self, tensor: Tensor, position: int, *, table: bool = False, shape: Any = None) -> None:
        self.shape: tuple[Any, ...] = tensor.shape if shape is None else shape
        self.dtype, self.ndim, self.size = tensor.dtype, len(self.shape), tensor.size
        self._tensor, self._position, self._table = tensor, position, table

    def viewed(self, shape: Sequence[int]) -> Operand:
        """The same elements in row-major order under another shape."""
        if np.prod(shape, dtype=object) != self.size:
            raise ValueError(f"{self.shape} cannot be viewed as {tuple(shape)}")
        return Operand(self._tensor, self._position, table=self._table, shape=tuple(shape))

    def __getitem__(self, key: Any) -> Any:
        """An `Element` of a data tensor; of an index tensor, a `Subscript` with the value read."""
        index = tuple(map(index_of, key if isinstance(key, tuple | list) else (key,)))
        if len(index) != self.ndim:
            raise IndexError(f"a tensor of shape {self.shape} takes {self.ndim} indices, not {len(index)}")
        if not self._table:
            return Element(self._position, self.shape, index)
        table = Table(self._position, self.size)
        return Subscript(indices.read(table, indices.ravel(index, self.shape)))


def ravel_index(index: Sequence[Any], shape: Sequence[int]) -> Subscript:
    """The row-major position of `index` within `shape`."""
    return Subscript(indices.ravel([index_of(i) for i in index], shape))


def subscripts(shape: Sequence[int]) -> list[Subscript]:
    return [Subscript(indices.along(axis)) for axis in indices.axes_of(shape)]
