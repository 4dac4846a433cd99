"""A case of the sweep: a function of an engine and its inputs, with one result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from benchmarks.engines import OURS
from benchmarks.engines.engine import Array
from benchmarks.sweep.engines.primitives import Primitives
from benchmarks.sweep.inputs import Input


class Spelled:
    """A function that each engine spells in its own way, given its library and the inputs.

    Leave out a peer that lacks the op. In a random case, JAX's function gets a key after its library.
    """

    def __init__(self, ours: Callable[..., Array], **peers: Callable[..., Array]) -> None:
        self.by_engine = {
            OURS: ours,
            **{"eager" if name == "torch" else name: f for name, f in peers.items()},
        }

    def __call__(self, engine: Primitives, *inputs: Array) -> Array:
        return self.by_engine[engine.key](engine.library, *engine.random_keys, *inputs)


@dataclass(frozen=True)
class Case:
    name: str
    function: Callable[..., Array]
    inputs: Sequence[Input]
    differentiated: bool = False
    random: bool = False

    @property
    def on_images(self) -> bool:
        return any(one.layout == "images" for one in self.inputs)

    def runs_on(self, engine: str) -> bool:
        return not isinstance(self.function, Spelled) or engine in self.function.by_engine


class Line(NamedTuple):
    case: Case
    backward: bool  # whether the gradient for each float input is computed too, from a given upstream one


def both(name: str, function: Callable[..., Array], *inputs: Input) -> Case:
    return Case(name, function, inputs, differentiated=True)


def forward(name: str, function: Callable[..., Array], *inputs: Input) -> Case:
    return Case(name, function, inputs)


def random(name: str, function: Callable[..., Array], *inputs: Input) -> Case:
    return Case(name, function, inputs, random=True)
