"""`If`. It becomes `ow.cond` if data decides it and both branches suit the same shapes.

Otherwise the branch that is taken is part of a plan, and the other is never converted for that plan.
"""

from collections.abc import Sequence

import opweave as ow
from opweave import Tensor
from opweave_onnx.importing import bodies, waiting
from opweave_onnx.importing.bodies import VaryingShapeError
from opweave_onnx.importing.graphs import FAULTS
from opweave_onnx.importing.node import Node
from opweave_onnx.importing.table import converter


class _Branches:
    """Converts each branch at most once, since nested ones would else take exponential time."""

    def __init__(self, node: Node) -> None:
        self._node, self._start = node, ow.constant(0).serial
        self._outcomes: dict[str, list[Tensor] | Exception] = {}

    def outputs(self, name: str) -> list[Tensor]:
        if name not in self._outcomes:
            try:
                self._outcomes[name] = self._node.run(self._node.attrs[name], [])
            except FAULTS as error:
                self._outcomes[name] = error
        if isinstance(outcome := self._outcomes[name], Exception):
            raise outcome
        return outcome

    def either(self) -> list[Tensor]:
        try:
            return self.outputs("else_branch")
        except (ValueError, IndexError):  # it may not suit shapes with which it is never taken
            return self.outputs("then_branch")

    def as_cond(self) -> list[Tensor]:
        def if_true() -> list[Tensor]:
            bodies.require_steady(outputs := self.outputs("then_branch"), self._start)
            return outputs

        def if_false() -> list[Tensor]:
            bodies.require_steady(outputs := self.outputs("else_branch"), self._start)
            bodies.require_alike(outputs, self.outputs("then_branch"))
            return outputs

        return ow.cond(ow.reshape(self._node.fixed(0), ()), if_true, if_false)

    def suit_any_size(self) -> bool:
        outputs = [*self.outputs("then_branch"), *self.outputs("else_branch")]
        return bodies.suit_any_size(outputs, self._start)


@converter("If", reads=[0], any_rank=True)
def _(node: Node) -> Sequence[Tensor]:
    if node.known(0) is not None:
        return node.run(node.attrs["then_branch" if node.value(0).item() else "else_branch"], [])
    branches, may_suit = _Branches(node), False
    try:
        if not node.frame.model.folder.is_static(node.fixed(0)):
            found = branches.as_cond()
            if waiting.has_fixed_shapes(node) or branches.suit_any_size():
                return found
            node.expected = [y.spec for y in found]  # whichever is taken, but a plan must tell if both suit
            return [ow.reshape(y, x.shape) for x, y in zip(found, waiting.postponed(node, ()), strict=True)]
    except VaryingShapeError as error:
        may_suit = not error.certain and not waiting.has_fixed_shapes(node)
    except OverflowError:
        raise
    except FAULTS:
        pass  # it counts only if that branch is taken
    node.expected = [ow.Spec(None, y.dtype) for y in branches.either()]
    return waiting.postponed(node, () if may_suit else [0])
