"""Decides which device runs each node.

A loop or a branch runs whole on one device. So do all loops that share a growing stack, since the scalar that
stands for the stack means nothing to another device.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opweave.errors import DeviceError
from opweave.execution.device import Device, installed_devices, is_usable
from opweave.graph.node_type import OUTPUT
from opweave.graph.tensor import Tensor
from opweave.graph.variable import VARIABLE
from opweave.ir.program import Program
from opweave.ir.regions import bodies_of, is_region, nested_nodes
from opweave.registry import HOST_DEVICE


class _Group(NamedTuple):
    """Nodes that must run on one device."""

    nodes: Sequence[Tensor]
    host_only: bool = False

    def contents(self) -> Iterator[Tensor]:
        inside = (inner for node in self.nodes for inner in nested_nodes(node) if inner.op is not OUTPUT)
        return itertools.chain(self.nodes, inside)

    def may_use(self, device: Device) -> bool:
        return not self.host_only or device.name == HOST_DEVICE

    def obstacle(self, device: Device) -> Tensor | None:
        return next((node for node in self.contents() if not device.can_run(node)), None)

    def runs_on(self, device: Device) -> bool:
        return self.may_use(device) and self.obstacle(device) is None


def with_needed_devices(program: Program, devices: Sequence[Device]) -> list[Device]:
    """Return `devices`, and then a usable device for each general op or region that none of them can run."""
    found = list(devices)
    if "general" not in program.kinds and not program.has_regions:
        return found
    nodes = [node for node in program.order if node.op.kind == "general" or is_region(node)]
    for group in _groups(program, nodes):
        if not any(map(group.runs_on, found)):
            able = (device for device in installed_devices() if group.runs_on(device) and is_usable(device))
            if (device := next(able, None)) is not None:
                found.append(device)
            elif is_region(group.nodes[0]):
                raise _no_device(group, [*found, *filter(is_usable, installed_devices())])
    return found


def placed(
    program: Program, nodes: Sequence[Tensor], devices: Sequence[Device], default: str
) -> dict[Tensor, int]:
    """Return the position among `devices` of the one that computes or holds each of the program's `nodes`.

    That is the device it asks for if that can run it, or else the first that can, or else the host.
    """
    positions = {device.name: position for position, device in enumerate(devices)}
    found: dict[Tensor, int] = {}
    for group in _groups(program, nodes):
        wanted = next((positions[name] for name in _wishes(group) if name in positions), positions[default])
        able = (n for n in (wanted, *range(len(devices))) if group.runs_on(devices[n]))
        found.update(dict.fromkeys(group.nodes, next(able, 0)))
    return found


def _wishes(group: _Group) -> Iterator[str | None]:
    """Yield the nodes' own devices, then those asked for in their bodies, then those of their variables."""
    yield from (node.info.device for node in group.contents())
    yield from (x.info.device for node in group.nodes for x in node.inputs if x.op is VARIABLE)


def _groups(program: Program, nodes: Sequence[Tensor]) -> list[_Group]:
    members = {node: [node] for node in nodes}
    for node in nodes:
        for writer in (stack.inputs[0] for stack in _stacks_read_by(node) if _is_stack(stack)):
            if members[writer] is not members[node]:
                joined = members[writer] + members[node]
                members.update(dict.fromkeys(joined, joined))
    # The other end of such a stack is placed apart from this one, so both settle on the host.
    open_ended = _with_stacks_across(program, nodes)
    return [
        _Group(group, not open_ended.isdisjoint(group)) for node, group in members.items() if node is group[0]
    ]


def _with_stacks_across(program: Program, nodes: Sequence[Tensor]) -> set[Tensor]:
    """Return the regions with a stack that enters or leaves the program, as at a graph break, or a body."""
    found = {y.inputs[0] for y in program.outputs if _is_stack(y)}
    for node in filter(is_region, nodes):
        inside = any(_with_stacks_across(body, body.nodes) for body in bodies_of(node))
        if inside or not all(map(_is_stack, _stacks_read_by(node))):
            found.add(node)
    return found


def _has_growing_stacks(node: Tensor) -> bool:
    return node.op.kind == "loop" and node.attrs["loop"].length is None


def _stacks_read_by(node: Tensor) -> Sequence[Tensor]:
    if not _has_growing_stacks(node):
        return ()
    loop = node.attrs["loop"]
    return node.inputs[1 + loop.carries :][: loop.scanned]


def _is_stack(tensor: Tensor) -> bool:
    """Say whether a tensor is a growing stack, straight from the loop that fills it."""
    if tensor.op is not OUTPUT or not _has_growing_stacks(node := tensor.inputs[0]):
        return False
    return tensor.attrs["index"] > node.attrs["loop"].carries


def _no_device(group: _Group, devices: Sequence[Device]) -> DeviceError:
    reasons = (
        f"{device.name} cannot run {'a ' + node.op.kind if is_region(node) else node.op.name}"
        for device in dict.fromkeys(devices)
        if group.may_use(device) and (node := group.obstacle(device)) is not None
    )
    first = group.nodes[0]
    name = (first if first.info.written is None else first.info.written).op.name
    return DeviceError(
        f"{name}: a {first.op.kind} runs whole on one device, but {' and '.join(reasons)}, "
        f"at {first.info.source}"
    )
