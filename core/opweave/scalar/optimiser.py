"""Links modules of LLVM IR, and optimises them for one entry function."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import llvmlite.binding as llvm


def new_machine(cpu: str, features: str) -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    family = llvm.Target.from_triple(llvm.get_process_triple())
    return family.create_target_machine(cpu=cpu, features=features, opt=2, jit=True)


@functools.cache
def host_processor() -> tuple[str, str]:
    """Return LLVM's name for this processor, and its features."""
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


@functools.cache
def host_machine() -> llvm.TargetMachine:
    return new_machine(*host_processor())


def optimised(
    sources: Sequence[str], entry: str, machine: llvm.TargetMachine, *, flat: bool = False
) -> llvm.ModuleRef:
    """Return `sources` as one module that exports nothing but `entry`. `flat` inlines all the rest."""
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
    # LLVM's VectorCombine aborts the process on some vector code that calls a scalar function lane by lane.
    llvm.set_option("opweave", f"-disable-vector-combine={int(not flat)}")
    try:
        (builder.getModulePassManager() if others else _tidying()).run(module, builder)
    finally:
        llvm.set_option("opweave", "-disable-vector-combine=0")
    return module


def _tidying() -> llvm.ModulePassManager:
    """Return a few quick passes. A device's own code is already hoisted and vectorized."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_new_gvn_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    return passes
