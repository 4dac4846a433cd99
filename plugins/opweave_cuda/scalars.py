"""Authors' functions as device functions, from the same copies that the CPU compiles."""

from __future__ import annotations

import cmath
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from opweave import backend
from opweave.backend import definition_of, helpers_of, instructions_in
from opweave_cuda import driver

_RENAMED = {"arcsin": "asin", "arccos": "acos", "arctan": "atan", "arctan2": "atan2", "power": "pow"}
_RENAMED |= {"arcsinh": "asinh", "arccosh": "acosh", "arctanh": "atanh", "absolute": "fabs"}
_IN_MATH = """exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh sqrt hypot fmod copysign
    nextafter isnan isinf isfinite erf erfc""".split()


def can_raise(function: Callable[..., Any]) -> bool:
    """Say whether a function may raise. A GPU's thread would just end, and leave a wrong result."""
    return any(
        instruction.opname == "RAISE_VARARGS"
        for helper in helpers_of(function)
        for instruction in instructions_in(definition_of(helper).code)
    )


def scalar_function(function: Callable[..., Any], dtype: np.dtype) -> Any:
    """The simulator has no types, so there it is the CPU's compiled code that runs."""
    retype = backend.retype()
    if driver.simulated():
        return retype.Retyper(dtype, checked=True).compiled(function)
    return retype.Retyper(dtype, dialect=_dialect()).compiled(function)


def kernel_body(function: Callable[..., Any], dtype: np.dtype) -> Any:
    retype = backend.retype()
    if driver.simulated():
        return driver.module().jit(retype.Retyper.positional(function), device=True)
    return retype.Retyper(dtype, integers=False, dialect=_dialect()).compiled(function)


@functools.cache
def _dialect() -> Any:
    retype = backend.retype()
    cuda, extending = driver.module(), driver.module("extending")
    return retype.Dialect(
        jit=lambda function: cuda.jit(function, device=True),
        overload=functools.partial(extending.overload, strict=False),
        intrinsic=extending.intrinsic,
        refresh=driver.module("descriptor").cuda_target.typing_context.refresh,
        ir=driver.module("core.ir"),
        rewrites=driver.module("core.rewrites"),
        natives=_natives(),
        untouched=(cuda,),
    )


def _natives() -> dict[tuple[Any, str], Callable[..., Any]]:
    """Return stand-ins by function and kind of dtype: a GPU has its own library, but few of NumPy's names."""
    found: dict[tuple[Any, str], Callable[..., Any]] = {(operator.pow, "f"): math.pow, (np.abs, "c"): abs}
    for name in (*_IN_MATH, *_RENAMED):
        short = _RENAMED.get(name, name)
        for original in filter(None, (getattr(np, name, None), getattr(math, short))):
            found[original, "f"] = getattr(math, short)
            if hasattr(cmath, short):
                found[original, "c"] = getattr(cmath, short)
    found[math.gamma, "f4"] = math.gamma  # its body computes in float64
    libdevice = driver.module("libdevice")
    for name in ("floor", "ceil", "trunc", "rint"):
        found[getattr(np, name), "f4"], found[getattr(np, name), "f8"] = (
            getattr(libdevice, f"{name}{suffix}") for suffix in ("f", "")
        )
    return found
