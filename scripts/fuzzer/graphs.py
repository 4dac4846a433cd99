"""A graph as plain data: leaves and calls, each of which may refer to earlier ones."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np


@dataclass(frozen=True)
class Ref:
    """The value of node `number`; for a node that gives a list, the one at `position`."""

    number: int
    position: int | None = None

    def __repr__(self) -> str:
        return f"v{self.number}" + ("" if self.position is None else f"[{self.position}]")


@dataclass(frozen=True)
class Leaf:
    role: Literal["input", "named input", "variable", "constant"]  # a named input's sizes are symbolic
    array: np.ndarray

    def __str__(self) -> str:
        return f"{self.role} {self.array.dtype} {self.array.shape}"


@dataclass(frozen=True)
class Call:
    function: str
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]

    def on(self, functions: Callable[[str], Any], values: Sequence[Any]) -> Any:
        kwargs = {name: looked_up(value, values) for name, value in self.kwargs.items()}
        return functions(self.function)(*(looked_up(arg, values) for arg in self.args), **kwargs)

    def __str__(self) -> str:
        words = [*map(repr, self.args), *(f"{name}={value!r}" for name, value in self.kwargs.items())]
        return f"{self.function}({', '.join(words)})"


def looked_up(arg: Any, values: Sequence[Any]) -> Any:
    if isinstance(arg, list):
        return [looked_up(item, values) for item in arg]
    if not isinstance(arg, Ref):
        return arg
    return values[arg.number] if arg.position is None else values[arg.number][arg.position]


@dataclass
class Graph:
    nodes: list[Leaf | Call] = field(default_factory=list)
    outputs: list[Ref] = field(default_factory=list)
    updates: dict[Ref, Ref] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)  # of `ow.compile`
    tries_bad_indices: bool = False  # in a call before the others, which must change nothing if it fails
    calls: int = 1  # later calls see the updated variables, and feeds in another order

    def replay(self, functions: Callable[[str], Any], leaves: Mapping[int, Any]) -> list[Any]:
        values: list[Any] = []
        for number, node in enumerate(self.nodes):
            values.append(leaves[number] if isinstance(node, Leaf) else node.on(functions, values))
        return values

    def __str__(self) -> str:
        lines = [f"v{number} = {node}" for number, node in enumerate(self.nodes)]
        return "\n".join([*lines, f"outputs {self.outputs}, updates {self.updates}, options {self.options}"])
