"""`ow.jax`: JAX's programs in opweave, and opweave's functions in JAX.

Importing this does not import JAX.
"""

import importlib
import importlib.util
from collections.abc import Callable
from typing import Any

from opweave_jax import ops  # noqa: F401 (saved graphs name them)
from opweave_jax.errors import UnsupportedError
from opweave_jax.table import primitive

OPWEAVE_API = 1
__all__ = ["UnsupportedError", "from_jax", "primitive", "to_jax"]


def from_jax(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that is written in JAX, as a function of tensors."""
    return _module("importing", "from_jax").imported(function)


def to_jax(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` on JAX's arrays, for `jax.grad`, `jvp`, `vmap` and `jit`, to any order."""
    return _module("bridge", "to_jax").bridged(function)


def _module(name: str, user: str) -> Any:
    if importlib.util.find_spec("jax") is None:
        raise ImportError(f"ow.{user} needs jax: install opweave with the extra [jax]")
    return importlib.import_module(f"{__name__}.{name}")
