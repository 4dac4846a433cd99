"""Tensors as sets of values. The sizes of the results depend on the data."""

from typing import Any

import opweave as ow
from opweave import Tensor
from opweave_routines.assembling import append


def union1d(ar1: Any, ar2: Any) -> Tensor:
    """The sorted values that are in either tensor."""
    return ow.unique(append(ar1, ar2))


def intersect1d(ar1: Any, ar2: Any, assume_unique: bool = False, return_indices: bool = False) -> Any:
    """The sorted values that are in both tensors, and with `return_indices` their first places in each."""
    (a, first_in_a), (b, first_in_b) = (ow.unique(ow.ravel(x), return_index=True) for x in (ar1, ar2))
    both = append(a, b)
    order = ow.argsort(both)
    pairs = ow.flatnonzero(both[order][1:] == both[order][:-1])
    values = both[order[pairs]]
    return (
        (values, first_in_a[order[pairs]], first_in_b[order[pairs + 1] - a.size])
        if return_indices
        else values
    )


def setxor1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Tensor:
    """The sorted values that are in one of the tensors but not in both."""
    both = ow.sort(append(ow.unique(ow.ravel(ar1)), ow.unique(ow.ravel(ar2))))
    paired = both[1:] == both[:-1]
    return both[ow.flatnonzero(~(ow.pad(paired, (1, 0)) | ow.pad(paired, (0, 1)))[: both.size])]
