"""Vectorisable stand-ins for `math.exp` and its kin, which plugins register and kernels use."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from opweave.kinds.op import Declared
from opweave.kinds.ownership import refuse_to_replace

# For each function that authors may call: by dtype name and count of arguments, the body that stands for it.
BODIES: dict[Any, dict[tuple[str, int], Callable[..., Any]]] = {}


def scalar_body(
    *originals: Any, dtypes: tuple[str, ...] = ("float32", "float64")
) -> Callable[[Declared], Declared]:
    """Compile the decorated function wherever a kernel calls one of `originals` on these dtypes.

    An original may also be an op's own `.function`, to give it other code for some dtypes.
    Inside the body, its own originals keep their usual meaning, for rare slow paths.
    """

    def register(body: Declared) -> Declared:
        for original, dtype in itertools.product(originals, dtypes):
            key = dtype, body.__code__.co_argcount
            earlier = BODIES.setdefault(original, {}).get(key, original)
            refuse_to_replace(earlier, body, f"the {dtype} code of {original.__name__}")
            BODIES[original][key] = body
        return body

    return register


def fma(a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` in a scalar function, rounded once where the processor can. Nothing else is contracted."""
    return a * b + c


def polynomial(x: Any, coefficients: tuple[Any, ...]) -> Any:
    """Horner's rule with `fma`, in a scalar function. The tuple starts at the highest power."""
    return functools.reduce(lambda total, coefficient: total * x + coefficient, coefficients)


def to_bits(x: Any) -> Any:
    """The bits of a float32 or float64, as an int32 or int64."""
    return np.asarray(x).view(f"i{np.asarray(x).itemsize}")[()]


def from_bits(bits: Any, like: Any) -> Any:
    """The float of `like`'s dtype that has the low bits of the integer `bits`."""
    return np.asarray(bits).astype(f"i{np.asarray(like).itemsize}").view(np.asarray(like).dtype)[()]
