"""The functions of `math`, NumPy and Python itself that a scalar function may call, as ops on tensors."""

from __future__ import annotations

import cmath
import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from opweave import registry
from opweave.derivation.values import (
    Arithmetic,
    NotDerivableError,
    Range,
    cast,
    dtype_of,
    is_known,
    is_number,
    truth,
)
from opweave.dtypes import is_bool, is_inexact, is_integer
from opweave.graph.tensor import Tensor
from opweave.kinds import scalar_math
from opweave.kinds.foreign import Foreign
from opweave.registry import core_ops
from opweave.scalar.definitions import package_of

_SPECIAL = {math.lgamma: "gammaln", math.gamma: "gamma"}
_RENAMED = {"fabs": "abs", "phase": "angle"}
_NOT_UFUNCS = (np.clip, np.sinc, np.round, np.real, np.imag, np.angle, np.isclose)
_KEEP_INTEGERS = (
    "abs",
    "absolute",
    "minimum",
    "maximum",
    "sign",
    "floor",
    "ceil",
    "trunc",
    "clip",
    "gcd",
    "lcm",
)
_FACTORIALS = np.array([math.factorial(n) for n in range(21)])


def call(arithmetic: Arithmetic, function: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    name = getattr(function, "__name__", None) or repr(function)
    if isinstance(function, Foreign) or package_of(type(function)) == "ctypes":
        raise NotDerivableError("calls a C function")
    if function in (scalar_math.to_bits, scalar_math.from_bits):
        if not is_known(tuple(args)):
            raise NotDerivableError(f"works on the bits of a number, with ow.{name}")
        return function(*args)
    if isinstance(function, type) and hasattr(function, "_fields"):
        return function(*args, **keywords)
    if (dtype := _cast_by(function, arithmetic, args)) is not None:
        return truth(args[0]) if is_bool(dtype) else arithmetic.converted(args[0], dtype)
    if function in _WRITTEN_OUT:
        return _WRITTEN_OUT[function](arithmetic, *args, **keywords)
    if package_of(function) == "_operator":
        return arithmetic.operate(function, *args)
    from_numpy = isinstance(function, np.ufunc) or function in _NOT_UFUNCS
    if is_known((*args, *keywords.values())) and (
        from_numpy or package_of(function) in ("math", "cmath", "numpy", "builtins")
    ):
        try:
            return _typed(arithmetic, function(*args, **keywords), args)
        except (ValueError, OverflowError):  # where the kernel gets NaN or infinity
            pass
    if (
        (from_numpy or package_of(function) in ("math", "cmath"))
        and not keywords
        and (op := _op_for(function))
    ):
        if function in (np.round, np.ldexp, math.ldexp) and len(args) == 2:
            return op(*arithmetic.tensors(args[:1], floating=True), args[1])
        if package_of(function) == "cmath":
            args = [cast(x, np.result_type(arithmetic.common([x], floating=True), 1j)) for x in args]
        return op(*arithmetic.tensors(args, floating=name not in _KEEP_INTEGERS))
    raise NotDerivableError(
        f"calls {name}, for which there is no op" if function else "calls a function as a value"
    )


def _op_for(function: Any) -> Callable[..., Any] | None:
    if function in _SPECIAL:
        return getattr(registry.public_name("special"), _SPECIAL[function])
    if function is math.remainder:  # not NumPy's function of that name
        return None
    name = _RENAMED.get(function.__name__, function.__name__)
    plugins = (registry.load(registry.PLUGINS, plugin) for plugin in registry.TOP_LEVEL)
    return next((getattr(plugin, name) for plugin in plugins if name in plugin.__all__), None)


def _cast_by(function: Any, arithmetic: Arithmetic, args: Sequence[Any]) -> np.dtype | None:
    """The dtype that a call such as `int(x)`, `np.float64(x)` or `numba.float32(x)` converts to."""
    if len(args) != 1:
        return None
    if function is float:
        return arithmetic.common(args, floating=True)
    if function in (int, bool) or (isinstance(function, type) and issubclass(function, np.generic)):
        return np.dtype(function)
    return np.dtype(str(function)) if type(function).__module__ == "numba.core.types.scalars" else None


def _typed(arithmetic: Arithmetic, result: Any, args: Sequence[Any]) -> Any:
    """Python's and NumPy's functions give float64 where the kernel's keep to their arguments' dtype."""
    if isinstance(result, tuple):
        return tuple(_typed(arithmetic, item, args) for item in result)
    if not is_number(result) or not is_inexact(dtype_of(result)):
        return result
    return Arithmetic(arithmetic.common([x for x in args if is_number(x)] or [0], floating=True)).literal(
        result
    )


def _chain(arithmetic: Arithmetic, function: Any, values: Any) -> Any:
    return functools.reduce(functools.partial(arithmetic.operate, function), values)


def _items(arithmetic: Arithmetic, sequence: Any) -> tuple[Any, ...]:
    if isinstance(count := arithmetic.length(sequence), Tensor):
        raise NotDerivableError("passes on a range whose length depends on its inputs")
    return tuple(arithmetic.item(sequence, n) for n in range(count))


def _extreme(ufunc: np.ufunc) -> Callable[..., Any]:
    def extreme(arithmetic: Arithmetic, *args: Any) -> Any:
        values = _items(arithmetic, args[0]) if len(args) == 1 else args
        return functools.reduce(lambda a, b: call(arithmetic, ufunc, [a, b], {}), values)

    return extreme


def _fma(arithmetic: Arithmetic, a: Any, b: Any, c: Any) -> Any:
    return arithmetic.operate(operator.add, arithmetic.operate(operator.mul, a, b), c)


def _log(arithmetic: Arithmetic, *args: Any) -> Any:
    return _chain(arithmetic, operator.truediv, (call(arithmetic, np.log, [x], {}) for x in args))


def _round(arithmetic: Arithmetic, x: Any, digits: Any = None) -> Any:
    rounded = call(arithmetic, np.round, [x, int(digits or 0)], {}) if is_inexact(dtype_of(x)) else x
    return arithmetic.converted(rounded, np.dtype(np.int64)) if digits is None else rounded


def _range(_arithmetic: Arithmetic, *args: Any) -> Range:
    if not all(is_integer(dtype_of(x)) for x in args):
        raise TypeError("range takes integers")
    return Range(*((0, *args, 1) if len(args) == 1 else (*args, 1)[:3]))


def _interpolated(arithmetic: Arithmetic, x: Any, points: Any, values: Any) -> Tensor:
    (x,) = arithmetic.tensors([x], floating=True)
    return cast(registry.public_name("interp")(x, _table(points), _table(values)), x.dtype)


def _position(_arithmetic: Arithmetic, points: Any, x: Any, side: str = "left") -> Tensor:
    return core_ops.searchsorted(_table(points), x, side)


def _table(sequence: Any) -> np.ndarray:
    if not is_known(sequence):
        raise NotDerivableError("searches a table that depends on its inputs")
    return np.asarray(sequence)


def _rounding(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda arithmetic, x: call(arithmetic, ufunc, [x], {})  # in a kernel, a float stays one


_WRITTEN_OUT: Mapping[Any, Callable[..., Any]] = {
    abs: lambda _, x: abs(x),
    complex: lambda a, x, y=0: a.operate(operator.add, x, a.operate(operator.mul, y, a.literal(1j))),
    divmod: lambda a, x, y: (a.operate(operator.floordiv, x, y), a.operate(operator.mod, x, y)),
    enumerate: lambda a, sequence, start=0: tuple(enumerate(_items(a, sequence), start)),
    len: Arithmetic.length,
    max: _extreme(np.maximum),
    min: _extreme(np.minimum),
    pow: lambda a, x, y: a.operate(operator.pow, x, y),
    range: _range,
    round: _round,
    sum: lambda a, sequence, start=0: _chain(a, operator.add, (start, *_items(a, sequence))),
    zip: lambda a, *sequences, strict=False: tuple(zip(*(_items(a, s) for s in sequences), strict=strict)),
    cmath.log: lambda a, *args: _log(a, *(a.operate(operator.add, x, a.literal(0j)) for x in args)),
    math.ceil: _rounding(np.ceil),
    math.factorial: lambda a, n: a.item(_FACTORIALS, n),
    math.floor: _rounding(np.floor),
    math.log: _log,
    math.trunc: _rounding(np.trunc),
    np.interp: _interpolated,
    np.searchsorted: _position,
    np.where: lambda a, condition, x, y: a.select(truth(condition), x, y),
    scalar_math.fma: _fma,
    scalar_math.polynomial: lambda a, x, terms: functools.reduce(lambda y, c: _fma(a, y, x, c), terms),
}
