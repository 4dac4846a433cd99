"""PyTorch's side: an autograd function whose derivatives are again such functions."""

from __future__ import annotations

import functools
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

import opweave as ow

Traced, tracer = ow.bridging.Traced, ow.bridging.tracer

# A compiled graph names a trace by a key. Keys are never reused, since PyTorch keeps graphs on disk.
_by_key: dict[str, Traced] = {}
_in_graphs: dict[Traced, str] = {}


def bridged(function: Callable[..., Any]) -> Callable[..., Any]:
    call = tracer(function, lambda leaf: isinstance(leaf, torch.Tensor), _numpy_dtype)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        traced, tensors, nesting = call(args, kwargs)
        return nesting.fill(_Apply.apply(traced, *tensors))

    wrapper.__name__, wrapper.__doc__ = getattr(function, "__name__", "function"), function.__doc__
    return torch.compiler.allow_in_graph(wrapper)


def _numpy_dtype(tensor: Any) -> np.dtype:
    if tensor.device.type != "cpu":
        raise ValueError(f"ow.to_torch takes tensors on the CPU, not on {tensor.device}")
    return _dtype_for(tensor.dtype)


@functools.cache
def _dtype_for(dtype: Any) -> np.dtype:
    name = str(dtype).removeprefix("torch.")
    if name not in np.sctypeDict or not ow.dtypes.is_numeric(np.dtype(name)):
        raise TypeError(f"opweave has no {name}: cast the tensor to float32")
    return np.dtype(name)


def _run(traced: Traced, tensors: Sequence[Any]) -> list[Any]:
    """Contiguous tensors are read in place, and the results are not copied either."""
    return list(map(torch.from_numpy, traced.run(*[tensor.numpy(force=True) for tensor in tensors])))


@torch.library.custom_op("opweave::call", mutates_args=(), schema="(Tensor[] tensors, str key) -> Tensor[]")
def _call(tensors: list[Any], key: str) -> list[Any]:
    return _run(_by_key[key], tensors)


@_call.register_fake
def _(tensors: list[Any], key: str) -> list[Any]:
    return [torch.empty(shape, dtype=getattr(torch, dtype.name)) for shape, dtype in _by_key[key].results]


class _Apply(torch.autograd.Function):
    @staticmethod
    def forward(traced: Traced, *tensors: Any) -> tuple[Any, ...]:
        plain = all(type(tensor) in (torch.Tensor, torch.nn.Parameter) for tensor in tensors)
        if plain and not torch.compiler.is_compiling() and not torch.jit.is_tracing():
            return tuple(_run(traced, tensors))
        if traced not in _in_graphs:  # for good: nothing says when such a graph is gone
            _in_graphs[traced] = uuid.uuid4().hex
            _by_key[_in_graphs[traced]] = traced
        return tuple(_call(list(tensors), _in_graphs[traced]))

    @staticmethod
    def setup_context(context: Any, inputs: Any, _outputs: Any) -> None:
        context.traced, *tensors = inputs
        context.save_for_backward(*tensors)
        context.save_for_forward(*tensors)
        context.set_materialize_grads(False)

    @staticmethod
    def backward(context: Any, *upstream: Any) -> tuple[Any, ...]:
        sources = tuple(n for n, wanted in enumerate(context.needs_input_grad[1:]) if wanted)
        targets = tuple(n for n in context.traced.inexact if upstream[n] is not None)
        if not targets:
            return (None,) * len(context.needs_input_grad)
        # PyTorch's complex gradients are the conjugates of ours.
        given = (upstream[n].conj() for n in targets)
        found = _Apply.apply(context.traced.backward(sources, targets), *context.saved_tensors, *given)
        gradients = dict(zip(sources, (gradient.conj() for gradient in found), strict=True))
        return None, *map(gradients.get, range(len(context.saved_tensors)))

    @staticmethod
    def jvp(context: Any, _traced: None, *tangents: Any) -> tuple[Any, ...]:
        traced, given = context.traced, {n: t for n, t in enumerate(tangents) if t is not None}
        found = _Apply.apply(traced.forward(tuple(given)), *context.saved_tensors, *given.values())
        return tuple(map(dict(zip(traced.inexact, found, strict=True)).get, range(len(traced.results))))

    @staticmethod
    def vmap(info: Any, axes: Any, traced: Traced, *tensors: Any) -> Any:
        def row(number: int) -> Any:
            pairs = zip(tensors, axes[1:], strict=True)
            return _Apply.apply(traced, *(x if axis is None else x.select(axis, number) for x, axis in pairs))

        results = tuple(map(torch.stack, zip(*map(row, range(info.batch_size)), strict=True)))
        return results, (0,) * len(results)
