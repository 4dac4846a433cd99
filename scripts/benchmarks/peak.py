"""The machine's peak float32 FLOP/s: multiply-adds that never leave the registers, on all cores."""

import ctypes
import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter

import llvmlite.binding as llvm
from llvmlite import ir

_ITERATIONS, _BURSTS = 5_000_000, 6  # a burst takes about 20 ms


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def flops_per_second() -> float:
    """Of the fastest of a few bursts."""
    loop, flops_per_iteration = _compiled()
    times = []
    with ThreadPoolExecutor(cores()) as pool:
        for _ in range(_BURSTS):
            start = perf_counter()
            list(pool.map(loop, [_ITERATIONS] * cores()))
            times.append(perf_counter() - start)
    return cores() * _ITERATIONS * flops_per_iteration / min(times)


@functools.cache
def _compiled() -> tuple[Callable[[int], float], int]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features()
    lanes = 16 if features.get("avx512f") else 8 if features.get("avx") else 4
    chains = 12 if features.get("sse2") and lanes < 16 else 24  # as many as the registers hold
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=features.flatten(), opt=2, jit=True
    )
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(str(_module(lanes, chains))), machine)
    engine.finalize_object()
    signature = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_int64, ctypes.c_float)

    def loop(iterations: int) -> float:
        return signature(engine.get_function_address("loop"))(iterations, 0.5)

    return loop, 2 * lanes * chains


def _module(lanes: int, chains: int) -> ir.Module:
    """`loop(n, c)` repeats `x = x * c + c` n times on each of `chains` vectors, and sums them.

    The chains are independent, so that the latency of one hides behind the others.
    """
    module, single, count = ir.Module(), ir.FloatType(), ir.IntType(64)
    vector = ir.VectorType(single, lanes)
    multiply_add = ir.Function(module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{lanes}f32")
    function = ir.Function(module, ir.FunctionType(single, [count, single]), "loop")
    iterations, scalar = function.args
    entry, body, end = (function.append_basic_block() for _ in range(3))

    builder = ir.IRBuilder(entry)
    factor = vector(None)
    for lane in range(lanes):
        factor = builder.insert_element(factor, scalar, count(lane))
    builder.branch(body)

    builder.position_at_end(body)
    done, before = builder.phi(count), [builder.phi(vector) for _ in range(chains)]
    after = [builder.call(multiply_add, [value, factor, factor]) for value in before]
    for chain, (old, new) in enumerate(zip(before, after, strict=True)):
        old.add_incoming(vector([float(chain)] * lanes), entry)
        old.add_incoming(new, body)
    following = builder.add(done, count(1))
    done.add_incoming(count(0), entry)
    done.add_incoming(following, body)
    builder.cbranch(builder.icmp_signed("<", following, iterations), body, end)

    # Every lane of every chain reaches the result, so that none can be left out.
    builder.position_at_end(end)
    total = functools.reduce(builder.fadd, after)
    builder.ret(
        functools.reduce(builder.fadd, [builder.extract_element(total, count(i)) for i in range(lanes)])
    )
    return module
