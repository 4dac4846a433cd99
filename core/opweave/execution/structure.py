"""A key that is equal for graphs which one plan can run: the same ops and attributes, wired alike."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from opweave.graph.dynamic import is_dynamic
from opweave.graph.keys import hash_key
from opweave.graph.node_type import NodeType
from opweave.graph.sizes import Named, Real, Size
from opweave.graph.tensor import CHECKS, Tensor
from opweave.kinds.elementwise import Elementwise
from opweave.kinds.op import Op
from opweave.kinds.pinning import is_built_in
from opweave.kinds.regions import Region
from opweave.randomness.seeds import RandomStream

_PLAIN = (int, str, type(None))


class Structure:
    """Describes tensors in terms of the ones described before them."""

    def __init__(self) -> None:
        self.reusable = True  # False where equal keys may not mean equal results
        self.effects: dict[Tensor, None] = {}  # the nodes that have an effect, or hold one in a region
        self.named_size: str | None = None  # one that the graph reads
        self._numbers: dict[Tensor, int] = {}

    def key(self, given: Sequence[Tensor], nodes: Iterable[Tensor]) -> Hashable:
        """`nodes` are computed from `given`, whose values and shapes do not count."""
        numbers = self._numbers = {tensor: n for n, tensor in enumerate(given)}
        # A region draws anew at each step from the streams that it captures.
        key: list[Any] = [(tensor.dtype, isinstance(tensor, RandomStream)) for tensor in given]
        for node in nodes:
            if node.body is not None:
                checks = node.attrs.get(CHECKS)
                key.append((numbers[node.body], checks and self._value(checks)))
            else:
                key.append(self._node(node))
            numbers[node] = len(numbers)
        return tuple(key)

    def number(self, tensor: Tensor) -> int:
        return self._numbers[tensor]

    def _node(self, node: Tensor) -> Hashable:
        info, before = node.info, len(self.effects)
        attrs = tuple([(name, self._value(value)) for name, value in node.attrs.items()])
        if node.op.effectful or len(self.effects) > before:
            while len(self.effects) > before:  # those inside its regions
                self.effects.popitem()
            self.effects[node] = None
        self.reusable &= info.overrides is None
        inputs = tuple(map(self._numbers.__getitem__, node.inputs))
        # An error at run time names the line that the plan was made for.
        return self._op(node.op), inputs, attrs, info.source, info.device

    def _op(self, op: NodeType) -> Hashable:
        declared = op.origin[1] if op.origin else op
        if not isinstance(declared, Op) or is_built_in(declared.function.__module__):
            return op
        # An author's functions may read globals, which have to be seen as they are now.
        if not isinstance(declared, Elementwise) or declared.lowering_rule is not None:
            self.reusable = False
            return op
        from opweave.scalar.definitions import calls_authors_op  # noqa: PLC0415 (only authors' ops need it)
        from opweave.scalar.reads import fingerprint  # noqa: PLC0415

        # A derived gradient follows the rules of the ops that the function calls, which no fingerprint sees.
        self.reusable &= op is declared or not calls_authors_op(declared.function)
        return op, fingerprint(declared.function)

    def _value(self, value: Any) -> Hashable:
        if type(value) in _PLAIN:
            return value
        if isinstance(value, tuple):
            return type(value), *map(self._value, value)
        if isinstance(value, np.ndarray):
            return value.dtype, value.shape, value.tobytes()
        if isinstance(value, Tensor):
            return Tensor, self._numbers[value]
        if isinstance(value, Region):
            return self._region(value)
        if isinstance(value, NodeType):
            return self._op(value)
        if isinstance(value, Size):
            return Size, *((self._value(tuple(atoms)), factor) for atoms, factor in value.terms.items())
        if isinstance(value, Named) or is_dynamic(value):
            self.named_size = str(value)
        if isinstance(value, Real):
            return Real, self._value(value.formula)
        if dataclasses.is_dataclass(value) and type(value).__module__ == Size.__module__:
            return type(value).__name__, *map(self._value, vars(value).values())
        if callable(value) and not isinstance(value, type):
            module = getattr(value, "__module__", None)
            self.reusable &= module in ("builtins", "_operator") or is_built_in(module)
        return hash_key(value)

    def _region(self, region: Region) -> Hashable:
        outer = self._numbers
        key = (
            self.key((region.step, *region.arguments), region.nodes()),
            tuple(map(self.number, region.roots)),
        )
        self._numbers = outer
        return key, len(region.parameters), len(region.outputs), len(region.replayed)
