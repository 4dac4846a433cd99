"""`ow.to_torch` and `ow.to_jax`: an op, or a function of tensors, as a function of a peer's arrays."""

import importlib
import importlib.util
from collections.abc import Callable
from typing import Any


def to_torch(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` on PyTorch's CPU tensors, with autograd to any order, also under `torch.compile`."""
    return _bridge("torch").bridged(function)


def to_jax(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` on JAX's arrays, for `jax.grad`, `jvp`, `vmap` and `jit`, to any order."""
    return _bridge("jax").bridged(function)


def _bridge(peer: str) -> Any:
    if importlib.util.find_spec(peer) is None:
        raise ImportError(f"ow.to_{peer} needs {peer}: install opweave with the extra [{peer}]")
    return importlib.import_module(f"{__name__}.for_{peer}")
