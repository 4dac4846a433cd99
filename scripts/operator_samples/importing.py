"""Runs samples through `ow.from_torch`, where the gradients are opweave's own."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

import opweave as ow
from operator_samples.cases import Case, Outcome, tensors_in, upstream_for


class _Calls(torch.nn.Module):
    """Gives the results and the arguments of each case, and the parts of the results that have gradients."""

    def __init__(self, function: Callable[..., Any], cases: Sequence[Case]) -> None:
        super().__init__()
        self.function, self.cases = function, cases

    def forward(self, *tensors: torch.Tensor) -> tuple[list[Any], list[torch.Tensor]]:
        given, seen, parts = iter(tensors), [], []
        for case in self.cases:
            args, kwargs = pytree.tree_map_only(torch.Tensor, lambda _: next(given).clone(), case.arguments)
            result = self.function(*args, **kwargs)
            seen.append((tensors_in(result), tensors_in((args, kwargs))))
            parts += tensors_in(case.for_gradient(result)) if case.differentiable else []
        return seen, parts


def imported(function: Callable[..., Any], cases: Sequence[Case]) -> list[Outcome]:
    module, arguments = _Calls(function, cases), [tensors_in(case.fresh_arguments()) for case in cases]
    examples = tensors_in(arguments)
    eager_parts = module(*examples)[1]
    converted = ow.from_torch(module, examples, shapes={})
    inputs = [ow.input(f"x{n}", x.shape, str(x.dtype).removeprefix("torch.")) for n, x in enumerate(examples)]
    seen, parts = converted(*inputs) if inputs else converted.outputs
    # PyTorch's complex gradients are the conjugates of opweave's.
    terms = [
        ow.sum(ow.real(y * upstream_for(like).numpy().conj()))
        for y, like in zip(parts, eager_parts, strict=True)
        if like.requires_grad
    ]
    wanted = [x for x, example in zip(inputs, examples, strict=True) if example.requires_grad]
    found = ow.gradients(sum(terms), wanted) if terms else [None] * len(wanted)
    gradients = [ow.zeros_like(x) if dx is None else ow.conj(dx) for x, dx in zip(wanted, found, strict=True)]
    arrays = ow.compile(inputs, (seen, gradients))(*(x.numpy(force=True) for x in examples))
    seen, gradients = ow.tree_map(lambda array: torch.from_numpy(np.array(array)), arrays)
    each = iter(gradients)
    return [
        Outcome(results, after, [next(each) for x in before if x.requires_grad])
        for (results, after), before in zip(seen, arguments, strict=True)
    ]
