"""LLVM IR in, the address of machine code out."""

from __future__ import annotations

import ctypes
import functools
import threading
from collections.abc import Sequence
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm

from opweave.backend import cache
from opweave_cpu.llvm import elf
from opweave_cpu.llvm.libcalls import LIBCALLS
from opweave_cpu.target import target
from opweave.backend import KernelError
from opweave.backend import no_fork

ENTRY = "opweave_entry"  # the function that a module is compiled for
_lock = threading.RLock()
_addresses: dict[str, int] = {}


@functools.cache
def target_machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return _new_machine()


def _new_machine() -> llvm.TargetMachine:
    host = llvm.Target.from_triple(llvm.get_process_triple())
    return host.create_target_machine(cpu=target().cpu, features=target().features, opt=2, jit=True)


@functools.cache
def _engine() -> llvm.ExecutionEngine:
    target_machine()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine())
    # Workers may be inside this code when the interpreter shuts down, so it is never freed.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))
    return engine


def optimised(sources: Sequence[str], entry: str, *, flat: bool = False) -> llvm.ModuleRef:
    """`sources` linked into one module that exports nothing but `entry`. `flat` inlines all the rest."""
    machine = target_machine()
    module, *others = (llvm.parse_assembly(source) for source in sources)
    for part in (module, *others):
        part.triple, part.data_layout = machine.triple, str(machine.target_data)
    for other in others:
        module.link_in(other)
    for symbol in (*module.functions, *module.global_variables) if others else ():
        if symbol.name != entry and not symbol.is_declaration and not symbol.name.startswith("llvm."):
            symbol.linkage = "internal"
            if flat and symbol.is_function:
                symbol.add_function_attribute("alwaysinline")
    module.verify()
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_interleaving = False
    builder = llvm.create_pass_builder(machine, tuning)
    (builder.getModulePassManager() if others else _tidying()).run(module, builder)
    return module


def _tidying() -> llvm.ModulePassManager:
    """The engine's own code is already hoisted and vectorised. The full pipeline would take twice as long."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_new_gvn_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    return passes


@functools.cache
def _toolchain() -> str:
    return cache.digest(llvmlite.__version__, Path(__file__).read_bytes())


def address_of(sources: Sequence[str]) -> int:
    """The address of `ENTRY` in `sources`. Equal sources are compiled once, ever."""
    key = cache.digest("object", _toolchain(), repr(target()), *sources)
    with no_fork(), _lock:
        if key not in _addresses:
            name = f"opweave_{key}"
            entry = cache.read(key)
            if entry is None:
                module = optimised([sources[0].replace(f"@{ENTRY}(", f"@{name}("), *sources[1:]], name)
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
    """How many distinct kernels this process has loaded."""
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
        from opweave.backend import load_runtime  # noqa: PLC0415 (a warm start avoids Numba)

        load_runtime()
        if missing():
            raise KernelError(f"a kernel calls {', '.join(missing())}, which this process does not have")
