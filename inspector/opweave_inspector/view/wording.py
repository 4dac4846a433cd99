"""What tensors, nodes and attributes are called on the page."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from opweave import Tensor
from opweave_inspector.schema import Value
from opweave_inspector.view.graph import Node

TIMES = "\N{MULTIPLICATION SIGN}"


def shape_text(shape: Sequence[Any] | None) -> str:
    if shape is None:
        return "any shape"
    sizes = (f"({size})" if " " in str(size) else str(size) for size in shape)
    return TIMES.join(sizes) or "scalar"


def value_id(tensor: Tensor) -> str:
    return f"t{tensor.serial}"


def value_of(tensor: Tensor) -> Value:
    fixed = tensor.shape is not None and all(isinstance(size, int) for size in tensor.shape)
    return Value(value_id(tensor), tensor.name, shape_text(tensor.shape), str(tensor.dtype), fixed)


def short_name(tensor: Tensor) -> str:
    """The name that a tensor was given, or else its op's."""
    return tensor.label or tensor.op.name


def gradient_title(forward: Tensor) -> str:
    return f"∇ {short_name(forward)}"


def node_title(node: Node) -> str:
    return node.name or short_name(node.tensor)


def listed(names: Iterable[str], separator: str = ", ") -> str:
    return separator.join(dict.fromkeys(names))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def clipped(text: str, length: int = 30) -> str:
    """`text` as one short line. The panel has it in full."""
    line = text.replace("\n", "↵")
    return line if len(line) <= length else f"{line[: length - 1]}…"


def attribute_text(value: Any) -> str:
    if isinstance(value, np.ndarray):
        if value.ndim:
            return f"{shape_text(value.shape)} {value.dtype}"
        return f"{value.item():.4g}" if value.dtype.kind in "fc" else str(value.item())
    return clipped(str(value), 200)
