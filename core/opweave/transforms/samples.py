"""Random tensors that a transformed function takes from outside, and whose values have been seen."""

from __future__ import annotations

import warnings
from typing import Any

from opweave.execution.substitution import Substitution
from opweave.graph.leaves import constant
from opweave.graph.source_info import users_line
from opweave.graph.tensor import Tensor, walk
from opweave.kinds.regions import mentioned_by
from opweave.randomness.seeds import RandomStream
from opweave.trees import flatten


def _seen(graph: list[Tensor]) -> list[RandomStream]:
    return [tensor for tensor in graph if isinstance(tensor, RandomStream) and tensor.known is not None]


def with_known_samples(tensors: Any) -> Any:
    """Return `tensors` for a single call, in which such a random tensor has the value that was seen."""
    leaves, tree = flatten(tensors)
    graph = walk(leaves, mentioned_by)
    if not (streams := _seen(graph)):
        return tensors
    copy, stale = Substitution(), set[Tensor](streams)
    copy.tensors.update({stream: constant(stream.known.arrays[0]) for stream in streams})
    for tensor in graph:
        if tensor in stale or not stale.isdisjoint(mentioned_by(tensor)):
            stale.add(tensor)
        else:
            copy.tensors[tensor] = tensor
    return tree.fill(copy.copies(leaves))


def warn_of_new_samples(variables: Any) -> None:
    """A compiled function draws at each call, whether or not someone has looked at a sample."""
    for stream in _seen(variables)[:1]:
        message = (
            f"jit: the random tensor from {stream.info.source} is drawn anew at each call, and will not be "
            "the sample that you have seen: keep that with x.numpy() or key=, or draw inside the function"
        )
        warnings.warn_explicit(message, UserWarning, *users_line())
