"""Results that were computed at once from constant tensors, and have let go of the graph that led to them.

A loop that hands each step's results to the next would otherwise keep all its steps alive.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence

import numpy as np

from opweave.errors import GradientError
from opweave.graph.leaves import CONSTANT
from opweave.graph.spec import Spec
from opweave.graph.tensor import Tensor, walk

# By serial, the tensors that such results come from.
_left_behind: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()


class Detached(Tensor):
    __slots__ = ()

    def __init__(self, array: np.ndarray) -> None:
        array.flags.writeable = False
        super().__init__(CONSTANT, (), {"value": array}, Spec(array.shape, array.dtype))


def leave_behind(arguments: Iterable[Tensor]) -> None:
    """Note that no gradient will lead from later detached results to these tensors, or to what they read."""
    for tensor in walk(arguments, lambda t: () if t.serial in _left_behind else (*t.inputs, *t.sources())):
        _left_behind[tensor.serial] = tensor


def refuse_lost_gradient(targets: Iterable[Tensor], sources: Sequence[Tensor]) -> None:
    if not (lost := [x for x in sources if x.serial in _left_behind]):
        return
    for node in walk(targets, lambda tensor: (*tensor.inputs, *tensor.sources())):
        if isinstance(node, Detached) and (before := [x for x in lost if x.serial < node.serial]):
            raise GradientError(
                f"a jitted function has run on the constant {before[0].summary()}, at {node.info.source}, "
                "and its results keep no graph: use ow.grad, or make that an ow.Variable"
            )
