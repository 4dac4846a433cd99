"""`torch.compile(model, backend="opweave")`.

AOTAutograd makes Dynamo's graph functional, and adds its gradients by PyTorch's own rules. It would then cut
that joint graph in two. Here the whole is converted first, so that opweave decides what is saved, and how.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.utils import flatten_graph_inputs
from torch._functorch.aot_autograd import aot_module_simplified, make_boxed_func
from torch._functorch.partitioners import default_partition
from torch.utils import _pytree as pytree

from opweave_torch.backward import without_zero_gradients
from opweave_torch.corrections import eager_semantics
from opweave_torch.direct import differentiable, is_plain
from opweave_torch.dtypes import require_supported
from opweave_torch.errors import UnsupportedError
from opweave_torch.fallback import Fallback, report
from opweave_torch.origins import (
    Origin,
    function_name,
    input_names,
    name_placeholders,
    origin_of,
    place_sums_of_gradients,
)
from opweave_torch.partition import Options, Partition


def backend(
    module: torch.fx.GraphModule,
    examples: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """Compile a graph that Dynamo has captured. `mode` tunes Inductor, and has no effect here."""
    known = [field.name for field in dataclasses.fields(Options)]
    if unknown := sorted(set(options or ()) - set(known)):
        raise ValueError(f"the backend opweave has no option {unknown[0]!r}, only {' and '.join(known)}")
    chosen = Options(**(options or {}))
    origin = next((origin_of(node) for node in module.graph.nodes if node.op.startswith("call")), Origin())
    try:
        for node in module.graph.nodes:
            _require_supported(node)
        compiled = functools.partial(_compiled, name=function_name() or str(origin), options=chosen)
        if any(isinstance(x, list | tuple | dict) for x in examples):  # as compiled autograd gives
            return flatten_graph_inputs(module, examples, compiled)
        return compiled(module, examples)
    except UnsupportedError as error:
        if not chosen.fallback:
            raise
        report(Fallback("the whole graph", str(error), error.origin or origin))
        return module.forward


def _require_supported(node: Any) -> None:
    try:
        for fake in pytree.tree_leaves(node.meta.get("example_value")):
            if isinstance(fake, torch.Tensor):
                require_supported(fake)
    except UnsupportedError as error:
        if (origin := origin_of(next(iter(node.users), node) if node.op == "placeholder" else node)).file:
            error.origin = origin
        raise


@eager_semantics()
def _compiled(module: Any, examples: Sequence[Any], name: str, options: Options) -> Callable[..., Any]:
    backwards: list[Any] = []
    forwards: list[tuple[Any, Any]] = []  # each with what AOTAutograd knows of the graph
    names = input_names(module) if isinstance(module, torch.fx.GraphModule) else []

    def for_training(joint: Any, inputs: Any, *, num_fwd_outputs: int, **hints: Any) -> Any:
        if not inputs:  # the graph of a `nested_compile_region`, which comes again as a part of the whole
            return default_partition(joint, inputs, num_fwd_outputs=num_fwd_outputs, **hints)
        name_placeholders(joint.graph, names)
        place_sums_of_gradients(joint.graph)
        weights = set(hints.get("static_lifetime_input_indices") or ())
        forward, backward = Partition(joint, name, options, num_fwd_outputs).for_training(weights)
        backwards.append(backward)
        return forward, backward

    def for_forward(forward: Any, _examples: Any = None) -> Callable[..., Any]:
        forwards.append((getattr(torch._guards.TracingContext.try_get(), "fw_metadata", None), forward))
        return _as_it_is(forward)

    def for_inference(graph: Any, _examples: Any) -> Callable[..., Any]:
        name_placeholders(graph.graph, names)
        return for_forward(Partition(graph, name, options, None).for_inference())

    function = aot_module_simplified(
        module,
        examples,
        fw_compiler=for_forward,
        bw_compiler=_as_it_is,
        inference_compiler=for_inference,
        partition_fn=for_training,
        keep_inference_input_mutations=True,
    )
    if is_plain(module, examples, *forwards[-1]):
        return differentiable(*forwards[-1], backwards[0]) if backwards else forwards[-1][1].forward
    return without_zero_gradients(function, backwards[0]) if backwards else function


def _as_it_is(module: Any, _examples: Any = None) -> Callable[..., Any]:
    return torch.compiler.disable(make_boxed_func(module.forward))
