"""`ow.save` and `ow.load`."""

from __future__ import annotations

import json
import os
import warnings
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from opweave import registry
from opweave.errors import FileError, PluginError
from opweave.execution.function import Function, compile
from opweave.files.atomic import AnyPath
from opweave.files.reading import FAULTS, Reader, cause_of, checked, source_in
from opweave.files.tensors import read_tensors, write_tensors
from opweave.files.weights import GRAPH
from opweave.files.writing import FORMAT, Writer
from opweave.graph.collector import young_collections_only
from opweave.graph.memo import memoising
from opweave.graph.source_info import At, current
from opweave.graph.variable import Variable

MAX_DOCUMENT = 80_000_000  # bytes, of the 100 million that safetensors allows a header


@young_collections_only()
def save(functions: Function | Mapping[str, Function], path: AnyPath) -> None:
    """Write a compiled function, or a dict of them, with all variables and random state, to one file.

    The file is replaced whole or not at all. Variables that the functions share stay shared.
    """
    named: Mapping[Any, Any] = functions if isinstance(functions, Mapping) else {None: functions}
    if not named or not all(isinstance(function, Function) for function in named.values()):
        raise TypeError(
            "ow.save takes a function from ow.compile or a dict of them, and then a path; "
            "for a layer or variables alone there is ow.save_weights"
        )
    if named is functions and not all(isinstance(key, str) for key in named):
        raise TypeError("ow.save: the keys of a dict of functions must be strings")
    if suffix := _other_format(path):
        raise FileError(f"ow.save writes safetensors, but ow.load would open {path} as {suffix}: rename it")
    writer = Writer(named)
    if twice := [name for name, count in Counter(writer.needed.values()).items() if count > 1]:
        raise ValueError(f"cannot save two different ops that are both named {twice[0]}: give each a name=")
    text = json.dumps(writer.document, separators=(",", ":"))
    if len(text) + text.count('"') + text.count("\\") > MAX_DOCUMENT:
        raise ValueError(f"cannot save a graph that takes more than {MAX_DOCUMENT:,} bytes to describe")
    write_tensors(path, writer.arrays, {GRAPH: text})
    if writer.needed:
        warnings.warn(
            f"{path} uses ops that no installed plugin publishes ({', '.join(writer.needed.values())}): "
            "a program must declare or import them before it loads the file",
            stacklevel=3,
        )


def _other_format(path: AnyPath) -> str | None:
    """The suffix, if a plugin opens such files."""
    suffix = Path(path).suffix[1:].lower()
    return suffix if suffix in registry.entries(registry.FORMATS) else None


def is_model(path: AnyPath) -> bool:
    """Whether `load` is the way to open this file. A script has no zero byte, and a header's length has."""
    if Path(path).suffix.lower() == ".safetensors" or _other_format(path):
        return True
    if not os.path.isfile(path):  # reading a pipe would use it up
        return False
    with open(path, "rb") as file:
        return file.read(8)[4:] == bytes(4)


@young_collections_only()
@memoising()
def load(path: AnyPath, *, strict: bool = True, **options: Any) -> Any:
    """The function, or the dict of them, that `ow.save` wrote. It runs no code from the file.

    A plugin that the file needs and this process lacks raises `ow.PluginError`. With `strict=False` only a
    call does, so that the graph can be inspected. `options`, such as `device`, go to `ow.compile`.
    """
    if suffix := _other_format(path):
        with At(current()._replace(source=source_in(path, Path(path).name, 0))):
            return registry.load(registry.FORMATS, suffix)(path, strict=strict, **options)
    arrays, metadata = read_tensors(path)
    if GRAPH not in metadata:
        raise FileError(f"{path} holds tensors but no opweave function: ow.load_weights reads those")
    try:
        if len(metadata[GRAPH]) > MAX_DOCUMENT:
            raise ValueError(f"its graph takes more than {MAX_DOCUMENT:,} bytes")
        document = checked(json.loads(metadata[GRAPH]), dict)
        if checked(document["format"], int) != FORMAT:
            raise FileError(
                f"{path} has format {document['format']}, and this opweave reads {FORMAT}: upgrade it"
            )
        reader = Reader(document, arrays, path)
        if strict and reader.lacks:
            raise PluginError(f"{path} needs {'; and '.join(reader.lacks)}")
        parts = {checked(saved["key"], str | None): _parts(reader, saved) for saved in document["functions"]}
        for part in parts.values():  # so that no option is blamed on the file
            Function(part.inputs, part.outputs, part.updates, "cpu", part.name, precision=part.precision)
        if not parts:
            raise ValueError("it lists no function")
    except FileError:
        raise
    except (*FAULTS, StopIteration) as error:
        cause = "a function lacks a result" if isinstance(error, StopIteration) else cause_of(error)
        raise FileError(f"{path} is damaged: {cause}") from error
    functions = {}
    for key, part in parts.items():
        chosen = {"name": part.name, "precision": part.precision, **options}
        functions[key] = compile(part.inputs, part.outputs, part.updates, **chosen)
        functions[key].extras.update(part.extras)
    return functions.get(None, functions)


class _Parts(NamedTuple):
    inputs: list[Any]
    outputs: Any
    updates: dict[Any, Any]
    name: str
    extras: dict[str, Any]
    precision: str | None


def _parts(reader: Reader, saved: Mapping[str, Any]) -> _Parts:
    return _Parts(
        list(map(reader.tensor, saved["inputs"])),
        reader.nested(saved["nesting"], map(reader.tensor, saved.get("outputs", ()))),
        {reader.tensor(variable, Variable): reader.tensor(new) for variable, new in saved["updates"]},
        checked(saved["name"], str),
        {name: reader.tensor(number, Variable) for name, number in saved["extras"].items()},
        saved.get("precision"),
    )
