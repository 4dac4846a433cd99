"""Builds opweave's graph from a functional graph of ATen operators, node by node."""

from __future__ import annotations

import contextlib
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

import opweave as ow
from opweave import Tensor
from opweave_torch import control, operators, strided, structure  # noqa: F401 (they fill the table)
from opweave_torch.calls import convert, fitted
from opweave_torch.decomposing import Decompositions
from opweave_torch.dtypes import require_supported
from opweave_torch.errors import UnsupportedError, WholeGraphError
from opweave_torch.fallback import Fallback, in_pytorch
from opweave_torch.memory import to_numpy
from opweave_torch.origins import origin_of
from opweave_torch.sizes import SYMBOLIC, Sizes
from opweave_torch.table import Call, converter_for

_NUMBERS = {torch.SymInt: "int64", int: "int64", torch.SymFloat: "float64", float: "float64"}
_NUMBERS |= {torch.SymBool: "bool", bool: "bool"}


class Interpreter:
    """One conversion. With `strict`, a call that opweave cannot make raises instead of going to PyTorch."""

    def __init__(self, sizes: Sizes, key: Callable[[], Tensor] | None, *, strict: bool) -> None:
        """`key` gives the random key of a run. Without one, random operators are left to PyTorch."""
        self.sizes, self.key, self.strict = sizes, key, strict
        self.fallbacks: list[Fallback] = []
        self.effects: list[Tensor] = []  # to be computed though no result reads them
        self._decompositions = Decompositions()
        self._open: list[Any] = []  # the operators whose decompositions are being converted
        self._draws = itertools.count()

    def run(self, module: torch.fx.GraphModule, arguments: Sequence[Any]) -> Any:
        values = dict(zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True))
        with self.sizes.scoped():
            for node, value in values.items():
                self._bind_sizes(node.meta.get("val"), value)
            for node in module.graph.nodes:
                self.step(node, values)
            return torch.fx.map_arg(module.graph.output_node().args[0], lambda x: self.value(x, values))

    def step(self, node: Any, values: dict[Any, Any]) -> None:
        """Add the value of a node to those of the nodes before it."""
        if node.op == "get_attr":
            values[node] = _attribute(node)
        elif node.op != "call_function" or self._is_formula(node):
            return
        elif node.target is operator.getitem:
            values[node] = values[node.args[0]][node.args[1]]
        else:
            with contextlib.nullcontext() if self._open else origin_of(node).active():
                values[node] = self._call(node, values)
            self._bind_sizes(node.meta.get("val"), values[node])

    def value(self, node: Any, values: dict[Any, Any]) -> Any:
        fake = node.meta.get("val")
        is_number = type(fake) in _NUMBERS and self.sizes.knows(fake)
        return self.sizes.value(fake) if is_number else values[node]

    def new_key(self) -> Tensor:
        if self.key is None:
            raise UnsupportedError("it draws PyTorch's own random numbers")
        return ow.random.fold_in(self.key(), next(self._draws))

    def _is_formula(self, node: Any) -> bool:
        """Say whether a node is a number that follows from symbols which have their values already."""
        return type(node.meta.get("val")) in _NUMBERS and self.sizes.knows(node.meta["val"])

    def _bind_sizes(self, fakes: Any, found: Any) -> None:
        if isinstance(fakes, list | tuple):
            for fake, y in zip(fakes, found, strict=True):
                self._bind_sizes(fake, y)
        elif isinstance(fakes, SYMBOLIC):
            self.sizes.bind(fakes, found)
        elif isinstance(fakes, torch.Tensor) and found is not None:
            for number, size in zip(fakes.shape, found.shape, strict=True):
                self.sizes.bind(number, size)

    def _expected(self, fake: Any) -> Any:
        if isinstance(fake, list | tuple):
            return list(map(self._expected, fake))
        if type(fake) in _NUMBERS:
            return ow.Spec((), _NUMBERS[type(fake)])
        return self.sizes.spec(fake) if isinstance(fake, torch.Tensor) else None

    def _call(self, node: Any, values: dict[Any, Any]) -> Any:
        effects, fallbacks, arguments = len(self.effects), len(self.fallbacks), None
        try:
            expected = self._expected(node.meta.get("val"))
            arguments = torch.fx.map_arg((node.args, node.kwargs), lambda x: self.value(x, values))
            found = self._in_opweave(node, arguments, expected, values)
        except UnsupportedError as error:
            del self.effects[effects:], self.fallbacks[fallbacks:]
            if self._open:
                raise
            if self.strict:
                raise UnsupportedError(f"{name_of(node.target)}: {error}, at {origin_of(node)}") from error
            if arguments is None or isinstance(error, WholeGraphError):  # a host op could not take the call
                error.origin = origin_of(node)
                raise
            self.fallbacks.append(Fallback(name_of(node.target), str(error), origin_of(node)))
            fakes = torch.fx.map_arg((node.args, node.kwargs), lambda x: x.meta.get("val", x))
            found, effects_of_call = in_pytorch(node, arguments, fakes, expected)
            self.effects += effects_of_call
            return found
        if (expected is None or node.meta.get("effectful")) and found is not None:
            self.effects += ow.tree_leaves(found)
        return found

    def _in_opweave(self, node: Any, arguments: Any, expected: Any, values: dict[Any, Any]) -> Any:
        name, call = name_of(node.target), Call(node, expected, self.new_key, self, values)
        lack = UnsupportedError(f"opweave has no converter for {name if self._open else 'it'}")
        if converter := converter_for(name):
            try:
                return convert(converter, call, arguments)
            except WholeGraphError as error:
                if not self._open:
                    raise
                lack = UnsupportedError(f"{name}: {error}")
            except UnsupportedError as error:
                lack = UnsupportedError(f"{name}: {error}") if self._open else error
                lack.__cause__ = error.__cause__
        if node.target in self._open:
            raise lack
        try:
            decomposition = self._decompositions.of(node)
        except Exception:  # PyTorch's decompositions refuse some arguments, each in its own way
            decomposition = None
        if decomposition is None:
            raise lack
        leaves = pytree.tree_leaves(arguments)
        self._open.append(node.target)
        try:
            found = self.run(decomposition.module, [leaves[n] for n in decomposition.fed])
            return fitted(found, expected)
        except UnsupportedError:
            if converter:
                raise lack from lack.__cause__
            raise
        finally:
            self._open.pop()


def name_of(target: Any) -> str:
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"higher_order.{target.name()}"
    if isinstance(target, torch._ops.OpOverload):
        return str(target)
    return f"{target.__module__}.{target.__name__}"


def _attribute(node: Any) -> Any:
    found = operator.attrgetter(node.target)(node.graph.owning_module)
    if not isinstance(found, torch.Tensor):
        return found
    require_supported(found)
    with torch._subclasses.fake_tensor.unset_fake_temporarily():
        return ow.constant(to_numpy(found))
