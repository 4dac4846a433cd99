"""Looking rows up in a table."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Operand


@ow.index_map
def embedding(table: Operand, ids: Operand) -> Any:
    """The row of `table` for each of `ids`. A negative id is an IndexError, and the gradient is sparse."""
    if not table.ndim:
        raise ValueError("the table must have an axis of rows")
    return (*ids.shape, *table.shape[1:]), lambda *index: table[ids[index[: ids.ndim]], *index[ids.ndim :]]


@embedding.samples
def _(rng: np.random.Generator) -> Iterator[ow.Sample]:
    table, ids = rng.normal(size=(7, 5)), np.array([[6, 0, 6], [2, 3, 2]])
    yield ow.Sample(table, ids, expect=table[ids])
