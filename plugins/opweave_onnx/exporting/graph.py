"""Applies the rules until only ONNX's nodes are left, and lists those in order."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_onnx.errors import UnsupportedError
from opweave_onnx.exporting import elementwise, movement, products, reductions, tracing  # noqa: F401
from opweave_onnx.exporting.rules import BUILT_IN, RULES, Native, origin_of
from opweave_onnx.exporting.sizes import Sizes
from opweave_onnx.library import onnx

_SHARED_CONSTANT = 256  # bytes


class GraphWriter:
    def __init__(self, function: ow.Function, reserved: Sequence[str]) -> None:
        self.nodes: list[Any] = []
        self.arrays: dict[str, np.ndarray] = {}
        self._first_own = ow.constant(0).serial  # later tensors are the rules'
        self._sizes = Sizes(function.inputs)
        self._names: dict[Tensor, str] = {x: x.name for x in function.inputs}
        self._taken = Counter([*self._names.values(), *reserved])
        self._variables: dict[Tensor, str] = {v: name for name, v in function.named_variables().items()}
        self._equal: dict[Any, str] = {}
        self._lowered: dict[Tensor, Any] = {}

    def name_of(self, root: Tensor) -> str:
        """Write all nodes that `root` needs, and return the name of its value."""
        stack, entered = [(root, root)], set()
        while stack:
            tensor, written = stack[-1]  # the second is the user's tensor, for scopes and errors
            if tensor in self._names:
                stack.pop()
                continue
            written = tensor if tensor.serial < self._first_own and not tensor.info.within else written
            leaf = isinstance(tensor.op, Native) or tensor.op.kind in ("constant", "variable")
            needs = tensor.inputs if leaf else (self._lower(tensor, written),)
            if missing := [need for need in needs if need not in self._names]:
                if tensor in entered:
                    raise _refusal(tensor, written, "as its shape is not known before it runs")
                entered.add(tensor)
                stack.extend((need, written) for need in reversed(missing))
            else:
                self._names[tensor] = self._write(tensor, written) if leaf else self._names[needs[0]]
        return self._names[root]

    def written_names(self, tensors: Sequence[Tensor]) -> list[str]:
        return [self._names[tensor] for tensor in tensors if tensor in self._names]

    def _lower(self, y: Tensor, written: Tensor) -> Any:
        if y not in self._lowered:
            try:
                self._lowered[y] = self._simpler(y, written)
            except ow.UnknownSizeError:
                raise _refusal(y, written, "unless the sizes of its inputs are fixed") from None
            except UnsupportedError as error:
                raise (
                    error if str(error).startswith("cannot") else _refusal(y, written, f"with {error}")
                ) from None
        return self._lowered[y]

    def _simpler(self, y: Tensor, written: Tensor) -> Any:
        op = y.op
        if op.kind == "size" and y.body is None:
            return self._sizes.lowered(y)
        if op.kind == "bundle":
            return y.inputs
        if op.kind == "output":
            results = self._lower(y.inputs[0], written)
            while isinstance(results, Tensor):
                results = self._lower(results, written)
            return results[y.attrs["index"]]
        if _is_built_in(y) and op.name in RULES:
            attrs = {name: value for name, value in y.attrs.items() if not name.startswith("#")}
            if (found := RULES[op.name](y, *y.inputs, **attrs)) is not None:
                return found
        if y.body is not None:
            return y.body
        if op.kind == "composite":
            raise ow.UnknownSizeError
        if op.kind not in tracing.BY_KIND:
            raise _refusal(y, written, "as ONNX has nothing like it")
        try:
            return tracing.BY_KIND[op.kind](y)
        except ow.UnknownSizeError:
            raise
        except TypeError as error:
            raise _refusal(y, written, f"as its indices cannot be traced ({error})") from None

    def _write(self, y: Tensor, written: Tensor) -> str:
        if isinstance(y, ow.Variable):
            self.arrays[name := self._fresh(self._variables[y])] = y.numpy()
            return name
        inputs, attrs = [self._names[x] for x in y.inputs], dict(y.attrs)
        value = attrs["value"] if y.op.kind == "constant" else None
        if value is None:
            key: Any = y.op.name, tuple(inputs), repr(attrs)
        else:
            key = (value.dtype, value.shape, value.tobytes()) if value.nbytes <= _SHARED_CONSTANT else y
        if key not in self._equal:
            if value is not None:
                op, attrs = "Constant", {"value": onnx.numpy_helper.from_array(value)}
            else:
                op = y.op.name
            name = self._fresh("/".join(("", *written.info.scope, op)))
            unused = [self._fresh(name) for _ in range(attrs.pop("result", 0))]
            self.nodes.append(onnx.helper.make_node(op, inputs, [*unused, name], name, **attrs))
            self._equal[key] = name
        return self._equal[key]

    def _fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            name = f"{stem}_{self._taken[stem]}"
            self._taken[stem] += 1
        self._taken[name] += 1
        return name


def _is_built_in(y: Tensor) -> bool:
    """Return whether the op of `y` is opweave's own. A script's op has no plugin, like the core's."""
    _, op = origin_of(y)
    return y.op.plugin in BUILT_IN or op.__module__.startswith("opweave.")


def _refusal(y: Tensor, written: Tensor, reason: str) -> UnsupportedError:
    inside = "" if y.op is written.op else f" (in {written.op.name})"
    return UnsupportedError(f"cannot export {y.op.name}{inside} to ONNX {reason}, at {written.info.source}")
