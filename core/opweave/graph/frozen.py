"""Values that NumPy, SciPy or `math` took from a variable unasked, as in `np.sum([a, b])` or `math.cos(w)`.

Such a value may only be shown. Or it may come back into a graph as a constant, which no gradient passes.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from opweave.dtypes import is_inexact
from opweave.errors import GradientError
from opweave.graph.leaves import CONSTANT
from opweave.graph.tensor import Tensor, next_serial, walk
from opweave.graph.variable import Variable


@dataclass
class Frozen:
    """What `Variable.frozen` holds."""

    count: int  # of the variable's changes at that time
    advice: str
    since: int  # a constant with a serial from here to `until` may come from the value
    until: float = math.inf

    def is_open(self, variable: Variable) -> bool:
        return self.until == math.inf and not variable.changed_since(self.count)


def refuse_frozen(targets: Iterable[Tensor], sources: Sequence[Tensor]) -> None:
    variables, now = [x for x in sources if isinstance(x, Variable)], next_serial()
    for variable in variables:
        variable.differentiated_at = now
    suspects = [(x, x.frozen) for x in variables if x.frozen and not x.changed_since(x.frozen.count)]
    if not suspects:
        return
    constants = [t.serial for t in walk(targets) if t.op is CONSTANT and is_inexact(t.dtype)]
    for variable, frozen in suspects:
        if any(frozen.since < serial < frozen.until for serial in constants):
            for _, other in suspects:  # a graph that is built after this error starts afresh
                other.until = min(other.until, now)
            raise GradientError(
                f"a value that depends on {variable.name} has left the graph, and would count as a constant "
                f"(x.numpy() says that this is meant): {frozen.advice}"
            )
