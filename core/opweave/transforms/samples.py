"""Random tensors that a transformed function takes from outside, and whose values have been seen."""

from __future__ import annotations

from typing import Any

from opweave.execution.substitution import Substitution
from opweave.graph.leaves import constant
from opweave.graph.tensor import Tensor, walk
from opweave.kinds.regions import mentioned_by
from opweave.randomness.seeds import RandomStream
from opweave.trees import flatten


def with_known_samples(tensors: Any) -> Any:
    """Return `tensors`, rebuilt so that each such random tensor has the value that was seen."""
    leaves, tree = flatten(tensors)
    graph = walk(leaves, mentioned_by)
    streams = [tensor for tensor in graph if isinstance(tensor, RandomStream) and tensor.known is not None]
    if not streams:
        return tensors
    copy, stale = Substitution(), set[Tensor](streams)
    copy.tensors.update({stream: constant(stream.known.arrays[0]) for stream in streams})
    for tensor in graph:
        if tensor in stale or not stale.isdisjoint(mentioned_by(tensor)):
            stale.add(tensor)
        else:
            copy.tensors[tensor] = tensor
    return tree.fill(copy.copies(leaves))
