"""`ow.onnx.load`."""

import os
from pathlib import Path
from typing import Any

import opweave as ow
from opweave import Tensor
from opweave_onnx.errors import UnsupportedError
from opweave_onnx.importing.functions import opsets_of
from opweave_onnx.importing.graphs import FAULTS, Frame, Model, declared_type, parsed
from opweave_onnx.importing.limits import MAX_FILE
from opweave_onnx.importing.parameters import with_parameters_apart
from opweave_onnx.importing.weights import Weight
from opweave_onnx.library import require

_LACKS_SHOWN = 10


def load(model: Any, *, strict: bool = True, **options: Any) -> ow.Function:
    """The function of an ONNX file, or of a `ModelProto`. It gives one array, or a list of several.

    Weights become variables, named sizes stay symbolic, and node names give scopes. What cannot be converted
    raises `UnsupportedError`; with `strict=False` only a call does, so that the graph can be inspected. A
    damaged file raises `ow.FileError`. `options`, such as `device`, go to `ow.compile`.
    """
    path = None if isinstance(model, require().ModelProto) else Path(os.path.abspath(model))
    title = "the model" if path is None else os.fspath(model)
    content = b"" if path is None else _read(path, title)
    try:
        proto = model if path is None else parsed(content)
        del content
        shared = Model(proto, path)
        inputs, outputs = _converted(proto, shared)
    except UnsupportedError as error:
        raise UnsupportedError(f"{title} needs {error}") from None
    except FAULTS as error:
        raise ow.FileError(f"{title} cannot be loaded: {error}") from error
    if strict and shared.lacks:
        lacks = [*list(shared.lacks)[:_LACKS_SHOWN], *["more"] * (len(shared.lacks) > _LACKS_SHOWN)]
        raise UnsupportedError(f"{title} needs {'; and '.join(lacks)}")
    name = "model" if path is None else path.stem
    return ow.compile(inputs, outputs if len(outputs) > 1 else outputs[0], **{"name": name, **options})


def _read(path: Path, title: str) -> bytes:
    size = path.stat().st_size
    if not path.is_file():  # reading a pipe or a device may never end
        raise ow.FileError(f"{title} is not a regular file")
    if size > MAX_FILE:
        raise ow.FileError(f"{title} is larger than the 2 GiB that an ONNX file can be")
    return path.read_bytes()


def _converted(proto: Any, model: Model) -> tuple[list[Tensor], list[Tensor]]:
    graph, frame = proto.graph, Frame(model, opsets_of(proto), {})
    if not graph.output:
        raise ValueError("it is no ONNX model, or its graph has no outputs")
    frame.add_initializers(graph)
    inputs = []
    for value in graph.input:
        if value.name not in frame.values:  # older files list their weights as inputs too
            try:
                inputs.append(ow.input(value.name, *declared_type(value.type)))
            except UnsupportedError as error:
                raise UnsupportedError(f"{error} for its input {value.name!r}") from None
            frame.values[value.name] = inputs[-1]
    frame.run(with_parameters_apart(proto, frame.values, model.budget))
    outputs = []
    for value in graph.output:
        y = frame.find(value.name)
        y = y.transposed(range(y.array.ndim), False) if isinstance(y, Weight) else y
        outputs.append(y.named("" + value.name))  # protobuf gives bytes for a name that is not UTF-8
    return inputs, outputs
