"""Gradients for elementwise ops that declare none: their scalar functions, run on tensors."""

from typing import Any

from opweave.graph.tensor import Tensor
from opweave.kinds.elementwise import Derivative


def _derive(*args: Any) -> Tensor:
    from opweave.derivation.partials import partial_derivative  # noqa: PLC0415 (most programs never need it)

    return partial_derivative(*args)


Derivative.derive = _derive
