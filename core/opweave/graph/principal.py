"""Which of the tensors that an importer has built for one foreign op stands for it."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from opweave.graph.tensor import Tensor, walk

_WEIGHTS = {"region": 5, "contraction": 4, "general": 3, "host": 3, "reduction": 2, "cumulative": 2}
_WEIGHTS |= {"elementwise": 1}


def principal(results: Sequence[Tensor], operands: Collection[Tensor]) -> Tensor:
    """Return the last of those that do most between `operands` and `results`: the product in `x @ w + b`."""
    given = set(operands)
    first = min((tensor.serial for tensor in results), default=0)
    oldest = max((x.serial for x in given if x.serial < first), default=-1)

    def is_new(tensor: Tensor) -> bool:
        return tensor.serial > oldest and tensor not in given

    def weight(tensor: Tensor) -> int:
        inputs = set(tensor.inputs)
        inside = walk([tensor], lambda t: () if t in inputs or not is_new(t) else t.sources())
        return max(_WEIGHTS.get(t.op.kind, 0) for t in inside if t not in inputs and is_new(t))

    built = walk(results, lambda tensor: tensor.inputs if is_new(tensor) else ())
    ops = [tensor for tensor in built if is_new(tensor) and tensor.inputs and tensor.op.kind != "output"]
    return max(reversed(ops), key=weight, default=results[0])
