"""`ow.from_torch`: a module as a function of opweave's, whose weights are variables."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

import opweave as ow
from opweave import Tensor
from opweave_torch.dtypes import numpy_dtype, require_supported
from opweave_torch.errors import UnsupportedError
from opweave_torch.interpreter import Interpreter
from opweave_torch.memory import from_numpy, to_numpy
from opweave_torch.sizes import Sizes
from opweave_torch.tracing import Shape, Trace, traced


class ImportedModule(ow.Function):
    """As for a layer, `variables` has what training should change, and `named_variables()` has all."""

    _state: dict[str, ow.Variable]
    _trained: list[ow.Variable]

    @property
    def variables(self) -> list[ow.Variable]:
        return list(self._trained)

    def named_variables(self) -> dict[str, ow.Variable]:
        return dict(self._state)


@dataclass(frozen=True)
class _Examples:
    """A call of the module. Its tensors are the function's inputs, and all else in it is fixed."""

    call: tuple[Any, Any]  # the arguments by position and by name
    tensors: dict[str, torch.Tensor]

    @staticmethod
    def of(module: torch.nn.Module, args: Any, kwargs: Any) -> _Examples:
        if isinstance(args, Mapping) and kwargs is None:
            args, kwargs = (), args
        args = args if isinstance(args, list | tuple) else (args,)
        args, kwargs = pytree.tree_map_only(
            np.ndarray, lambda a: from_numpy(a.copy()), (tuple(args), dict(kwargs or {}))
        )
        signature = inspect.signature(module.forward)
        names = [*signature.bind(*args, **kwargs).arguments]
        positional = [
            n for n in names if n not in kwargs and signature.parameters[n].kind.name != "VAR_KEYWORD"
        ]
        numbered = [f"{positional[-1]}_{n}" for n in range(len(args) - len(positional) + 1)] if args else []
        if args and signature.parameters[positional[-1]].kind.name == "VAR_POSITIONAL":
            positional[-1:] = numbered
        named = {**dict(zip(positional, args, strict=True)), **kwargs}
        tensors = {
            "/".join(
                str(getattr(step, "key", getattr(step, "idx", getattr(step, "name", "")))) for step in path
            ): x
            for path, x in pytree.tree_leaves_with_path(named)
            if isinstance(x, torch.Tensor)
        }
        return _Examples((args, kwargs), tensors)

    def filled(self, tensors: Sequence[Any]) -> tuple[Any, Any]:
        given = iter(tensors)
        return pytree.tree_map_only(torch.Tensor, lambda _: next(given), self.call)

    def batched(self) -> dict[str, Shape]:
        """Name the first size of the first tensor, and every other first size that equals it."""
        size = next((x.shape[0] for x in self.tensors.values() if x.ndim), None)
        return {name: ("batch", *x.shape[1:]) for name, x in self.tensors.items() if x.shape[:1] == (size,)}

    def shaped(self, shapes: Mapping[str, Shape]) -> list[tuple[torch.Tensor, Shape]]:
        for name, shape in shapes.items():
            if name not in self.tensors:
                raise ValueError(
                    f"from_torch: no input is named {name!r} (inputs: {', '.join(self.tensors)})"
                )
            found = tuple(self.tensors[name].shape)
            if None in shape:
                raise ValueError(f'from_torch: give a size of {name} that varies a name, such as "batch"')
            if len(shape) != len(found) or any(
                n != size and not isinstance(n, str) for n, size in zip(shape, found, strict=False)
            ):
                raise ValueError(f"from_torch: the example for {name} has the shape {found}, not {shape}")
        return [(x, shapes.get(name, x.shape)) for name, x in self.tensors.items()]


def imported(
    module: torch.nn.Module, args: Any, kwargs: Any, *, shapes: Mapping[str, Shape] | None, **options: Any
) -> ImportedModule:
    module = getattr(module, "_orig_mod", module)  # of one from `torch.compile`
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"from_torch takes a torch.nn.Module, not {type(module).__name__}")
    examples = _Examples.of(module, args, kwargs)
    state = _state_of(module)
    for name, tensor in (*state.items(), *examples.tensors.items()):
        try:
            require_supported(tensor)
        except UnsupportedError as error:
            raise UnsupportedError(f"from_torch: {name}: {error}") from None

    def converted(shapes: Mapping[str, Shape]) -> _Conversion:
        inputs = examples.shaped(shapes)
        trace = traced(module, state, inputs, examples.filled)
        return _Conversion(trace, module, state, dict(zip(examples.tensors, inputs, strict=True)))

    conversion = None
    if shapes is None and examples.batched():
        with contextlib.suppress(Exception):  # an error that is not about sizes comes again below
            conversion = converted(examples.batched())
    conversion = conversion or converted(shapes or {})
    return conversion.function({"name": type(module).__name__, **options})


def _state_of(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {**dict(module.named_parameters()), **dict(module.named_buffers())}


class _Conversion:
    def __init__(
        self,
        trace: Trace,
        module: torch.nn.Module,
        state: Mapping[str, torch.Tensor],
        inputs: Mapping[str, tuple[torch.Tensor, Shape]],
    ) -> None:
        self.trace, self.sizes = trace, Sizes()
        self.placeholders = [
            x for x in trace.module.graph.find_nodes(op="placeholder") if "token" not in x.name
        ]
        old, fed = self.placeholders[: len(state)], self.placeholders[len(state) :]
        changed = {name: y for name, x, y in zip(state, old, trace.state, strict=True) if y is not x}
        kept = {*module.state_dict(), *changed}
        arrays = {name: to_numpy(x) for name, x in state.items()}
        self.state = {name: ow.Variable(x, name) for name, x in arrays.items() if name in kept}
        self.trained = [self.state[name] for name, x in state.items() if x.requires_grad and name in kept]
        self.inputs = [
            self._input(name, x, *given) for (name, given), x in zip(inputs.items(), fed, strict=True)
        ]
        sources = [self.state[name] if name in kept else ow.constant(x) for name, x in arrays.items()]
        key = functools.cache(lambda: ow.astype(ow.random.integers(2**63 - 1, size=2), "uint64"))
        self.interpreter = Interpreter(self.sizes, key, strict=True)
        self.values: dict[Any, Any] = {}
        forward = ow.custom_gradient(self._with_rule) if trace.upstream else self._forward
        found = forward(*sources, *self.inputs)
        self.outputs = self._checked(found)
        self.updates = {self.state[name]: self.values[node] for name, node in changed.items()}

    def _input(self, name: str, node: Any, example: torch.Tensor, shape: Shape) -> Tensor:
        """The module may have fixed a size, or tied it to another."""
        declared = []
        for given, size in zip(shape, node.meta["val"].shape, strict=True):
            if isinstance(given, str):
                self.sizes.bind(size, ow.input(given, (given,)).shape[0])
            declared.append(self.sizes.size(size) if self.sizes.knows(size) else None)
        if any(isinstance(n, int) and n != size for n, size in zip(declared, example.shape, strict=True)):
            raise UnsupportedError(f"from_torch: the module needs the shape {tuple(declared)} for {name}")
        return ow.input(name, declared, numpy_dtype(example.dtype))

    def _forward(self, *sources: Tensor) -> list[Tensor]:
        self.values.update(zip(self.placeholders, sources, strict=True))
        for node in self.trace.module.graph.nodes:
            if node in self.trace.upstream:
                break
            self.interpreter.step(node, self.values)
        found = (
            torch.fx.map_arg(y, lambda y: self.interpreter.value(y, self.values)) for y in self.trace.outputs
        )
        return list(map(ow.as_tensor, found))

    def _with_rule(self, *sources: Tensor) -> Any:
        """The module has gradient rules of its own, so the gradient is the one that PyTorch has traced."""

        def rule(*upstream: Tensor) -> list[Any]:
            given = {
                node: ow.conj(dy) for node, dy in zip(self.trace.upstream, upstream, strict=True) if node
            }
            values = {**self.values, **given}
            for node in self.trace.module.graph.nodes:
                if node not in values:
                    self.interpreter.step(node, values)
            # PyTorch's complex gradients are the conjugates of ours.
            found = [node and _final(ow.conj(values[node])) for node in self.trace.gradients]
            for n in self.trace.refused:  # an error only if this gradient is computed
                message = f"PyTorch has no gradient for the input {self.inputs[n - len(sources)].label}"
                found[n] = ow.required(ow.zeros_like(sources[n]), ow.constant(False), message)
            return found

        return self._forward(*sources), rule

    def _checked(self, outputs: list[Tensor]) -> list[Tensor]:
        """Have each result bring the module's assertions, and what the trace has assumed of the sizes."""
        for condition in self.trace.conditions:
            holds = self.sizes.tensor(condition)
            names = {
                symbol: type(symbol)(str(self.sizes.symbols[symbol])) for symbol in condition.free_symbols
            }
            named = condition.xreplace(names)
            text = f"{named.lhs} {named.rel_op} {named.rhs}" if named.is_Relational else named
            message = f"the module was traced for sizes with {text}: import it again for other sizes"
            self.interpreter.effects.append(ow.required(ow.constant(True), holds, message))
        if not self.interpreter.effects:
            return outputs
        passed = functools.reduce(ow.logical_and, map(ow.all, self.interpreter.effects))
        return [ow.required(y, passed, "an assertion has failed") for y in outputs]

    def function(self, options: Mapping[str, Any]) -> ImportedModule:
        function: Any = ow.compile(self.inputs, self.trace.nesting(self.outputs), self.updates, **options)
        used = set(function.variables)
        function.__class__ = ImportedModule  # only `ow.compile` shows a function to the inspector
        function.extras.update({name: x for name, x in self.state.items() if x not in used})
        function._state, function._trained = self.state, [x for x in self.trained if x in used]
        return function


@ow.composite(name="pytorch_gradient")
def _final(x: Tensor) -> Tensor:
    """PyTorch's backward graph reads saved values as constants, so its own derivative would be wrong."""
    return x


@_final.gradient
def _(_dy: Tensor, _y: Tensor, x: Tensor) -> None:
    raise ow.GradientError(
        "a module with an autograd.Function or a hook on a gradient has only a first derivative, "
        "in reverse mode"
    )


def copy_weights(function: ow.Function, module: torch.nn.Module) -> None:
    if not isinstance(function, ow.Function) or not isinstance(module, torch.nn.Module):
        raise TypeError("copy_weights takes opweave's function first, and then PyTorch's module")
    state = _state_of(getattr(module, "_orig_mod", module))
    variables = {x.label: x for x in (*function.named_variables().values(), *function.extras.values())}
    pairs = {name: (x, variables[name]) for name, x in state.items() if name in variables}
    if not pairs and state:
        raise ValueError(f"{function.name} has no variable with the name of one of the module's weights")
    for name, (tensor, variable) in pairs.items():
        if tensor.shape != variable.shape:
            raise ValueError(
                f"{name} has the shape {variable.shape}, but the module's has {tuple(tensor.shape)}"
            )
    with torch.no_grad():
        for tensor, variable in pairs.values():
            tensor.copy_(from_numpy(variable.numpy()))
