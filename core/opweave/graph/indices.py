"""Integer expressions over loop indices: what an index map is once it has been traced.

An `Index` is a constant plus multiples of atoms, and an atom is a loop `Axis` or a `IndexCall`. There is no
remainder: `x % n` is `x - n * (x // n)`, so that a reshape and its inverse cancel by plain addition.
Conditions are indices too, with the values 0 and 1. Every constructor simplifies by value ranges.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opweave.graph.bounds import at_most, gcd, larger, smaller
from opweave.graph.dynamic import Dynamic, hint
from opweave.graph.memo import memoised

INT64 = (-(2**63), 2**63 - 1)
_NO_AXES: frozenset[Any] = frozenset()


class Axis(NamedTuple):
    """A loop index that runs from 0 to below `extent`."""

    number: int
    extent: int

    def __str__(self) -> str:
        return f"i{self.number}" if self.number >= 0 else f"t{-self.number}"  # a pass's or a device's own


class Table(NamedTuple):
    """An integer tensor that an index reads, and the range of its values."""

    source: Any  # in the graph, its position among the index tensors; in a loop, its buffer
    size: int
    bounds: tuple[int, int] = INT64


class IndexCall(NamedTuple):
    kind: str  # div, nonnegative, mul, min, max or read
    arguments: tuple[Index, ...]
    detail: Any = None  # div: the divisor; read: the Table


class Index:
    __slots__ = ("_bounds", "_hash", "_is_dynamic", "affine", "axes", "constant", "tangled", "terms")

    def __init__(self, terms: Mapping[Any, int], constant: int = 0) -> None:
        self.terms: dict[Any, int] = (
            dict(terms) if all(terms.values()) else {a: f for a, f in terms.items() if f}
        )
        self.constant = constant
        self._hash: int | None = None
        self._bounds: tuple[int, int] | None = None
        self._is_dynamic: bool | None = None
        self.affine = IndexCall not in map(type, self.terms)
        self.tangled: frozenset[Axis] = _NO_AXES  # those that stand inside a call
        self.axes: frozenset[Axis] = frozenset(self.terms)
        if not self.affine:
            calls = [atom for atom in self.terms if type(atom) is IndexCall]
            self.tangled = _NO_AXES.union(*[argument.axes for call in calls for argument in call.arguments])
            self.axes = self.axes.difference(calls) | self.tangled

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash((frozenset(self.terms.items()), self.constant))
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Index) and self.constant == other.constant and self.terms == other.terms
        )

    def __repr__(self) -> str:
        return self.text(lambda _: "table")

    def text(self, name_of: Callable[[Table], str]) -> str:
        """Return the index as people write it, with `name_of` each table that it reads."""

        def show(atom: Axis | IndexCall) -> str:
            if isinstance(atom, Axis):
                return str(atom)
            arguments = [argument.text(name_of) for argument in atom.arguments]
            if atom.kind == "read":
                return f"{name_of(atom.detail)}[{arguments[0]}]"
            return f"{atom.kind}({', '.join(arguments + [str(atom.detail)] * (atom.kind == 'div'))})"

        words = [
            {1: "", -1: "-"}.get(factor, f"{factor}*") + show(atom) for atom, factor in self.terms.items()
        ]
        return " + ".join(words + [str(self.constant)] * bool(self.constant or not words)).replace(
            "+ -", "- "
        )

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.terms, self.constant + other) if other else self
        return combination([(self, 1), (other, 1)])

    def __sub__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.terms, self.constant - other) if other else self
        return combination([(self, 1), (other, -1)])

    def __mul__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return combination([(self, other)])
        if self.terms and other.terms:
            return _call("mul", self, other)
        return self * other.constant if self.terms else other * self.constant

    def __floordiv__(self, divisor: int) -> Index:
        if divisor == 1:
            return self
        if divisor < 0:
            return self * -1 // -divisor
        whole = {atom: factor // divisor for atom, factor in self.terms.items() if factor % divisor == 0}
        rest = Index({a: f for a, f in self.terms.items() if a not in whole}, self.constant % divisor)
        if whole and not self.affine and rest.bounds == INT64 != self.bounds:  # `rest` may wrap around
            return _call("div", self, detail=divisor)
        return Index(whole, self.constant // divisor) + _divide(rest, divisor)

    def __mod__(self, divisor: int) -> Index:
        return self - self // divisor * divisor

    def stride(self, axis: Axis) -> int | None:
        """Return how far one step along `axis` moves this index; None if that varies."""
        return None if axis in self.tangled else self.terms.get(axis, 0)

    def calls(self) -> Iterator[IndexCall]:
        for atom in () if self.affine else self.terms:
            if isinstance(atom, IndexCall):
                yield atom
                for argument in atom.arguments:
                    yield from argument.calls()

    @property
    def is_dynamic(self) -> bool:
        """Whether any number in it is a dynamic size."""
        if self._is_dynamic is None:
            parts = [self, *(argument for call in self.calls() for argument in call.arguments)]
            numbers = [n for part in parts for n in (part.constant, *part.terms.values())]
            numbers += [*(axis.extent for axis in self.axes), *(call.detail for call in self.calls())]
            self._is_dynamic = Dynamic in map(type, numbers)
        return self._is_dynamic

    @property
    def bounds(self) -> tuple[int, int]:
        """The least and greatest value, or wider."""
        if self._bounds is None:
            low, high = _range_of(self.terms, self.constant, self.constant)
            if not self.affine and any(
                isinstance(atom, IndexCall) and atom.kind == "div" for atom in self.terms
            ):
                tight_low, tight_high = _range_through_divisions(self)
                low, high = larger(low, tight_low), smaller(high, tight_high)
            self._bounds = (
                (low, high) if at_most(INT64[0], low) and at_most(high, INT64[1]) else INT64
            )  # it may wrap around
        return self._bounds

    def distinct(self, axes: Iterable[Axis]) -> bool:
        """Say whether this index is sure to differ between any two points of `axes`."""
        return self._distinct(*axes)

    @memoised
    def _distinct(self, *axes: Axis) -> bool:
        reach = 0
        steps = [(abs(self.stride(axis) or 0), axis.extent) for axis in axes if axis.extent not in (0, 1)]
        for stride, extent in sorted(steps, key=lambda step: hint(step[0])):
            if not at_most(reach + 1, stride):
                return False
            reach += stride * (extent - 1)
        return self.affine

    def within(self, size: int) -> bool:
        return at_most(0, self.bounds[0]) and at_most(self.bounds[1] + 1, size)

    def substitute(
        self, axes: Mapping[Axis, Index], reading: Callable[[Table, Index], Index] | None = None
    ) -> Index:
        """Return this index with some axes replaced, and maybe each read by `reading(table, offset)`."""
        if reading is None and self.axes.isdisjoint(axes):
            return self

        if self.affine:
            kept = Index(
                {axis: factor for axis, factor in self.terms.items() if axis not in axes}, self.constant
            )
            return combination([(kept, 1), *((axes[a], f) for a, f in self.terms.items() if a in axes)])

        def replace(atom: Axis | IndexCall) -> Index:
            if isinstance(atom, Axis):
                return axes[atom] if atom in axes else Index({atom: 1})
            arguments = [argument.substitute(axes, reading) for argument in atom.arguments]
            if atom.kind == "div":
                return arguments[0] // atom.detail
            if atom.kind == "read":
                return (reading or read)(atom.detail, arguments[0])
            return _CONSTRUCTORS[atom.kind](*arguments)

        return combination([(replace(atom), factor) for atom, factor in self.terms.items()], self.constant)


def number(value: int) -> Index:
    return Index({}, value)


ZERO = NEVER = number(0)
ALWAYS = number(1)


def combination(parts: Iterable[tuple[Index, int]], constant: int = 0) -> Index:
    terms: dict[Any, int] = {}
    for index, scale in parts:
        constant += index.constant * scale
        for atom, factor in index.terms.items():
            terms[atom] = terms.get(atom, 0) + factor * scale
    return Index(terms, constant)


@functools.lru_cache(maxsize=1024)
def along(axis: Axis) -> Index:
    return ZERO if axis.extent == 1 else Index({axis: 1})


def axes_of(shape: Iterable[int]) -> tuple[Axis, ...]:
    return _axes_of(*shape)


@memoised
def _axes_of(*shape: int) -> tuple[Axis, ...]:
    return tuple(Axis(position, extent) for position, extent in enumerate(shape))


def ravel(indices: Sequence[Index], shape: Sequence[int]) -> Index:
    """Return the row-major offset of an element."""
    return combination((index, math.prod(shape[axis + 1 :])) for axis, index in enumerate(indices))


def offset_along(axes: Sequence[Axis]) -> Index:
    """Return the row-major offset of the point that loops over `axes` have reached."""
    return _offset_along(*axes)


@memoised
def _offset_along(*axes: Axis) -> Index:
    return ravel([along(axis) for axis in axes], [axis.extent for axis in axes])


def unravel(offset: Index, shape: Sequence[int]) -> list[Index]:
    """Return the element at a row-major offset, which must lie within `shape`."""
    return list(_unravel(offset, tuple(shape)))


@memoised
def _unravel(offset: Index, shape: tuple[int, ...]) -> list[Index]:
    indices, outer = [], ZERO
    for axis, extent in enumerate(shape):
        inner = outer if extent == 1 else offset // math.prod(shape[axis + 1 :])
        indices.append(inner - outer * extent)
        outer = inner
    return indices


def nonnegative(index: Index) -> Index:
    low, high = index.bounds
    return ALWAYS if at_most(0, low) else NEVER if at_most(high, -1) else _call("nonnegative", index)


def inside(index: Index, size: int) -> Index:
    # The two tests stay apart from any addition to `index`, which could wrap around.
    return minimum(nonnegative(index), nonnegative(number(size - 1) - index))


def minimum(a: Index, b: Index) -> Index:
    """Return the smaller index. Of two conditions, that is their `and`."""
    return a if _at_most(a, b) else b if _at_most(b, a) else _call("min", a, b)


def maximum(a: Index, b: Index) -> Index:
    """Return the larger index. Of two conditions, that is their `or`."""
    return b if _at_most(a, b) else a if _at_most(b, a) else _call("max", a, b)


def read(table: Table, offset: Index) -> Index:
    """Return an element of an integer tensor.

    The offset is clamped, so the read is safe wherever it stands.
    """
    if not offset.within(table.size):
        offset = minimum(maximum(offset, ZERO), number(table.size - 1))
    return Index({IndexCall("read", (offset,), table): 1})


_CONSTRUCTORS: dict[str, Callable[..., Index]] = {
    "nonnegative": nonnegative,
    "mul": Index.__mul__,
    "min": minimum,
    "max": maximum,
}


def _call(kind: str, *arguments: Index, detail: Any = None) -> Index:
    return Index({IndexCall(kind, arguments, detail): 1})


def _at_most(a: Index, b: Index) -> bool:
    return a == b or at_most(a.bounds[1], b.bounds[0])


def _divide(index: Index, divisor: int) -> Index:
    """Return `index // divisor`, where no term of `index` is a multiple of the divisor."""
    low, high = index.bounds
    if low // divisor == high // divisor:
        return number(low // divisor)
    # (g*a + b) // (g*n) is a // n where 0 <= b < g
    for common in sorted(
        {gcd(factor, divisor) for factor in index.terms.values()} - {1}, key=hint, reverse=True
    ):
        coarse = {atom: factor // common for atom, factor in index.terms.items() if factor % common == 0}
        quotient = Index(coarse, index.constant // common)
        if (index - quotient * common).within(common):
            return quotient // (divisor // common)
    return _call("div", index, detail=divisor)


def _atom_bounds(atom: Axis | IndexCall) -> tuple[int, int]:
    if isinstance(atom, Axis):
        return 0, atom.extent and atom.extent - 1
    if atom.kind == "read":
        return atom.detail.bounds
    if atom.kind == "nonnegative":
        return 0, 1
    a, b = atom.arguments[0].bounds, atom.arguments[-1].bounds
    if atom.kind == "div":
        return a[0] // atom.detail, a[1] // atom.detail
    if atom.kind == "mul":
        corners = [x * y for x in a for y in b]
        return functools.reduce(smaller, corners), functools.reduce(larger, corners)
    pick = smaller if atom.kind == "min" else larger
    return pick(a[0], b[0]), pick(a[1], b[1])


def _range_of(terms: Mapping[Any, Any], low: Any, high: Any) -> tuple[Any, Any]:
    for atom, factor in terms.items():
        least, most = _atom_bounds(atom)
        if type(factor) is Dynamic and not at_most(0, factor):
            low, high = (
                low + smaller(factor * least, factor * most),
                high + larger(factor * least, factor * most),
            )
        elif factor >= 0:
            low, high = low + factor * least, high + factor * most
        else:
            low, high = low + factor * most, high + factor * least
    return low, high


def _range_through_divisions(index: Index) -> tuple[int, int]:
    """Return bounds that write `x // n` as `(x - r) / n` with 0 <= r < n, which makes remainders tight."""
    # All is counted in parts of one common denominator.
    unit = 1
    for divisor in dict.fromkeys(a.detail for a in index.terms if type(a) is IndexCall and a.kind == "div"):
        unit = unit * divisor // gcd(unit, divisor)
    terms: dict[Any, int] = defaultdict(int)
    low = high = index.constant * unit
    for atom, factor in index.terms.items():
        if isinstance(atom, Axis) or atom.kind != "div":
            terms[atom] += factor * unit
            continue
        (dividend,), scale = atom.arguments, factor * (unit // atom.detail)
        for inner, inner_factor in dividend.terms.items():
            terms[inner] += scale * inner_factor
        ends = scale * dividend.constant, scale * (dividend.constant - atom.detail + 1)
        low, high = low + smaller(*ends), high + larger(*ends)
    low, high = _range_of(terms, low, high)
    return -(-low // unit), high // unit


def _arguments_of(index: Index, kind: str) -> tuple[Index, ...]:
    """If `index` is one call of that kind and no more."""
    atom = next(iter(index.terms), None)
    if isinstance(atom, IndexCall) and atom.kind == kind and index == Index({atom: 1}):
        return atom.arguments
    return ()


def conjuncts(condition: Index) -> list[Index]:
    """Return the conditions whose `and` this is."""
    if both := _arguments_of(condition, "min"):
        return [*conjuncts(both[0]), *conjuncts(both[1])]
    return [] if condition == ALWAYS else [condition]


def sign_tested(condition: Index) -> Index | None:
    """Return the index that `condition` only tests for its sign, unless that index may wrap around."""
    return next((index for index in _arguments_of(condition, "nonnegative") if index.bounds != INT64), None)


class Bounded(NamedTuple):
    """A sum of terms that a guard keeps from `low` to `high`, and that an index holds `scale` times."""

    part: Index
    scale: int
    low: int
    high: int


def bounded_parts(index: Index, guard: Index) -> tuple[list[Bounded], Index]:
    """Return the parts of `index` whose sign `guard` tests, and the rest of it."""
    ranges: dict[Index, tuple[int, int]] = {}
    for tested in (index for part in conjuncts(guard) for index in _arguments_of(part, "nonnegative")):
        sign = 1 if hint(tested.terms[min(tested.terms, key=hash)]) > 0 else -1
        part = Index(tested.terms) * sign
        low, high = ranges.get(part, part.bounds)
        ranges[part] = (
            (larger(low, -tested.constant), high) if sign > 0 else (low, smaller(high, tested.constant))
        )
    found = []
    for part, ends in ranges.items():
        atom, factor = next(iter(part.terms.items()))
        scale = index.terms.get(atom, 0) // factor
        if scale and all(index.terms.get(a, 0) == f * scale for a, f in part.terms.items()):
            index -= part * scale
            found.append(Bounded(part, scale, *ends))
    return found, index


def bounds_where(index: Index, guard: Index) -> tuple[int, int]:
    """Return the bounds of `index` at the points where `guard` holds, or wider."""
    parts, rest = bounded_parts(index, guard)
    least, most = rest.bounds
    for _, scale, low, high in parts:
        least, most = least + smaller(low * scale, high * scale), most + larger(low * scale, high * scale)
    return least, most


_IN_NUMPY: Mapping[str, Any] = {
    "mul": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "nonnegative": lambda x: (np.asarray(x) >= 0).astype(np.int64),
}


def grid(axes: Sequence[Axis]) -> dict[Axis, np.ndarray]:
    """Return the indices of each axis, as arrays that broadcast to one dimension for each."""
    return dict(zip(axes, np.ix_(*(np.arange(axis.extent) for axis in axes)), strict=True))


def evaluated(
    index: Index, points: Mapping[Axis, np.ndarray], read: Callable[[Table, np.ndarray], Any] | None = None
) -> Any:
    """Return the value of `index` at these points. `read(table, offsets)` reads an index tensor."""
    total: Any = np.int64(index.constant)
    for atom, factor in index.terms.items():
        if isinstance(atom, Axis):
            term = points[atom]
        else:
            arguments = [evaluated(argument, points, read) for argument in atom.arguments]
            if atom.kind == "read":
                assert read is not None
                term = read(atom.detail, arguments[0])
            else:
                term = arguments[0] // atom.detail if atom.kind == "div" else _IN_NUMPY[atom.kind](*arguments)
        total = total + factor * term
    return total
