"""Where a node of an FX graph comes from: its modules and the user's line. And names for a graph's inputs."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

import opweave as ow

_FRAME = re.compile(r'File "(.+)", line (\d+)')
_TORCH = os.path.dirname(torch.__file__) + os.sep
# Dynamo writes `L['self']._modules['layers'][0].norm` where the user would write `self.layers[0].norm`.
_ROOT = re.compile(r"\b[LG](?=\[')")
_STEP = re.compile(r"'([^']*)'|\[(\d+)\]|(?:^|\.)([^.\[\]()',]+)")
_HOLDERS = frozenset({"_modules", "_parameters", "_buffers", "_orig_mod", "__self__", "__dict__"})
_UNNAMED_ROOTS = re.compile(r"self|fn|kwargs|__import_\w+")
_ORIGIN_KEYS = ("seq_nr", "stack_trace", "fwd_nn_module_stack")
_RESUMED = re.compile(r"torch_dynamo_resume_in_(\w+)_at_(\d+)")


@dataclass(frozen=True)
class Origin:
    scope: tuple[str, ...] = ()
    frames: tuple[tuple[str, int], ...] = ()  # outside PyTorch, the innermost first

    @functools.cached_property
    def _source(self) -> Any:
        with self.active():
            return ow.constant(0).info.source if self.frames else None

    @property
    def file(self) -> str | None:
        return self._source and self._source.file

    @property
    def line(self) -> int:
        return self._source.line if self._source else 0

    def __str__(self) -> str:
        return str(self._source or "an unknown line")

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Give the tensors that are built in the block this scope and line."""
        with contextlib.ExitStack() as blocks:
            for name in self.scope:
                blocks.enter_context(ow.scope(name))
            blocks.enter_context(ow.source_among(self.frames))
            yield


def origin_of(node: Any) -> Origin:
    """A node of the backward pass has the origin of the one whose gradient it is part of."""
    modules = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    path = next((path for path, _ in reversed(modules.values())), "")
    return Origin(_steps(path), (*_recorded(node.meta.get("stack_trace") or ""), *_running()))


@functools.lru_cache(4096)
def _recorded(stack: str) -> list[tuple[str, int]]:
    return [(file, int(line)) for file, line in _FRAME.findall(stack)[::-1] if not file.startswith(_TORCH)]


def _running() -> Iterator[tuple[str, int]]:
    """A recorded stack begins at the compiled function. These frames have called that."""
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        if not (file := frame.f_code.co_filename).startswith(_TORCH):
            yield file, frame.f_lineno


@functools.lru_cache(4096)
def _steps(path: str) -> tuple[str, ...]:
    root = _ROOT.search(path)
    found = ("".join(groups) for groups in _STEP.findall(path[root.end() :] if root else path))
    steps = tuple(step for step in found if step and step not in _HOLDERS)
    return steps[1:] if root and steps and _UNNAMED_ROOTS.fullmatch(steps[0]) else steps


def input_names(module: torch.fx.GraphModule) -> list[str | None]:
    """Return the user's name for each input that AOTAutograd makes of a graph of Dynamo's."""
    held = [*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)]
    names: list[str | None] = [name for name, _ in held]
    wrapped = _wrapped_module()
    for node in module.graph.find_nodes(op="placeholder"):
        path = getattr(getattr(node.meta.get("grapharg"), "source", None), "name", "")
        steps = _steps(path() if callable(path) else path)
        if wrapped is not None and steps[:1] == ("args",) and steps[1:] and steps[1].isdigit():
            steps = (*ow.importing.names_at(wrapped.forward, [(0, int(steps[1]))]), *steps[2:])
        names.append(".".join(steps) or None)
    return names


def name_placeholders(graph: torch.fx.Graph, names: list[str | None]) -> None:
    """Put those names, and names for the upstream gradients, in the `meta` of AOTAutograd's placeholders."""
    for node in graph.find_nodes(op="placeholder"):
        described = node.meta.get("desc")
        if (output := getattr(getattr(described, "output", None), "idx", None)) is not None:
            node.meta["name"] = f"output_{output}.grad"
        elif type(described).__name__ == "PlainAOTInput" and described.idx < len(names):
            node.meta["name"] = names[described.idx] or node.name


def place_sums_of_gradients(graph: torch.fx.Graph) -> None:
    """Autograd adds up a tensor's gradients outside any rule. Put each sum with the term that came last."""
    for node in graph.nodes:
        if node.meta.get("is_gradient_acc") and node.all_input_nodes:
            last = max(node.all_input_nodes).meta
            node.meta.update({key: last[key] for key in _ORIGIN_KEYS if key in last})


def function_name() -> str | None:
    """Return the name of the function that Dynamo is compiling, or of the one behind a library's wrapper."""
    if (wrapped := _wrapped_module()) is not None:
        return f"{type(wrapped).__name__}.forward"
    if (frame := _traced_frame()) is None:
        return None
    if resumed := _RESUMED.fullmatch(frame.f_code.co_name):
        return f"{resumed[1]} from line {resumed[2]}"
    return frame.f_code.co_qualname.rpartition("<locals>.")[2]


def _wrapped_module() -> torch.nn.Module | None:
    """Return the module whose `forward` the traced function hands its `*args` to."""
    frame = _traced_frame()
    if frame is None or "<locals>" not in frame.f_code.co_qualname or "args" not in frame.f_locals:
        return None
    found = frame.f_locals.get("self", frame.f_locals.get("fn"))
    return found if isinstance(found, torch.nn.Module) else None


def _traced_frame() -> Any:
    with contextlib.suppress(AttributeError):  # the backend was not called by Dynamo
        return torch._dynamo.symbolic_convert.InstructionTranslator.current_tx()
    return None
