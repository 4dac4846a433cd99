"""`ow.importing`: what a plugin needs to make another framework's function into a function of tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from opweave.autodiff.foreign import Rules, with_rules
from opweave.autodiff.reverse import paths
from opweave.execution.function import handover
from opweave.graph.effects import Collecting, handed_on, keep
from opweave.graph.principal import principal
from opweave.graph.tensor import Tensor
from opweave.graph.values import differentiated
from opweave.graph.weak import is_number
from opweave.transforms.argument_names import names_at
from opweave.transforms.jit import compiled_for, register_array_class, with_own_jit
from opweave.transforms.tracing import is_tracing
from opweave.trees import TreeLibrary, register_tree_library

__all__ = [
    "Rules", "TreeLibrary", "are_differentiated", "compiled_for", "derivative_level", "handover", "is_number",
    "is_tracing", "keep", "keeping_effects", "names_at", "principal", "register_array_class",
    "register_tree_library", "with_own_jit", "with_rules",
]  # fmt: skip


def are_differentiated(tensors: Sequence[Tensor]) -> list[bool]:
    """Say which tensors are known to vary with the arguments of a derivative that is being traced."""
    reached = paths(tensors, sources, ()).reached if (sources := differentiated.get()) else ()
    return [tensor in reached for tensor in tensors]


def derivative_level() -> frozenset[int]:
    """Identify the derivatives that are being traced. Inside one more, the set is a larger one."""
    return frozenset(tensor.serial for tensor in differentiated.get())


def keeping_effects(build: Callable[[], Any]) -> Any:
    """Return the tensors from `build()`. Outside a trace, computing any of them has the effects it keeps."""
    with Collecting() as effects:
        found = build()
    return handed_on(found, effects)
