"""The table from JAX's primitives to opweave's ops. Plugins add to it with `ow.jax.primitive`.

    @primitive("add", "add_any")
    def _(equation, x, y):
        return x + y

A converter takes JAX's own equation (`.params`, `.invars`, `.outvars`) and a tensor for each operand, and
gives a tensor, or a list with one for each result. Operands have exactly JAX's dtypes, are never weak, and
have plain integers as sizes. An array of PRNG keys is its uint32 data, with one more axis at the end. The
interpreter casts each result to JAX's dtype, and checks its shape.

For an option that it does not support, a converter raises `UnsupportedError`, to which the interpreter adds
the primitive and the user's line. A primitive without a converter is traced through its lowering.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

Converter = TypeVar("Converter", bound=Callable[..., Any])

CONVERTERS: dict[str, Callable[..., Any]] = {}
OTHERS = "*"  # in the table, the name for all primitives that it lacks


def primitive(*names: str) -> Callable[[Converter], Converter]:
    """Declare `convert(equation, *tensors)` as the converter of the JAX primitives with these names."""
    if not names or not all(isinstance(name, str) for name in names):
        raise TypeError(f"primitive takes the names of JAX's primitives, such as 'add', not {names!r}")

    def declare(convert: Converter) -> Converter:
        for name in names:  # ours come in when JAX is first needed, and must not replace a plugin's
            if name not in CONVERTERS or not convert.__module__.startswith("opweave_jax."):
                CONVERTERS[name] = convert
        return convert

    return declare
