"""`ow.onnx`: ONNX models in and out."""

import importlib
from typing import TYPE_CHECKING, Any

from opweave_onnx import converters, library  # noqa: F401 (importing registers them)
from opweave_onnx.errors import UnsupportedError
from opweave_onnx.exporting.saving import export
from opweave_onnx.importing.loading import load
from opweave_onnx.importing.node import Node
from opweave_onnx.importing.table import converter
from opweave_onnx.importing.weights import trainable

if TYPE_CHECKING:
    from opweave_onnx import backend  # noqa: F401

OPWEAVE_API = 1
__all__ = ["Node", "UnsupportedError", "converter", "export", "load", "trainable"]


def __getattr__(name: str) -> Any:
    if name != "backend":  # its classes derive from the onnx package's
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    library.require()
    return importlib.import_module(f"{__name__}.backend")
