"""PyTorch's symbolic numbers, which are SymPy's expressions, as opweave's."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import sympy
import torch

import opweave as ow
from opweave import Tensor
from opweave_torch.dtypes import numpy_dtype, require_supported
from opweave_torch.errors import UnsupportedError

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def _folding(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *terms: functools.reduce(function, terms)


# By the name of SymPy's class. What is no integer formula becomes a 0-d tensor.
_ON_SIZES: dict[str, Callable[..., Any]] = {
    "Add": _folding(operator.add),
    "Mul": _folding(operator.mul),
    "Pow": operator.pow,
    "PowByNatural": operator.pow,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "CeilDiv": lambda a, b: -(-a // b),
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Max": functools.partial(ow.size_from, max),
    "Min": functools.partial(ow.size_from, min),
    "Abs": functools.partial(ow.size_from, abs),
    "Identity": lambda a: a,
}
_ON_TENSORS: dict[str, Callable[..., Any]] = {
    **_ON_SIZES,
    "Max": _folding(ow.maximum),
    "Min": _folding(ow.minimum),
    "Abs": ow.abs,
    "ToFloat": lambda a: ow.astype(a, "float64"),
    "IntTrueDiv": operator.truediv,
    "FloatTrueDiv": operator.truediv,
    "FloatPow": operator.pow,
    "TruncToFloat": ow.trunc,
    "TruncToInt": lambda a: ow.astype(a, "int64"),
    "FloorToInt": lambda a: ow.astype(ow.floor(a), "int64"),
    "CeilToInt": lambda a: ow.astype(ow.ceil(a), "int64"),
    "RoundToInt": lambda a: ow.astype(ow.rint(a), "int64"),
    "Equality": ow.equal,
    "Unequality": ow.not_equal,
    "StrictLessThan": ow.less,
    "LessThan": ow.less_equal,
    "StrictGreaterThan": ow.greater,
    "GreaterThan": ow.greater_equal,
    "And": _folding(ow.logical_and),
    "Or": _folding(ow.logical_or),
    "Not": ow.logical_not,
    **{
        f"OpaqueUnaryFn_{name}": getattr(ow, name)
        for name in "sqrt cos cosh sin sinh tan tanh asin acos atan exp log log2".split()
    },
}


class Sizes:
    """What each symbol stands for: an `ow.Size`, or a 0-d tensor if it is no size of an argument."""

    def __init__(self) -> None:
        self.symbols: dict[sympy.Symbol, Any] = {}
        self.used: set[sympy.Symbol] = set()
        self._known: dict[sympy.Expr, Any] = {}
        self._outside: frozenset[sympy.Symbol] | None = None  # of the loops and branches being built

    @contextlib.contextmanager
    def scoped(self, *, region: bool = False) -> Iterator[None]:
        """Forget the symbols that are bound in the block, since a subgraph may be converted again."""
        before = self.symbols, self._known, self._outside
        self.symbols, self._known = dict(self.symbols), dict(self._known)
        if region and self._outside is None:
            self._outside = frozenset(self.symbols)
        try:
            yield
        finally:
            self.symbols, self._known, self._outside = before

    def size_of(self, scalar: Tensor) -> Any:
        if self._outside is not None:
            raise UnsupportedError("data decides a size inside a loop or a branch")
        return ow.size_of(scalar)

    def size(self, number: Any) -> Any:
        """Return an integer as an int or an `ow.Size`."""
        return self._size(number.node.expr) if isinstance(number, torch.SymInt) else number

    def value(self, number: Any) -> Any:
        """Return any number as a plain one, as an `ow.Size` if shapes decide it, or else as a 0-d tensor."""
        if not isinstance(number, SYMBOLIC):
            return number
        expression = number.node.expr
        if not expression.free_symbols:
            return {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}[type(number)](expression)
        fed = any(isinstance(self._symbol(symbol), Tensor) for symbol in expression.free_symbols)
        return self.size(number) if isinstance(number, torch.SymInt) and not fed else self.tensor(expression)

    def spec(self, fake: Any) -> ow.Spec:
        """Return the shape and dtype of a fake tensor. A size that its own data decides is None."""
        require_supported(fake)
        return ow.Spec([self.size(n) if self.knows(n) else None for n in fake.shape], numpy_dtype(fake.dtype))

    def knows(self, number: Any) -> bool:
        return not isinstance(number, SYMBOLIC) or number.node.expr.free_symbols <= self.symbols.keys()

    def bind(self, number: Any, value: Any) -> None:
        """Note the value of `number`, if that is a symbol which has none yet."""
        if isinstance(number, SYMBOLIC) and number.node.expr.is_Symbol:
            self.symbols.setdefault(number.node.expr, value)

    def _symbol(self, symbol: sympy.Symbol) -> Any:
        if symbol not in self.symbols:
            raise UnsupportedError(f"no argument tells the size {symbol}")
        self.used.add(symbol)
        return self.symbols[symbol]

    def _size(self, expression: Any) -> Any:
        if expression.is_Integer:
            return int(expression)
        if expression not in self._known:
            name, terms = type(expression).__name__, expression.args
            if expression.is_Symbol:
                found = self._symbol(expression)
            elif (
                name in _ON_SIZES and all(term.is_integer for term in terms) and _has_plain_power(expression)
            ):
                found = _ON_SIZES[name](*map(self._size, terms))
            else:
                found = self.tensor(expression)
            outer = self._outside is None or expression.free_symbols <= self._outside
            if isinstance(found, Tensor):
                found = ow.size_of(found) if outer else self.size_of(found)
            self._known[expression] = found
        return self._known[expression]

    def tensor(self, expression: Any) -> Tensor:
        if expression.is_Symbol:
            return ow.as_tensor(self._symbol(expression), "int64" if expression.is_integer else "float64")
        if expression.is_Number:
            return (
                ow.constant(int(expression))
                if expression.is_Integer
                else ow.constant(float(expression), "f8")
            )
        if isinstance(expression, sympy.Piecewise) and expression.args[-1].cond is sympy.true:
            *earlier, (otherwise, _) = expression.args
            found = self.tensor(otherwise)
            for value, condition in reversed(earlier):
                found = ow.where(self.tensor(condition), self.tensor(value), found)
            return found
        if (name := type(expression).__name__) not in _ON_TENSORS:
            raise UnsupportedError(f"opweave cannot compute the size {expression}")
        return _ON_TENSORS[name](*map(self.tensor, expression.args))


def _has_plain_power(expression: Any) -> bool:
    return not type(expression).__name__.startswith("Pow") or expression.args[1].is_Integer
