"""ONNX's backend API, on which `onnx.backend.test.BackendTest` and other tools run models."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

import opweave as ow
from opweave_onnx.dtypes import code_of
from opweave_onnx.errors import UnsupportedError
from opweave_onnx.importing.loading import load


class Prepared(base.BackendRep):
    """A loaded model. Its `function` attribute is the compiled function."""

    def __init__(self, function: ow.Function, names: list[str]) -> None:
        self.function, self._results = function, base.namedtupledict("Outputs", names)

    def run(self, inputs: Any, **_options: Any) -> tuple[Any, ...]:
        """Run the model on one array, a list or a dict of them. The results go by position or name."""
        if isinstance(inputs, Mapping):
            results = self.function(**inputs)
        else:
            results = self.function(*(inputs if isinstance(inputs, list | tuple) else [inputs]))
        return self._results(*(results if isinstance(results, list) else [results]))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.upper() in ("CPU", "CPU:0")

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> bool:
        try:
            cls.prepare(model, device, **options)
        except UnsupportedError:
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **_options: Any) -> Prepared:
        if not cls.supports_device(device):
            raise UnsupportedError(f"the ONNX backend runs on the CPU, not on {device!r}")
        return Prepared(load(model), [value.name for value in model.graph.output])

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **options: Any
    ) -> tuple[Any, ...]:
        """Run one node on these arrays, under `opset_version=` or else the newest opset."""
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(filter(None, node.input), inputs, strict=True))
        arrays = {name: np.asarray(value) for name, value in inputs.items()}
        graph = onnx.helper.make_graph(
            [node],
            node.op_type,
            [onnx.helper.make_tensor_value_info(n, code_of(a.dtype), a.shape) for n, a in arrays.items()],
            [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        version = options.get("opset_version", 1 if node.domain else onnx.defs.onnx_opset_version())
        model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid(node.domain, version)])
        return cls.prepare(model, device).run(arrays)


is_compatible, supports_device = Backend.is_compatible, Backend.supports_device
prepare, run_model, run_node = Backend.prepare, Backend.run_model, Backend.run_node
