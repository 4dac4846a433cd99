"""Sizes that a plan reads at run time, so that it serves a range of them.

The compiler plans for several sizes at once. A `Dynamic` stands for an int, and holds the value that it has
at each of these samples. The first is the *hint*: the call that is being planned. Arithmetic is recorded in a
`SizeTrace`, and so is each answer that a comparison gives, as a *guard*. A later call replays the trace on
its own sizes. If all guards hold, the compiler would have decided the same, and the replay gives the plan's
numbers.

    n * 64 // n    is 64 at every sample, so it is the int 64, with a guard
    n > 16         if samples disagree, the hint decides, with a guard that narrows the plan's range
    range(n)       needs the value, and raises `SizeNeeded`: planning starts again with that size fixed

So samples only make a plan serve more sizes or fewer. They never make it wrong.
"""

from __future__ import annotations

import itertools
import math
import operator
import struct
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from opweave.graph.source_info import is_ours

Number = Any  # an int, a float or a `Dynamic`

# In these modules, `a == b` asks whether two sizes are always equal, and they must be right if the answer is
# no and yet the sizes coincide. Anywhere else `==` is exact, and "no" adds a guard.
_COMPILER = (
    "opweave.compiler.",
    "opweave.control.",
    "opweave.ir.",
    "opweave.graph.bounds",
    "opweave.graph.dynamic",
    "opweave.graph.indices",
    "opweave.graph.keys",
    "opweave.graph.memo",
    "opweave.kinds.contraction",
    "opweave.kinds.index_map",
    "opweave.kinds.reach",
    "opweave.kinds.subscripts",
    "opweave.scalar.",
    "opweave_cpu.",
)


class SizeNeeded(BaseException):
    """Python needs the value of a dynamic size. Code that catches its own errors must not stop this."""

    def __init__(self, symbols: frozenset[Hashable], differing: frozenset[int] = frozenset()) -> None:
        """Without `symbols`, it needs two sizes to be one. They would be, but for the `differing` samples."""
        self.symbols, self.differing = symbols, differing


class SizeEscaped(BaseException):
    """Planning has met a size from a jitted function's trace in a place where it could not be resolved."""


_planned_inputs: ContextVar[Sequence[object]] = ContextVar("planned_inputs", default=())


@contextmanager
def planning_for(inputs: Sequence[object]) -> Iterator[None]:
    """Say which function is being planned. The sizes from any other one's trace are plain numbers to it."""
    token = _planned_inputs.set(list(inputs[:1]))
    try:
        yield
    finally:
        _planned_inputs.reset(token)


def _float_bits(value: float) -> int:
    return struct.unpack("q", struct.pack("d", value))[0]


# What a trace may hold, and how its replay spells that.
_SPELLINGS: dict[Callable[..., Any], str] = {
    operator.pos: "{}",
    operator.add: "{} + {}",
    operator.sub: "{} - {}",
    operator.mul: "{} * {}",
    operator.floordiv: "{} // {}",
    operator.mod: "{} % {}",
    operator.truediv: "{} / {}",
    operator.pow: "({}) ** {}",
    operator.eq: "{} == {}",
    operator.ne: "{} != {}",
    operator.le: "{} <= {}",
    operator.lt: "{} < {}",
}


class _Step(NamedTuple):
    function: Callable[..., Any] | None  # None reads the next of the call's sizes
    arguments: tuple[Number, ...]
    result: Number  # a new `Dynamic`, or else what the step must give: then it is a guard
    defines: bool


class SizeTrace:
    """All that the making of one plan has done with its dynamic sizes."""

    def __init__(self, samples: int, *, gives_values: bool = False) -> None:
        """One that `gives_values` follows a user's function, which cannot stop halfway and run again."""
        self.gives_values, self.closed = gives_values, False
        self._first_input: object = None  # of the function that it has traced
        self._planning = _planned_inputs.get()  # that was under way when it began
        self.given: set[Hashable] = set()  # the sizes whose values it has given
        self.samples = samples
        self.live = [True] * samples  # the samples that no guard has ruled out
        self._steps: list[_Step] = []
        self._by_values: dict[tuple[int, ...], Dynamic] = {}
        self._results: dict[Hashable, Number] = {}
        self._apart: set[int] = set()  # the keys of numbers that are never taken for others
        self._read = 0
        self._replayed = 0  # steps whose guards an earlier replay has checked
        self.sizes: Sequence[int] = ()  # of the latest call, for messages

    def read(self, values: Sequence[int], symbols: frozenset[Hashable]) -> Number:
        """Return the next of a call's sizes, which has these values at the samples."""
        self._read += 1
        if not all(self.live):  # what it is at the other samples must not keep it apart from an equal size
            wanted = list(itertools.compress(values, self.live))
            equal = (old for old in self._by_values if list(itertools.compress(old, self.live)) == wanted)
            values = [values[0]] * self.samples if len(set(wanted)) == 1 else next(equal, values)
        return self._record(None, (self._read - 1,), tuple(values), symbols)

    def apply(self, function: Any, *arguments: Number) -> Number:
        if self.is_closed():
            return function(*map(hint, arguments))
        key: Any = (function, *[a.key if type(a) is Dynamic else (type(a), a) for a in arguments])
        if (found := self._results.get(key)) is None:
            symbols = frozenset().union(*[a.symbols for a in arguments if type(a) is Dynamic])
            values = self.at_samples(function, arguments)
            found = self._results[key] = self._record(function, arguments, values, symbols)
        return found

    def is_closed(self) -> bool:
        """Say whether its numbers are plain ones by now. A plan must not use them as such."""
        if self.closed and self.is_planned():
            raise SizeEscaped
        if self.closed or not self.gives_values or _planned_inputs.get() is self._planning:
            return self.closed
        self._give_all()  # the traced function has another planned, as by `ow.evaluate`
        return True

    def _give_all(self) -> None:
        token = _planned_inputs.set(self._planning)
        try:
            for step in self._steps[: self._read]:
                _value(step.result)
        finally:
            _planned_inputs.reset(token)

    def is_planned(self) -> bool:
        """Say whether the function that it has traced is being planned."""
        return any(x is self._first_input for x in _planned_inputs.get())

    def at_samples(self, function: Callable[..., Any], arguments: Sequence[Number]) -> tuple[Any, ...]:
        columns = [a.values if type(a) is Dynamic else (a,) * self.samples for a in arguments]
        try:
            return tuple(map(function, *columns))
        except (ArithmeticError, ValueError):  # such a sample is outside the plan's range
            hint, values = function(*(column[0] for column in columns)), []
            for sample, row in enumerate(zip(*columns, strict=True)):
                try:
                    values.append(function(*row))
                except (ArithmeticError, ValueError):
                    values.append(hint)
                    self.live[sample] = False
            return tuple(values)

    def _record(self, function: Any, arguments: Any, values: tuple[Any, ...], symbols: Any) -> Number:
        whole = type(values[0]) is int
        known = None
        if any(type(x) is Dynamic and x.key in self._apart for x in arguments) or function is operator.pos:
            whole = False
            self._apart.add(len(self._steps))
        if whole:  # numbers that are equal at all samples are one object
            known = values[0] if values.count(values[0]) == len(values) else self._by_values.get(values)
        result = Dynamic(self, len(self._steps), values, symbols) if known is None else known
        self._steps.append(_Step(function, arguments, result, known is None))
        if whole and known is None:
            self._by_values[values] = result
        return result

    def always(self, relation: Callable[..., Any], a: Number, b: Number) -> bool:
        """Say whether a relation holds at all samples. If so, the plan relies on it."""
        if self.is_closed():
            return relation(hint(a), hint(b))
        key = relation, *[x.key if type(x) is Dynamic else (x,) for x in (a, b)]
        if key in self._results:
            return True
        if not all(itertools.compress(self.at_samples(relation, (a, b)), self.live)):
            return False
        self._results[key] = True
        self._steps.append(_Step(relation, (a, b), True, False))
        return True

    def decide(
        self, relation: Callable[..., Any], opposite: Callable[..., Any], a: Number, b: Number
    ) -> bool:
        """Return a relation's truth at the hint, and narrow the plan to the sizes that agree."""
        truth = relation(hint(a), hint(b))
        holds = (relation, a, b) if truth else (opposite, b, a)
        if not self.always(*holds):
            self.narrow(self.at_samples(holds[0], holds[1:]))
            self.always(*holds)
        return truth

    def whole_numbers(self) -> Iterable[Dynamic]:
        """Return the distinct dynamic ints that have been computed so far."""
        return self._by_values.values()

    def narrow(self, kept: Sequence[bool]) -> None:
        self.live = list(map(operator.and_, self.live, kept))

    def replay(self, wanted: Sequence[Number]) -> Callable[[Sequence[int]], Sequence[Any] | None]:
        """Return a function from a call's sizes to the values of `wanted`, or to None if a guard fails.

        It leaves out the guards that earlier replays check.
        """
        needed = {x.key for x in wanted if type(x) is Dynamic}
        lines, names = [], dict[str, Any]()

        def spelled(x: Any) -> str:
            if type(x) is Dynamic:
                return f"v{x.key}"
            if type(x) is int:
                return repr(x)
            names[name := f"c{len(names)}"] = x
            return name

        for number in reversed(range(len(self._steps))):
            function, arguments, result, defines = self._steps[number]
            checks = not defines or isinstance(function, _Formula)  # a formula may refuse its arguments
            if number not in needed and not (checks and number >= self._replayed):
                continue
            needed.update([x.key for x in (*arguments, result) if type(x) is Dynamic])
            if function is None:
                text = f"sizes[{arguments[0]}]"
            else:
                pattern = _SPELLINGS.get(function) or f"{spelled(function)}({'{}, ' * len(arguments)})"
                text = pattern.format(*map(spelled, arguments))
            test = f"not {text}" if result is True else f"{text} != {spelled(result)}"
            lines.append(f"v{number} = {text}" if defines else f"if {test}: return None")
        self._replayed = len(self._steps)
        body = "\n        ".join([*reversed(lines), f"return [{', '.join(map(spelled, wanted))}]"])
        # Sizes that make a formula fail get a plan of their own, which says why.
        source = f"def replay(sizes):\n    try:\n        {body}\n    except Exception:\n        return None"
        exec(source, names)  # only numbers and our own names are written into it
        return names["replay"]

    def close(self, inputs: Sequence[object]) -> Callable[[Sequence[int]], Sequence[Any] | None]:
        """Return the replay of its guards. Its numbers are plain ones now, except in plans for `inputs`."""
        self.closed, self._first_input = True, next(iter(inputs), None)
        return self.replay(())

    def value_at(self, number: Dynamic, read: Callable[[int], Any], call: Callable[..., Any]) -> Any:
        """Compute a number again, from `read(position)` for each size and `call(function, arguments)`."""
        keys, stack = set[int](), [number]
        while stack:
            if (key := stack.pop().key) not in keys:
                keys.add(key)
                stack += [x for x in self._steps[key].arguments if type(x) is Dynamic]
        found: dict[int, Any] = {}
        for key in sorted(keys):
            function, arguments, *_ = self._steps[key]
            given = tuple([found[x.key] if type(x) is Dynamic else x for x in arguments])
            found[key] = call(function, given) if function else read(given[0])
        return found[number.key]

    def current(self, number: Dynamic) -> Any:
        """Return a number's value in the latest call, or its hint before the first."""
        if len(self.sizes) < self._read:
            return number.values[0]
        return self.value_at(number, self.sizes.__getitem__, lambda function, given: function(*given))

    def give(self, number: Dynamic) -> Any:
        """Return a number's hint to code that needs a value, and have the guards hold it to that."""
        if not self.gives_values:
            raise SizeNeeded(number.symbols)
        self.given |= number.symbols
        self.decide(operator.eq, operator.ne, number, number.values[0])
        return number.values[0]


def _in_compiler() -> bool:
    """Say whether the caller's caller is a module that knows about dynamic sizes."""
    return sys._getframe(2).f_globals.get("__name__", "").startswith(_COMPILER)


def _operand(value: Any) -> Number | None:
    if type(value) in (int, Dynamic, float):
        return value
    return int(value) if isinstance(value, int) else value.item() if _is_numpy_number(value) else None


def _is_numpy_number(value: Any) -> bool:
    return type(value).__module__ == "numpy" and isinstance(value, np.integer | np.float64)


def _arithmetic(function: Callable[..., Any], unit: int | None = None) -> tuple[Any, Any]:
    commutes = function in (operator.add, operator.mul)
    may_fail = not commutes and function is not operator.sub

    def forward(self: Dynamic, other: Any) -> Any:
        if type(other) is int and other == unit:
            return self
        if (b := _operand(other)) is None:
            return NotImplemented
        if (b is not other or may_fail) and _needs_values(function, self, other, self.trace):
            return function(_value(self), _value(other))
        return self.trace.apply(function, self, b)

    def reflected(self: Dynamic, other: Any) -> Any:
        if commutes and type(other) in (int, float):
            return forward(self, other)
        if (a := _operand(other)) is None:
            return NotImplemented
        if (a is not other or may_fail) and _needs_values(function, other, self, self.trace):
            return function(other, _value(self))
        return self.trace.apply(function, a, self)

    return forward, reflected


def _needs_values(function: Callable[..., Any], a: Any, b: Any, trace: SizeTrace) -> bool:
    """Say whether the result may be no plain int or float, or an error. Guards keep other sizes from that."""
    caller = sys._getframe(2)
    if caller.f_globals.get("__name__", "").startswith(_COMPILER):
        return False
    if (_is_numpy_number(a) or _is_numpy_number(b)) and not is_ours(caller):  # the result has NumPy's type
        return True
    if function is operator.pow:
        is_natural = type(b) is int and b >= 0
        return type(b) is Dynamic or not (is_natural or trace.decide(operator.lt, operator.le, 0, a))
    divides = function in (operator.floordiv, operator.mod, operator.truediv) and type(b) is Dynamic
    return divides and not trace.decide(operator.ne, operator.eq, b, 0)


def _value(number: Any) -> Any:
    return number.trace.give(number) if type(number) is Dynamic else number


def _order(relation: Callable[..., Any], opposite: Callable[..., Any], *, swap: bool = False) -> Any:
    def method(self: Dynamic, other: Any) -> Any:
        if (other := _operand(other)) is None:
            return NotImplemented
        a, b = (other, self) if swap else (self, other)
        if (type(hint(a)) is float or type(hint(b)) is float) and _in_compiler():  # an estimate of a cost
            return relation(hint(a), hint(b))
        return self.trace.decide(relation, opposite, a, b)

    return method


def _on_value(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments: function(*map(_value, arguments))


def _on_values(function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    return _on_value(function), _on_value(lambda a, b: function(b, a))


# NumPy's numbers reach a size through these, as in `np.int64(2) * n`.
_REFLECTED = {np.add: "__radd__", np.multiply: "__rmul__", np.subtract: "__rsub__"}
_REFLECTED |= {np.floor_divide: "__rfloordiv__", np.true_divide: "__rtruediv__"}


class Dynamic:
    """An int that varies within a plan's range, or a float that is computed from such."""

    __slots__ = ("key", "symbols", "trace", "values")

    def __init__(self, trace: SizeTrace, key: int, values: tuple[Any, ...], symbols: frozenset[Any]) -> None:
        self.trace, self.key, self.values, self.symbols = trace, key, values, symbols

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Authors tell a known size from a symbolic one by `isinstance(size, int)`."""
        return type(self.values[0])

    __add__, __radd__ = _arithmetic(operator.add, 0)
    __sub__, __rsub__ = _arithmetic(operator.sub, 0)
    __mul__, __rmul__ = _arithmetic(operator.mul, 1)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv)
    __mod__, __rmod__ = _arithmetic(operator.mod)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv)
    __pow__, __rpow__ = _arithmetic(operator.pow)
    __lt__, __gt__ = _order(operator.lt, operator.le), _order(operator.lt, operator.le, swap=True)
    __le__, __ge__ = _order(operator.le, operator.lt), _order(operator.le, operator.lt, swap=True)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return self.trace.apply(abs, self)

    def __ceil__(self) -> Any:
        return self.trace.apply(math.ceil, self)

    def __floor__(self) -> Any:
        return self.trace.apply(math.floor, self)

    def __eq__(self, other: object) -> Any:
        if other is self:
            return True
        if (other := _operand(other)) is None:
            return NotImplemented
        return not _in_compiler() and self._equals(other)

    def __ne__(self, other: object) -> Any:
        if other is self:
            return False
        if (other := _operand(other)) is None:
            return NotImplemented
        return _in_compiler() or not self._equals(other)

    def __bool__(self) -> bool:
        return _in_compiler() or not self._equals(0)

    def _equals(self, other: Number) -> bool:
        if self.values[0] == hint(other) and not self.trace.gives_values:  # as n and min(n, 512) may be
            differing = itertools.compress(
                itertools.count(), self.trace.at_samples(operator.ne, (self, other))
            )
            raise SizeNeeded(frozenset(), frozenset(differing))
        return not self.trace.decide(operator.ne, operator.eq, self, other)

    def __hash__(self) -> int:
        return id(self) >> 4 if _in_compiler() else hash(self.trace.give(self))

    __index__, __int__, __invert__ = _on_value(operator.index), _on_value(int), _on_value(operator.invert)
    __float__, __complex__ = _on_value(float), _on_value(complex)
    __round__, __trunc__ = _on_value(round), _on_value(math.trunc)
    __and__, __rand__ = _on_values(operator.and_)
    __or__, __ror__ = _on_values(operator.or_)
    __xor__, __rxor__ = _on_values(operator.xor)
    __lshift__, __rlshift__ = _on_values(operator.lshift)
    __rshift__, __rrshift__ = _on_values(operator.rshift)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.__class__, name):
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        return getattr(_value(self), name)

    def __copy__(self, *_: Any) -> Dynamic:
        return self

    __deepcopy__ = __copy__

    def __reduce_ex__(self, _: Any) -> Any:
        return self.__class__, (_value(self),)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if dtype is None or np.dtype(dtype) != object:
            return np.array(_value(self), dtype)
        return np.fromiter([self], object).reshape(())

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc in _REFLECTED and _is_numpy_number(inputs[0]) and is_ours(sys._getframe(1)):
            return getattr(self, _REFLECTED[ufunc])(inputs[0].item())
        return getattr(ufunc, method)(*map(_value, inputs), **options)

    def __format__(self, pattern: str = "") -> str:
        """In a user's function the text may be more than a message, such as a key."""
        is_value = self.trace.gives_values and not is_ours(sys._getframe(1))
        return format(self.trace.give(self) if is_value else self.trace.current(self), pattern)

    __repr__ = __format__


def is_dynamic(value: Any) -> bool:
    """Say whether a size varies within the range of the plan that is being made."""
    return type(value) is Dynamic and not value.trace.is_closed()


def hint(value: Number) -> Any:
    """Return the value in the call that is being planned, for a choice that is right at any other too."""
    return value.values[0] if type(value) is Dynamic else value


def float_bits(value: Dynamic) -> Number:
    return value.trace.apply(_float_bits, value)


def current(value: Number) -> Any:
    """Return the value in the call that is running."""
    return value.trace.current(value) if type(value) is Dynamic else value


def dynamic_in(values: Iterable[Any]) -> list[Dynamic]:
    """Return the dynamic numbers among `values`, and in tuples among them."""
    found: list[Dynamic] = []
    for value in values:
        if type(value) is Dynamic:
            found.append(value)
        elif type(value) is tuple:
            found += dynamic_in(value)
    return found


def need_values(values: Iterable[Any]) -> None:
    """Have the plan made for one value of each size that these depend on."""
    if found := dynamic_in(values):
        raise SizeNeeded(frozenset().union(*(number.symbols for number in found)))


class _Formula(NamedTuple):
    """A function of sizes, with this class among its arguments for each dynamic one."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def __call__(self, *sizes: Any) -> Any:
        return self.function(*_replaced(self.arguments, lambda x: x is _Formula, iter(sizes)))


def _replaced(value: Any, is_gap: Callable[[Any], bool], fills: Iterator[Any]) -> Any:
    if type(value) is tuple:
        return tuple([_replaced(item, is_gap, fills) for item in value])
    return next(fills) if is_gap(value) else value


def call_on_sizes(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """Return `function(*arguments)`. On dynamic sizes it runs at each call, so it may branch freely."""
    if not (sizes := dynamic_in(arguments)):
        return function(*arguments)
    if isinstance(function, _Formula):
        return sizes[0].trace.apply(function, *arguments)
    if function in _SPELLINGS:
        return function(*arguments)
    formula = _Formula(
        function, _replaced(arguments, lambda x: type(x) is Dynamic, itertools.repeat(_Formula))
    )
    try:
        found = formula(*map(hint, sizes))
    except Exception:  # the caller may catch it, and what it does then is right only for these values
        for size in sizes:
            _value(size)
        raise
    if type(found) not in (int, float):
        return function(*arguments)
    return sizes[0].trace.apply(formula, *sizes)
