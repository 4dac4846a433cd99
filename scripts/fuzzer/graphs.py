"""A graph as plain data: leaves and calls, each of which may refer to earlier ones."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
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
    indexes: int = 0  # the size of the axis that its elements are indices into, if they are

    def __str__(self) -> str:
        return f"{self.role} {self.array.dtype} {self.array.shape}"


@dataclass(frozen=True)
class Call:
    function: str
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]

    def on(self, functions: Callable[[str], Any], values: Sequence[Any]) -> Any:
        kwargs = {name: looked_up(value, values) for name, value in self.kwargs.items()}
        args = (
            arg.bound(functions, values) if isinstance(arg, Body) else looked_up(arg, values)
            for arg in self.args
        )
        return functions(self.function)(*args, **kwargs)

    def __str__(self) -> str:
        words = [*map(repr, self.args), *(f"{name}={value!r}" for name, value in self.kwargs.items())]
        return f"{self.function}({', '.join(words)})"


@dataclass(frozen=True)
class Body:
    """A function that a call takes, such as a loop's step. It may read any value from outside."""

    parameters: Sequence[Ref]
    calls: Mapping[int, Call]  # by the numbers of their nodes
    results: list[Ref]

    def bound(self, functions: Callable[[str], Any], outer: Sequence[Any]) -> Callable[..., list[Any]]:
        def run(*args: Any) -> list[Any]:
            values = list(outer)
            for parameter, arg in zip(self.parameters, args, strict=True):
                values[parameter.number] = arg
            for number, call in self.calls.items():
                values[number] = call.on(functions, values)
            return looked_up(self.results, values)

        return run

    def __repr__(self) -> str:
        lines = [*_listed(self.calls), f"return {self.results}"]
        return f"def {list(self.parameters)}:\n" + textwrap.indent("\n".join(lines), "    ") + "\n"


@dataclass(frozen=True)
class Enclosed:
    """Holds the number of a parameter or a call that belongs to a body."""


def _listed(nodes: Mapping[int, Leaf | Call | Enclosed]) -> Iterator[str]:
    return (f"v{number} = {node}" for number, node in nodes.items() if not isinstance(node, Enclosed))


def looked_up(arg: Any, values: Sequence[Any]) -> Any:
    if isinstance(arg, list):
        return [looked_up(item, values) for item in arg]
    if not isinstance(arg, Ref):
        return arg
    return values[arg.number] if arg.position is None else values[arg.number][arg.position]


@dataclass
class Graph:
    nodes: list[Leaf | Call | Enclosed] = field(default_factory=list)
    outputs: list[Ref] = field(default_factory=list)
    updates: dict[Ref, Ref] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)  # of `ow.compile`
    tries_bad_indices: bool = False  # in a call before the others, which must change nothing if it fails
    on_demand: bool = False  # built from constants and asked for its values, instead of compiled
    resizes: int | None = None  # a seed for the other sizes that it is called at
    calls: int = 1  # later calls see the updated variables, and feeds in another order

    def replay(self, functions: Callable[[str], Any], leaves: Mapping[int, Any]) -> list[Any]:
        values: list[Any] = []
        for number, node in enumerate(self.nodes):
            values.append(node.on(functions, values) if isinstance(node, Call) else leaves.get(number))
        return values

    def __str__(self) -> str:
        lines = _listed(dict(enumerate(self.nodes)))
        return "\n".join([*lines, f"outputs {self.outputs}, updates {self.updates}, options {self.options}"])
