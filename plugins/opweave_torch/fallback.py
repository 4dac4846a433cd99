"""Calls that are left to PyTorch: a host op runs them, and a warning names each operator once."""

from __future__ import annotations

import contextlib
import operator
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
from opweave_torch.memory import from_numpy, inverse, memory_order, to_numpy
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
    places: tuple[int, ...]  # of the results that are read
    dtypes: tuple[np.dtype, ...]

    def __repr__(self) -> str:
        return str(self.target)

    def __call__(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        given = iter(arrays)
        leaves = [_operand(next(given), x.order) if isinstance(x, _Operand) else x for x in self.leaves]
        args, kwargs = pytree.tree_unflatten(leaves, self.nesting)
        with torch.no_grad():
            found = pytree.tree_leaves(self.target(*args, **kwargs))
        read = (found[place] for place in self.places)
        arrays = [to_numpy(y) if isinstance(y, torch.Tensor) else np.asarray(y) for y in read]
        return arrays or [np.ones((), bool)]


def _operand(array: np.ndarray, order: tuple[int, ...] | None) -> Any:
    """An operator may count on the layout that eager mode would give its argument."""
    if order is None:
        return array.item()
    return from_numpy(array).permute(order).contiguous().permute(inverse(order))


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


def in_pytorch(node: Any, arguments: Any, fakes: Any, expected: Any) -> tuple[Any, list[Tensor]]:
    """Return the results of a call that PyTorch makes, nested as `expected`, and the tensors of its effects.

    `fakes` is nested as the arguments, and tells the layouts of tensors. A number there marks a number.
    """
    leaves, nesting = pytree.tree_flatten(arguments)
    operands = []
    for position, (leaf, fake) in enumerate(zip(leaves, pytree.tree_leaves(fakes), strict=True)):
        if isinstance(leaf, Tensor | ow.Size) or ow.is_dynamic(leaf):
            operands.append(leaf if isinstance(leaf, Tensor) else ow.constant(leaf, "int64"))
            order = memory_order(fake) if isinstance(fake, torch.Tensor) else None
            leaves[position] = _Operand(tuple(range(fake.ndim)) if isinstance(fake, Tensor) else order)
    found, result_nesting = pytree.tree_flatten(expected)
    # An operator's spare results, such as a workspace, may not have the shapes that their fakes have.
    flat = isinstance(expected, list) and len(expected) == len(found)
    read = {user.args[1] if user.target is operator.getitem else None for user in node.users}
    places = [n for n, spec in enumerate(found) if spec and (not flat or n in read or None in read)]
    specs = [found[n] for n in places] or [ow.Spec((), bool)]
    has_effects = not places or node.meta.get("effectful", False)
    results = (_EFFECTFUL if has_effects or not _is_pure(node.target) else _PURE)(
        operands,
        [ow.zeros((0, *(1 if n is None else n for n in spec.shape)), bool) for spec in specs],
        HostCall(node.target, tuple(leaves), nesting, tuple(places), tuple(spec.dtype for spec in specs)),
        [[axis for axis, n in enumerate(spec.shape) if n is None] for spec in specs],
    )
    by_place = dict(zip(places, results, strict=False))
    nested = pytree.tree_unflatten(list(map(by_place.get, range(len(found)))), result_nesting)
    return nested, list(results[:1]) if has_effects else []


def _is_pure(target: Any) -> bool:
    is_built_in = getattr(target, "namespace", None) in ("aten", "prims")
    return is_built_in and torch.Tag.nondeterministic_seeded not in target.tags
