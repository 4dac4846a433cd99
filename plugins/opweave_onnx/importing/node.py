"""A node of an ONNX graph as a converter sees it."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_onnx.errors import UnsupportedError
from opweave_onnx.importing.limits import MAX_VALUES
from opweave_onnx.importing.schemas import formals_of, is_note, result_dtype
from opweave_onnx.importing.weights import Weight
from opweave_onnx.library import onnx

if TYPE_CHECKING:
    from opweave_onnx.importing.graphs import Frame


class Node:
    """`node[i]` is an input, or None if it is left out. An input's name in ONNX's schema serves for `i` too.

    `op` is the op's name, `opset` the version of its domain, and `outputs` the number of its results.
    """

    def __init__(self, proto: Any, schema: Any, opset: int, frame: Frame, scoped: bool) -> None:
        self.proto, self.schema, self.frame, self._scoped = proto, schema, frame, scoped
        self.op: str = proto.op_type
        self.opset, self.outputs, self.budget = opset, len(proto.output), frame.model.budget
        self.sources = [frame.find(name) if name else None for name in proto.input]
        self.expected: Sequence[ow.Spec] | None = None  # the results, should the converter have to wait
        self.rank: int | None = None  # or only their rank

    @functools.cached_property
    def attrs(self) -> Mapping[str, Any]:
        """The node's attributes and their defaults. Lists are tuples, texts strings, and tensors arrays."""
        defaults = formals_of(self.schema).defaults if self.schema else ()
        given = [a for a in self.proto.attribute if not (self.schema and is_note(a))]
        return {a.name: self._plain(onnx.helper.get_attribute_value(a)) for a in (*defaults, *given)}

    def _plain(self, value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(self._plain, value))
        if isinstance(value, onnx.TensorProto):
            return self.frame.model.arrays.dense(value)
        if isinstance(value, onnx.SparseTensorProto):
            return self.frame.model.arrays.sparse(value)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def choice(self, name: str, options: Mapping[Any, Any], default: Any = None) -> Any:
        """Return the entry of `options` for the value of the attribute `name`."""
        if (value := self.attrs.get(name, default)) not in options:
            raise UnsupportedError(f"{name}={value!r}")
        return options[value]

    def position(self, key: int | str) -> int | None:
        """Return the position of an input, or None if it is not given."""
        if isinstance(key, str):
            names = [formal.name for formal in formals_of(self.schema).inputs] if self.schema else []
            key = names.index(key) if key in names else len(self.sources)
        return key if key < len(self.sources) and self.sources[key] is not None else None

    def _source(self, key: int | str) -> Tensor | Weight | None:
        return None if (at := self.position(key)) is None else self.sources[at]

    def tensor_of(self, source: Tensor | Weight | None) -> Any:
        if isinstance(source, Weight):
            return source.transposed(range(source.array.ndim), self._scoped)
        return source

    def __getitem__(self, key: int | str) -> Any:
        return self.tensor_of(self._source(key))

    @property
    def inputs(self) -> list[Any]:
        return list(map(self.tensor_of, self.sources))

    @property
    def dtypes(self) -> list[np.dtype | None]:
        return [None if s is None else (s.array if isinstance(s, Weight) else s).dtype for s in self.sources]

    def shape(self, key: int | str) -> Any:
        """Return an input's shape, without making a variable of it."""
        source: Any = self._source(key)
        return (source.array if isinstance(source, Weight) else source).shape

    def result_dtype(self, position: int) -> np.dtype | None:
        return result_dtype(self.schema, position, self.dtypes, self.attrs)

    def transposed(self, key: int | str, axes: Sequence[int]) -> Tensor:
        """Return an input with its axes in another order. A weight's variable is stored that way."""
        source = self._source(key)
        return (
            source.transposed(axes, self._scoped)
            if isinstance(source, Weight)
            else ow.transpose(source, axes)
        )

    def fixed(self, key: int | str) -> Any:
        """Return an input that is not to be trained: a constant in the place of a variable."""
        source = self._source(key)
        return source.constant if isinstance(source, Weight) else source

    def setting(self, key: int | str) -> Any:
        """Return an input such as an exponent, which is fixed unless the file marks it as a parameter."""
        source = self._source(key)
        return self[key] if isinstance(source, Weight) and source.is_parameter else self.fixed(key)

    def known(self, key: int | str) -> np.ndarray | None:
        """Return an input's value, maybe with symbolic sizes in it, if that is known at loading."""
        source = self._source(key)
        if isinstance(source, Weight):
            return source.array if source.array.size <= MAX_VALUES else None
        return None if source is None else self.frame.model.folder.value(source)

    def _read(self, key: int | str) -> np.ndarray | None:
        if self.position(key) is None:
            return np.array(self.attrs[key]) if isinstance(key, str) and key in self.attrs else None
        if (value := self.known(key)) is None:
            raise ow.UnknownSizeError(f"the value of input {key!r} is not known, and not listed in reads=")
        return value

    def value(self, key: int | str, default: Any = None) -> Any:
        """Return the array of an input in `reads`, or of the attribute that older opsets have instead."""
        value = self._read(key)
        if value is not None and value.dtype == object:
            raise ow.UnknownSizeError(f"the value of input {key!r} depends on sizes that are not known")
        return default if value is None else value

    def sizes(self, key: int | str, default: Any = None) -> Any:
        """Return what `value` does, as a flat tuple of integers and symbolic sizes."""
        value = self._read(key)
        return default if value is None else tuple(value.ravel().tolist())

    def integers(self, key: int | str, default: Any = None) -> Any:
        """Return what `value` does, as a flat tuple of integers."""
        value = self.value(key)
        return default if value is None else tuple(map(int, value.flat))

    def run(self, graph: Any, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Return the outputs of a graph that is an attribute, for these inputs."""
        return list(map(self.tensor_of, self.frame.run_subgraph(graph, inputs)))
