"""Loading machine code: library calls that LLVM adds late, and the process's limit on mappings."""

import ctypes
import os
import platform
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

import opweave as ow
from opweave_cpu.llvm import machine

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads ELF objects and /proc")

FLOAT16 = """
import numpy as np, opweave as ow
np.seterr(all="ignore")
def check(function, oracle, x):
    fed = ow.input("x", x.shape, x.dtype)
    found, wanted = ow.compile([fed], function(fed))(x), oracle(x)
    assert found.dtype == wanted.dtype
    np.testing.assert_array_equal(found, wanted)
    numbers = ~np.isnan(wanted)
    np.testing.assert_array_equal(np.signbit(found[numbers]), np.signbit(wanted[numbers]))
def check_cast(x, dtype):
    check(lambda x: ow.astype(x, dtype), lambda x: x.astype(dtype), x)

halves = np.arange(2**16, dtype="u2").view("f2")
check_cast(halves, "f4")
check_cast(halves, "f8")
for dtype in ("f4", "f8"):
    steps = np.append(halves[:0x7C00].astype(dtype), 65536).astype(dtype)
    ties = (steps[1:] + steps[:-1]) / 2
    anywhere = np.random.default_rng(0).integers(0, 2**32, 50_000, "u4").view("f4").astype(dtype)
    near = [halves.astype(dtype), anywhere, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)]
    check_cast(np.concatenate([*near, -np.concatenate(near)]), "f2")
check_cast(np.arange(-70_000, 70_000), "f2")
check(lambda x: x * x[::-1], lambda x: x * x[::-1], halves)
small = (np.arange(35) % 7).astype("f2").reshape(5, 7)
check(lambda x: (x @ x.T).max(0), lambda x: (x @ x.T).max(0), small)
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="a level of x86")
def test_float16_on_a_processor_that_has_no_instructions_for_it():
    subprocess.run([sys.executable, "-c", FLOAT16], env={**os.environ, "OPWEAVE_CPU": "sse4"}, check=True)


@on_linux
def test_a_missing_call_that_no_ir_shows_is_an_exception():
    narrowing = f"""define bfloat @{machine.ENTRY}(fp128 %x) {{
        %y = fptrunc fp128 %x to bfloat
        ret bfloat %y
    }}"""
    for _ in ("compiled", "from the cache"):
        with pytest.raises(ow.KernelError, match="calls __trunctfbf2, which this process does not have"):
            machine.address_of([narrowing])


def mappings():
    return len(Path("/proc/self/maps").read_text().splitlines())


def adder(number):
    source = f"""define double @{machine.ENTRY}(double %x) {{
        %y = fadd double %x, {number}.5
        ret double %y
    }}"""
    return ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(machine.address_of([source]))


@on_linux
def test_kernels_share_their_mappings():
    adder(0)
    before = mappings()
    kernels = [adder(number) for number in range(400)]
    assert mappings() - before < 100  # some fill gaps between the mappings that were there
    assert [kernel(1) for kernel in kernels] == [number + 1.5 for number in range(400)]


@on_linux
def test_scalar_functions_and_their_helpers_keep_no_mappings():
    def adds(shift):
        def helper(x):
            return x + shift

        return ow.evaluate(ow.elementwise(lambda x: helper(x))(np.zeros(1))) == shift

    shifts = np.random.default_rng().random(31)  # which no cache has
    assert adds(shifts[0])
    before = mappings()
    assert all(map(adds, shifts[1:]))
    assert mappings() - before < 30


def test_a_missing_c_function_is_an_exception():
    missing = numba.types.ExternalFunction("no_such_function", numba.float64(numba.float64))
    with pytest.raises(ow.KernelError, match="calls no_such_function, which this process does not have"):
        ow.evaluate(ow.elementwise(lambda x: missing(x))(np.ones(3)))
