"""Specialises the inside of a region, for given sizes of its parameters."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from opweave.compiler.regions import Argument, read_by, substituted
from opweave.compiler.specialise import GraphBreak, Specialiser
from opweave.errors import GradientError
from opweave.graph.leaves import CONSTANT, INPUT, as_tensor
from opweave.graph.spec import Spec
from opweave.graph.tensor import Tensor, walk
from opweave.ir.primitives import filled, uniform_value
from opweave.ir.regions import COUNT
from opweave.kinds.regions import Region
from opweave.randomness.seeds import RandomStream

_MAX_DEPTH = 64  # which leaves room for checkpoints and Jacobians within what users may nest

# Odd numbers without a pattern. With them, the keys of nested steps (i, j) and (j, i) differ.
_KEY_FACTORS = np.array([0xD1342543DE82EF95, 1], np.uint64)
_STEP_FACTORS = np.array([0xA0761D6478BD642F, 0], np.uint64)


class Scope(Specialiser):
    def __init__(
        self,
        outer: Specialiser,
        region: Region,
        specs: Sequence[Spec],
        captured: Sequence[Tensor],
        *,
        batched: bool = False,
        runs: Callable[[], Any] = lambda: True,
    ) -> None:
        """`specs` are those of the region's parameters, and `captured` the values of what it captures.

        `runs` is asked where an index does not suit these sizes, which is no error in a body that never runs.
        """
        super().__init__((), (), outer.sizes)
        self._outer, self._region = outer, region
        self._depth: int = outer._depth + 1 if isinstance(outer, Scope) else 1
        if self._depth > _MAX_DEPTH:
            raise ValueError(f"regions are nested more than {_MAX_DEPTH} deep")
        self.batched = batched or outer.batched
        self._runs = runs
        self._unrepeatable: set[Tensor] = set()
        self.effects: list[Tensor] = []  # they run even if a rewrite leaves nothing that reads them
        self.step = self._bind(region.step, COUNT)
        self.parameters = [self._bind(x, spec) for x, spec in zip(region.parameters, specs, strict=True)]
        self.captured = [
            Argument(value, self._bind(x, value.spec))
            for x, value in zip(region.captured, captured, strict=True)
        ]
        for x, value in zip(region.captured, captured, strict=True):
            if (known := uniform_value(value)) is not None:
                self.done[x] = self.rewrite(filled(value.shape, known, value.dtype))
        if region.draws is not None:
            self._give_each_step_a_key(region.draws)
        self.replaying = True
        self._rewrite_all(region.replayed)
        self.replaying = outer.replaying

    def outputs(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        found = self._rewrite_all(tensors)
        for node in walk(found) if self._unrepeatable else ():
            if node in self._unrepeatable:
                raise GradientError(
                    f"{node.op.name} has an effect, and a derivative would have to run it again: "
                    f"move it out of the loop, branch or vmap, at {node.info.source}"
                )
        return found

    def _rewrite_all(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        for tensor in walk(tensors, lambda t: () if t in self.done else t.sources()):
            try:
                self.rewrite(tensor)
            except IndexError:  # such as `x[i]` in a loop over an empty `x`
                if tensor.specs or tensor.shape is None or None in tensor.shape or self._may_run():
                    raise
                self.done[tensor] = self.rewrite(filled(self.resolved(tensor.shape), 0, tensor.dtype))
        return [self.done[tensor] for tensor in tensors]

    def _may_run(self) -> bool:
        if isinstance(self._outer, Scope) and not self._outer._may_run():
            return False
        try:
            return bool(self._runs())
        except ValueError:  # it differs between the steps of an outer loop
            return True

    def _bind(self, written: Tensor, spec: Spec) -> Tensor:
        if spec.dtype != written.dtype:
            raise TypeError(f"a body that takes {written.dtype} is given {spec.dtype}")
        self.done[written] = found = self._new_input(spec)
        return found

    def _give_each_step_a_key(self, number: Tensor) -> None:
        for stream in self._region.captured:
            if isinstance(stream, RandomStream):
                key = self.done[stream] * _KEY_FACTORS + as_tensor(number + 1, np.uint64) * _STEP_FACTORS
                self.done[stream] = self.rewrite(key)

    def leaf(self, tensor: Tensor) -> Tensor:
        raise ValueError(
            f"an op that waits for its sizes reads {tensor.name} from inside a loop, a branch or a vmap: "
            "pass it as an argument"
        )

    def primitive(self, tensor: Tensor, inputs: tuple[Tensor, ...], attrs: Mapping[str, Any]) -> Tensor:
        if self.replaying and tensor.op.observes:
            return inputs[0]
        try:
            node = super().primitive(tensor, inputs, attrs)
        except GraphBreak:
            raise ValueError(
                "the size of its result depends on values, which it may not inside a loop, a branch or a "
                "vmap: use ow.where, or give ow.nonzero or ow.unique a size="
            ) from None
        if (
            self.replaying
            and node.op.effectful
            and not node.op.repeatable
            and node.op.kind in ("general", "host")
        ):
            self._unrepeatable.add(node)
        if node.op.effectful and not self.replaying:
            self.effects.append(node)
        return node

    def value_of(self, tensor: Tensor, wanted: Tensor | None = None) -> np.ndarray:
        if tensor.op is CONSTANT:
            return tensor.attrs["value"]
        outer = {x.inner: x.outer for x in self.captured}
        if any(t.op.effectful or (t.op is INPUT and t not in outer) for t in read_by([tensor], outer)):
            raise ValueError(
                "a size or a slice's bound may not differ between steps or examples: "
                "use ow.dynamic_slice, or a mask with ow.where"
            )
        return self._outer.value_of(self._outer.rewrite(*substituted([tensor], outer)))
