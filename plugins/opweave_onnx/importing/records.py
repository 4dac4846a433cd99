"""What exporters record in a model about where its initializers came from."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

TRAINABLE = "opweave.trainable"  # a key of the model's metadata: for each initializer, whether it is
_SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
_FOLDED_FROM, _FX_NODE = "pkg.onnxscript.optimizer.folded_from", "pkg.torch.onnx.fx_node"


def _metadata(message: Any) -> dict[str, str]:
    return {entry.key: entry.value for entry in message.metadata_props if isinstance(entry.value, str)}


@dataclass(frozen=True)
class TorchCall:
    """The call in PyTorch that a node is part of, such as `layer_norm(%add, [4], %p_ln_weight, ...)`."""

    op: str
    arguments: Sequence[str]
    parameters: Sequence[str]  # those among the arguments, by their names in the module


class Records:
    """The metadata left by `ow.onnx.export`, or by PyTorch's exporter that builds on `torch.export`."""

    def __init__(self, model: Any) -> None:
        self.trainable: dict[str, bool] = dict(json.loads(_metadata(model).get(TRAINABLE, "{}")))
        # It has lines such as "p_fc_bias: PARAMETER target='fc.bias'".
        inputs = re.findall(
            r"^(\w+): (PARAMETER|BUFFER|CONSTANT_TENSOR) target='([^'\n]*)'",
            _metadata(model.graph).get(_SIGNATURE, ""),
            re.MULTILINE,
        )
        self._arguments = {argument: name for argument, kind, name in inputs if kind == "PARAMETER"}
        self._parameters, self._known = set(self._arguments.values()), {name for *_, name in inputs}
        self._folded = {value.name: _metadata(value).get(_FOLDED_FROM) for value in model.graph.value_info}

    def origins(self, initializer: str) -> set[str] | None:
        """Return the parameters that an initializer is or was computed from, or None if not recorded."""
        if initializer in self._known:
            return {initializer} & self._parameters
        if self._known and (sources := self._folded.get(initializer)):
            return set(re.findall(r"'([^']*)'", sources)) & self._parameters
        return None

    def call_of(self, node: Any) -> TorchCall | None:
        text = _metadata(node).get(_FX_NODE, "")
        target = re.search(r"target=torch\.ops\.\w+\.(\w+)", text)
        if not target or not self._known:
            return None
        arguments = re.findall(r"%(\w+)", text[target.end() :])
        return TorchCall(
            target[1], arguments, [self._arguments[a] for a in arguments if a in self._arguments]
        )
