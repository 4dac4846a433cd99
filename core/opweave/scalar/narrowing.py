"""The rewrite of Numba's IR that keeps the arithmetic of `retype`'s copies in their dtype.

Every literal gets the dtype. To Numba, `x / k` for a loop counter `k`, and `math.sqrt(2)`, are float64 too,
so in float32 each such operand first goes through `beside`, which casts an integer that meets a float.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from opweave.scalar.definitions import OPERATORS_WITH_BODIES

MARK = "__opweave_typing__"  # among a copy's globals, its `Typing`
_ARITHMETIC = {
    *(operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, operator.truediv),
    *(operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne),
}
_KEEP_INTEGERS = (
    "ceil",
    "floor",
    "trunc",
    "frexp",
    "ldexp",
    "gcd",
    "isfinite",
    "isinf",
    "isnan",
    "factorial",
)


class Typing(NamedTuple):
    literal: Callable[[Any], Any]  # gives a constant its dtype
    narrows: bool  # whether integers become float32 where they meet it


def _role(function: Any) -> str | None:
    """Say if a function makes floats of integers "always", only "beside" a float, or only of its "base"."""
    function = getattr(function, "original", function)
    if function is math.pow:
        return "base"
    if isinstance(function, np.ufunc) and function not in (np.ldexp, np.power):
        loops = [loop.partition("->")[0] for loop in function.types]
        return "beside" if "l" * function.nin in loops else "always" if "f" * function.nin in loops else None
    if function is max or function is min or function is np.clip or function is np.where:
        return "beside"
    from_math = getattr(function, "__module__", None) == "math"
    return "always" if function is float or (from_math and function.__name__ not in _KEEP_INTEGERS) else None


def register(ir: ModuleType, rewrites: ModuleType, types: ModuleType, intrinsic: Any, stand_in: Any) -> None:
    """Each dialect of Numba has its own of these. `stand_in` gives what to call for `**`, `%` and `//`."""

    def casting(wanted: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            if context.enable_nrt:
                context.nrt.incref(builder, signature.args[0], args[0])
            return context.cast(builder, args[0], signature.args[0], wanted)

        return emit

    def is_integer(type: Any) -> bool:
        return isinstance(type, types.Integer | types.Boolean)

    def is_single(type: Any) -> bool:
        return getattr(type, "dtype", type) == types.float32 and not isinstance(type, types.CPointer)

    @intrinsic
    def beside(_typing: Any, x: Any, other: Any) -> Any:
        wanted = types.float32 if is_integer(x) and is_single(other) else x
        return wanted(x, other), casting(wanted)

    @intrinsic
    def quotient_part(_typing: Any, x: Any, other: Any) -> Any:
        single = is_integer(other) or is_single(other)
        wanted = types.float32 if is_integer(x) and single else x
        return wanted(x, other), casting(wanted)

    @rewrites.register_rewrite("before-inference")
    class Narrow(rewrites.Rewrite):  # type: ignore[name-defined]
        def match(self, function: Any, block: Any, *_: Any) -> bool:
            self.function, self.block = function, block
            self.typing = function.func_id.func.__globals__.get(MARK)
            done = function.__dict__.setdefault(MARK, [])
            return self.typing is not None and not any(block is other for other in done)

        def apply(self) -> Any:
            self.new = ir.Block(self.block.scope, self.block.loc)
            for statement in self.block.body:
                value = statement.value if isinstance(statement, ir.Assign) else None
                if isinstance(value, ir.Const):
                    # Numba has already copied constant subscripts: only Python's ints index a tuple.
                    value.value = self.typing.literal(value.value)
                elif isinstance(value, ir.Expr) and value.op == "static_getitem":
                    value.index = int(value.index) if isinstance(value.index, np.integer) else value.index
                elif isinstance(value, ir.Expr) and self.typing.narrows:
                    self._narrow(statement)
                self.new.append(statement)
            self.function.__dict__[MARK].append(self.new)
            return self.new

        def _narrow(self, statement: Any) -> None:
            expr = statement.value
            if expr.op in ("binop", "inplace_binop"):
                operation, a, b = expr.fn if expr.op == "binop" else expr.immutable_fn, expr.lhs, expr.rhs
                if operation in _ARITHMETIC:
                    cast = quotient_part if operation is operator.truediv else beside
                    expr.lhs, expr.rhs = self._call(cast, a, b), self._call(cast, b, a)
                if operation in OPERATORS_WITH_BODIES.values() and expr.op == "binop":
                    statement.value = self._call(stand_in(operation), expr.lhs, expr.rhs)
                    self.function._definitions[statement.target.name].append(statement.value)
            elif expr.op == "call" and (role := _role(self._callee(expr.func))):
                others = (
                    expr.args if role == "beside" else [self._assigned(ir.Const(np.float32(0), expr.loc))]
                )
                count = 1 if role == "base" else len(expr.args)
                for other in list(others):
                    expr.args = [
                        *(self._call(beside, arg, other) for arg in expr.args[:count]),
                        *expr.args[count:],
                    ]

        def _callee(self, variable: Any) -> Any:
            (found, *others) = self.function._definitions.get(variable.name) or [None]
            if isinstance(found, ir.Expr) and found.op == "getattr" and not others:
                return getattr(self._callee(found.value), found.attr, None)
            return found.value if isinstance(found, ir.Global | ir.FreeVar) and not others else None

        def _call(self, function: Any, *args: Any) -> Any:
            callee = self._assigned(ir.Global(function.__name__, function, args[0].loc))
            return self._assigned(ir.Expr.call(callee, list(args), (), args[0].loc))

        def _assigned(self, value: Any) -> Any:
            variable = self.block.scope.make_temp(value.loc)
            self.new.append(ir.Assign(value, variable, value.loc))
            self.function._definitions[variable.name].append(value)
            return variable
