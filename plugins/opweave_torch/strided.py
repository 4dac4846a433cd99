"""`as_strided`, which reads the memory behind a tensor. That is built here from the tensor that owns it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_torch.errors import WholeGraphError
from opweave_torch.memory import is_dense, memory_order
from opweave_torch.table import current_call, operator
from opweave_torch.views import base_of


@dataclass(frozen=True)
class _Layout:
    shape: Sequence[Any]
    strides: Sequence[Any]
    offset: Any  # from the first element of the memory's owner

    @staticmethod
    def of(fake: Any, owner: Any) -> _Layout:
        size = current_call.get().interpreter.sizes.size
        offset = size(fake.storage_offset() - owner.storage_offset())
        return _Layout(list(map(size, fake.shape)), list(map(size, fake.stride())), offset)

    @property
    def is_static(self) -> bool:
        return all(isinstance(n, int) for n in (*self.shape, *self.strides, self.offset))

    @property
    def end(self) -> Any:
        return self.offset + 1 + sum((n - 1) * step for n, step in zip(self.shape, self.strides, strict=True))

    def places(self, library: Any = ow) -> Any:
        found = library.full(self.shape, self.offset, "int64")
        for axis, (size, step) in enumerate(zip(self.shape, self.strides, strict=True)):
            ones = (1,) * (len(self.shape) - axis - 1)
            found = found + library.reshape(library.arange(size) * step, (size, *ones))
        return found


def _memory(x: Tensor, fake: Any, wanted: _Layout) -> Tensor:
    """Return the memory of `x` as a vector, if all that is `wanted` of it belongs to `x`."""
    own = _Layout.of(fake, fake)
    outside = WholeGraphError("as_strided may reach memory outside its argument")
    if wanted.is_static and own.is_static and (wanted.offset < 0 or wanted.end > own.end):
        raise outside
    if is_dense(fake):
        if not wanted.is_static and wanted.offset != 0 and fake.storage_offset() != 0:
            raise outside
        return ow.reshape(ow.transpose(x, memory_order(fake)), (math.prod(x.shape),))
    if not (wanted.is_static and own.is_static and np.isin(wanted.places(np), own.places(np)).all()):
        raise outside
    return ow.zeros(own.end, x.dtype).at[own.places()].set(x)


def _wanted(fake: Any, owner: Any, size: Any, stride: Any, offset: Any) -> _Layout:
    if offset is None:
        return _Layout(size, stride, _Layout.of(fake, owner).offset)
    return _Layout(size, stride, offset - current_call.get().interpreter.sizes.size(owner.storage_offset()))


@operator("aten.as_strided", "aten.as_strided_copy", "prims.as_strided")
def _(x: Tensor, size: Any, stride: Any, storage_offset: Any = None) -> Tensor:
    if 0 in size:
        return ow.zeros(size, x.dtype)
    call = current_call.get()
    source = call.node.args[0]
    fake, owner = source.meta["val"], base_of(source).meta["val"]
    if owner.dtype != fake.dtype or fake.is_conj() != owner.is_conj() or fake.is_neg() != owner.is_neg():
        raise WholeGraphError("as_strided reads a view that changes its elements")
    wanted = _wanted(fake, owner, size, stride, storage_offset)
    return _memory(call.values[base_of(source)], owner, wanted)[wanted.places()]


@operator("aten.as_strided_scatter", "prims.as_strided_scatter")
def _(x: Tensor, values: Tensor, size: Any, stride: Any, storage_offset: Any = None) -> Tensor:
    if 0 in size:
        return x
    fake = current_call.get().node.args[0].meta["val"]
    wanted = _wanted(fake, fake, size, stride, storage_offset)
    return _memory(x, fake, wanted).at[wanted.places()].set(values)[_Layout.of(fake, fake).places()]
