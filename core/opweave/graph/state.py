"""Updates that come with a tensor, such as a layer's moving statistics, so nobody has to pass them on."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from opweave.graph.leaves import as_tensor
from opweave.graph.source_info import At
from opweave.graph.tensor import Tensor
from opweave.graph.variable import Variable
from opweave.registry import core_ops


class _Updating(Tensor):
    __slots__ = ("rule", "variable")

    def __init__(self, x: Tensor, variable: Variable, rule: Callable[[Tensor], Any]) -> None:
        super().__init__(core_ops.identity, (x,), {}, x.spec, body=x)
        self.variable, self.rule = variable, rule


def with_update(x: Any, variable: Variable, rule: Callable[[Tensor], Any]) -> Tensor:
    """`x`. A compiled function that computes it also sets `variable` to `rule(old)`.

    Several rules for one variable apply in the order they were given, each to the result of the one before.
    An entry for the variable in `updates=` replaces them. `ow.evaluate` and `probe` apply none.
    """
    if not isinstance(variable, Variable) or not callable(rule):
        raise TypeError(
            f"with_update takes a tensor, a variable and a function, not {variable!r} and {rule!r}"
        )
    return _Updating(as_tensor(x), variable, rule)


def implies_update(tensor: Tensor) -> bool:
    return isinstance(tensor, _Updating)


def implied_updates(graph: Iterable[Tensor]) -> dict[Variable, Any]:
    """The new values that the tensors of `graph` ask for. It must be in the order that they were built."""
    updates: dict[Variable, Any] = {}
    for tensor in graph:
        if isinstance(tensor, _Updating):
            with At(tensor.info):
                updates[tensor.variable] = tensor.rule(updates.get(tensor.variable, tensor.variable))
    return updates
