"""Copies an author's function for one dtype, so that Numba's arithmetic stays in that dtype.

To Numba, `x * 0.5` is float64 even where `x` is float32. In the copy, and in copies of the helpers that it
calls, every global and closure cell has the dtype, and `math.exp` is a body that vectorises. The bytecode
stays as it is: `narrowing` types the literals in Numba's IR.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import CellType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import codegen, compiler, ir, rewrites
from numba.core.registry import cpu_target
from numba.extending import intrinsic, overload

from opweave.dtypes import is_inexact
from opweave.kinds.foreign import Foreign
from opweave.kinds.snapshot import Snapshot
from opweave.scalar import narrowing
from opweave.scalar.definitions import Namespace, as_helper, bodies_for, definition_of
from opweave.scalar.foreign_calls import intrinsic_for
from opweave.scalar.intrinsics import INTRINSICS
from opweave.scalar.reads import fingerprint_of

_POWERS = (operator.pow, math.pow, np.power)


@dataclass(eq=False)
class Dialect:
    """Numba itself, or a device's copy of its compiler. Each has its own of all these."""

    jit: Callable[[Any], Any]
    overload: Callable[..., Any]
    intrinsic: Callable[..., Any]
    refresh: Callable[[], None]
    ir: ModuleType
    rewrites: ModuleType
    natives: Mapping[tuple[Any, str], Callable[..., Any]] = field(default_factory=dict)  # before any body
    untouched: tuple[ModuleType, ...] = ()

    def __post_init__(self) -> None:
        self.intrinsics = {
            original: self.intrinsic(definition) for original, definition in INTRINSICS.items()
        }
        self._replaced = {original for original, _ in self.natives}
        self._stand_ins: dict[Any, Callable[..., Any]] = {}
        narrowing.register(self.ir, self.rewrites, types, self.intrinsic, self.stand_in)

    def replaces(self, value: Any) -> bool:
        return any(value is original for original in self._replaced)

    def stand_in(self, original: Any, *, bodies: bool = True) -> Callable[..., Any]:
        """Return a function that compiles to the body for its arguments' dtype, or else to `original`."""
        registered, snapshot = bodies_for(original) if bodies else {}, Snapshot.current()
        key = original, bool(registered) and fingerprint_of(original)
        if key not in self._stand_ins:

            def stand_in(*args: Any) -> Any:
                return original(*args)

            def implementation(*args: Any) -> Any:
                with snapshot.active():  # Numba asks again for each new dtype, whenever that comes
                    return self._implementation(original, registered, args)

            self.overload(stand_in)(implementation)
            stand_in.__name__, vars(stand_in)["original"] = original.__name__, original
            self._stand_ins[key] = stand_in
            self.refresh()  # it may be in the middle of a compilation
        return self._stand_ins[key]

    def _implementation(self, original: Any, bodies: Mapping[Any, Any], args: Sequence[Any]) -> Any:
        if all(isinstance(arg, types.Number | types.Boolean) for arg in args):
            dtype = np.result_type(*(str(types.unliteral(arg)) for arg in args))
            body = bodies.get((dtype.name, len(args)))
            if (
                original in _POWERS
                and isinstance(args[0], types.Float)
                and isinstance(args[1], types.Integer)
            ):
                dtype, body = np.dtype(str(args[0])), _whole_power
            elif original is not math.log or len(args) == 1:
                native = self.natives.get((original, dtype.kind)) or self.natives.get(
                    (original, dtype.str[1:])
                )
                original, body = (native, None) if native else (original, body)
            if body is not None:
                return Retyper(dtype, keeps=body, dialect=self).copy(body)
        return lambda *args: original(*args)


class _Library(codegen.JITCodeLibrary):
    """Stops at LLVM IR, which is all that the engine takes.

    Numba's machine code would cost time and two mappings for good, and end the process over a missing symbol.
    """

    codegen = SimpleNamespace(set_env=lambda _name, _environment: None)

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True


class _Compiler(compiler.Compiler):
    def compile_extra(self, func: Any) -> Any:
        self.state.library = _Library(self.state.targetctx.codegen(), func.__qualname__)
        return super().compile_extra(func)


CPU = Dialect(
    jit=functools.partial(
        numba.njit,
        error_model="numpy",
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
        pipeline_class=_Compiler,
    ),
    overload=functools.partial(overload, strict=False, jit_options={"error_model": "numpy"}),
    intrinsic=intrinsic,
    refresh=cpu_target.typing_context.refresh,
    ir=ir,
    rewrites=rewrites,
)


class Retyper:
    """With `checked`, the result can be called from Python, and checks its bounds."""

    def __init__(
        self,
        dtype: np.dtype,
        *,
        integers: bool = True,
        keeps: Any = None,
        checked: bool = False,
        dialect: Dialect = CPU,
    ) -> None:
        self.dtype, self.integers, self.keeps, self.checked, self.dialect = (
            dtype,
            integers,
            keeps,
            checked,
            dialect,
        )
        self.real = np.finfo(dtype).dtype.type if is_inexact(dtype) else np.float64
        self._helpers: dict[Any, Any] = {}

    def compiled(self, function: Any) -> Any:
        """Return a Numba dispatcher for the copy."""
        body = bodies_for(function).get((self.dtype.name, definition_of(function).code.co_argcount))
        if body not in (None, function, self.keeps):
            return Retyper(self.dtype, keeps=body, checked=self.checked, dialect=self.dialect).compiled(body)
        if function not in self._helpers:
            copy, fill = self._hollow_copy(function)
            # Before its globals, which may call it.
            jit = numba.njit(error_model="numpy", boundscheck=True) if self.checked else self.dialect.jit
            self._helpers[function] = jit(copy)
            fill()
        return self._helpers[function]

    @staticmethod
    def positional(function: Any) -> Any:
        """Return the same function without keyword-only parameters, which Numba does not take."""
        code = _positional(function.__code__)
        return FunctionType(code, function.__globals__, function.__name__, None, function.__closure__)

    def copy(self, function: Any) -> Any:
        copy, fill = self._hollow_copy(function)
        fill()
        return copy

    def _hollow_copy(self, function: Any) -> tuple[Any, Callable[[], None]]:
        read = definition_of(function)
        code, given = _positional(read.code), read.keyword_defaults
        keywords = code.co_varnames[read.code.co_argcount : code.co_argcount]
        defaults = (*read.defaults, *map(given.get, keywords)) if given.keys() >= set(keywords) else ()
        narrows = self.real is np.float32 and self.keeps is None  # a body has chosen every type itself
        space = {"__name__": __name__, narrowing.MARK: narrowing.Typing(self._literal, narrows)}
        cells = {name: CellType() for name in code.co_freevars}

        def fill() -> None:
            space.update({name: self._value(value) for name, value in read.globals.items()})
            for name, value in read.cells.items():
                cells[name].cell_contents = self._value(value)

        closure = tuple(cells.values())
        return FunctionType(code, space, function.__name__, self._value(defaults) or None, closure), fill

    def _literal(self, value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(self._literal, value))
        return self._number(value) if type(value) in (float, int, complex) else value

    def _value(self, value: Any) -> Any:
        if type(value) in (float, int, complex):
            return self._number(value)
        if type(value) is tuple:
            return tuple(map(self._value, value))
        if isinstance(value, tuple) and hasattr(value, "_make"):
            return value._make(map(self._value, value))
        if isinstance(value, np.ndarray | np.float64) and value.dtype == np.float64 and self.keeps is None:
            return value.astype(self.real, copy=False)
        if isinstance(value, Namespace):
            if value.module in self.dialect.untouched:
                return value.module
            proxy = ModuleType(value.module.__name__)
            vars(proxy).update({name: self._value(found) for name, found in value.attributes.items()})
            return proxy
        if value is pow:
            value = operator.pow
        if isinstance(value, FunctionType) and value in INTRINSICS:
            return self.dialect.intrinsics[value]
        if isinstance(value, Foreign):
            return intrinsic_for(value.name, value.linked)
        if (helper := as_helper(value)) is not None:
            return self.compiled(helper)
        bodies = bool(bodies_for(value)) and self.keeps not in bodies_for(value).values()
        return (
            self.dialect.stand_in(value, bodies=bodies) if bodies or self.dialect.replaces(value) else value
        )

    def _number(self, value: Any) -> Any:
        if type(value) is int:
            if not self.integers:
                return value
            if self.dtype == np.uint64 and 0 <= value < 2**64:  # with a signed integer it would be a float
                return np.uint64(value)
            return np.int16(value) if abs(value) < 2**15 and self.real is np.float32 else value
        with np.errstate(over="ignore"):
            return self.real(value) if type(value) is float else np.result_type(self.real, 1j).type(value)


def _positional(code: CodeType) -> CodeType:
    return code.replace(co_argcount=code.co_argcount + code.co_kwonlyargcount, co_kwonlyargcount=0)


def _whole_power(x: Any, n: Any) -> Any:
    """By squaring, which becomes a few products where `n` is a constant."""
    result, left = 1.0, abs(n)
    while left:
        result, x, left = result * x if left & 1 else result, x * x, left >> 1
    return 1.0 / result if n < 0 else result
