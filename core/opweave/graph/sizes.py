"""Sizes that are not known until a graph is fed: `batch`, `batch * 4`, `(height + 1) // 2`.

A `Size` is a polynomial over unknowns, so that equal sizes compare equal however they were reached.
Arithmetic whose result is known gives a plain int.
"""

from __future__ import annotations

import math
import operator
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, TypeVar

import numpy as np

from opweave.errors import ShapeError, UnknownSizeError
from opweave.graph.dynamic import Dynamic, call_on_sizes, hint
from opweave.graph.source_info import is_ours

if TYPE_CHECKING:
    from opweave.graph.tensor import Tensor


@dataclass(frozen=True)
class Named:
    """A size named in an input's shape."""

    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Measured:
    """The length of one axis of a tensor."""

    tensor: Tensor
    axis: int

    def __str__(self) -> str:
        return "?"


@dataclass(frozen=True, eq=False)
class Computed:
    """One element of an integer tensor, or with `position` None all of them, as nested tuples."""

    tensor: Tensor
    position: int | None

    def __str__(self) -> str:
        return "?"


Unknown: TypeAlias = Named | Measured | Computed
Lookup: TypeAlias = Callable[[Unknown], Any]


@dataclass(frozen=True)
class Formula:
    """A function of sizes that is no polynomial. `pattern` prints it."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    pattern: str

    def __hash__(self) -> int:
        """A dynamic size is left out, since its hash would need its value."""
        return hash((self.function, *[x for x in self.arguments if type(x) is not Dynamic]))

    def __str__(self) -> str:
        return self.pattern.format(
            *(f"({text})" if " " in text else text for text in map(str, self.arguments))
        )


_Monomial: TypeAlias = frozenset[tuple[Unknown | Formula, int]]
_ONE: _Monomial = frozenset()
_INTEGERS = (int, np.integer)
_PLAIN = frozenset({int, str, bool, float, type(None)})
# While code that expects plain sizes runs on named ones: the pairs for which its `==` has been false.
taken_to_differ: ContextVar[list[tuple[Any, Any]] | None] = ContextVar("taken_to_differ", default=None)


# The functions that a saved file may name.
SIZE_FUNCTIONS: dict[Callable[..., Any], str] = {}
Function = TypeVar("Function", bound=Callable[..., Any])


def size_function(function: Function) -> Function:
    """Lets `ow.save` name a function that is given to `size_from`. A file may then call it on any numbers."""
    SIZE_FUNCTIONS[function] = function.__name__.lstrip("_")
    return function


@size_function
def _power(base: float, exponent: float) -> Any:
    return float(base) ** exponent


for _function in (
    abs,
    max,
    min,
    operator.add,
    operator.sub,
    operator.mul,
    operator.truediv,
    operator.floordiv,
):
    size_function(_function)


def _real(function: Callable[[Any, Any], Any], sign: str, swap: bool = False) -> Callable[..., Any]:
    def method(self: Symbolic, other: Any) -> Any:
        if not isinstance(other, int | float | np.number | Symbolic):
            return NotImplemented
        return Real(Formula(function, (other, self) if swap else (self, other), f"{{}} {sign} {{}}"))

    return method


class Symbolic:
    """A Python number whose value has to wait. Beside a tensor it acts as that number would."""

    __array_ufunc__ = None
    __add__, __radd__ = _real(operator.add, "+"), _real(operator.add, "+", swap=True)
    __sub__, __rsub__ = _real(operator.sub, "-"), _real(operator.sub, "-", swap=True)
    __mul__, __rmul__ = _real(operator.mul, "*"), _real(operator.mul, "*", swap=True)
    __truediv__, __rtruediv__ = _real(operator.truediv, "/"), _real(operator.truediv, "/", swap=True)
    __pow__, __rpow__ = _real(_power, "**"), _real(_power, "**", swap=True)

    def __neg__(self) -> Any:
        return self * -1

    def _undecided(self, *_: Any) -> NoReturn:
        raise UnknownSizeError(
            f"the size {self} is not known until the graph is fed; ow.constant(size) is its value as a tensor"
        )

    __bool__ = __index__ = __float__ = __lt__ = __le__ = __gt__ = __ge__ = _undecided


class Real(Symbolic):
    """A float computed from sizes, such as `width ** -0.5`."""

    def __init__(self, formula: Formula) -> None:
        self.formula = formula

    def __repr__(self) -> str:
        return str(self.formula)


class Size(Symbolic):
    """An integer computed from sizes. `==` is true only where both sides are sure to be equal."""

    def __init__(self, terms: dict[_Monomial, int]) -> None:
        self.terms = terms
        self._hash: int | None = None

    @staticmethod
    def of(atom: Unknown | Formula) -> Size:
        return Size({frozenset({(atom, 1)}): 1})

    def arguments_of(self, function: Callable[..., Any]) -> tuple[Any, ...]:
        """If this size is one call of `function` and no more."""
        atom = next((atom for monomial in self.terms for atom, _ in monomial), None)
        is_call = isinstance(atom, Formula) and atom.function is function and self == Size.of(atom)
        return atom.arguments if isinstance(atom, Formula) and is_call else ()

    def __eq__(self, other: object) -> bool:
        if self is other or (isinstance(other, Size) and self.terms == other.terms):
            return True
        if (pairs := taken_to_differ.get()) is not None and isinstance(other, Size | float | np.number | int):
            pairs += [] if is_ours(sys._getframe(1)) else [(self, other)]
        return False

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, (Size, *_INTEGERS)):
            return Symbolic.__add__(self, other)
        total = dict(self.terms)
        for monomial, factor in _terms(other).items():
            total[monomial] = total.get(monomial, 0) + factor
        return _polynomial(total)

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, (Size, *_INTEGERS)):
            return Symbolic.__mul__(self, other)
        if type(other) is int:
            return self if other == 1 else _polynomial({m: a * other for m, a in self.terms.items()})
        total: Counter[_Monomial] = Counter()
        for left, a in self.terms.items():
            for right, b in _terms(other).items():
                total[frozenset((Counter(dict(left)) + Counter(dict(right))).items())] += a * b
        return _polynomial(total)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Any) -> Any:
        return self + other * -1 if isinstance(other, (Size, *_INTEGERS)) else Symbolic.__sub__(self, other)

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __pow__(self, other: Any) -> Any:
        if isinstance(other, _INTEGERS) and other >= 0:
            return self * self ** (other - 1) if other else 1
        return Symbolic.__pow__(self, other)

    def __floordiv__(self, other: Any) -> Any:
        return _floor_divide(self, other) if isinstance(other, (Size, *_INTEGERS)) else NotImplemented

    def __rfloordiv__(self, other: Any) -> Any:
        return _floor_divide(other, self) if isinstance(other, _INTEGERS) else NotImplemented

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    def __rmod__(self, other: Any) -> Any:
        return other - other // self * self

    def __repr__(self) -> str:
        words = []
        for monomial, factor in self.terms.items():
            atoms = sorted(str(atom) for atom, power in monomial for _ in range(power))
            words.append(" * ".join(atoms + [str(factor)] * (factor != 1 or not atoms)))
        text = " + ".join(sorted(words, key=lambda word: word.lstrip("-").isdigit()))
        return "?" if "?" in text else text.replace("+ -", "- ")


Dim: TypeAlias = int | Size


def _terms(size: Any) -> dict[_Monomial, int]:
    return size.terms if isinstance(size, Size) else {_ONE: int(size)}


def _polynomial(terms: dict[_Monomial, int]) -> Dim:
    terms = {monomial: factor for monomial, factor in terms.items() if factor}
    return Size(terms) if terms.keys() - {_ONE} else terms.get(_ONE, 0)


def _floor_divide(a: Any, b: Any) -> Dim:
    (divisor, by), *others = _terms(b).items()
    below = Counter(dict(divisor))
    above = [(Counter(dict(monomial)), factor) for monomial, factor in _terms(a).items()]
    if not others and all(below <= atoms and (factor % by == 0 or not atoms) for atoms, factor in above):
        return _polynomial({frozenset((atoms - below).items()): factor // by for atoms, factor in above})
    return 1 if a == b else Size.of(Formula(operator.floordiv, (a, b), "{} // {}"))


def size_from(function: Callable[..., int], *arguments: Any) -> Dim:
    """`function(*arguments)`, at once if the arguments are known and else when the graph is fed.

    `size_from(max, n - 2, 0)` is how a shape rule branches on sizes without losing track of them.
    """
    if next(unknowns_in(arguments), None) is None:
        return call_on_sizes(function, arguments)
    pattern = f"{function.__name__.strip('_<>')}({', '.join('{}' for _ in arguments)})"
    return Size.of(Formula(function, arguments, pattern))


# While a composite's function runs: the checks that have to be made again once the graph is fed.
undecided_checks: ContextVar[list[Formula] | None] = ContextVar("undecided_checks", default=None)


@size_function
def same_size(a: Dim, b: Dim, message: str = "sizes {} and {} must be equal") -> Dim:
    """The better known of two sizes that must be equal. Raises `message`, formatted, if they differ."""
    difference = a - b
    if not isinstance(difference, Size):
        if difference:
            raise ShapeError(message.format(a, b))
    elif (checks := undecided_checks.get()) is not None:
        checks.append(Formula(same_size, (a, b, message), ""))
    return b if isinstance(a, Size) and not isinstance(b, Size) else a


def is_fed(size: Any) -> bool:
    """Whether `size` comes from a tensor's value, and so might turn out to be negative."""
    return any(isinstance(unknown, Computed) for unknown in unknowns_in(size))


def is_open(tensor: Tensor, size: Any) -> bool:
    """Whether `size` is one that was left as None in the shape of `tensor`."""
    return any(isinstance(atom, Measured) and atom.tensor is tensor for atom in unknowns_in(size))


def unknowns_in(value: Any) -> Iterator[Unknown]:
    """The unknowns in a size, or in nested tuples that hold sizes."""
    stack = [value]
    while stack:
        item = stack.pop()
        if type(item) in _PLAIN:
            continue
        if type(item) is tuple:
            stack.extend(item)
        elif isinstance(item, Size):
            stack.extend(atom for monomial in item.terms for atom, _ in monomial)
        elif isinstance(item, Real):
            stack.append(item.formula)
        elif isinstance(item, Formula):
            stack.extend(item.arguments)
        elif isinstance(item, Named | Measured | Computed):
            yield item


def size_name(position: int) -> str:
    """Return the name of a size among all those of a jitted function's arguments."""
    return f"n{position}"


def resolve(value: Any, lookup: Lookup) -> Any:
    """`value` with every symbolic number in it replaced by a plain one."""
    if type(value) in _PLAIN:
        return value
    if type(value) is tuple:
        return tuple([resolve(item, lookup) for item in value])
    if type(value) is Dynamic and value.trace.gives_values:  # from the trace of a jitted function
        if not value.trace.is_planned():
            return hint(value) if value.trace.is_closed() else value
        return value.trace.value_at(value, lambda position: lookup(Named(size_name(position))), call_on_sizes)
    if isinstance(value, Size):
        total = 0
        for monomial, factor in value.terms.items():
            for atom, power in monomial:
                factor *= math.prod([resolve(atom, lookup)] * power)
            total += factor
        return total
    if isinstance(value, Real):
        return resolve(value.formula, lookup) * 1.0
    if isinstance(value, Formula):
        return call_on_sizes(value.function, resolve(value.arguments, lookup))
    return lookup(value) if isinstance(value, Named | Measured | Computed) else value
