"""`ow.onnx.export`."""

import hashlib
import json
import os
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_onnx.dtypes import code_of
from opweave_onnx.errors import UnsupportedError
from opweave_onnx.exporting.graph import GraphWriter
from opweave_onnx.exporting.rules import IR_VERSION, OPSET
from opweave_onnx.importing.records import TRAINABLE
from opweave_onnx.importing.weights import trainable
from opweave_onnx.library import onnx, require

_MOST_INLINE = 2**31 - 2**27  # bytes of weights, which leaves room for the graph below protobuf's limit
# Of the ops that are exported, those for which ONNX Runtime 1.32 has no float64 kernel on the CPU.
_NOT_FOR_DOUBLES = frozenset(
    "Acos Acosh Asin Asinh Atan Atanh AveragePool Conv ConvTranspose Cosh Det Erf Sinh Tan".split()
)


def export(
    function: ow.Function, path: str | os.PathLike[str] | None = None, *, external_data: bool = False
) -> Any:
    """The `ModelProto` of a compiled function, with its variables' present values. `path` gets a copy.

    The file is replaced whole or not at all. With `external_data`, or when they near 2 GiB, the weights go to
    a second file beside it. An op that ONNX cannot express raises `UnsupportedError`, which names it.
    """
    require()
    if not isinstance(function, ow.Function):
        raise TypeError("ow.onnx.export takes a function from ow.compile, and then a path")
    if function.updates:
        raise UnsupportedError(
            f"cannot export a function that updates {next(iter(function.updates)).name}, as ONNX has no "
            "state: make the new values results, and leave out dropout and other random ops"
        )
    fed = {x.name for x in function.inputs}
    names = [f"{name}#output" if name in fed else name for name in function.output_names]
    if twice := [name for name, n in Counter([*(x.name for x in function.inputs), *names]).items() if n > 1]:
        raise UnsupportedError(f"cannot export two inputs or results that are both named {twice[0]!r}")
    writer = GraphWriter(function, names)
    ends = [
        onnx.helper.make_node("Identity", [writer.name_of(y)], [name], name)
        for y, name in zip(function.outputs, names, strict=True)
    ]
    inputs = [_declared(x.name, x) for x in function.inputs]
    outputs = list(map(_declared, names, function.outputs))
    graph = onnx.helper.make_graph([*writer.nodes, *ends], function.name, inputs, outputs)
    model = onnx.helper.make_model(
        graph,
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="opweave",
    )
    typed = _with_types(model, writer.arrays)
    if path is not None and (lacking := sorted(set(_lacking_kernels(typed.graph)))):
        warnings.warn(
            f"ONNX Runtime will not open {path}, as it has no {' or '.join(lacking)} for float64: "
            "compute that part in float32, or use another runtime",
            RuntimeWarning,
            stacklevel=2,
        )
    defaults = {x.name: x.attrs["default"] for x in function.inputs if "default" in x.attrs}
    kinds = dict.fromkeys([*defaults, *writer.arrays], False)
    kinds |= dict.fromkeys(writer.written_names(trainable(function)), True)
    model.metadata_props.add(key=TRAINABLE, value=json.dumps(kinds))
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, name) for name, a in defaults.items())
    if external_data or sum(array.nbytes for array in writer.arrays.values()) > _MOST_INLINE:
        if path is None:
            raise ValueError("ow.onnx.export needs a path to write external data")
        model.graph.initializer.extend(_written_beside(Path(path), writer.arrays))
    else:
        model.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in writer.arrays.items())
    if path is not None:
        with ow.replacing(path) as draft:
            draft.write_bytes(model.SerializeToString())
    return model


def _declared(name: str, x: Tensor) -> Any:
    if x.shape is None:
        raise UnsupportedError(f"cannot export {name!r} to ONNX unless its rank is known")
    shape = [n if isinstance(n, int) else None if "?" in str(n) else str(n) for n in x.shape]
    return onnx.helper.make_tensor_value_info(name, code_of(x.dtype), shape)


def _lacking_kernels(graph: Any) -> Iterator[str]:
    doubles = {x.name for x in graph.value_info if x.type.tensor_type.elem_type == onnx.TensorProto.DOUBLE}
    for node in graph.node:
        if node.op_type in _NOT_FOR_DOUBLES and node.output[0] in doubles:
            yield node.op_type
        for attribute in node.attribute:
            yield from _lacking_kernels(attribute.g)


def _with_types(model: Any, weights: Mapping[str, np.ndarray]) -> Any:
    """Return a copy with each value's type. Refuse an op on a dtype for which ONNX does not define it."""
    trial = onnx.ModelProto()
    trial.CopyFrom(model)
    trial.graph.input.extend(
        onnx.helper.make_tensor_value_info(name, code_of(array.dtype), array.shape)
        for name, array in weights.items()
    )
    try:
        return onnx.shape_inference.infer_shapes(trial, check_type=True, strict_mode=True)
    except onnx.shape_inference.InferenceError as error:
        raise UnsupportedError(f"cannot export this function to ONNX: {str(error).splitlines()[0]}") from None


def _written_beside(path: Path, arrays: Mapping[str, np.ndarray]) -> list[Any]:
    """Write the weights beside `path`, named by their hash so that a model being replaced keeps its own."""
    stored = [np.asarray(array, array.dtype.newbyteorder("<")) for array in arrays.values()]
    digest = hashlib.sha1(usedforsecurity=False)  # which is ONNX's checksum
    for array in stored:
        digest.update(array.reshape(-1).view(np.uint8).data)
    location, tensors = f"{path.name}.{digest.hexdigest()[:12]}.data", []
    with ow.replacing(path.with_name(location)) as draft, draft.open("wb") as file:
        for name, array in zip(arrays, stored, strict=True):
            tensor = onnx.TensorProto(name=name, dims=array.shape, data_type=code_of(array.dtype))
            tensor.data_location = onnx.TensorProto.EXTERNAL
            entries = {"location": location, "offset": file.tell(), "length": array.nbytes}
            for key, value in (entries | {"checksum": digest.hexdigest()}).items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(array.reshape(-1).view(np.uint8).data)
            tensors.append(tensor)
    return tensors
