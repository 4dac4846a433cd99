"""Vectorisable stand-ins for `math.exp` and its kin, which plugins register and kernels use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opweave.kinds.op import Declared

# For each function that authors may call: by dtype name, the body that is compiled in its place.
BODIES: dict[Any, dict[str, Callable[..., Any]]] = {}


def scalar_body(
    *originals: Any, dtypes: tuple[str, ...] = ("float32", "float64")
) -> Callable[[Declared], Declared]:
    """Compile the decorated function wherever a kernel calls one of `originals` on these dtypes.

    An original may also be an op's own `.function`, to give it other code for some dtypes.
    Inside the body, its own originals keep their usual meaning, for rare slow paths.
    """

    def register(body: Declared) -> Declared:
        for original in originals:
            BODIES.setdefault(original, {}).update(dict.fromkeys(dtypes, body))
        return body

    return register


def fma(a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` in a scalar function, rounded once where the processor can. Nothing else is contracted."""
    return a * b + c
