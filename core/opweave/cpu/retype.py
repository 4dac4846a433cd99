"""Copies an author's function for one dtype, so that Numba's arithmetic stays in that dtype.

To Numba, `x * 0.5` is float64 even where `x` is float32. In the copy, and in copies of the helpers that it
calls, every literal, global and closure cell has the dtype, and `math.exp` is a body that vectorises.
"""

from __future__ import annotations

import dis
import itertools
import math
import operator
from collections.abc import Callable
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import ir, rewrites
from numba.core.registry import cpu_target
from numba.extending import intrinsic, overload

from opweave.cpu import narrowing
from opweave.cpu.intrinsics import INTRINSICS
from opweave.cpu.reads import as_helper, attributes_read, bodies_for, globals_read

OPTIONS = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_stand_ins: dict[Any, Callable[..., Any]] = {}
_POWERS = (operator.pow, math.pow, np.power)


class Retyper:
    def __init__(
        self, dtype: np.dtype, *, integers: bool = True, keeps: Any = None, checked: bool = False
    ) -> None:
        self.options = {"error_model": "numpy", "boundscheck": True} if checked else OPTIONS
        self.dtype, self.integers, self.keeps = dtype, integers, keeps
        self.real = np.finfo(dtype).dtype.type if dtype.kind in "fc" else np.float64
        self._helpers: dict[Any, Any] = {}

    def compiled(self, function: Any) -> Any:
        """A Numba dispatcher for the copy."""
        if (body := bodies_for(function).get((self.dtype.name, function.__code__.co_argcount))) not in (
            None,
            function,
            self.keeps,
        ):
            return Retyper(self.dtype, keeps=body).compiled(body)
        if function not in self._helpers:
            copy, fill = self._hollow_copy(function)
            self._helpers[function] = numba.njit(
                copy, **self.options
            )  # before its globals, which may call it
            fill()
        return self._helpers[function]

    def copy(self, function: Any) -> Any:
        copy, fill = self._hollow_copy(function)
        fill()
        return copy

    def _hollow_copy(self, function: Any) -> tuple[Any, Callable[[], None]]:
        code = self._value(function.__code__, function)
        # Numba takes no keyword-only parameters.
        keywords = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
        code = code.replace(co_argcount=code.co_argcount + len(keywords), co_kwonlyargcount=0)
        given = function.__kwdefaults__ or {}
        defaults = (
            (*(function.__defaults__ or ()), *map(given.get, keywords))
            if given.keys() >= set(keywords)
            else ()
        )
        space = {"__name__": function.__module__ or "kernel"}
        if self.keeps is None:  # a body has chosen every type itself
            space[narrowing.MARK] = self.real(0)
        cells = tuple(CellType() for _ in function.__closure__ or ())

        def fill() -> None:
            space.update({name: self._value(v, function) for name, v in globals_read(function).items()})
            for cell, original in zip(cells, function.__closure__ or (), strict=True):
                cell.cell_contents = self._value(original.cell_contents, function)

        return FunctionType(
            code, space, function.__name__, self._value(defaults, function) or None, cells
        ), fill

    def _value(self, value: Any, reader: Any, within: tuple[ModuleType, ...] = ()) -> Any:
        if type(value) in (float, int, complex):
            return self._number(value)
        if type(value) in (tuple, list):
            return tuple(self._value(item, reader) for item in value)
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return type(value)(*(self._value(item, reader) for item in value))
        if isinstance(value, np.ndarray | np.float64) and value.dtype == np.float64 and self.keeps is None:
            return value.astype(self.real)
        if isinstance(value, CodeType):
            return _with_constants(value, self._value(value.co_consts, reader))
        if isinstance(value, ModuleType) and value not in within:
            proxy = ModuleType(value.__name__)
            found = attributes_read(value, reader)
            vars(proxy).update({name: self._value(v, reader, (*within, value)) for name, v in found.items()})
            return proxy
        if value is pow:
            value = operator.pow
        if isinstance(value, FunctionType) and value in INTRINSICS:
            return INTRINSICS[value]
        if (helper := as_helper(value)) is not None:
            return self.compiled(helper)
        return (
            _stand_in(value) if bodies_for(value) and self.keeps not in bodies_for(value).values() else value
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


def _with_constants(code: CodeType, constants: tuple[Any, ...]) -> CodeType:
    """Subscripts keep their Python ints, at the end of the table: Numba needs them so to index a tuple."""
    patched, table = bytearray(code.co_code), list(constants)
    for load, use in itertools.pairwise(dis.get_instructions(code)):
        subscript = load.opname == "LOAD_CONST" and use.opname == "BINARY_SUBSCR"
        if subscript and type(load.argval) is int and len(table) < 256:
            patched[load.offset + 1] = len(table)
            table.append(load.argval)
    return code.replace(co_code=bytes(patched), co_consts=tuple(table))


def _whole_power(x: Any, n: Any) -> Any:
    """By squaring, which becomes a few products where `n` is a constant."""
    result, left = 1.0, abs(n)
    while left:
        result, x, left = result * x if left & 1 else result, x * x, left >> 1
    return 1.0 / result if n < 0 else result


def _stand_in(original: Any) -> Callable[..., Any]:
    """A function that compiles to the registered body for its arguments' dtype, or else to `original`."""
    key = original, tuple(bodies_for(original).items())
    if key not in _stand_ins:

        def stand_in(*args: Any) -> Any:
            return original(*args)

        @overload(stand_in, strict=False, jit_options={"error_model": "numpy"})
        def _(*args: Any) -> Any:
            if all(isinstance(arg, types.Number | types.Boolean) for arg in args):
                dtype = np.result_type(*(str(types.unliteral(arg)) for arg in args))
                if (
                    original in _POWERS
                    and isinstance(args[0], types.Float)
                    and isinstance(args[1], types.Integer)
                ):
                    return Retyper(np.dtype(str(args[0])), keeps=_whole_power).copy(_whole_power)
                if (body := bodies_for(original).get((dtype.name, len(args)))) is not None:
                    return Retyper(dtype, keeps=body).copy(body)
            return lambda *args: original(*args)

        stand_in.__name__, vars(stand_in)["original"] = original.__name__, original
        _stand_ins[key] = stand_in
        cpu_target.typing_context.refresh()  # it may be in the middle of a compilation
    return _stand_ins[key]


narrowing.register(ir, rewrites, types, intrinsic, _stand_in)
