"""Ops written in terms of other ops."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from typing import Any, overload

import numpy as np

from opweave.dtypes import as_dtype, is_inexact
from opweave.graph.leaves import as_tensor
from opweave.graph.node_type import bundle, results
from opweave.graph.sizes import undecided_checks
from opweave.graph.source_info import At, here
from opweave.graph.spec import Spec
from opweave.graph.state import implies_update
from opweave.graph.tensor import CHECKS, Tensor, next_serial, walk
from opweave.kinds.op import Attrs, Declared, Inputs, Op, decorator
from opweave.kinds.pinning import is_built_in
from opweave.kinds.regions import within
from opweave.randomness.draws import DRAWS, Expansion, new_draws
from opweave.randomness.seeds import RandomStream

# By serial, the sources of the derivatives that were taken past a composite which waits.
_sources: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()


class CaptureError(RuntimeError):
    """A body that is built late uses state that the rest of the graph cannot see."""


class Composite(Op):
    """The function runs once as the graph is built, or when it is fed if it needs what is unknown before."""

    kind = "composite"

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        moves: bool = False,
        any_rank: bool = False,
        casts: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(function, **options)
        self.moves, self.any_rank, self.casts = moves, any_rank, casts
        self.shape_rule: Callable[..., Any] | None = None

    def shape(self, rule: Declared) -> Declared:
        """Declare the result's `Spec` for when the function has to wait. It may meet shapes of None."""
        self.shape_rule = rule
        return rule

    def convert(self, values: Sequence[Any], attrs: Attrs) -> Inputs:
        inputs = super().convert(values, attrs)
        if not (self.casts and inputs) or all(type(value) is Tensor for value in values):
            return inputs
        wanted = np.result_type(*(x.dtype for x in inputs)) if attrs["dtype"] is None else attrs["dtype"]
        return super().convert([*values, np.zeros((), as_dtype(wanted))], attrs)[:-1]

    def apply(self, inputs: Inputs, attrs: Attrs) -> Any:
        found = super().apply(inputs, attrs)
        for node in [y.inputs[0] for y in found[:1]] if isinstance(found, tuple) else [found]:
            if node.body is None and DRAWS not in attrs:  # it waits, and nobody has seen it yet
                node.attrs = {**attrs, DRAWS: new_draws()}
        return found

    def expand(self, inputs: Inputs, attrs: Attrs) -> Tensor:
        """The body of a node that waited. Gradients, locks and files saw nothing but that node's inputs."""
        first, body, given = next_serial(), self._run(inputs, attrs), set(inputs)
        for tensor in walk([body], lambda t: () if t in given else t.inputs if t.body is None else (t.body,)):
            if tensor not in given and (remedy := _hidden_use(tensor, first)):
                raise CaptureError(
                    f"{self.name} waits for sizes that only the feeds tell, so {remedy}, at {here().source}"
                )
        return body

    def _run(self, inputs: Inputs, attrs: Attrs) -> Tensor:
        with Expansion(attrs[DRAWS]) if DRAWS in attrs else nullcontext():
            found = self.invoke(self.function, inputs, attrs)
        return (
            bundle([as_tensor(item) for item in found])
            if isinstance(found, list | tuple)
            else as_tensor(found)
        )

    def infer(self, inputs: Inputs, attrs: Attrs) -> Spec | tuple[Spec, ...]:
        body = self.expand(inputs, attrs)
        return body.spec if body.specs is None else body.specs

    def infer_unknown(self, inputs: Inputs, attrs: Attrs) -> Spec | tuple[Spec, ...]:
        if self.shape_rule is None:
            return super().infer_unknown(inputs, attrs)
        if self.plugin is None:  # trials show what it captures, before a gradient can miss that
            try:
                super().infer_unknown(inputs, attrs)
            except CaptureError:
                raise
            except Exception:  # with a shape rule, the function need not cope with made-up sizes
                pass
        found = self.invoke(self.shape_rule, inputs, attrs)
        return found if isinstance(found, Spec) else tuple(found)

    def build(self, inputs: Inputs, attrs: Attrs) -> Any:
        checks: list[Any] = []
        undecided_checks.set(checks)
        # A gradient rule that has to wait for the feeds runs the function again.
        again = Expansion(None) if self.differentiable else nullcontext()
        with At(here()._replace(within=here().within or self.name)), again as expansion:
            body = self._run(inputs, attrs)
        if expansion and expansion.draws:
            attrs = {**attrs, DRAWS: expansion.draws}
        spec = body.spec if body.specs is None else body.specs
        return results(
            Tensor(self, inputs, {**attrs, CHECKS: tuple(checks)} if checks else attrs, spec, body=body)
        )


def unchecked(graph: Iterable[Tensor], sources: Iterable[Tensor]) -> list[Tensor]:
    """Return the nodes of `graph` that may turn out to capture one of a derivative's `sources`.

    A plan of the derivative must hold them, so that such a capture is refused and not taken for a zero.
    """
    found = [node for node in graph if any(map(_may_capture, within([node]) if node.specs else [node]))]
    if found:
        _sources.update({x.serial: x for x in sources if x.op.kind not in ("variable", "input")})
    return [results(node)[0] if node.specs else node for node in found]


def _may_capture(node: Tensor) -> bool:
    op = node.op
    return isinstance(op, Composite) and node.body is None and not is_built_in(op.function.__module__)


def _hidden_use(tensor: Tensor, first: int) -> str | None:
    """What to tell the author, if `tensor` may not stand in a late body, whose serials follow `first`."""
    if implies_update(tensor):
        return "ow.with_update inside it would be lost: apply that to its result"
    is_state = tensor.op.kind == "variable" and not isinstance(tensor, RandomStream)
    if tensor.serial < first and tensor.serial in _sources:
        return f"it cannot capture {tensor.name}, for which a derivative is taken: pass it as an argument"
    if is_state or (tensor.op.kind in ("input", "parameter") and is_inexact(tensor.dtype)):
        return f"it cannot capture the {tensor.op.kind} {tensor.name}: pass what it reads as an argument"
    return None


@overload
def composite(function: Callable[..., Any], /) -> Composite: ...
@overload
def composite(**options: Any) -> Callable[[Callable[..., Any]], Composite]: ...
def composite(function: Any = None, /, **options: Any) -> Any:
    """Declare an op by a function of other ops. Without a `.gradient` it is differentiated through them.

    `moves=True` says that its own gradient rule only moves elements, so that masks can pass through it.
    `any_rank=True` says that the function and its gradient rule cope with shapes of None.
    `casts=True` says that it casts its tensors to its attribute `dtype`, or for None to their common one, so
    that Python floats must keep as many digits.
    """
    return decorator(Composite, function, options)
