"""`ow.to_torch`: an autograd function whose derivatives and batched form are again such functions.

Importing this registers the operator `opweave::call`, which stands for such a function in PyTorch's graphs.
"""

from __future__ import annotations

import base64
import builtins
import functools
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any
from unittest import mock

import numpy as np
import torch

import opweave as ow
from opweave_torch.memory import from_numpy, to_numpy
from opweave_torch.table import operator

Traced = ow.bridging.Traced

# A graph names a trace by a text: a key, and in a graph that may be saved, a colon and the trace's own file.
# Keys are never reused, since PyTorch keeps graphs on disk. Nothing says when a graph is gone, so all stay.
_by_text: dict[str, Traced] = {}
_texts: dict[Traced, str] = {}
_stays_here = ContextVar("the graph stays in this process", default=False)


def bridged(function: Callable[..., Any]) -> Callable[..., Any]:
    return TorchFunction(function)


class TorchFunction(ow.bridging.Bridge):
    """An object and no closure, since Dynamo takes closures that share their code for one and the same."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        if not self.__name__.isidentifier():  # FX writes the name into Python code
            self.__name__ = "function"
        torch.compiler.allow_in_graph(self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.is_autocast_enabled("cpu"):
            args, kwargs = ow.tree_map(_in_full_precision, (args, kwargs))
        with _plain_builtins():
            traced, tensors, nesting = self.prepared(args, kwargs)
            return nesting.fill(_Apply.apply(traced, *tensors))

    def is_array(self, leaf: Any) -> bool:
        return isinstance(leaf, torch.Tensor)

    def dtype_of(self, array: Any) -> np.dtype:
        if array.device.type != "cpu":
            raise ValueError(f"ow.to_torch takes tensors on the CPU, not on {array.device}")
        return _dtype_for(array.dtype)

    def plain(self, leaf: Any) -> Any:
        return {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}.get(type(leaf), _same)(leaf)


def _plain_builtins() -> AbstractContextManager[Any]:
    """`torch.export` replaces `max` and `min`, which opweave's formulas of sizes know by their identity."""
    if type(max) is not functools.partial:
        return nullcontext()
    real = {name: getattr(builtins, name).keywords["real_callable"] for name in ("max", "min")}
    return mock.patch.multiple(builtins, **real)


def _same(leaf: Any) -> Any:
    return leaf


def _in_full_precision(leaf: Any) -> Any:
    narrow = isinstance(leaf, torch.Tensor) and leaf.dtype in (torch.bfloat16, torch.float16)
    return leaf.float() if narrow else leaf


@functools.cache
def _dtype_for(dtype: Any) -> np.dtype:
    name = str(dtype).removeprefix("torch.")
    if name not in {known.name for known in ow.dtypes.DTYPES}:
        raise TypeError(f"opweave has no {name}: cast the tensor to float32")
    return np.dtype(name)


def _run(traced: Traced, tensors: Sequence[Any]) -> list[Any]:
    """Contiguous tensors are read in place, and the results are not copied either."""
    return list(map(from_numpy, traced.run(*map(to_numpy, tensors))))


@contextmanager
def staying_in_this_process() -> Iterator[None]:
    """Have `torch.export` refer to traces without saving them, for a program that never goes to a file."""
    token = _stays_here.set(True)
    try:
        yield
    finally:
        _stays_here.reset(token)


def _text_for(traced: Traced) -> str:
    may_be_saved = (torch.compiler.is_exporting() or torch.jit.is_tracing()) and not _stays_here.get()
    if not _carries_its_file(traced) and may_be_saved:
        traced = traced.frozen()
    elif traced in _texts:
        return _texts[traced]
    text = uuid.uuid4().hex
    # PyTorch's disk cache may hand a saved program's compiled gradient to another process.
    if may_be_saved or any(map(_carries_its_file, _ancestors(traced))):
        text += f":{base64.b64encode(traced.to_bytes()).decode()}"
    _by_text[text], _texts[traced] = traced, text
    return text


def _carries_its_file(traced: Traced) -> bool:
    return ":" in _texts.get(traced, "")


def _ancestors(traced: Traced) -> Iterator[Traced]:
    while traced.parent is not None:
        yield (traced := traced.parent)


def _traced_for(text: str) -> Traced:
    if text not in _by_text:
        _, colon, file = text.partition(":")
        if not colon:
            raise ow.FileError(
                "this graph refers to an ow.to_torch function of another process: save it with torch.export"
            )
        try:
            data = base64.b64decode(file, validate=True)
        except ValueError as error:
            raise ow.FileError(f"the saved graph of an ow.to_torch function is damaged: {error}") from None
        traced = Traced.from_bytes(data)
        _texts[traced], _by_text[text] = text, traced
    return _by_text[text]


class _Apply(torch.autograd.Function):
    @staticmethod
    def forward(traced: Traced, *tensors: Any) -> tuple[Any, ...]:
        plain = all(type(tensor) in (torch.Tensor, torch.nn.Parameter) for tensor in tensors)
        recorded = (
            torch.compiler.is_compiling() or torch.jit.is_tracing() or torch._C._len_torch_dispatch_stack()
        )
        if plain and not (recorded and tensors):
            return tuple(_run(traced, tensors))
        with torch._C._AutoDispatchBelowAutograd():
            return tuple(torch.ops.opweave.call(list(tensors), _text_for(traced)))

    @staticmethod
    def setup_context(context: Any, inputs: Any, outputs: Any) -> None:
        context.traced, *tensors = inputs
        context.results = len(outputs)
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
        given, tensors = (upstream[n].conj() for n in targets), context.saved_tensors
        found = _derivative(context.traced.backward(sources, targets), *tensors, *given)
        gradients = dict(zip(sources, (gradient.conj() for gradient in found), strict=True))
        return None, *map(gradients.get, range(len(tensors)))

    @staticmethod
    def jvp(context: Any, _traced: None, *tangents: Any) -> tuple[Any, ...]:
        traced, given = context.traced, {n: t for n, t in enumerate(tangents) if t is not None}
        found = _derivative(traced.forward(tuple(given)), *context.saved_tensors, *given.values())
        return tuple(map(dict(zip(traced.inexact, found, strict=True)).get, range(context.results)))

    @staticmethod
    def vmap(_info: Any, axes: Any, traced: Traced, *tensors: Any) -> Any:
        mapped = {n: tensors[n].movedim(axis, 0) for n, axis in enumerate(axes[1:]) if axis is not None}
        results = _Apply.apply(traced.batched(tuple(mapped)), *(dict(enumerate(tensors)) | mapped).values())
        return results, (0,) * len(results)


def _derivative(traced: Traced, *tensors: Any) -> Any:
    """`is_grads_batched=True` and `vectorize=True` use PyTorch's older vmap, which asks for no rule."""
    mapped = tuple(n for n, x in enumerate(tensors) if torch._C._functorch.is_legacy_batchedtensor(x))
    if not mapped:
        return _Apply.apply(traced, *tensors)
    level = torch._C._vmapmode_increment_nesting() - 1
    torch._C._vmapmode_decrement_nesting()
    whole = (torch._remove_batch_dim(x, level, 0, 0) if n in mapped else x for n, x in enumerate(tensors))
    return [torch._add_batch_dim(y, 0, level) for y in _Apply.apply(traced.batched(mapped), *whole)]


def _differentiable(tensors: list[Any], graph: str) -> list[Any]:
    with _plain_builtins():
        return list(_Apply.apply(_traced_for(graph), *tensors))


def _empty_results(tensors: list[Any], graph: str) -> list[Any]:
    results = _traced_for(graph).results([x.shape for x in tensors])
    return [torch.empty(shape, dtype=getattr(torch, dtype.name), device="cpu") for shape, dtype in results]


@operator("opweave.call")
def _(tensors: list[ow.Tensor], graph: str) -> list[ow.Tensor]:
    """Back in opweave, the call is its own graph again."""
    return _traced_for(graph).inline(*tensors)


_library = torch.library.Library("opweave", "FRAGMENT")
_library.define("call(Tensor[] tensors, str graph) -> Tensor[]", tags=[torch.Tag.pt2_compliant_tag])
_library.impl("call", lambda tensors, graph: _run(_traced_for(graph), tensors), "CPU")
# In a loaded program too it has every derivative. `torch.func` must meet the autograd function first.
_library.impl("call", _differentiable, "Autograd")
_library.impl("call", _differentiable, "FuncTorchDynamicLayerFrontMode")
torch.library.register_fake("opweave::call", _empty_results, lib=_library)
torch.library.register_autocast("opweave::call", "cpu", torch.float32, lib=_library)
