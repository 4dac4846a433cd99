"""What all layers share: a scope, a dtype, variables made at the first call, and nesting."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

import opweave as ow
from opweave_train.initializers import Initializer

_outermost: Counter[str] = Counter()  # how many layers of each type have had to name themselves


class Layer:
    """A function of tensors that owns variables.

    A subclass defines `forward`, and `build` if its variables depend on the input's shape. Layers and
    variables held in attributes, directly or in lists, tuples and dicts, belong to it.

    `name` is the scope of all that the layer builds. Without one, a layer takes the name that the layer
    around it knows it by, or else its type's. The first argument of a call is cast to `dtype`, if given.
    Variables have that dtype, or else the dtype of the first input if it is a float, or else float32.
    """

    name: str | None = None
    dtype: np.dtype | None = None
    built = frozen = False
    takes_indices = False  # if so, `dtype` is only that of the variables, and the input is not cast
    _numbered = False  # its name depends on how many others the process has made
    _untrained: frozenset[ow.Variable] = frozenset()
    _variable_dtype = np.dtype("float32")

    def __init__(self, *, name: str | None = None, dtype: Any = None) -> None:
        self.name, self.dtype = name, None if dtype is None else ow.as_dtype(dtype)
        if self.dtype is not None and not ow.dtypes.is_float(self.dtype):
            raise TypeError(f"{type(self).__name__}: dtype must be a float, not {self.dtype}")

    def build(self, x: ow.Tensor) -> None:
        """Make the variables, with `new_variable`. Runs once, before the first `forward`."""

    def forward(self, x: ow.Tensor, *, training: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward(self, x, *, training)")

    def __call__(self, x: Any, *others: Any, training: Any = False, **options: Any) -> Any:
        if self.name is None:
            self.name, self._numbered = numbered(self, _outermost), True
        with ow.scope(self.name):
            x = ow.as_tensor(x, None if self.takes_indices else self.dtype)
            if not self.built:
                self._build_for(x)
            return self.forward(x, *others, training=training, **options)

    @property
    def variables(self) -> list[ow.Variable]:
        """What training should change, here and inside: not state, nor what is frozen. In the order made."""
        layers = self._paths()
        fixed = {v for layer in layers for v in layer._own() if layer.frozen or v in layer._untrained}
        return [variable for variable in self.named_variables().values() if variable not in fixed]

    def named_variables(self) -> dict[str, ow.Variable]:
        """All variables, each once, by their path from this layer. `ow.save_weights` writes these."""
        names: dict[ow.Variable, str] = {}
        for layer, path in self._paths().items():
            for known_as, part in layer.parts():
                if isinstance(part, ow.Variable):
                    names.setdefault(part, path + (part.label or known_as))
        if not names and not self.built:
            # An empty list would let an optimizer train nothing, in silence.
            raise RuntimeError(f"{self._title} has no variables yet: call it on a tensor first")
        counts: Counter[str] = Counter()
        found = {}
        for variable in sorted(names, key=lambda variable: variable.serial):
            counts[name := names[variable]] += 1
            found[name if counts[name] == 1 else f"{name}#{counts[name]}"] = variable
        return found

    def freeze(self, frozen: bool = True) -> Self:
        """Leave this layer and those inside it out of `variables`, in graphs that are built from now on."""
        for layer in self._paths():
            layer.frozen = frozen
        return self

    def unfreeze(self) -> Self:
        return self.freeze(frozen=False)

    def _paths(self) -> dict[Layer, str]:
        """This layer and all inside it, with their paths."""
        paths, layers = {self: ""}, [self]
        for layer in layers:
            for known_as, part in layer.parts():
                if isinstance(part, Layer) and part not in paths:
                    paths[part] = (
                        f"{paths[layer]}{known_as if part._numbered or not part.name else part.name}/"
                    )
                    layers.append(part)
        return paths

    def _own(self) -> list[ow.Variable]:
        return [part for _, part in self.parts() if isinstance(part, ow.Variable)]

    def parts(self) -> Iterator[tuple[str, Layer | ow.Variable]]:
        """The layers and variables that this layer holds itself, each with the name it knows them by."""
        for name, value in vars(self).items():
            yield from _parts_in(name, value)

    def new_variable(self, name: str, shape: tuple[int, ...], initializer: Initializer) -> ow.Variable:
        """A variable of this layer's dtype. Keep it in an attribute."""
        value = np.asarray(initializer(shape))
        if value.shape != shape:
            raise ValueError(
                f"{self._title}: the initializer of {name} gave shape {value.shape}, not {shape}"
            )
        return ow.Variable(value, name, self.variable_dtype)

    def new_state(self, name: str, value: Any) -> ow.Variable:
        """A variable that is saved but not trained. Keep it in an attribute; `ow.with_update` changes it."""
        variable = ow.Variable(value, name)
        self._untrained |= {variable}
        return variable

    @property
    def variable_dtype(self) -> np.dtype:
        return self._variable_dtype if self.dtype is None else self.dtype

    def features(self, x: ow.Tensor) -> int:
        """The size of the last axis of `x`, which variables' shapes may depend on."""
        if not x.shape or not isinstance(x.shape[-1], int):
            shape = "any shape" if x.shape is None else x.shape
            raise ow.ShapeError(f"{self._title}: the last axis of x must have a fixed size (x: {shape})")
        return x.shape[-1]

    @property
    def _title(self) -> str:
        return type(self).__name__ if self.name is None else f"{type(self).__name__} {self.name!r}"

    def _build_for(self, x: ow.Tensor) -> None:
        if ow.dtypes.is_float(x.dtype):
            self._variable_dtype = x.dtype
        earlier = self._paths()
        self.build(x)
        for name, part in self.parts():
            if isinstance(part, Layer):
                part.name = part.name or name
                if self.frozen and part not in earlier:
                    part.freeze()
                if (
                    not ow.dtypes.is_float(x.dtype) and not part.built
                ):  # it cannot tell the dtype from such an input
                    part._variable_dtype = self.variable_dtype
        self.built = True


def numbered(layer: Layer, counts: Counter[str]) -> str:
    """`dense` for the first Dense that `counts` meets, then `dense_2`, and so on."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", type(layer).__name__).lower()
    counts[name] += 1
    return name if counts[name] == 1 else f"{name}_{counts[name]}"


def _parts_in(name: str, value: Any) -> Iterator[tuple[str, Layer | ow.Variable]]:
    if isinstance(value, Layer | ow.Variable):
        yield name, value
    elif isinstance(value, list | tuple | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _parts_in(f"{name}_{key}", item)
    elif (tree := ow.tree_flatten(value)[1]).container is not None:
        for key, item in zip(tree.keys, tree.parts_of(value) or (), strict=True):
            yield from _parts_in(f"{name}_{key}", item)
