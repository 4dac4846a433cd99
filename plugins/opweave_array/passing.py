"""Ops that pass their input on unchanged."""

import builtins
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

import opweave as ow
from opweave import Sample, Tensor


@ow.composite(any_rank=True)
def identity(x: Tensor) -> Tensor:
    """`x` itself, as a node of its own."""
    return x


@ow.composite(any_rank=True)
def stop_gradient(x: Tensor) -> Tensor:
    """`x`, as a constant to every gradient."""
    return x


stop_gradient.no_gradient()


@ow.composite(any_rank=True)
def prevent_gradient(x: Tensor, *, message: str = "") -> Tensor:
    """`x`. Asking for a gradient through it raises `ow.GradientError` with `message`."""
    return x


@prevent_gradient.gradient
def _(_dy: Tensor, y: Tensor, _x: Tensor, *, message: str) -> NoReturn:
    raise ow.GradientError(f"prevent_gradient: {message or 'no gradient may pass'}, at {y.info.source}")


stop_gradient.check_only(order=0)
prevent_gradient.check_only(order=0)


@identity.samples
@stop_gradient.samples
@prevent_gradient.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(3, 5))
    yield Sample(x, expect=x)


@ow.op(name="print", effectful=True)
def _print(x: Tensor, *, label: str, gradient: bool) -> ow.Spec:
    """`print`, with its label chosen."""
    return x.spec


_print.repeatable = _print.observes = True


@_print.host
def _(x: np.ndarray, *, label: str, gradient: bool) -> np.ndarray:
    builtins.print(f"{label}: {x.shape} {x.dtype}\n{x}" if x.ndim else f"{label}: {x}", flush=True)
    return x


@_print.gradient
def _(dy: Tensor, _y: Tensor, _x: Tensor, *, label: str, gradient: bool) -> Tensor:
    return _print(dy, f"gradient of {label}", False) if gradient else dy


@_print.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=())
    yield Sample(x, label="sample", gradient=True, expect=x)


def print(x: Any, label: str | None = None, *, gradient: bool = False) -> Any:
    """`x`, printed at each call; with `gradient`, its gradient is printed too.

    In a function that a transform traces, such as `ow.jit`, it prints even if the result is unused. A dict
    or a dataclass is printed leaf by leaf.
    """
    leaves, tree = ow.tree_flatten(x)
    if not (tree.is_leaf or x is None or isinstance(x, list | tuple)):
        names = ("/".join(map(str, path if label is None else (label, *path))) for path in tree.paths())
        return tree.fill([print(y, name, gradient=gradient) for y, name in zip(leaves, names, strict=True)])
    x = ow.as_tensor(x)
    return _print(x, x.name if label is None else str(label), gradient)
