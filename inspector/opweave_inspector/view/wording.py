"""What tensors, nodes and attributes are called on the page."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_inspector.schema import Value
from opweave_inspector.view.graph import Buffer, Node, Wire

TIMES = "\N{MULTIPLICATION SIGN}"
_MOST_TALLIED = 12
_REGION_SETTINGS = ("length", "reverse", "size")  # the rest is bookkeeping
_UNPRINTABLE = re.compile("[\0-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")


def shape_text(shape: Sequence[Any] | None) -> str:
    if shape is None:
        return "any shape"
    sizes = (f"({size})" if " " in str(size) else str(size) for size in shape)
    return TIMES.join(sizes) or "scalar"


def shapes_text(tensor: Tensor) -> str:
    """Return a tensor's shape, or those of all results of a node that has several."""
    if tensor.specs is None:
        return shape_text(tensor.shape)
    return clipped(", ".join(shape_text(spec.shape) for spec in tensor.specs), 60)


def short_dtype(dtype: str) -> str:
    """Abbreviate a dtype, such as `float32` to `f32`."""
    return "bf16" if dtype == "bfloat16" else re.sub(r"(?<=^[a-z])[a-z]+(?=\d)", "", dtype)


def value_id(wire: Wire) -> str:
    return f"{'b' if isinstance(wire, Buffer) else 't'}{wire.serial}"


def value_of(wire: Wire) -> Value:
    fixed = wire.shape is not None and all(isinstance(size, int) for size in wire.shape)
    return Value(value_id(wire), wire.name, shape_text(wire.shape), str(wire.dtype), fixed)


def short_name(tensor: Tensor) -> str:
    """Return the name that a tensor was given, or else its op's."""
    return tensor.label or tensor.op.name


def gradient_title(forward: Tensor) -> str:
    marks = 1
    while forward.info.forward is not None:
        forward, marks = forward.info.forward, marks + 1
    name = forward.label or forward.info.within or forward.op.name
    return f"{'∇' * marks if marks < 4 else f'∇^{marks}'} {name}"


def rule_title(node: Node) -> str:
    """Return a node's title, or for a gradient's op that of the op that it differentiates."""
    return node.title if node.forward is None else gradient_title(node.forward)


def full_name(node: Node) -> str:
    if node.role in ("op", "input") and node.tensor is not None:
        return node.tensor.name
    return "/".join((*node.scope, node.title))


def pane_title(pane: str) -> str:
    order = pane.removeprefix("gradient")
    return pane.title() if order == pane else "Gradient" if order == "1" else f"Gradient, order {order}"


def listed(names: Iterable[str], separator: str = ", ") -> str:
    return separator.join(dict.fromkeys(names))


def tally(names: Iterable[str]) -> str:
    counts = Counter(names).most_common(_MOST_TALLIED)
    return listed(name if count == 1 else f"{name} {TIMES}{count:,}" for name, count in counts)


def clipped(text: str, length: int = 36) -> str:
    """Return `text` as one short line. The panel has it in full."""
    line = text.replace("\n", "↵")
    return line if len(line) <= length else f"{line[: length - 1]}…"


def printable(text: str) -> str:
    """Return `text` with a visible stand-in for each character that XML or DOT cannot hold."""
    return _UNPRINTABLE.sub(lambda c: chr(0x2400 + ord(c[0])) if c[0] < " " else "\ufffd", text)


def attribute_text(value: Any) -> str:
    if isinstance(value, np.ndarray):
        if value.ndim:
            return f"{shape_text(value.shape)} {value.dtype}"
        return f"{value.item():.4g}" if ow.dtypes.is_inexact(value.dtype) else str(value.item())
    return clipped(str(value), 200)


def attributes_of(tensor: Tensor) -> list[tuple[str, str]]:
    if tensor.op.kind == "region":
        return _region_attributes(tensor)
    return [(key, attribute_text(value)) for key, value in tensor.attrs.items() if not key.startswith("#")]


def _region_attributes(node: Tensor) -> list[tuple[str, str]]:
    """Return the settings of a loop, a branch or a vmap, and the ops that each of its bodies is made of."""
    found = [(key, str(node.attrs[key])) for key in _REGION_SETTINGS if node.attrs.get(key) is not None]
    branches = node.attrs.get("branches", ())
    for number, region in enumerate(branches or ow.regions_of(node)[-1:]):  # a gradient's own is the last
        inside = [t for t in region.nodes() if t.inputs and t.op.kind != "output" and t.label is None]
        names = (t.op.name for t in inside if t.info.within is None or t.op.kind == "composite")
        found.append((f"branch {number}" if len(branches) > 1 else "body", tally(names) or "no op"))
    regions = branches or ow.regions_of(node)[-1:]
    places = [t.info for t in ow.within(t for region in regions for t in region.nodes()) if t.inputs]
    depth, own = len(node.info.scope), node.info.source
    scopes = tally("/".join(place.scope[depth:]) for place in places if place.scope[depth:])
    lines = tally(
        f"{PurePath(p.source.file).name}:{p.source.line}" for p in places if p.source and p.source != own
    )
    return found + [(key, text) for key, text in (("scopes inside", scopes), ("lines inside", lines)) if text]
