"""The language that index maps and contractions are written in: `x[i, 2 * j + 1].padded(0)`.

`Subscript`, `Element` and `Operand` are its syntax. An `IndexAlgebra` says what the operations build: the
engine's builds `Index` expressions, and an exporter's builds nodes of its own format.
"""

from __future__ import annotations

import functools
import math
import numbers
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import numpy as np

from opweave.graph import indices
from opweave.graph.bounds import larger, smaller
from opweave.graph.dynamic import is_dynamic
from opweave.graph.indices import ALWAYS, Index, Table, nonnegative
from opweave.graph.tensor import Tensor

Relation = Callable[[Any, Any], Any]  # a comparison from `operator`


class IndexAlgebra(ABC):
    """The operations of the index language on one representation of indices, which has `+ - * // %`."""

    unguarded: Any  # the `guard` of an element that is always read

    @abstractmethod
    def number(self, value: Any) -> Any:
        """Return the index for an integer or a size."""

    @abstractmethod
    def compare(self, relation: Relation, a: Any, b: Any) -> Any:
        """Return an index that is 1 where `relation(a, b)` holds, and 0 elsewhere."""

    @abstractmethod
    def minimum(self, a: Any, b: Any) -> Any:
        """Return the smaller of two indices."""

    @abstractmethod
    def maximum(self, a: Any, b: Any) -> Any:
        """Return the larger of two indices."""

    @abstractmethod
    def select(self, condition: Any, if_true: Any, if_false: Any) -> Any:
        """Return `if_true` where `condition` is 1, and `if_false` where it is 0."""

    @abstractmethod
    def inside(self, index: Any, size: Any) -> Any:
        """Return the condition `0 <= index < size`, in a form that `guarded` takes."""

    @abstractmethod
    def read(self, element: Element) -> Any:
        """Return the value of an index tensor's element, as an index."""

    @abstractmethod
    def guarded(self, element: Element, conditions: Iterable[Any], fill: Any) -> Element:
        """Return `element` with a `guard` that gives `fill` where any of `conditions` is 0."""

    def divisor(self, value: Any) -> Any:
        """Return what stands to the right of `//` and `%` for an integer or a size."""
        return self.number(value)

    def ravel(self, index: Sequence[Any], shape: Sequence[Any]) -> Any:
        """Return the row-major position of `index` within `shape`."""
        position = self.number(0)
        for i, size in zip(index, shape, strict=True):
            position = position * self.number(size) + i
        return position

    def condition(self, index: Any) -> Any:
        """Return `index`, which is used as a condition. An algebra that can tell that it is none raises."""
        return index

    def can_view(self, size: Any, shape: Sequence[Any]) -> bool:
        """Return whether `size` elements may fill `shape`, for all that this algebra can tell."""
        return True


def _as_integer(value: Any) -> int:
    return value if is_dynamic(value) and isinstance(value, int) else operator.index(value)


def _equal(a: Index, b: Index) -> Index:
    return indices.minimum(nonnegative(a - b), nonnegative(b - a))


_COMPARISONS: dict[Relation, Callable[[Index, Index], Index]] = {
    operator.ge: lambda a, b: nonnegative(a - b),
    operator.le: lambda a, b: nonnegative(b - a),
    operator.gt: lambda a, b: nonnegative(a - b - 1),
    operator.lt: lambda a, b: nonnegative(b - a - 1),
    operator.eq: _equal,
    operator.ne: lambda a, b: ALWAYS - _equal(a, b),
}


class _Symbolic(IndexAlgebra):
    """The engine's algebra, which builds `Index` expressions once all sizes are known."""

    unguarded = ALWAYS

    def number(self, value: Any) -> Index:
        return indices.number(_as_integer(value))

    def compare(self, relation: Relation, a: Index, b: Index) -> Index:
        return _COMPARISONS[relation](a, b)

    def minimum(self, a: Index, b: Index) -> Index:
        return indices.minimum(a, b)

    def maximum(self, a: Index, b: Index) -> Index:
        return indices.maximum(a, b)

    def select(self, condition: Index, if_true: Index, if_false: Index) -> Index:
        return condition * (if_true - if_false) + if_false

    def inside(self, index: Index, size: int) -> Index:
        return indices.inside(index, size)

    def read(self, element: Element) -> Index:
        table = Table(element.operand, math.prod(element.shape))
        return indices.read(table, indices.ravel(element.index, element.shape))

    def guarded(self, element: Element, conditions: Iterable[Index], fill: Any) -> Element:
        guard = functools.reduce(indices.minimum, conditions, element.guard)
        if guard == element.guard:
            return element
        if not isinstance(fill, numbers.Number | np.generic | np.ndarray):
            raise TypeError(f"a fill must be a number, not {fill!r}")
        if element.guard != ALWAYS and not np.array_equal(np.asarray(fill), element.fill, equal_nan=True):
            raise ValueError(f"an element has one fill, but this one is given {element.fill} and {fill}")
        return replace(element, guard=guard, fill=fill)

    def divisor(self, value: Any) -> int:
        return _as_integer(value)

    def ravel(self, index: Sequence[Index], shape: Sequence[int]) -> Index:
        return indices.ravel(index, shape)

    def condition(self, index: Index) -> Index:
        # An index computed from comparisons or index tensors is trusted, since its bounds may be too wide.
        if not index.within(2) and not any(call.kind in ("read", "nonnegative") for call in index.calls()):
            raise TypeError("&, |, ~ and choose take conditions, such as i % 2 == 1, and do not work on bits")
        return index

    def can_view(self, size: Any, shape: Sequence[Any]) -> bool:
        return math.prod(shape) == size


_SYMBOLIC = _Symbolic()


def _index_of(value: Any, algebra: IndexAlgebra) -> Any:
    if not isinstance(value, Subscript):
        return algebra.number(value)
    if value.algebra is not algebra:
        raise TypeError("a subscript that was made elsewhere cannot be used here")
    return value.index


def _operator(function: Callable[[IndexAlgebra, Any, Any], Any]) -> Callable[..., Subscript]:
    def method(self: Subscript, other: Any) -> Subscript:
        algebra = self.algebra
        return Subscript(function(algebra, self.index, _index_of(other, algebra)), algebra)

    return method


def _comparison(relation: Relation) -> Callable[..., Subscript]:
    return _operator(lambda algebra, a, b: algebra.compare(relation, a, b))


class Subscript:
    """A symbolic integer. Comparisons give 0 or 1, and combine with `&`, `|` and `~`."""

    __array_ufunc__ = None

    def __init__(self, index: Any, algebra: IndexAlgebra = _SYMBOLIC) -> None:
        self.index, self.algebra = index, algebra

    __add__ = __radd__ = _operator(lambda _, a, b: a + b)
    __mul__ = __rmul__ = _operator(lambda _, a, b: a * b)
    __sub__, __rsub__ = _operator(lambda _, a, b: a - b), _operator(lambda _, a, b: b - a)
    minimum = _operator(lambda algebra, a, b: algebra.minimum(a, b))
    maximum = _operator(lambda algebra, a, b: algebra.maximum(a, b))
    __and__ = __rand__ = _operator(lambda algebra, *pair: algebra.minimum(*map(algebra.condition, pair)))
    __or__ = __ror__ = _operator(lambda algebra, *pair: algebra.maximum(*map(algebra.condition, pair)))
    __ge__, __le__ = _comparison(operator.ge), _comparison(operator.le)
    __gt__, __lt__ = _comparison(operator.gt), _comparison(operator.lt)
    __eq__: Any = _comparison(operator.eq)
    __ne__: Any = _comparison(operator.ne)
    __hash__ = None  # type: ignore[assignment]

    def __floordiv__(self, divisor: int) -> Subscript:
        return Subscript(self.index // self.algebra.divisor(divisor), self.algebra)

    def __mod__(self, divisor: int) -> Subscript:
        return Subscript(self.index % self.algebra.divisor(divisor), self.algebra)

    def __neg__(self) -> Subscript:
        return self * -1

    def __invert__(self) -> Subscript:
        return 1 - Subscript(self.algebra.condition(self.index), self.algebra)

    def __abs__(self) -> Subscript:
        return self.maximum(-self)

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "an index has no single truth value: use condition.choose(a, b) or x[i].where(condition)"
        )

    def choose(self, if_true: Any, if_false: Any) -> Subscript:
        algebra, condition = self.algebra, self.algebra.condition(self.index)
        branches = _index_of(if_true, algebra), _index_of(if_false, algebra)
        return Subscript(algebra.select(condition, *branches), algebra)

    def clip(self, low: Any, high: Any) -> Subscript:
        return self.maximum(low).minimum(high)

    def from_end(self, size: int) -> Subscript:
        """Count a negative index from the end, as NumPy does. One below `-size` stays, to be reported."""
        return self + ((self < 0) & (self >= -size)) * size


@dataclass(frozen=True)
class Element:
    """One element of a tensor. Where `guard` is 0 it is `fill` instead."""

    operand: int
    shape: tuple[int, ...]
    index: tuple[Index, ...]
    guard: Index = ALWAYS
    fill: Any = 0
    algebra: IndexAlgebra = field(default=_SYMBOLIC, repr=False)

    def where(self, condition: Any, fill: Any = 0) -> Element:
        """Return this element where `condition` holds, and `fill` elsewhere."""
        return self.algebra.guarded(self, [_index_of(condition, self.algebra)], fill)

    def padded(self, fill: Any = 0) -> Element:
        """Return this element, or `fill` where its index is out of range."""
        return self.algebra.guarded(self, map(self.algebra.inside, self.index, self.shape), fill)

    @property
    def only_padded(self) -> bool:
        """Whether the element's indices are affine, and its guard only checks that they are in range."""
        return all(i.affine for i in self.index) and self.guard == replace(self, guard=ALWAYS).padded().guard

    def with_border(self) -> tuple[Element, list[int]]:
        """Return this element in a tensor padded to hold all its indices, and each axis's front padding."""
        lows = [smaller(index.bounds[0], 0) for index in self.index]
        ends = [larger(index.bounds[1] + 1, size) for index, size in zip(self.index, self.shape, strict=True)]
        index = tuple(i - low for i, low in zip(self.index, lows, strict=True))
        shape = tuple(end - low for end, low in zip(ends, lows, strict=True))
        return Element(self.operand, shape, index), [-low for low in lows]

    def __mul__(self, other: Element) -> tuple[Element, Element]:
        return self, other


class Operand:
    """A tensor as an index map or a contraction sees it: a shape, a dtype, and subscripts."""

    def __init__(
        self,
        tensor: Tensor,
        position: int,
        *,
        table: bool = False,
        shape: Any = None,
        algebra: IndexAlgebra = _SYMBOLIC,
    ) -> None:
        self.shape: tuple[Any, ...] = tensor.shape if shape is None else shape
        self.dtype, self.ndim, self.size = tensor.dtype, len(self.shape), tensor.size
        self._tensor, self._position, self._table, self._algebra = tensor, position, table, algebra

    def viewed(self, shape: Sequence[int]) -> Operand:
        """Return the same elements in row-major order under another shape."""
        if not self._algebra.can_view(self.size, shape):
            raise ValueError(f"{self.shape} cannot be viewed as {tuple(shape)}")
        return Operand(
            self._tensor, self._position, table=self._table, shape=tuple(shape), algebra=self._algebra
        )

    def __getitem__(self, key: Any) -> Any:
        """Return an `Element` of a data tensor, or a `Subscript` with the value of an index tensor."""
        algebra = self._algebra
        index = tuple(_index_of(i, algebra) for i in (key if isinstance(key, tuple | list) else (key,)))
        if len(index) != self.ndim:
            raise IndexError(f"a tensor of shape {self.shape} takes {self.ndim} indices, not {len(index)}")
        element = Element(self._position, self.shape, index, algebra.unguarded, algebra=algebra)
        return Subscript(algebra.read(element), algebra) if self._table else element


def ravel_index(index: Sequence[Any], shape: Sequence[int]) -> Subscript:
    """Return the row-major position of `index` within `shape`."""
    algebra = next((i.algebra for i in index if isinstance(i, Subscript)), _SYMBOLIC)
    return Subscript(algebra.ravel([_index_of(i, algebra) for i in index], shape), algebra)


def subscripts(shape: Sequence[int]) -> list[Subscript]:
    return [Subscript(indices.along(axis)) for axis in indices.axes_of(shape)]
