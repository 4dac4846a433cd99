"""The samples of an operator, and what eager mode makes of them."""

import copy
import random
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.testing._internal import common_methods_invocations
from torch.utils import _pytree as pytree

OPERATORS = {info.full_name: info for info in common_methods_invocations.op_db}
_EXTREMES = (0.0, -0.0, 1.0, -1.0, float("inf"), float("-inf"), float("nan"))

# Random operators are wrapped in a function that seeds PyTorch, which Dynamo cannot trace.
common_methods_invocations.wrapper_set_seed = lambda function, *args, **kwargs: function(*args, **kwargs)


@dataclass(frozen=True)
class Settings:
    dtype: str = "float32"
    samples: int | None = None  # at most so many for each operator, chosen by the seed
    seed: int = 0
    gradients: bool = True
    dynamic: bool = False
    whole: bool = True  # without graph breaks
    values: str = "plain"  # or "ties", rounded to whole numbers; or "extremes", with 0, infinities and NaN
    importer: str = "compile"  # or "from_torch", with opweave's own gradients


@dataclass(frozen=True)
class Outcome:
    """The leaves of a call's results, its arguments afterwards, and their gradients."""

    results: list[Any]
    arguments: list[Any]
    gradients: list[Any]


@dataclass(frozen=True)
class Case:
    number: int
    arguments: Any  # (args, kwargs)
    for_gradient: Callable[[Any], Any]  # the part of the result that has a gradient, if not all has
    differentiable: bool
    has_values: bool = True  # not if they are random or uninitialised

    def fresh_arguments(self, *, double: bool = False) -> Any:
        def fresh(x: torch.Tensor) -> torch.Tensor:
            y = copy.deepcopy(x.detach())  # with its strides, and all of its storage
            y = y.to(torch.promote_types(y.dtype, torch.float64)) if double and _is_inexact(y) else y
            return y.requires_grad_(x.requires_grad and self.differentiable)

        return pytree.tree_map_only(torch.Tensor, fresh, self.arguments)

    def __str__(self) -> str:
        def brief(x: torch.Tensor) -> str:
            return f"{str(x.dtype).removeprefix('torch.')}{list(x.shape)}"

        return f"sample {self.number} {pytree.tree_map_only(torch.Tensor, brief, self.arguments)}"


def _is_inexact(x: torch.Tensor) -> bool:
    return x.is_floating_point() or x.is_complex()


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [x for x in pytree.tree_leaves(tree) if isinstance(x, torch.Tensor)]


def results_in(tree: Any) -> list[Any]:
    return [y for y in pytree.tree_leaves(tree) if y is not None]


def upstream_for(y: torch.Tensor) -> torch.Tensor:
    """Return weights for a result that are the same for both engines, and in every precision."""
    generator = torch.Generator().manual_seed(y.numel())
    weights = torch.randn(y.shape, generator=generator, dtype=torch.cfloat if y.is_complex() else torch.float)
    return weights.to(y.dtype)


def outcomes(cases: Sequence[Case], arguments: Sequence[Any], results: Sequence[Any]) -> list[Outcome]:
    """Differentiate all results at once, since a compiled graph has one backward pass."""
    wanted = [[x for x in tensors_in(given) if x.requires_grad] for given in arguments]
    parts = [case.for_gradient(result) for case, result, xs in zip(cases, results, wanted, strict=True) if xs]
    ys, xs = [y for y in tensors_in(parts) if y.requires_grad], tensors_in(wanted)
    found = torch.autograd.grad(ys, xs, list(map(upstream_for, ys)), allow_unused=True) if ys else ()
    gradients = {x: dx for x, dx in zip(xs, found, strict=False) if dx is not None}
    return [
        Outcome(results_in(result), tensors_in(given), [gradients.get(x, torch.zeros_like(x)) for x in xs])
        for result, given, xs in zip(results, arguments, wanted, strict=True)
    ]


def eager(name: str, case: Case, *, double: bool = False) -> Outcome:
    args, kwargs = arguments = case.fresh_arguments(double=double)
    return outcomes([case], [arguments], [OPERATORS[name].op(*args, **kwargs)])[0]


def _with_values(x: torch.Tensor, values: str) -> torch.Tensor:
    if values == "plain" or not x.is_floating_point() or x.layout != torch.strided:
        return x
    changed = (x.detach() / 3).round() if values == "ties" else x.detach()
    if values == "extremes":
        picked = torch.tensor(_EXTREMES, dtype=x.dtype)[torch.randint(len(_EXTREMES), x.shape)]
        changed = torch.where(torch.rand(x.shape) < 0.4, picked, changed)
    return changed.requires_grad_(x.requires_grad)


def cases_of(name: str, settings: Settings) -> Iterator[tuple[Case, Outcome]]:
    """Yield each sample that eager mode can run, with its outcome there."""
    info, dtype = OPERATORS[name], getattr(torch, settings.dtype)
    if dtype not in info.supported_dtypes("cpu"):
        return
    gradients = (
        settings.gradients and info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
    )
    with warnings.catch_warnings(action="ignore"):
        samples = list(enumerate(info.sample_inputs("cpu", dtype, requires_grad=gradients)))
    if settings.samples is not None and settings.samples < len(samples):
        samples = random.Random(f"{name} {settings.seed}").sample(samples, settings.samples)
    torch.manual_seed(settings.seed)
    for number, sample in samples:
        arguments = (sample.input, *sample.args), sample.kwargs
        arguments = pytree.tree_map_only(torch.Tensor, lambda x: _with_values(x, settings.values), arguments)
        for differentiable in (True, False) if gradients else (False,):
            state = torch.get_rng_state()
            try:
                expected = eager(name, Case(number, arguments, sample.output_process_fn_grad, differentiable))
            except Exception:  # PyTorch lacks some derivatives, and refuses some values
                continue
            has_values = torch.equal(state, torch.get_rng_state()) and not info.has_nondeterministic_output
            has_values &= "empty" not in name
            yield Case(number, arguments, sample.output_process_fn_grad, differentiable, has_values), expected
            break
