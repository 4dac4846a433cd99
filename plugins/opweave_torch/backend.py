"""`torch.compile(model, backend="opweave")`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._functorch.aot_autograd import aot_module_simplified

import opweave as ow
from opweave_torch import fallback
from opweave_torch.interpreter import Interpreter
from opweave_torch.sizes import Sizes


def backend(module: torch.fx.GraphModule, examples: Sequence[Any]) -> Callable[..., Any]:
    return aot_module_simplified(module, examples, fw_compiler=_compiled, bw_compiler=_compiled)


def _compiled(module: torch.fx.GraphModule, _examples: Sequence[Any]) -> Callable[..., Any]:
    sizes, key = Sizes(), ow.input("key", (2,), "uint64")
    nodes = module.graph.find_nodes(op="placeholder")
    inputs = [ow.input(x.name, (s := sizes.spec(x.meta["val"])).shape, s.dtype) for x in nodes]
    interpreter = Interpreter(sizes, lambda: key, strict=False)
    outputs = list(interpreter.run(module, inputs))
    function = ow.compile([*inputs, key], [outputs, interpreter.effects])
    for found in interpreter.fallbacks:
        fallback.report(found)

    def run(arguments: list[Any]) -> list[Any]:
        key = torch.randint(2**62, (2,)).numpy().view("uint64")
        results, _ = function(*[x.numpy(force=True) for x in arguments], key)
        return [y if y is None else torch.from_numpy(ow.as_array(y)) for y in results]

    run._boxed_call = True  # type: ignore[attr-defined]
    return run
