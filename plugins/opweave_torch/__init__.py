"""`ow.torch`: PyTorch's programs in opweave, and opweave's functions in PyTorch.

Importing this does not import PyTorch.
"""

import importlib
import importlib.util
from collections.abc import Callable
from typing import Any

OPWEAVE_API = 1
__all__ = ["to_torch"]


def to_torch(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` on PyTorch's CPU tensors, with autograd to any order, also under `torch.compile`."""
    return _module("bridge", "to_torch").bridged(function)


def _module(name: str, user: str) -> Any:
    if importlib.util.find_spec("torch") is None:
        raise ImportError(f"ow.{user} needs torch: install opweave with the extra [torch]")
    return importlib.import_module(f"{__name__}.{name}")
