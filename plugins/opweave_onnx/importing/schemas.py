"""What ONNX's own description of an op says of a node."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import opweave as ow
from opweave_onnx.dtypes import dtype_of, type_name
from opweave_onnx.errors import UnsupportedError
from opweave_onnx.library import onnx

OLDEST_OPSET, NEWEST_OPSET = 9, 29  # that the converters are written for
_FIXED_TYPES = {f"tensor({name})": name for name in ("int64", "int32", "uint8", "bool")}
_FIXED_TYPES["tensor(float)"] = "float32"


@functools.lru_cache(maxsize=1024)
def schema_of(domain: str, name: str, opset: int) -> Any:
    """Return an op's schema, or None for an op that the onnx package does not know."""
    if not 0 < opset < 2**31 or not onnx.defs.has(name, opset, domain):
        if not domain and onnx.defs.has(name):
            raise UnsupportedError(f"opset {opset}, which does not have it")
        return None
    schema = onnx.defs.get_schema(name, opset, domain)
    if not domain and (opset > onnx.defs.onnx_opset_version() or schema.since_version > NEWEST_OPSET):
        raise UnsupportedError(f"opset {opset}, which is too new")
    if not domain and onnx.defs.get_schema(name, max(opset, OLDEST_OPSET)).since_version > opset:
        raise UnsupportedError(f"opset {opset}, since opsets start at {OLDEST_OPSET}")
    return schema


class Formals(NamedTuple):
    """The parts of a schema that the onnx package builds anew at each access."""

    inputs: Sequence[Any]
    outputs: Sequence[Any]
    attributes: Mapping[str, Any]
    required: Sequence[str]  # among the attributes
    defaults: Sequence[Any]


@functools.lru_cache(maxsize=1024)
def formals_of(schema: Any) -> Formals:
    declared = schema.attributes
    required = [name for name, attribute in declared.items() if attribute.required]
    defaults = [value for attribute in declared.values() if (value := attribute.default_value).type]
    return Formals(schema.inputs, schema.outputs, declared, required, defaults)


def _formal(parameters: Sequence[Any], position: int) -> Any:
    return parameters[min(position, len(parameters) - 1)]


def is_note(attribute: Any) -> bool:
    """Return whether a tool has added this attribute for itself, which ONNX allows on any op."""
    return attribute.name[:1] == "_"


def check_node(schema: Any, node: Any, dtypes: Sequence[np.dtype | None]) -> None:
    """Check a node against its schema, which converters and the package's native code both rely on."""
    if not schema.min_input <= len(node.input) <= schema.max_input:
        raise ValueError(f"it cannot take {len(node.input)} inputs")
    if not max(schema.min_output, 1) <= len(node.output) <= schema.max_output:
        raise ValueError(f"it cannot give {len(node.output)} outputs")
    formals, _, declared, required, _ = formals_of(schema)
    for attribute in node.attribute:
        if attribute.name not in declared and not is_note(attribute):
            raise ValueError(f"it has no attribute {attribute.name!r}")
        if attribute.name in declared and attribute.type != int(declared[attribute.name].type):
            raise ValueError(f"its attribute {attribute.name!r} has the wrong type")
    given = {attribute.name for attribute in node.attribute}
    if lacking := [name for name in required if name not in given]:
        raise ValueError(f"it lacks the attribute {lacking[0]!r}")
    bound: dict[str, np.dtype] = {}
    for position, dtype in enumerate(dtypes):
        formal = _formal(formals, position)
        if dtype is None:
            if formal.option != onnx.defs.OpSchema.FormalParameterOption.Optional:
                raise ValueError(f"it lacks the input {formal.name!r}")
        elif formal.is_homogeneous and bound.setdefault(formal.type_str, dtype) != dtype:
            raise ValueError(f"its inputs mix {bound[formal.type_str]} and {dtype}")
        elif ow.dtypes.is_complex(dtype) and type_name(dtype) not in formal.types:
            raise ValueError(f"its input {formal.name!r} cannot be {dtype}")


def result_dtype(
    schema: Any, position: int, dtypes: Sequence[np.dtype | None], attrs: Mapping[str, Any]
) -> np.dtype | None:
    """Return the dtype of an output, if the schema or an attribute settles it."""
    if schema is None or not (formal := _formal(formals_of(schema).outputs, position)).is_homogeneous:
        return None
    formals = formals_of(schema).inputs
    for at, dtype in enumerate(dtypes):
        if dtype is not None and _formal(formals, at).type_str == formal.type_str:
            return dtype
    if len(formal.types) == 1 and (name := _FIXED_TYPES.get(next(iter(formal.types)))):
        return np.dtype(name)
    named = (attrs.get(key) for key in ("to", "dtype", "output_dtype", "output_datatype", "output_type"))
    return next((dtype_of(code) for code in named if code), None)
