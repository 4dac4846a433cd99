"""LLVM IR in, the address of machine code out."""

from __future__ import annotations

import ctypes
import functools
import inspect
import threading
from collections.abc import Sequence
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm

from opweave import backend
from opweave.backend import KernelError, cache, new_machine, no_fork, optimised
from opweave_cpu.llvm import elf
from opweave_cpu.llvm.libcalls import LIBCALLS
from opweave_cpu.target import target

ENTRY = "opweave_entry"  # the function that a module is compiled for
_lock = threading.RLock()
_addresses: dict[str, int] = {}


@functools.cache
def target_machine() -> llvm.TargetMachine:
    return new_machine(target().cpu, target().features)


@functools.cache
def _engine() -> llvm.ExecutionEngine:
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), new_machine(target().cpu, target().features))
    # Workers may be inside this code when the interpreter shuts down, so it is never freed.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))
    return engine


@functools.cache
def _toolchain() -> str:
    return cache.digest(
        llvmlite.__version__, *(Path(file).read_bytes() for file in (__file__, inspect.getfile(optimised)))
    )


def address_of(sources: Sequence[str]) -> int:
    """Return the address of `ENTRY` in `sources`. Equal sources are compiled once, ever."""
    key = cache.digest("object", _toolchain(), repr(target()), *sources)
    with no_fork(), _lock:
        if key not in _addresses:
            name = f"opweave_{key}"
            entry = cache.read(key)
            if entry is None:
                module = optimised(
                    [sources[0].replace(f"@{ENTRY}(", f"@{name}("), *sources[1:]], name, target_machine()
                )
                needed = [s.name for s in (*module.functions, *module.global_variables) if s.is_declaration]
                entry = " ".join(needed).encode() + b"\n" + target_machine().emit_object(module)
                cache.write(key, entry)
            symbols, _, code = entry.partition(b"\n")
            _resolve({*symbols.decode().split(), *elf.undefined_symbols(code)})
            _engine().add_object_file(llvm.ObjectFileRef.from_data(elf.with_constants_as_code(code)))
            _engine().finalize_object()
            _addresses[key] = _engine().get_function_address(name)
        return _addresses[key]


def compiled_count() -> int:
    """Return how many distinct kernels this process has loaded."""
    return len(_addresses)


def _resolve(symbols: set[str]) -> None:
    """LLVM ends the process over a symbol that it cannot find, so look first."""
    _engine()
    # Even where the process has one: older runtime libraries pass a float16 in another register.
    for name in symbols & LIBCALLS.keys():
        llvm.add_symbol(name, address_of([LIBCALLS[name]]))

    def missing() -> list[str]:
        return sorted(
            name for name in symbols if not name.startswith("llvm.") and not llvm.address_of_symbol(name)
        )

    if missing():
        backend.numba_bridge().load_runtime()
        if missing():
            raise KernelError(f"a kernel calls {', '.join(missing())}, which this process does not have")
