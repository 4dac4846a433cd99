"""Follows the values that are not finite from a step's results back to where they began.

The step runs again, unfused, and gives the class of every element of every tensor. The search then goes
element by element, so a NaN that a `where` or a slice threw away is never blamed. An infinity that was fed,
stored or written as a constant is taken to be meant, and the blame goes to the op that made a NaN of it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opweave.dtypes import is_inexact, is_integer
from opweave.graph.leaves import constant
from opweave.graph.tensor import Tensor, walk
from opweave.ir.primitives import GATHER, SCATTER
from opweave.ir.program import Program
from opweave.kinds.elementwise import elementwise
from opweave.numerics.places import operands, read_for

_FINITE, _NAN, _ABOVE, _BELOW = range(4)
_EXAMPLES = np.array([1, math.nan, math.inf, -math.inf])
Evaluate = Callable[[Sequence[Tensor]], Sequence[np.ndarray]]


class Culprit(NamedTuple):
    node: Tensor
    element: tuple[int, ...]
    given: bool = False  # nothing computed it


@elementwise(types=lambda dtype: (dtype, np.int8))
def _class_of(x: Any) -> Any:
    if x != x:
        return _NAN
    return _FINITE if (x - x) == 0 else _ABOVE if x.real > 0 else _BELOW


def find_source(program: Program, evaluate: Evaluate) -> Culprit | None:
    """`program` has primitives alone, and `evaluate` gives the values of any of its tensors."""
    nodes = [node for node in walk(program.roots) if node.specs is None]
    tables = {
        x for node in nodes if node.op in (GATHER, SCATTER) for x in node.inputs[1 + (node.op is SCATTER) :]
    }
    nodes = [node for node in nodes if not is_integer(node.dtype) or node in tables]
    found = evaluate([_class_of(node) if is_inexact(node.dtype) else node for node in nodes])
    search = _Search(dict(zip(nodes, found, strict=True)), evaluate)
    return search.run([root for root in program.roots if is_inexact(root.dtype)], program.updates)


class _Search:
    def __init__(self, values: Mapping[Tensor, np.ndarray], evaluate: Evaluate) -> None:
        self.values, self.evaluate = values, evaluate

    def run(self, roots: Sequence[Tensor], updates: Sequence[tuple[Tensor, Tensor]]) -> Culprit | None:
        """Depth first. Each entry has the op, if any, at which an infinity on its path turned into NaN."""
        stack: list[tuple[Tensor, np.ndarray, Culprit | None]] = [
            (root, self.values[root] != _FINITE, None) for root in sorted(roots, key=lambda t: -t.serial)
        ]
        # What has only now stopped being finite comes first: a variable may have held infinities all along.
        stack += [
            (new, (self.values[new] != _FINITE) & (self.values[variable] == _FINITE), None)
            for variable, new in updates
            if is_inexact(new.dtype) and variable in self.values and self.values[variable].any()
        ]
        seen: dict[Tensor, np.ndarray] = {}
        turns: list[Culprit] = []
        meant: list[Culprit] = []
        marks: dict[Any, Culprit] = {}  # for each call of a composite, the op in it that can say why
        while stack:
            node, wanted, turn = stack.pop()
            wanted = wanted & ~seen.get(node, np.False_)
            if not wanted.any():
                continue
            seen[node] = wanted | seen.get(node, np.False_)
            nans = wanted & (self.values[node] == _NAN)
            wanted = nans if nans.any() else wanted
            here = Culprit(node, tuple(map(int, np.unravel_index(wanted.argmax(), wanted.shape))))
            causes, call = list(self._causes(node, wanted)), (node.info.source, node.info.within)
            if self._is_flagged(here):
                marks[call] = here
            if nans.any():
                inherited = [(x, mask & (self.values[x] == _NAN)) for x, mask in causes]
                if inherited := [(x, mask) for x, mask in inherited if mask.any()]:
                    causes = inherited
                else:
                    turn = here
            if causes:
                stack += [(x, mask, turn) for x, mask in sorted(causes, key=lambda cause: -cause[0].serial)]
            elif operands(node) and node.op is not GATHER:
                return marks.get(call, here)
            elif nans.any():
                return here._replace(given=True)
            else:
                turns += [turn] if turn else []
                meant.append(here._replace(given=True))
        return next(iter(turns + meant), None)

    def _is_flagged(self, here: Culprit) -> bool:
        """Whether an elementwise op that knows why it is not finite has one of its flags set here."""
        node, element, _ = here
        if not node.op.why_not_finite or node.op.kind != "elementwise":
            return False
        flags = (self.values[x] for x in node.inputs if x.dtype == bool)
        return any(np.broadcast_to(flag, node.shape)[element] for flag in flags)

    def _causes(self, node: Tensor, wanted: np.ndarray) -> Iterator[tuple[Tensor, np.ndarray]]:
        """The inputs, and their elements, that are not finite and reach the wanted ones."""
        for position, (x, mask) in enumerate(
            zip(operands(node), read_for(node, wanted, self.values), strict=False)
        ):
            if not is_inexact(x.dtype) or not (mask := mask & (self.values[x] != _FINITE)).any():
                continue
            if node.op.kind == "elementwise" and any(other.dtype == bool for other in node.inputs):
                mask = mask & read_for(node, wanted & self._passes(node, position), self.values)[position]
            if mask.any():
                yield x, mask

    def _passes(self, node: Tensor, position: int) -> np.ndarray:
        """Where an op that chooses is still not finite if all its inputs but one are."""

        def stand_in(number: int, x: Tensor) -> Tensor:
            if x.dtype == bool:
                return constant(self.values[x])
            return constant(_EXAMPLES[self.values[x]] if number == position else 1, x.dtype)

        trial = node.op.apply(tuple(stand_in(n, x) for n, x in enumerate(node.inputs)), node.attrs)
        return ~np.isfinite(self.evaluate([trial])[0])
