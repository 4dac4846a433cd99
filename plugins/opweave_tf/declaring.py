"""From a function with the signature of a `tf.raw_ops` op to a composite.

TensorFlow mixes tensors and attributes in any order, so here the annotations tell them apart. The function
is called even while ranks are unknown: it must read `.ndim` before `.shape`, and pass a list argument
through `listed` before it looks inside.
"""

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

import opweave as ow
from opweave import Sample, Tensor

_NAME = inspect.Parameter(
    "name", inspect.Parameter.POSITIONAL_OR_KEYWORD, default=None, annotation=str | None
)


def raw_op(sample: Callable[[Any], Sample], size: tuple[int, ...] = (2, 3, 5)) -> Callable[[Any], Any]:
    """Declares the op. `sample` makes its sample from a random array of `size`."""

    def declare(function: Callable[..., Any]) -> Any:
        signature = inspect.signature(function)
        given = [*signature.parameters.values(), _NAME]
        tensors = [p for p in given if p.annotation in (Tensor, Sequence[Tensor])]
        attributes = [p.replace(kind=p.KEYWORD_ONLY) for p in given if p not in tensors]

        @functools.wraps(function)
        def body(*args: Any, name: str | None, **attrs: Any) -> Any:
            return _named(
                function(**{p.name: arg for p, arg in zip(tensors, args, strict=True)}, **attrs), name
            )

        vars(body)["__signature__"] = signature.replace(parameters=tensors + attributes)
        op = ow.composite(any_rank=True)(body)
        # Callers see TensorFlow's order of arguments.
        vars(op)["__signature__"] = signature.replace(parameters=given)
        op.parameters.names = [p.name for p in given]
        op.samples(lambda rng: [sample(rng.normal(size=size))])
        return op

    return declare


def _named(result: Any, name: str | None) -> Any:
    if name is None:
        return result
    return (
        result.named(name)
        if isinstance(result, Tensor)
        else [y.named(f"{name}:{k}") for k, y in enumerate(result)]
    )


def _settled(value: Any, what: str) -> Any:
    """An attribute, unless it stands for a tensor of unknown shape: then the op waits until it is fed."""
    if not isinstance(value, tuple | int | float | str | ow.Size | None):
        raise ow.UnknownSizeError(f"the shape of {what} is not known until the graph is fed")
    return value


def integer(value: Any, what: str) -> int:
    """A scalar argument on which the op branches. If it is fed, the op waits for its value."""
    return operator.index(_settled(value, what))


def listed(value: Any, what: str, length: int | None = None) -> tuple[Any, ...]:
    """A list argument as a tuple. If it is a tensor of unknown length, the op waits until it is fed."""
    if not isinstance(_settled(value, what), tuple) or length not in (None, len(value)):
        raise ValueError(f"{what} must be a list{'' if length is None else f' of {length}'}, not {value!r}")
    return value


def integers(value: Any, what: str, length: int | None = None) -> list[int]:
    """`listed`, for an op that branches on the values. If they are fed, it waits for them."""
    return [integer(item, what) for item in listed(value, what, length)]


def chosen(value: Any, what: str, meanings: dict[Any, Any]) -> Any:
    """What one of an attribute's allowed values means."""
    if value not in meanings:
        raise ValueError(f"{what} must be one of {', '.join(map(repr, meanings))}, not {value!r}")
    return meanings[value]


def of_rank(x: Tensor, rank: int, what: str) -> Tensor:
    if x.shape is not None and x.ndim != rank:
        raise ValueError(f"{what} must have {rank} axes, not {x.ndim}")
    return x


def like_first(x: Tensor, *_tensors: Any, **_attrs: Any) -> ow.Spec:
    """A shape rule."""
    return x.spec
