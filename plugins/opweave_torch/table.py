"""Which function converts which of PyTorch's operators.

    @operator("aten.add", "aten.sub.Tensor")  # all overloads of an operator, or one, which then wins
    def _(x, other, *, alpha=1): ...

A converter has its operator's schema, with the same keyword-only names. Other arguments come by position, and
the defaults are filled in. Tensors arrive as opweave tensors in PyTorch's logical shape, dtypes as NumPy's,
and sizes as ints or `ow.Size`s. It returns a tensor or a sequence of them. The interpreter casts each to the
dtype that PyTorch gives, and checks its shape. A result that nothing reads may be None. For an operator
without results, such as an assertion, it returns None or `ow.required(True, condition, message)`.

An operator that is not in the table, or whose converter raises `UnsupportedError`, is decomposed by PyTorch.
If that does not lead to operators of the table, PyTorch runs it. A converter that needs the value of a size
may just ask, as in `if n > 1`: it then runs again when the sizes are known.

`torch.compile` takes its gradients from PyTorch, so operators such as `aten.convolution_backward` arrive too:
see `pullback`. `ow.from_torch` differentiates what the converters build.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

import opweave as ow
from opweave import Tensor

Converter = TypeVar("Converter", bound=Callable[..., Any])

OPERATORS: dict[str, Callable[..., Any]] = {}


@dataclass(frozen=True)
class Call:
    """The call that is being converted."""

    node: Any  # of the FX graph. Each `meta["val"]` is a fake tensor, with the strides that eager mode gives.
    expected: Any
    new_key: Callable[[], Tensor]
    interpreter: Any  # for operators that hold graphs
    values: Any  # of the nodes before this one


current_call: ContextVar[Call] = ContextVar("the call of an operator")


def operator(*names: str) -> Callable[[Converter], Converter]:
    """Declare the function that builds PyTorch's operators of these names from opweave's ops."""
    if not names or not all(isinstance(name, str) and name.count(".") in (1, 2) for name in names):
        raise TypeError(
            'ow.torch.operator takes names with a namespace, as in @ow.torch.operator("aten.add")'
        )

    def declare(function: Converter) -> Converter:
        for name in names:
            if (owner := _package(OPERATORS.get(name, function))) != _package(function):
                raise ow.PluginError(f"PyTorch's operator {name} already has a converter, from {owner}")
            OPERATORS[name] = function
        return function

    return declare


def _package(function: Callable[..., Any]) -> str:
    return (getattr(function, "__module__", None) or "").partition(".")[0]


def converter_for(overload: str) -> Callable[..., Any] | None:
    """Return the converter of an overload, such as "aten.add.Tensor"."""
    return OPERATORS.get(overload) or OPERATORS.get(overload.rpartition(".")[0])


def expected() -> Any:
    """Return the `ow.Spec` of the call's result, or a list of them with None for what is no tensor."""
    return current_call.get().expected


def current_node() -> Any:
    """Return the FX node that is being converted. Its `target` is the overload."""
    return current_call.get().node


def random_key() -> Tensor:
    """Return a key for `ow.random`, which differs for each request and at each run of the program."""
    return current_call.get().new_key()


def pullback(function: Callable[..., Any], primals: Sequence[Tensor], upstream: Any) -> list[Tensor]:
    """Return opweave's gradients of `function(*primals)` for each primal, to convert a backward operator.

    The nodes that `function` builds are merged with their equals in the forward pass, and so cost nothing.
    """
    with ow.gradient_of(None):
        distinct = [x.named("primal") for x in primals]  # one may be another, or be computed from it
        return list(ow.gradients(function(*distinct), distinct, upstream))
