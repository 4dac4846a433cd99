"""C functions and C data that kernels reach by a symbol, so that cached code holds no process's address."""

from __future__ import annotations

import ctypes
import functools
import importlib
import re
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

_SPELLINGS = {  # the last word of a type in a Cython signature, or of the name of a typedef
    "void": "",
    "char": "S1",
    "bint": "intc",
    "int": "intc",
    "long": "long",
    "Py_ssize_t": "intp",
    "s": "float32",
    "float": "float32",
    "d": "float64",
    "double": "float64",
    "float_complex": "complex64",
    "double_complex": "complex128",
}
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_naming = threading.Lock()
_addresses: dict[str, list[int]] = {}  # by name: a notebook may give one name to several in turn
_alive: list[Any] = []  # what compiled code points into


class CType(NamedTuple):
    dtype: np.dtype | None  # None for void, and for what is only ever passed as a pointer
    pointer: bool = False

    def __str__(self) -> str:
        name = "void" if self.dtype is None else "char" if self.dtype == "S1" else self.dtype.name
        return name + " *" * self.pointer


class Prototype(NamedTuple):
    symbol: str
    result: CType
    parameters: tuple[CType, ...]

    def __str__(self) -> str:
        return f"{self.result} ({', '.join(map(str, self.parameters))})"


class CData(NamedTuple):
    symbol: str
    dtype: np.dtype
    size: int


class Foreign:
    """What `c_function` and `c_array` return. Nothing is looked up until a kernel that uses it is built."""

    def __init__(self, name: str, find: Callable[[], Any]) -> None:
        self.name, self._find = name, find

    def __repr__(self) -> str:
        return f"<C symbol {self.name}>"

    def __call__(self, *_: Any) -> Any:
        raise TypeError(f"{self.name} can be called only in a kernel or in an op's scalar function")

    @functools.cached_property
    def linked(self) -> tuple[Prototype, ...] | CData:
        """The overloads or the data, under symbols that LLVM now knows."""
        _alive.append(found := self._find())
        if isinstance(found, np.ndarray):
            return CData(self._symbol(found.ctypes.data), found.dtype, found.size)
        overloads: Any = map(self._described, found if isinstance(found, list | tuple) else [found])
        return tuple(Prototype(self._symbol(address), *signature) for address, *signature in overloads)

    def _symbol(self, address: int) -> str:
        from llvmlite import binding  # noqa: PLC0415 (it is slow to import)

        name = re.sub(r"\W", "_", self.name, flags=re.ASCII)
        with _naming:
            known = _addresses.setdefault(name, [])
            if address not in known:
                known.append(address)
            symbol = f"opweave_c_{name}_{known.index(address)}"
            binding.add_symbol(symbol, address)
        return symbol

    def _described(self, function: Any) -> tuple[int, CType, tuple[CType, ...]]:
        if type(function).__name__ == "PyCapsule":
            signature = _capsule_name(function)
            address = _capsule_pointer(function, signature)
            written, _, rest = signature.decode().partition("(")
            # A comma in brackets belongs to a callback's own parameters.
            parts = re.sub(r"\([^()]*\)", "*", rest[:-1]).split(",") if rest != "void)" else []
            result, *parameters = map(_from_c, [written, *parts])
        elif getattr(function, "argtypes", None) is not None:
            address = ctypes.cast(function, ctypes.c_void_p).value
            result, *parameters = map(_from_ctypes, [function.restype, *function.argtypes])
        else:
            raise TypeError(
                f"{self.name}: expected a Cython capsule or a ctypes function with argtypes, not {function!r}"
            )
        by_value = [t.dtype for t in parameters if not t.pointer]
        if not result.pointer and result.dtype is not None:
            by_value.append(result.dtype)
        if result.pointer or any(dtype is None or dtype.kind in "cSV" for dtype in by_value):
            raise TypeError(
                f"{self.name}: a kernel can pass only real numbers and pointers, and get a number"
            )
        return address, result, tuple(parameters)


def _from_c(text: str) -> CType:
    words = re.sub(r"\bconst\b|\*", " ", text).split()
    spelled = next(
        (d for name, d in _SPELLINGS.items() if re.fullmatch(rf"(__pyx_\w*_)?{name}", words[0])), "V"
    )
    if spelled == "V" and "*" in text:
        spelled = ""
    return CType(np.dtype(spelled) if spelled else None, "*" in text)


def _from_ctypes(type: Any) -> CType:
    if type in (None, ctypes.c_void_p):
        return CType(None, type is not None)
    if type is ctypes.c_char_p:
        return CType(np.dtype("S1"), True)
    if hasattr(type, "contents"):
        return CType(None if hasattr(type._type_, "_fields_") else np.dtype(type._type_), True)
    return CType(np.dtype(type))


def c_function(name: str, find: Callable[[], Any]) -> Foreign:
    """Declare a C function for CPU kernels and scalar functions, whose code the disk cache then keeps.

    `find()` returns a ctypes function with `argtypes`, a Cython capsule, or a list of these: a call goes to
    the first that its arguments fit. A pointer parameter takes an array (the address of its first element),
    a string, None, or a number (by reference, as in Fortran). If a function returns nothing and a call leaves
    out its last parameter, a pointer, then the call returns what was written there, such as LAPACK's `info`.
    """
    return Foreign(name, find)


def cython_function(module: str, *names: str) -> Foreign:
    """Return `c_function` for what a Cython module exports under these names, one for each dtype."""

    def find() -> list[Any]:
        exported = importlib.import_module(module).__pyx_capi__
        if missing := [name for name in names if name not in exported]:
            raise LookupError(f"{module} exports no C function named {missing[0]}")
        return [exported[name] for name in names]

    return Foreign(f"{module}.{names[0]}", find)


def c_array(name: str, make: Callable[[], np.ndarray]) -> Foreign:
    """Declare the state of a C library, such as a mutex. In a kernel, a call returns the vector `make()`.

    It is made once in each process, and all threads may write to it.
    """
    return Foreign(name, lambda: np.require(make(), requirements=["C", "W"]).reshape(-1))
