"""The `onnx` package, imported when first used so that the plugin loads without it."""

import importlib
from typing import Any

import opweave as ow


def require() -> Any:
    try:
        return importlib.import_module("onnx")
    except ImportError as error:
        raise ow.PluginError("ow.onnx needs the onnx package: pip install 'opweave[onnx]'") from error


class _Package:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        vars(self)[name] = getattr(require(), name)
        return vars(self)[name]


onnx: Any = _Package()
