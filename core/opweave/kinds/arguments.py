"""From a call's arguments to a node's inputs and attributes, and back.

An op's positional parameters are tensors and its keyword-only ones attributes. A parameter annotated as
a `Sequence` or `list` takes a list of tensors, and one that defaults to None may be left out.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from opweave.graph.leaves import CONSTANT, SIZE
from opweave.graph.sizes import Computed, Size
from opweave.graph.tensor import CHECKS, Tensor

# Under this key among the attributes: for each tensor parameter, the length of its list, or these.
LAYOUT, SINGLE, ABSENT = "#layout", -1, -2


class Parameters:
    def __init__(self, function: Callable[..., Any]) -> None:
        # An op shows its attributes as positional too, but the function that it wraps tells them apart.
        declared = inspect.unwrap(function, stop=lambda wrapper: "__signature__" in vars(wrapper))
        parameters = inspect.signature(declared).parameters.values()
        for parameter in parameters:
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise TypeError(
                    f"{function.__name__}: an op cannot take {parameter}; "
                    "for any number of tensors, annotate one parameter as Sequence[Tensor]"
                )
        self.names = [p.name for p in parameters]
        self.tensors = [p.name for p in parameters if p.kind != p.KEYWORD_ONLY]
        self.attributes = self.names[len(self.tensors) :]
        self.defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self.lists = {p.name for p in parameters if re.match(r"[\w.]*(Sequence|list)\b", _text(p.annotation))}

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """The tensor arguments in one flat list, and the attributes. These may be given by position too."""
        if len(args) > len(self.names):
            raise TypeError(f"takes {len(self.names)} arguments ({', '.join(self.names)}), not {len(args)}")
        for name in kwargs:
            if name not in self.names[len(args) :]:
                raise TypeError(
                    f"{name!r} is given twice" if name in self.names else f"has no argument {name!r}"
                )
        given = {**self.defaults, **dict(zip(self.names, args, strict=False)), **kwargs}
        if len(given) < len(self.names):
            raise TypeError(f"needs the argument {next(n for n in self.names if n not in given)!r}")
        attrs = {name: as_attribute(given[name]) for name in self.attributes}
        flat: list[Any] = []
        layout = []
        for name in self.tensors:
            if name in self.lists:
                flat.extend(given[name])
                layout.append(len(given[name]))
            elif given[name] is not None:
                flat.append(given[name])
                layout.append(SINGLE)
            elif self.defaults.get(name, ...) is None:
                layout.append(ABSENT)
            else:
                raise TypeError(f"{name} must be a tensor, not None")
        if any(entry != SINGLE for entry in layout):
            attrs[LAYOUT] = tuple(layout)
        return flat, attrs

    def signature(self, keywords: Iterable[str]) -> inspect.Signature:
        """The arguments that `bind` takes, and then some keywords that default to None."""
        parameter = inspect.Parameter
        found: list[inspect.Parameter] = []
        for name in self.names:
            # Python's signatures have no required argument by position after an optional one.
            late = name not in self.defaults and found and found[-1].default is not parameter.empty
            by_name = late or (found and found[-1].kind == parameter.KEYWORD_ONLY)
            kind = parameter.KEYWORD_ONLY if by_name else parameter.POSITIONAL_OR_KEYWORD
            found.append(parameter(name, kind, default=self.defaults.get(name, parameter.empty)))
        return inspect.Signature(
            [*found, *(parameter(k, parameter.KEYWORD_ONLY, default=None) for k in keywords)]
        )

    def allow(self, layout: Sequence[Any]) -> bool:
        """Whether `bind` could have made this layout. Optional tensors at the end may be left out."""
        return len(layout) <= len(self.tensors) and all(
            entry >= 0
            if name in self.lists
            else entry == SINGLE or (entry == ABSENT and self.defaults.get(name, ...) is None)
            for name, entry in zip(self.tensors, layout, strict=False)
        )


def require_signature(function: Any, role: str, positional: Sequence[str], keywords: Sequence[str]) -> None:
    """Where a function is declared, rather than when it is first called."""
    try:
        inspect.signature(function).bind(*positional, **dict.fromkeys(keywords))
    except TypeError as error:
        wanted = ", ".join([*positional, *(["*", *keywords] if keywords else [])])
        raise TypeError(f"{role} must take ({wanted}): {error}") from None


def _text(annotation: Any) -> str:
    return annotation if isinstance(annotation, str) else getattr(annotation, "__name__", "")


def regroup(flat: Sequence[Any], attrs: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """The positional and keyword arguments with which an op's own functions are called."""
    if not attrs:
        return list(flat), {}
    keywords = {name: value for name, value in attrs.items() if not name.startswith("#")}
    if LAYOUT not in attrs:
        return list(flat), keywords
    items = iter(flat)
    return [
        None if entry == ABSENT else next(items) if entry == SINGLE else [next(items) for _ in range(entry)]
        for entry in attrs[LAYOUT]
    ], keywords


def as_attribute(value: Any) -> Any:
    """`value` made immutable. An integer tensor becomes sizes, known when the graph is fed."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | range) or type(value) is tuple:
        return tuple(map(as_attribute, value))
    if not isinstance(value, Tensor):
        return value
    while value.body is not None and CHECKS not in value.attrs:
        value = value.body
    if value.op is CONSTANT or value.op is SIZE:
        return as_attribute(value.attrs["value"])
    if value.dtype.kind not in "iub":
        raise TypeError(f"an attribute takes numbers or an integer tensor, not {value!r}")
    if (fixed := value.fixed_value()) is not None:
        return as_attribute(fixed)
    if value.shape is None or any(isinstance(size, Size) for size in value.shape):
        return Computed(value, None)
    elements = np.empty(value.size, object)
    for position in range(value.size):
        elements[position] = Size.of(Computed(value, position))
    return as_attribute(elements.reshape(value.shape))


def size_of(x: Tensor) -> Any:
    """Return the value of an integer scalar as a size, which is known once the graph is fed."""
    if x.shape != () or x.dtype.kind not in "iub":
        raise TypeError(f"size_of: a size comes from an integer scalar, not from {x.summary()}")
    return as_attribute(x)
