"""PyTorch's own decomposition of one call into simpler operators."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch._subclasses.functional_tensor import FunctionalTensorMode, dispatch_functionalize
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

from opweave_torch.errors import UnsupportedError
from opweave_torch.sizes import SYMBOLIC


@dataclass(frozen=True)
class Decomposition:
    module: torch.fx.GraphModule
    fed: tuple[int, ...]  # the leaves of the call's arguments that it takes


class Decompositions:
    """Traces each distinct call once, since a model's layers repeat."""

    def __init__(self) -> None:
        self._traced: dict[Hashable, Decomposition] = {}

    def of(self, node: Any) -> Decomposition | None:
        function = _function_for(node.target)
        if function is None:
            return None
        leaves, nesting = pytree.tree_flatten(
            torch.fx.map_arg((node.args, node.kwargs), lambda x: x.meta["val"])
        )
        key = node.target, nesting, *map(_signature, leaves)
        if key not in self._traced:
            self._traced[key] = _trace(function, leaves, nesting, node.meta.get("val"))
        return self._traced[key]


def _function_for(target: Any) -> Any:
    if target in decomposition_table:
        return decomposition_table[target]
    if isinstance(target, torch._ops.OpOverload) and target._can_decompose():
        return target.decompose
    if str(target).startswith(_FOREACH):
        return functools.partial(_for_each, str(target).removeprefix(_FOREACH).partition(".")[0])
    return None


_FOREACH = "aten._foreach_"
_ON_ONE: dict[str, Any] = {
    "addcdiv": lambda x, a, b, value=1: x + a / b * value,
    "addcmul": lambda x, a, b, value=1: x + a * b * value,
    "copy": torch.ops.aten.copy,
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": lambda x, order=2, dtype=None: torch.linalg.vector_norm(x, order, dtype=dtype),
    "zero": torch.zeros_like,
}


def _for_each(name: str, *args: Any, **kwargs: Any) -> list[Any]:
    """The optimizers' operators on lists of tensors are the plain ones on each."""
    count = len(next(x for x in args if isinstance(x, list)))
    if name.startswith("addc") and isinstance(args[-1], torch.Tensor):  # a factor for each
        args = (*args[:-1], list(args[-1].unbind()))
    function = _ON_ONE.get(name) or getattr(torch, name)
    return [function(*(x[n] if isinstance(x, list) else x for x in args), **kwargs) for n in range(count)]


def _signature(leaf: Any) -> tuple[Any, str]:
    if isinstance(leaf, torch.Tensor):
        return leaf.dtype, str((leaf.shape, leaf.stride(), leaf.storage_offset()))
    return type(leaf), repr(leaf)


def _trace(function: Any, leaves: list[Any], nesting: Any, result: Any) -> Decomposition:
    fed = tuple(n for n, leaf in enumerate(leaves) if isinstance(leaf, (torch.Tensor, *SYMBOLIC)))

    def call(*given: Any) -> Any:
        by_place = dict(zip(fed, given, strict=True))
        args, kwargs = pytree.tree_unflatten([by_place.get(n, x) for n, x in enumerate(leaves)], nesting)
        args = [list(x) if isinstance(x, list) else x for x in args]  # FX's lists cannot be changed
        found = function(*args, **kwargs)
        if found is NotImplemented:
            raise UnsupportedError("opweave has no converter for it")
        return list(found) if isinstance(found, list | tuple) else found

    mode = detect_fake_mode([*leaves, *pytree.tree_leaves(result)])
    if mode is None:
        raise UnsupportedError("opweave has no converter for it")
    with mode, torch.no_grad(), enable_python_dispatcher(), mode.shape_env.ignore_fresh_unbacked_symbols():
        # The tracer tells arguments apart by identity, and the trace serves calls in which they differ.
        examples = [leaves[n].detach() if isinstance(leaves[n], torch.Tensor) else leaves[n] for n in fed]
        module = make_fx(call)(*examples)
        if any(_mutates(node.target) for node in module.graph.nodes):
            module = make_fx(dispatch_functionalize(call, FunctionalTensorMode()))(*examples)
    module.graph.eliminate_dead_code()
    return Decomposition(module, fed)


def _mutates(target: Any) -> bool:
    return isinstance(target, torch._ops.OpOverload) and target._schema.is_mutable
