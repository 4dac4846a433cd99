"""Calls that are left to PyTorch: a host op runs them, and a warning names each operator once."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

import opweave as ow
from opweave import Tensor
from opweave_torch.errors import FallbackWarning
from opweave_torch.memory import inverse, memory_order
from opweave_torch.origins import Origin


@dataclass(frozen=True)
class Fallback:
    """Something that runs in PyTorch: an overload such as "aten.add.Tensor", or "the graph"."""

    name: str
    reason: str
    origin: Origin

    def __str__(self) -> str:
        return f"{self.name} runs in PyTorch ({self.reason}), at {self.origin}"


_recordings: list[list[Fallback]] = []
_named: set[tuple[str, str]] = set()


@contextlib.contextmanager
def recorded() -> Iterator[list[Fallback]]:
    """Give a list of all that is left to PyTorch by what is compiled in the block, in place of warnings."""
    found: list[Fallback] = []
    _recordings.append(found)
    try:
        yield found
    finally:
        _recordings[:] = [other for other in _recordings if other is not found]


def report(fallback: Fallback) -> None:
    for found in _recordings:
        found.append(fallback)
    key = fallback.name, "" if "." in fallback.name else fallback.reason
    if not _recordings and key not in _named:
        _named.add(key)
        origin = fallback.origin
        warnings.warn_explicit(str(fallback), FallbackWarning, origin.file or "<unknown>", origin.line)


@dataclass(frozen=True)
class _Operand:
    """The place of an argument that opweave computes."""

    order: tuple[int, ...] | None  # of a tensor's axes in memory; None for a number


@dataclass(frozen=True, eq=False)
class HostCall:
    target: Any
    leaves: tuple[Any, ...]
    nesting: Any
    dtypes: tuple[np.dtype, ...]  # of the results

    def __repr__(self) -> str:
        return str(self.target)

    def __call__(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        given = iter(arrays)
        leaves = [_operand(next(given), x.order) if isinstance(x, _Operand) else x for x in self.leaves]
        args, kwargs = pytree.tree_unflatten(leaves, self.nesting)
        with torch.no_grad():
            found = [y for y in pytree.tree_leaves(self.target(*args, **kwargs)) if y is not None]
        results = [y.numpy(force=True) if isinstance(y, torch.Tensor) else np.asarray(y) for y in found]
        return results or [np.zeros((), bool)]


def _operand(array: np.ndarray, order: tuple[int, ...] | None) -> Any:
    """An operator may count on the layout that eager mode would give its argument."""
    if order is None:
        return array.item()
    return torch.from_numpy(array).permute(order).contiguous().permute(inverse(order))


def _host_op(name: str, *, effectful: bool) -> Any:
    @ow.op(name=name, effectful=effectful)
    def rule(xs: Sequence[Tensor], shapes: Sequence[Tensor], *, call: HostCall, unknown: Any) -> Any:
        """Each of `shapes` is empty, and has one axis more than a result. Data decides the `unknown` axes."""
        return [
            ow.Spec([None if axis in axes else n for axis, n in enumerate(like.shape[1:])], dtype)
            for like, dtype, axes in zip(shapes, call.dtypes, unknown, strict=True)
        ]

    @rule.host
    def _(xs: Sequence[np.ndarray], shapes: Sequence[np.ndarray], *, call: HostCall, unknown: Any) -> Any:
        return tuple(call(xs))

    return rule


_PURE, _EFFECTFUL = _host_op("pytorch", effectful=False), _host_op("pytorch_effect", effectful=True)


def in_pytorch(node: Any, args: Any, kwargs: Any, specs: Sequence[ow.Spec]) -> list[Tensor]:
    """Return tensors for the results of a call that PyTorch makes. A call without any gives one bool."""
    leaves, nesting = pytree.tree_flatten((args, kwargs))
    fakes = pytree.tree_leaves(torch.fx.map_arg((node.args, node.kwargs), lambda x: x.meta.get("val", x)))
    operands = []
    for position, (leaf, fake) in enumerate(zip(leaves, fakes, strict=True)):
        if isinstance(leaf, Tensor | ow.Size):
            operands.append(ow.constant(leaf, "int64") if isinstance(leaf, ow.Size) else leaf)
            leaves[position] = _Operand(memory_order(fake) if isinstance(fake, torch.Tensor) else None)
    tags = getattr(node.target, "tags", None)
    pure = specs and tags is not None and torch.Tag.nondeterministic_seeded not in tags
    pure = pure and not node.meta.get("effectful")
    specs = specs or [ow.Spec((), bool)]
    return list(
        (_PURE if pure and node.target.namespace in ("aten", "prims") else _EFFECTFUL)(
            operands,
            [ow.zeros((0, *(1 if n is None else n for n in spec.shape)), bool) for spec in specs],
            HostCall(node.target, tuple(leaves), nesting, tuple(spec.dtype for spec in specs)),
            [[axis for axis, n in enumerate(spec.shape) if n is None] for spec in specs],
        )
    )
