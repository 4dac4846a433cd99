"""Calls the passes of a plain graph without AOTAutograd's wrappers, which take longer than a small model.

A graph is plain if it maps ordinary tensors of fixed sizes to new ones, and changes nothing.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._functorch._aot_autograd.schemas import OutputType, PlainTensorMeta

from opweave_torch.backward import TAKES_NONE
from opweave_torch.views import viewed

_NEW = (OutputType.non_alias, OutputType.unsafe_view_alias)


def is_plain(module: Any, examples: Sequence[Any], metadata: Any, forward: torch.fx.GraphModule) -> bool:
    """`metadata` is what AOTAutograd has found out about Dynamo's `module`."""
    if not isinstance(module, torch.fx.GraphModule) or module.state_dict() or metadata is None:
        return False
    inputs, outputs = metadata.input_info, metadata.output_info
    results = forward.graph.output_node().args[0][: len(outputs)]
    return (
        len(examples) == len(inputs) == len(forward.graph.find_nodes(op="placeholder"))
        and all(type(x) in (torch.Tensor, torch.nn.Parameter) for x in examples)
        and not any(x.mutates_data or x.mutates_metadata or x.mutates_storage_metadata for x in inputs)
        and all(y.output_type in _NEW and not y.dynamic_dims for y in outputs)
        and all(
            isinstance(y, torch.fx.Node) and y.target is operator.getitem and not viewed(y) for y in results
        )
        and all(isinstance(y, PlainTensorMeta) for y in metadata.subclass_fw_graph_out_meta)
        and not (metadata.num_intermediate_bases or metadata.tokens or metadata.num_backward_tokens)
        and not metadata.indices_of_inputs_that_requires_grad_with_mutations_in_bw
        and metadata.grad_enabled_mutation is None
        and not torch.is_autocast_enabled("cpu")
    )


def differentiable(metadata: Any, forward: Any, backward: Any) -> Callable[..., Any]:
    """Return the two passes as one function that autograd knows."""
    count, materialize = len(metadata.output_info), not backward.meta[TAKES_NONE]
    upstream = [n for n, y in enumerate(metadata.output_info) if y.requires_grad_for_backward]
    constant = [n for n, y in enumerate(metadata.output_info) if not y.requires_grad]
    run_forward, run_backward = forward.forward, backward.forward

    class Compiled(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *arguments: Any) -> Any:
            found = run_forward(*arguments)
            ctx.save_for_backward(*found[count:])
            ctx.set_materialize_grads(materialize)
            if constant:
                ctx.mark_non_differentiable(*[found[n] for n in constant])
            return found[:count]

        @staticmethod
        @torch.compiler.disable
        def backward(ctx: Any, *gradients: Any) -> Any:
            arguments = [*ctx.saved_tensors, *[gradients[n] for n in upstream]]
            if torch.is_grad_enabled():
                return _Final.apply(run_backward, torch.empty(0, requires_grad=True), *arguments)
            return run_backward(*arguments)

    return Compiled.apply


class _Final(torch.autograd.Function):
    """A backward pass under `create_graph=True`, whose results raise if they are differentiated."""

    @staticmethod
    def forward(_ctx: Any, run: Callable[..., Any], _anchor: torch.Tensor, *arguments: Any) -> Any:
        return run(*arguments)

    @staticmethod
    def backward(_ctx: Any, *_gradients: Any) -> Any:
        raise RuntimeError("torch.compile does not support double backward: use ow.from_torch")
