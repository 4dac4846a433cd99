"""`ow.torch`: PyTorch's programs in opweave, and opweave's functions in PyTorch.

Importing this does not import PyTorch.
"""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from typing import Any

from opweave_torch.errors import FallbackWarning, UnsupportedError
from opweave_torch.table import expected, operator, pullback, random_key

OPWEAVE_API = 1
__all__ = [
    "FallbackWarning",
    "UnsupportedError",
    "copy_weights",
    "expected",
    "fallbacks",
    "from_torch",
    "operator",
    "pullback",
    "random_key",
    "to_torch",
]


def to_torch(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` on PyTorch's CPU tensors, with autograd to any order, also under `torch.compile`."""
    return _module("bridge", "to_torch").bridged(function)


def from_torch(
    module: Any, example_args: Any = (), example_kwargs: Any = None, *, shapes: Any = None, **options: Any
) -> Any:
    """Return a PyTorch module as an `ow.Function`, with a variable for each parameter and buffer.

    The tensors among the examples become its inputs, and the first size may vary. `shapes` names other sizes
    that may, as in `{"input_ids": ("batch", "length")}`. `options`, such as `device`, go to `ow.compile`.
    """
    return _module("modules", "from_torch").imported(
        module, example_args, example_kwargs, shapes=shapes, **options
    )


def copy_weights(function: Any, module: Any) -> None:
    """Copy the variables of a function from `from_torch`, or of a saved one, to the module's weights."""
    _module("modules", "torch.copy_weights").copy_weights(function, module)


def fallbacks() -> Any:
    """Give a `with` block a list of what `torch.compile` leaves to PyTorch in it, in place of warnings."""
    return _module("fallback", "torch.fallbacks").recorded()


def _module(name: str, user: str) -> Any:
    if importlib.util.find_spec("torch") is None:
        raise ImportError(f"ow.{user} needs torch: install opweave with the extra [torch]")
    return importlib.import_module(f"{__name__}.{name}")


if sys.modules.get("torch") is not None:  # so that a program with `to_torch` functions can be loaded
    importlib.import_module(f"{__name__}.bridge")
