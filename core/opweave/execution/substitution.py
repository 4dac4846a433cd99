"""Builds a graph again on other inputs. Every shape rule runs again, so sizes become as known as theirs."""

from __future__ import annotations

import copy
from collections import ChainMap
from collections.abc import Callable, MutableMapping, Sequence
from dataclasses import fields
from typing import Any

from opweave.autodiff.custom import CLOSES_OVER
from opweave.errors import UnknownSizeError
from opweave.graph.leaves import CONSTANT, INPUT, SIZE, constant
from opweave.graph.node_type import OUTPUT, results
from opweave.graph.sizes import Computed, Formula, Measured, Named, Real, Size, is_open, unknowns_in
from opweave.graph.source_info import At, SourceInfo, current
from opweave.graph.spec import Spec
from opweave.graph.tensor import CHECKS, Tensor, walk
from opweave.graph.variable import VARIABLE
from opweave.kinds.arguments import as_attribute
from opweave.kinds.op import Op, explained, waits_for_feeds
from opweave.kinds.regions import PARAMETER, Region, mentioned_by
from opweave.randomness.draws import Draws, new_draws
from opweave.randomness.seeds import RandomStream, stream_source
from opweave.trees import tree_map


class Substitution:
    """`tensors` and `sizes` say what takes the place of the old inputs and of their named sizes.

    Variables stay as they are. Each random op gets a stream of its own, as if it were written again.
    """

    def __init__(self) -> None:
        self.tensors: MutableMapping[Tensor, Tensor] = {}
        self.sizes: dict[str, Any] = {}
        self._outer = current()  # the scope, the device and the overrides that the copy is made in
        self._formulas: dict[int, tuple[Formula, Any]] = {}
        self._draws: dict[RandomStream, Draws] = {}

    def copies(self, roots: Sequence[Tensor]) -> list[Tensor]:
        for old in walk(roots, lambda tensor: () if tensor in self.tensors else mentioned_by(tensor)):
            if old not in self.tensors:
                with At(self._info(old)):
                    self.tensors[old] = self._copy(old)
        return [self.tensors[root] for root in roots]

    def value(self, value: Any) -> Any:
        """Return an attribute or a shape in terms of the copies."""
        match value:
            case tuple() if type(value) is tuple:
                return tuple(map(self.value, value))
            case Size():
                total: Any = 0
                for monomial, factor in value.terms.items():
                    for atom, power in monomial:
                        found = self.value(atom)
                        factor *= (Size.of(found) if isinstance(found, Formula) else found) ** power
                    total += factor
                return total
            case Real():
                found = self.value(value.formula)
                return Real(found) if isinstance(found, Formula) else float(found)
            case Formula():
                return self._formula(value)
            case Named() | Measured() | Computed():
                return self._unknown(value)
            case Region():
                return Region(*(self._side(getattr(value, field.name)) for field in fields(value)))
            case Draws():
                own = self._draws_for(value.stream)
                return Draws(own.stream, (*own.path, *value.path))
        return value

    def _unknown(self, unknown: Named | Measured | Computed) -> Any:
        if isinstance(unknown, Named):
            return self.sizes.get(unknown.name, Size.of(unknown))
        tensor = self.tensors[unknown.tensor]
        if isinstance(unknown, Measured):
            return (
                Size.of(Measured(tensor, unknown.axis))
                if tensor.shape is None
                else tensor.shape[unknown.axis]
            )
        found = as_attribute(tensor)
        if unknown.position is None:
            return found
        if isinstance(found, Computed):
            return Size.of(Computed(tensor, unknown.position))
        return _flat(found)[unknown.position]

    def _formula(self, formula: Formula) -> Any:
        if id(formula) not in self._formulas:
            arguments = self.value(formula.arguments)
            waits = next(unknowns_in(arguments), None) is not None
            found = (
                Formula(formula.function, arguments, formula.pattern)
                if waits
                else formula.function(*arguments)
            )
            self._formulas[id(formula)] = formula, found
        return self._formulas[id(formula)][1]

    def _side(self, side: Any) -> Any:
        if type(side) is tuple:
            return tuple(map(self._side, side))
        return side if side is None else self.tensors[side]

    def _info(self, old: Tensor) -> SourceInfo:
        own, outer = old.info, self._outer
        overrides = {**(outer.overrides or {}), **(own.overrides or {})}
        if old.op in (own.overrides or ()) and not waits_for_feeds((*old.inputs, old), old.attrs):
            overrides[old.op] = self._with_rules_of(overrides[old.op], old)
        return SourceInfo(
            (*outer.scope, *own.scope),
            own.source,
            outer.forward if own.forward is None else self.tensors.get(own.forward, own.forward),
            outer.order + own.order,
            outer.within or own.within,
            outer.written,
            overrides or None,
            own.device or outer.device,
        )

    def _copy(self, old: Tensor) -> Tensor:
        if isinstance(old, RandomStream):
            return self._draws_for(old).stream
        if old.op is INPUT or old.op is VARIABLE:
            return old
        if old.op is CONSTANT:  # a region knows what lies inside it by when it was built
            return Tensor(CONSTANT, (), old.attrs, old.spec)
        inputs = tuple(self.tensors[x] for x in old.inputs)
        try:
            new = self._node(old, inputs)
        except (ValueError, TypeError, IndexError, OverflowError) as error:
            raise explained(error, old.op, inputs, old.attrs) from None
        if old.shape and all(type(size) is int for size in old.shape):  # constant data may have decided them
            new.shape = old.shape
        return new

    def _node(self, old: Tensor, inputs: tuple[Tensor, ...]) -> Tensor:
        op = old.op
        self._require_own_streams(old)
        if op is PARAMETER:
            shape = old.shape and [None if is_open(old, size) else self.value(size) for size in old.shape]
            return Tensor(PARAMETER, (), {}, Spec(shape, old.dtype))
        attrs = {name: self.value(value) for name, value in old.attrs.items()}
        if op is SIZE:
            return constant(attrs["value"], attrs["dtype"])
        if op is OUTPUT:
            return Tensor(OUTPUT, inputs, attrs, OUTPUT.infer(inputs, attrs))
        if old.body is None:
            found = op.apply(inputs, attrs)
            return found[0].inputs[0] if isinstance(found, tuple) else found
        if undecided := tuple(check for check in attrs.pop(CHECKS, ()) if isinstance(check, Formula)):
            attrs[CHECKS] = undecided
        body = self.tensors[old.body]
        op = self._with_rules_of(op, old) if hasattr(op, CLOSES_OVER) else op
        return Tensor(op, inputs, attrs, body.specs or body.spec, body=body, label=old.label)

    def _draws_for(self, old: RandomStream) -> Draws:
        if old not in self._draws:
            if stream_source.get() is not None:
                self._draws[old] = new_draws()
            else:
                self._draws[old] = Draws(RandomStream(reserved=old.is_reserved))
                self._draws[old].stream.shift = old.shift
        return self._draws[old]

    def _require_own_streams(self, old: Tensor) -> None:
        """A composite that may run again has one stream for all its draws, which would make these alike."""
        drawing = old.op.kind != "region" and any(isinstance(x, RandomStream) for x in old.inputs)
        if drawing and stream_source.get() is not None:
            raise ValueError(
                "a compiled function that draws cannot be called inside a composite that waits for its sizes "
                "or has a gradient rule"
            )

    def _with_rules_of(self, op: Any, old: Tensor) -> Op:
        """Return `op` for the copy of one node, where its rules may read other tensors of the old graph."""
        variant = object.__new__(type(op))
        vars(variant).update(vars(op))
        for name in ("gradient_rule", "tangent_rule"):
            if (rule := getattr(op, name)) is not None:
                setattr(variant, name, self._replaying(op, rule, old))
        return variant

    def _replaying(self, op: Op, rule: Callable[..., Any], old: Tensor) -> Callable[..., Any]:
        """Return a rule that runs `rule` on the old node, and copies what that builds."""
        is_tangent = rule is op.tangent_rule

        def replayed(given: Any, *args: Any, **attrs: Any) -> Any:
            inner = copy.copy(self)
            inner.tensors, inner._outer = ChainMap({}, self.tensors), current()
            like = iter(old.inputs if is_tangent else results(old) if old.specs else [old])

            def stand_in(new: Tensor) -> Tensor:
                inner.tensors[tensor := Tensor(INPUT, (), {}, next(like).spec)] = new
                return tensor

            try:
                with At(SourceInfo(source=old.info.source, within=old.op.name)):
                    found = op.invoke(rule, old.inputs, old.attrs, tree_map(stand_in, given), results(old))
            except UnknownSizeError:  # the copy's sizes may be known
                return op.pinned(rule)(given, *args, **attrs)
            return tree_map(lambda y: inner.copies([y])[0] if isinstance(y, Tensor) else y, found)

        vars(replayed).update(vars(rule))
        return replayed


def _flat(value: Any) -> list[Any]:
    return [leaf for item in value for leaf in _flat(item)] if type(value) is tuple else [value]
