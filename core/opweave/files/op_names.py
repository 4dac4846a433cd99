"""How a file names an op, and how that name finds the op again without importing anything but plugins."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from opweave import registry
from opweave.autodiff.cotangents import unbroadcast
from opweave.autodiff.reverse import later_gradient
from opweave.control.branches import CHECKPOINT, COND, SWITCH
from opweave.control.loops import FORI_LOOP, SCAN, WHILE_LOOP
from opweave.control.maps import MAP
from opweave.errors import GradientError, PluginError
from opweave.execution.calls import finished_call, fitted_feed
from opweave.execution.function import fitted_update
from opweave.graph.leaves import CONSTANT, INPUT, SIZE
from opweave.graph.node_type import BUNDLE, OUTPUT, NodeType
from opweave.graph.tensor import Tensor
from opweave.graph.variable import VARIABLE
from opweave.kinds.op import DECLARED, Op, published_ops
from opweave.kinds.regions import PARAMETER
from opweave.transforms.slices import indexed_slices

CORE, SCRIPT = "opweave", ""  # in the place of a plugin's name
_CORE_OPS: Mapping[str, NodeType] = {
    op.name: op
    for ops in (
        (INPUT, CONSTANT, VARIABLE, SIZE, OUTPUT, BUNDLE),
        (unbroadcast, later_gradient, fitted_update, fitted_feed, finished_call, indexed_slices),
        (PARAMETER, MAP, COND, SWITCH, CHECKPOINT, SCAN, FORI_LOOP, WHILE_LOOP),
        (loop.gradient for loop in (SCAN, FORI_LOOP, WHILE_LOOP)),
    )
    for op in ops
}
# Ops that released files know by another name.
_MOVED = {"routines.check_values": "array.require"}


class OpName(NamedTuple):
    op: str  # `plugin.op`
    version: int
    part: str  # which of the ops derived from that one, such as its gradient; "" for itself
    name: str  # as it is shown
    kind: str
    rule: bool  # whether it has a gradient rule of its own
    distribution: str

    @property
    def plugin(self) -> str:
        return self.op.rpartition(".")[0]

    @property
    def declared(self) -> str:
        return self.op.rpartition(".")[2]


@functools.cache
def _ops_of(plugin: str) -> Mapping[str, NodeType]:
    return _CORE_OPS if plugin == CORE else published_ops(registry.load(registry.PLUGINS, plugin))


def name_of(op: NodeType) -> OpName:
    if isinstance(op, Absent):
        return op.saved
    part, parent = op.origin or ("", op)
    owner, distribution = SCRIPT, ""
    for plugin in (CORE, op.plugin):
        if plugin and _ops_of(plugin).get(op.name) is op:
            part, parent = "", op
        if plugin and _ops_of(plugin).get(parent.name) is parent:
            owner = plugin
            distribution = registry.entries(registry.PLUGINS)[plugin].distribution if plugin != CORE else ""
            break
    if owner == SCRIPT and not isinstance(parent, Op):
        raise TypeError(f"{op.name} is a primitive, which only rewrites may use")
    return OpName(
        f"{owner}.{parent.name}", parent.version, part, op.name, op.kind, op.differentiable, distribution
    )


def find(saved: OpName) -> NodeType:
    """The op, or a stand-in that says why there is none."""
    try:
        op = _declared(saved._replace(op=_MOVED.get(saved.op, saved.op)))
    except PluginError as error:
        return Absent(saved, str(error))
    if op.version != saved.version and saved.version not in op.upgrades:
        name = saved.op.lstrip(".")
        return Absent(
            saved, f"version {saved.version} of the op {name}, but version {op.version} is installed"
        )
    return op.derived[saved.part] if saved.part else op


def _declared(saved: OpName) -> NodeType:
    if saved.plugin == SCRIPT:
        for op in reversed(list(DECLARED)):
            if op.name == saved.declared and name_of(op).op == saved.op:
                return op
        raise PluginError(f"the op {saved.declared}, which no plugin publishes: declare it before loading")
    source = f"plugin {saved.plugin!r}" + (f" (from {saved.distribution})" if saved.distribution else "")
    if saved.plugin != CORE and saved.plugin not in registry.entries(registry.PLUGINS):
        raise PluginError(f"the op {saved.op}: install the {source}")
    try:
        return _ops_of(saved.plugin)[saved.declared]
    except KeyError:
        raise PluginError(f"the op {saved.op} of the {source}, which the installed version lacks") from None
    except PluginError as error:
        raise PluginError(f"the op {saved.op}, but {error}") from None


class Absent(NodeType):
    """An op that a file names and this process lacks. Its nodes can be drawn, and run if they have a body."""

    def __init__(self, saved: OpName, lack: str) -> None:
        self.saved, self.lack = saved, lack
        self.name, self.kind, self.version = saved.name, saved.kind, saved.version

    @property
    def plugin(self) -> str | None:
        return self.saved.plugin or None

    @property
    def differentiable(self) -> bool:
        return self.saved.rule

    def expand(self, *_: Any) -> Any:
        raise PluginError(f"this function needs {self.lack}")

    def apply(self, *_: Any) -> Any:
        return self.expand()

    def backward(self, node: Tensor, upstream: Any) -> Sequence[Any]:
        raise GradientError(f"the gradient needs {self.lack}")
