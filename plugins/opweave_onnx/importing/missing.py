"""Stand-ins for nodes that cannot be converted, which can be drawn but not run."""

import functools
from collections.abc import Sequence
from typing import Any

import opweave as ow
from opweave import Tensor
from opweave_onnx.errors import UnsupportedError


@functools.lru_cache(maxsize=256)
def _absent(name: str, lack: str) -> Any:
    def rule(inputs: Sequence[Tensor], *, shapes: Any, dtypes: Any) -> Any:
        specs = tuple(map(ow.Spec, shapes, dtypes))
        return specs if len(specs) > 1 else specs[0]

    def refuse(*_args: Any, **_attrs: Any) -> Any:
        raise UnsupportedError(f"this function needs {lack}")

    op: Any = ow.op(name=name)(rule)
    op.any_rank, op.lack, op.expand = True, lack, refuse
    op.gradient(refuse)
    return op


def stand_ins(name: str, lack: str, inputs: Sequence[Tensor], specs: Sequence[ow.Spec]) -> Sequence[Tensor]:
    found = _absent(name, lack)(inputs, [spec.shape for spec in specs], [spec.dtype.name for spec in specs])
    return found if isinstance(found, tuple) else (found,)
