"""Which function converts which ONNX op."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import opweave as ow

Function = TypeVar("Function", bound=Callable[..., Any])


class Converter(NamedTuple):
    function: Callable[..., Any]
    reads: tuple[int | str, ...]
    any_rank: bool

    @property
    def package(self) -> str:
        return (getattr(self.function, "__module__", None) or "").partition(".")[0]


CONVERTERS: dict[tuple[str, str], Converter] = {}


def plain_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def converter(
    *names: str, domain: str = "", reads: Sequence[int | str] = (), any_rank: bool = False
) -> Callable[[Function], Function]:
    """Declare `function(node)`, which gives the tensor or tensors that stand for an ONNX node of these names.

    `reads` lists the inputs whose values it takes with `node.value` or `node.sizes`. If one of those, or a
    size that it needs, is unknown at loading, it runs again when the model is fed. With `any_rank=True` it
    copes with inputs whose shape is None.
    """
    if not names or not all(isinstance(name, str) for name in names):
        raise TypeError('ow.onnx.converter takes the names of ops, as in @ow.onnx.converter("Mish")')

    def declare(function: Function) -> Function:
        new = Converter(function, tuple(reads), any_rank)
        for name in names:
            key = plain_domain(domain), name
            if (owner := CONVERTERS.get(key, new).package) != new.package:
                raise ow.PluginError(f"the ONNX op {name} already has a converter, from {owner}")
            CONVERTERS[key] = new
        return function

    return declare
