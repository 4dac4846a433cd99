"""The table of rules, and the tensors that stand for ONNX's own nodes.

A rule is `rule(y, *inputs, **attrs)`. It gives a tensor equal to `y`, of simpler ops and `native` ones.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

import opweave as ow
from opweave import Tensor

OPSET, IR_VERSION = 18, 8
BUILT_IN = ("array", "fft", "linalg", "math", "nn", "onnx")
# These are no ops of ONNX: a subgraph that is written in place, and one of a node's several results.
INLINE, RESULT = "inline", "result"
Rule = TypeVar("Rule", bound=Callable[..., Any])
RULES: dict[str, Callable[..., Any]] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    """Declare the rule for the built-in ops of these names. It may give None to leave a case to others."""

    def declare(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return declare


def rule_name(op: Any) -> str:
    """Return the name under which an op of a plugin outside `BUILT_IN` has its rule, as in "special.ndtr"."""
    return f"{op.plugin}.{op.name}"


def origin_of(y: Tensor) -> tuple[str, Any]:
    """Return the role of the op of `y`, such as "gradient", and the declared op that it derives from."""
    return y.op.origin or ("", y.op)


class Native:
    """An op of ONNX."""

    kind, plugin = "onnx", "onnx"
    has_symbolic_attrs = True

    def __init__(self, name: str) -> None:
        self.name = name


def native(name: str, like: Tensor | ow.Spec, *inputs: Any, **attrs: Any) -> Tensor:
    """Emit an ONNX node with the shape and dtype of `like`. A tuple or list input is a vector of sizes.

    With `result=1` it stands for the second result of the node.
    """
    op: Any = Native(name)
    tensors = [ow.constant(x, np.int64) if isinstance(x, tuple | list) else ow.as_tensor(x) for x in inputs]
    return Tensor(op, tuple(tensors), attrs, ow.Spec(like.shape, like.dtype))


@dataclass(frozen=True, eq=False)
class Subgraph:
    """A graph in an attribute. Tensors older than the serial `start` belong to the graph around it."""

    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    given: Mapping[Tensor, Tensor]  # for tensors that it reads, their values in the graph around it
    start: int


def subgraphs_of(y: Tensor) -> dict[str, Subgraph]:
    return {name: value for name, value in y.attrs.items() if isinstance(value, Subgraph)}


def formal(spec: ow.Spec) -> Tensor:
    """Return a new input for a subgraph."""
    return native("input", spec)


def native_results(name: str, specs: Sequence[ow.Spec], *inputs: Any, **attrs: Any) -> list[Tensor]:
    """Emit an ONNX node that has subgraphs, and results of these specs."""
    op: Any = Native(name)
    node = Tensor(op, tuple(map(ow.as_tensor, inputs)), attrs, tuple(specs))
    return [native(RESULT, spec, node, index=index) for index, spec in enumerate(specs)]


def widened(x: Tensor) -> Tensor:
    """Cast a float of 16 bits to float32, in which the engine computes too."""
    return ow.astype(x, np.float32) if ow.dtypes.is_half(x.dtype) else x


def select(condition: Tensor, a: Any, b: Any) -> Tensor:
    """Emit ONNX's Where. ONNX Runtime's turns a -0.0 of `a` into 0.0, but keeps one of `b`."""
    y = ow.where(condition, a, b)
    condition, a, b = y.inputs
    if y.dtype == bool:
        return (condition & a) | (~condition & b)
    if y.dtype.name in ("int16", "uint16", "uint64"):  # which that runtime lacks
        return ow.astype(select(condition, *(ow.astype(x, np.int64) for x in (a, b))), y.dtype)
    return native("Where", y, condition, a, b)
