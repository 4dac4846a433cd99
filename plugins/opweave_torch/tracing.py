"""Traces a module, on tensors without data, into a functional graph of ATen operators."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

import sympy
import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import ConstantSource
from torch._subclasses import fake_tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch._subclasses.functional_tensor import FunctionalTensorMode, dispatch_functionalize
from torch.fx.experimental import _config, symbolic_shapes
from torch.fx.experimental.proxy_tensor import make_fx

from opweave_torch.corrections import eager_semantics
from opweave_torch.errors import UnsupportedError
from opweave_torch.joint import without_tokens
from opweave_torch.origins import origin_of
from opweave_torch.records import as_tree
from opweave_torch.watching import Watch, same_calls

Shape = Sequence[int | str]


@dataclass(frozen=True)
class Trace:
    """The graph takes the module's state and then the inputs. The lists hold its nodes."""

    module: torch.fx.GraphModule
    watch: Watch
    outputs: list[Any]
    nesting: Any
    state: list[Any]  # after the call
    conditions: list[Any]  # on the sizes, as SymPy's expressions
    # Only if the module has gradient rules of its own: for each output, and for each placeholder.
    upstream: list[Any]
    gradients: list[Any]
    refused: list[int]  # the placeholders for which PyTorch allows no gradient


def traced(
    module: torch.nn.Module,
    state: Mapping[str, torch.Tensor],
    inputs: Sequence[tuple[torch.Tensor, Shape]],
    arguments: Callable[[Sequence[Any]], tuple[Any, Any]],
) -> Trace:
    """Each input is an example and its shape, with names for what varies. `arguments` nests such tensors."""
    attempt = functools.partial(_traced, module, state, inputs, arguments)
    optional = {n for n, (x, _) in enumerate(inputs) if _is_inexact(x.dtype) and not x.requires_grad}
    try:
        return attempt(set())
    except RuntimeError as error:
        if not optional or isinstance(error, UnsupportedError):
            raise
    # PyTorch refuses a gradient for some arguments, such as a loss's weights. Find the inputs that feed them.
    trace, refused = attempt(optional), optional
    for n in sorted(optional):
        with contextlib.suppress(RuntimeError):
            trace, refused = attempt(refused - {n}), refused - {n}
    return trace


def _traced(
    module: torch.nn.Module,
    state: Mapping[str, torch.Tensor],
    inputs: Sequence[tuple[torch.Tensor, Shape]],
    arguments: Callable[[Sequence[Any]], tuple[Any, Any]],
    without_gradient: set[int],
) -> Trace:
    sizes, watch = symbolic_shapes.ShapeEnv(duck_shape=False), Watch(module)
    nestings, examples = [], {}

    def call(*fakes: torch.Tensor) -> Any:
        values = dict(zip(state, fakes, strict=False))
        args, kwargs = arguments([x.clone() for x in fakes[len(state) :]])  # a leaf may not be changed
        with watch:
            results = torch.func.functional_call(module, values, args, kwargs)
        watch.refuse_hidden_state()
        outputs, nesting = as_tree(results)
        nestings.append(nesting)
        tensors = [y for y in outputs if isinstance(y, torch.Tensor)]
        rule = _backward(outputs, fakes) if watch.needs_autograd(tensors) else ([], [])
        return outputs, list(values.values()), *rule

    with _for_tracing(module), FakeTensorMode(shape_env=sizes, allow_non_fake_inputs=True):
        symbols: dict[Any, Any] = {}
        fakes = [_fake(x.shape, x.dtype, isinstance(x, torch.nn.Parameter)) for x in state.values()]
        for number, (example, shape) in enumerate(inputs):
            for name, size in zip(shape, example.shape, strict=True):
                if isinstance(name, str) and name not in symbols:
                    symbols[name] = _symbol(sizes, name, size)
                    examples[symbols[name].node.expr] = size
            fakes.append(
                _fake([symbols.get(n, n) for n in shape], example.dtype, number not in without_gradient)
            )
        try:
            graph = make_fx(dispatch_functionalize(call, FunctionalTensorMode(_allow_token_discovery=True)))(
                *fakes
            )
        except symbolic_shapes.GuardOnDataDependentSymNode as error:
            where = origin_of(watch)
            raise UnsupportedError(
                f"Python branches on a tensor's value, at {where}: use torch.cond"
            ) from error
    graph.graph.eliminate_dead_code()
    without_tokens(graph.graph)
    outputs, new, upstream, gradients = map(list, graph.graph.output_node().args[0])

    def holds_anyway(condition: Any) -> bool:
        """PyTorch asks whether a size is 1 to choose a layout. A trace for 1 tells if that is all."""
        if not isinstance(condition, sympy.Ne | sympy.Gt) or condition.rhs != 1:
            return False
        values = {x: 1 if x in condition.free_symbols else max(n, 2) for x, n in examples.items()}
        numbers = {name: int(size.node.expr.subs(values)) for name, size in symbols.items()}
        fixed = [(example, [numbers.get(n, n) for n in shape]) for example, shape in inputs]
        with contextlib.suppress(Exception):  # it matters if the module refuses that size
            special = _traced(module, state, fixed, arguments, without_gradient)
            return same_calls(watch, special.watch, values)
        return False

    guards = dict.fromkeys(sizes.replace(guard.expr) for guard in sizes.guards)
    # For n > 1, a trace for 1 tells nothing about 0.
    conditions = [
        sympy.Gt(c.lhs, 0, evaluate=False) if needless else c
        for c in guards
        if c.free_symbols and (not (needless := holds_anyway(c)) or isinstance(c, sympy.Gt))
    ]
    if not all(condition.subs(examples) for condition in conditions):
        raise UnsupportedError(
            "from_torch: the module treats a size of 0 or 1 apart from larger ones: for sizes that vary, "
            "give an example in which they are 2 or more"
        )
    refused = [len(state) + n for n in without_gradient]
    return Trace(graph, watch, outputs, nestings[0], new, conditions, upstream, gradients, refused)


def _backward(outputs: Sequence[Any], sources: Sequence[torch.Tensor]) -> tuple[list[Any], list[Any]]:
    upstream = [
        torch.empty(y.shape, dtype=y.dtype) if getattr(y, "requires_grad", 0) else None for y in outputs
    ]
    pairs = [(y, dy) for y, dy in zip(outputs, upstream, strict=True) if dy is not None]
    if not pairs:
        return [], []
    ys, dys = zip(*pairs, strict=True)
    found = iter(torch.autograd.grad(ys, [x for x in sources if x.requires_grad], dys, allow_unused=True))
    return upstream, [next(found) if x.requires_grad else None for x in sources]


def _symbol(sizes: Any, name: str, example: int) -> torch.SymInt:
    typical = max(example, 2)  # PyTorch would take a size of 0 or 1 as fixed
    kind = symbolic_shapes.DimDynamic.DYNAMIC
    symbol = sizes.create_symbol(typical, ConstantSource(name), kind, do_not_specialize_zero_one=True)
    return sizes.create_symintnode(symbol, hint=typical)


def _fake(shape: Sequence[Any], dtype: torch.dtype, wants_gradient: bool) -> torch.Tensor:
    fake = torch.empty(tuple(shape), dtype=dtype)
    return fake.requires_grad_(wants_gradient and _is_inexact(dtype))


def _is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


@contextlib.contextmanager
def _for_tracing(root: torch.nn.Module) -> Iterator[None]:
    """Libraries skip their checks of values while compiling. What they cache meanwhile has no data."""
    attributes = [(vars(module), dict(vars(module))) for module in root.modules()]
    try:
        with (
            mock.patch.object(torch.compiler, "_is_compiling_flag", True),
            mock.patch.object(fake_tensor.log, "disabled", True),  # it prints each error, even of a mere try
            mock.patch.object(torch.distributions.Distribution, "_validate_args", False),
            _config.patch(backed_size_oblivious=True),  # or else it would assume that no size is 1
            torch.backends.nnpack.flags(False),  # a choice of kernels would put conditions on the sizes
            torch.inference_mode(False),
            torch.enable_grad(),
            enable_python_dispatcher(),
            eager_semantics(),
        ):
            yield
    finally:
        for now, before in attributes:
            now.clear()
            now.update(before)
