"""Lets `einops.rearrange` and its kin take tensors.

einops looks for backends among the subclasses of its `AbstractBackend`, and has no entry point for them. So
ours is declared as soon as both packages are imported, in whichever order, and neither imports the other.
"""

from __future__ import annotations

import importlib.machinery
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from opweave.dtypes import is_inexact
from opweave.graph.tensor import Tensor
from opweave.registry import core_ops

_BACKENDS = "einops._backends"
_declared: list[type] = []  # a class keeps its subclasses only weakly


class _Backend:
    """What einops cannot do through a tensor's methods."""

    framework_name = "opweave"

    def is_appropriate_type(self, tensor: Any) -> bool:
        return isinstance(tensor, Tensor)

    def is_float_type(self, x: Tensor) -> bool:
        return is_inexact(x.dtype)

    def from_numpy(self, x: Any) -> Tensor:
        return core_ops.copy(x)

    def to_numpy(self, x: Any) -> Any:
        return x.numpy()

    def arange(self, start: Any, stop: Any) -> Tensor:
        return core_ops.positions(stop - start) + start

    def stack_on_zeroth_dimension(self, tensors: Sequence[Tensor]) -> Tensor:
        return core_ops.stack(tensors)

    def add_axis(self, x: Tensor, new_position: int) -> Tensor:
        return x[(slice(None),) * new_position + (None,)]

    def tile(self, x: Tensor, repeats: Sequence[Any]) -> Tensor:
        return core_ops.tile(x, repeats)

    def concat(self, tensors: Sequence[Tensor], axis: int) -> Tensor:
        return core_ops.concatenate(tensors, axis)

    def einsum(self, pattern: str, *x: Tensor) -> Tensor:
        return core_ops.einsum(pattern, *x)


def _declare(backends: ModuleType) -> None:
    if (base := getattr(backends, "AbstractBackend", None)) is not None:
        _declared.append(type("OpweaveBackend", (_Backend, base), {}))


class _AfterImport:
    """A finder that finds einops' backends as Python would, and has ours declared once they have run."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        spec: Any = (
            importlib.machinery.PathFinder.find_spec(name, path, target) if name == _BACKENDS else None
        )
        if spec is None or not isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            return None  # other loaders may serve many modules
        run = spec.loader.exec_module

        def run_and_declare(module: ModuleType) -> None:
            run(module)
            _declare(module)

        vars(spec.loader)["exec_module"] = run_and_declare
        return spec


def install() -> None:
    if _BACKENDS in sys.modules:
        _declare(sys.modules[_BACKENDS])
    else:
        sys.meta_path.insert(0, _AfterImport)
