"""What every stage of the compiler may ask of a tensor's op."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from opweave.errors import GradientError
from opweave.graph.spec import Spec
from opweave.graph.tensor import Tensor


class NodeType:
    """The base of declared ops and of the core's own leaves and primitives."""

    name: str
    kind: str
    effectful = False  # if so, never merged, folded or reordered
    repeatable = False  # its effect may happen again when a step is replayed
    # Whether its gradient is finite at some points where its tangent is not, or a function of its attributes.
    prefers_reverse: Any = False
    why_not_finite: str | None = None  # what `check_numerics` says if a NaN or an infinity begins in it
    observes = False  # its effect only looks at its first input, which is its result
    batches_unlowered = False  # under `vmap` its batch rule applies, though it has a lowering
    has_symbolic_attrs = True  # its attributes may hold sizes that wait for the feeds
    version = 1
    upgrades: Mapping[int, Callable[..., Any]] = {}  # from the attributes of an earlier version
    origin: tuple[str, NodeType] | None = None  # of a derived op: what it is, and to which declared op
    derived: Mapping[str, NodeType] = {}  # the reverse

    @property
    def plugin(self) -> str | None:
        """The entry-point name of the plugin that publishes this op, if one does."""
        return None

    def infer(self, inputs: tuple[Tensor, ...], attrs: Mapping[str, Any]) -> Spec | tuple[Spec, ...]:
        """The shape rule. The inputs' ranks are known; their sizes may not be."""
        raise NotImplementedError

    def expand(self, inputs: tuple[Tensor, ...], attrs: Mapping[str, Any]) -> Any:
        """The same result from simpler ops, given known sizes; None if a device runs this op as it is."""
        return None

    def apply(self, inputs: tuple[Tensor, ...], attrs: Mapping[str, Any]) -> Any:
        """A tensor for this op on these inputs, or a tuple of them."""
        return results(Tensor(self, inputs, attrs, self.infer(inputs, attrs)))

    @property
    def differentiable(self) -> bool:
        """Whether `backward` has a rule to follow."""
        return False

    def backward(self, node: Tensor, upstream: Any) -> Sequence[Any]:
        """The gradient for each of `node.inputs`, None where there is none."""
        owner = f"plugin {self.plugin!r}" if self.plugin else "no installed plugin"
        raise GradientError(
            f"{self.name} (from {owner}) has no gradient: declare one with @{self.name}.gradient or "
            f"wrap its result in ow.stop_gradient, at {node.info.source}"
        )

    def __repr__(self) -> str:
        return f"<{self.kind} op {self.name}>"


class _Output(NodeType):
    """Picks one result of an op that has several."""

    name = kind = "output"

    def infer(self, inputs: tuple[Tensor, ...], attrs: Mapping[str, Any]) -> Spec:
        return (inputs[0].specs or ())[attrs["index"]]

    def expand(self, inputs: tuple[Tensor, ...], attrs: Mapping[str, Any]) -> Tensor | None:
        return inputs[0].inputs[attrs["index"]] if inputs[0].op is BUNDLE else None


class _Bundle(NodeType):
    """Several tensors as the results of one node."""

    name = kind = "bundle"

    def infer(self, inputs: tuple[Tensor, ...], attrs: Mapping[str, Any]) -> tuple[Spec, ...]:
        return tuple(tensor.spec for tensor in inputs)


OUTPUT, BUNDLE = _Output(), _Bundle()


def bundle(tensors: Sequence[Tensor]) -> Tensor:
    return Tensor(BUNDLE, tuple(tensors), {}, BUNDLE.infer(tuple(tensors), {}))


def results(node: Tensor) -> Any:
    """`node`, or a tuple of its results if it has several."""
    if node.specs is None:
        return node
    return tuple(Tensor(OUTPUT, (node,), {"index": index}, spec) for index, spec in enumerate(node.specs))
