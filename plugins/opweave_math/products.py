"""Matrix products."""

from typing import Any

import opweave as ow
from opweave import Operand


def _batch_index(operand: Operand, index: tuple[Any, ...]) -> list[Any]:
    sizes = operand.shape[:-2]
    return [0 if size == 1 else i for size, i in zip(sizes, index[len(index) - len(sizes) :], strict=True)]


@ow.contraction
def matmul(a: Operand, b: Operand) -> Any:
    """NumPy's `@`: leading axes broadcast, and a vector is one row on the left, one column on the right."""
    if not a.ndim or not b.ndim:
        raise ValueError("a scalar has no matrix product; multiply with *")
    depth = ow.same_size(a.shape[-1], b.shape[-min(b.ndim, 2)], "a has {} columns but b has {} rows")
    batch = ow.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()

    def term(*index: Any) -> Any:
        outer, (*rest, k) = index[: len(batch)], index[len(batch) :]
        return (
            a[*_batch_index(a, outer), *rest[: len(rows)], k]
            * b[*_batch_index(b, outer), k, *rest[len(rows) :]]
        )

    return (*batch, *rows, *columns), (depth,), term
