"""Watches the calls of PyTorch's functions while a module is traced."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils import _pytree as pytree

from opweave_torch.errors import UnsupportedError
from opweave_torch.recurrence import Layer, kept_whole
from opweave_torch.sizes import SYMBOLIC

_RESHAPING, _QUERIES = ("expand", "view", "reshape", "contiguous"), ("__get__", "size", "dim")
_CONVERSIONS = ("to", "type", "type_as", "float", "cpu")
_AUGMENTED = ("__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__", "__idiv__")


class _Attribute(NamedTuple):
    """A tensor that a module holds, and that is neither a parameter nor a buffer."""

    owner: torch.nn.Module
    name: str
    tensor: torch.Tensor

    def refusal(self) -> UnsupportedError:
        return UnsupportedError(
            f"from_torch: {type(self.owner).__name__} keeps state in its attribute {self.name}: "
            "make that a buffer, with register_buffer"
        )


class Seen(NamedTuple):
    """A call of a function, with the shapes and numbers that it took and gave."""

    name: str
    taken: list[Any]
    given: list[Any]


class Watch(torch.overrides.TorchFunctionMode):
    """Sees what a graph of ATen operators does not tell: where each comes from, and what autograd is told."""

    def __init__(self, root: torch.nn.Module) -> None:
        super().__init__()
        self.paths = {id(module): path for path, module in root.named_modules()}
        self._attributes = {
            id(x): _Attribute(module, name, x)
            for module in root.modules()
            for name, x in vars(module).items()
            if isinstance(x, torch.Tensor)
        }
        self._read: set[int] = set()  # of those
        self.changes_gradients = False
        self.meta: dict[str, Any] = {}  # of the latest call
        self.calls: list[Seen] = []
        self._detached: list[tuple[torch.Tensor, int]] = []  # each with its version

    def __torch_function__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling() or get_proxy_mode() is None:  # as `torch.cond` looks ahead
            return function(*args, **(kwargs or {}))
        graph = get_proxy_mode().tracer.graph
        count, self.meta = len(graph.nodes), self._meta()
        tracked = {
            id(x): x for x in pytree.tree_leaves((args, kwargs)) if getattr(x, "requires_grad", 0) is True
        }
        versions = [x._version for x in tracked.values()]
        name = getattr(function, "__name__", "")
        self._note_attributes(name, pytree.tree_leaves((args, kwargs)))
        if function == torch.Tensor.data.__set__:  # which the graph would not show
            self.changes_gradients = True
            with torch.no_grad():
                args[0].set_(args[1].detach())
            return None
        found = kept_whole(function, args)(*args, **(kwargs or {}))
        if name == "scaled_dot_product_attention" and len(args) > 1 and (kwargs or {}).get("is_causal"):
            kwargs = {**kwargs, "is_causal": args[1].shape[-2] > 1}  # one key is never hidden
        if name in _RESHAPING:  # only what it does counts, which may be nothing
            self.calls.append(Seen(name, [*_outline(args[0])], [*_outline(found)]))
        elif name not in _QUERIES or isinstance(found, torch.Tensor):
            self.calls.append(Seen(name, [*_outline((args, kwargs))], [*_outline(found)]))
        if name.startswith("squeeze"):
            _ask_for_ones(*args, **(kwargs or {}))
        if name in ("register_hook", "detach_"):
            self.changes_gradients = True
        elif tracked and not torch.is_grad_enabled() and name != "__get__":
            self.changes_gradients |= versions != [x._version for x in tracked.values()]
            found = pytree.tree_map_only(torch.Tensor, lambda y: y if id(y) in tracked else y.detach(), found)
        if tracked and isinstance(found, torch.Tensor) and not found.requires_grad:
            self._detached.append((found, found._version))
        for _, node in zip(range(len(graph.nodes) - count), reversed(graph.nodes), strict=False):
            node.meta.update(self.meta)
        return found

    def _note_attributes(self, name: str, arguments: Sequence[Any]) -> None:
        if name not in (*_QUERIES, *_CONVERSIONS):
            self._read |= {id(x) for x in arguments if id(x) in self._attributes}
        in_place = name in _AUGMENTED or (name.endswith("_") and not name.endswith("__"))
        if in_place and arguments and id(arguments[0]) in self._attributes:
            raise self._attributes[id(arguments[0])].refusal()

    def refuse_hidden_state(self) -> None:
        """Raise if the call has replaced a tensor that it read from a plain attribute."""
        for attribute in map(self._attributes.__getitem__, self._read):
            if vars(attribute.owner).get(attribute.name) is not attribute.tensor:
                raise attribute.refusal()

    def needs_autograd(self, outputs: Sequence[torch.Tensor]) -> bool:
        """Say whether the gradient may be other than the derivative of the traced operators."""
        if self.changes_gradients or any(x._version != version for x, version in self._detached):
            return True
        seen, stack = set(), [y.grad_fn for y in outputs]
        while stack:
            if (step := stack.pop()) is not None and step not in seen:
                seen.add(step)
                stack += [earlier for earlier, _ in step.next_functions]
        rules = (step for step in seen if isinstance(step, torch.autograd.function.BackwardCFunction))
        return any(step._forward_cls is not Layer for step in rules)

    def _meta(self) -> dict[str, Any]:
        """Return the stacks of modules and of lines, as Dynamo would write them."""
        modules: dict[str, Any] = {}
        lines = []
        frame: Any = sys._getframe(2)
        while frame and frame.f_globals.get("__package__") != __package__:
            lines.append(
                f'  File "{frame.f_code.co_filename}", line {frame.f_lineno}, in {frame.f_code.co_name}'
            )
            owner = frame.f_locals.get("self") if frame.f_code.co_name == "_call_impl" else None
            if path := self.paths.get(id(owner)):
                modules = {path: (path, type(owner)), **modules}
            frame = frame.f_back
        return {"nn_module_stack": modules, "stack_trace": "\n".join(reversed(lines))}


def _ask_for_ones(input: torch.Tensor, *axes: Any, dim: Any = ()) -> None:
    """`squeeze` assumes that a size which varies is not 1. Asking makes that a condition of the trace."""
    for axis in pytree.tree_leaves((axes, dim)) or range(input.ndim):
        bool(input.ndim and input.shape[axis] == 1)


def _outline(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        value = value.shape
    if isinstance(value, slice):
        value = value.start, value.stop, value.step
    if isinstance(value, list | tuple | dict):
        yield len(value)
        for item in value.values() if isinstance(value, dict) else value:
            yield from _outline(item)
    elif isinstance(value, SYMBOLIC):
        yield value.node
    elif isinstance(value, int | float | str | torch.dtype):
        yield value


def same_calls(general: Watch, special: Watch, sizes: Mapping[Any, int]) -> bool:
    """Say whether a module did with fixed `sizes` just what it did with symbols for them."""

    def fixed(outline: list[Any]) -> list[Any]:
        return [
            x.pytype(x.expr.subs(sizes)) if isinstance(x, torch.fx.experimental.sym_node.SymNode) else x
            for x in outline
        ]

    def steps(watch: Watch) -> list[Seen]:
        calls = (Seen(call.name, fixed(call.taken), fixed(call.given)) for call in watch.calls)
        return [call for call in calls if call.name not in _RESHAPING or call.taken != call.given]

    return steps(general) == steps(special)
