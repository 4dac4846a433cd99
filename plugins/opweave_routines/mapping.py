"""A function of slices or elements applied to all of them, by `vmap`."""

import functools
import math
import re
from collections.abc import Callable
from typing import Any

import opweave as ow
from opweave import Tensor
from opweave_routines.operands import operand

_CORE = r"\((?:\w+(?:,\w+)*)?\)"
_SIGNATURE = re.compile(rf"{_CORE}(?:,{_CORE})*->{_CORE}(?:,{_CORE})*")


def _mapped(function: Callable[..., Any], tensors: list[Tensor], ranks: list[int]) -> Any:
    """`function` of the last `ranks` axes of the tensors, mapped over the others, which broadcast."""
    splits = [x.ndim - rank for x, rank in zip(tensors, ranks, strict=True)]
    leading = ow.broadcast_shapes(*(x.shape[:split] for x, split in zip(tensors, splits, strict=True)))
    if not leading:
        return function(*tensors)
    flat = [
        ow.reshape(ow.broadcast_to(x, leading + x.shape[split:]), (math.prod(leading), *x.shape[split:]))
        if split
        else x
        for x, split in zip(tensors, splits, strict=True)
    ]

    def as_tensors(*args: Tensor) -> Any:
        found = function(*args)
        return tuple(map(operand, found)) if isinstance(found, tuple) else operand(found)

    found = ow.vmap(as_tensors, tuple(0 if split else None for split in splits))(*flat)
    shaped = [ow.reshape(y, leading + y.shape[1:]) for y in (found if isinstance(found, tuple) else [found])]
    return tuple(shaped) if isinstance(found, tuple) else shaped[0]


def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **kwargs: Any) -> Tensor:
    """`func1d` of each vector along `axis`, whose place the axes of its result take. It is traced once."""
    arr = operand(arr)
    axis = ow.normalize_axis(axis, arr.ndim)
    found = _mapped(lambda row: operand(func1d(row, *args, **kwargs)), [ow.moveaxis(arr, axis, -1)], [1])
    new = range(arr.ndim - 1, found.ndim)
    return ow.transpose(found, (*range(axis), *new, *range(axis, arr.ndim - 1)))


def apply_over_axes(func: Callable[[Tensor, int], Any], a: Any, axes: Any) -> Tensor:
    """`func(a, axis)` for one axis after the other, each of which stays with size 1."""
    a = operand(a)
    for axis in ow.normalize_axes(axes, a.ndim):
        found = operand(func(a, axis))
        if a.ndim - found.ndim not in (0, 1):
            raise ow.ShapeError(f"apply_over_axes: func made the shape {found.shape} of {a.shape}")
        a = found if found.ndim == a.ndim else ow.expand_dims(found, axis)
    return a


def _core_axes(signature: str) -> list[list[str]]:
    """The names of the axes that the function takes of each argument."""
    signature = "".join(signature.split())
    if not _SIGNATURE.fullmatch(signature):
        raise ValueError(f"vectorize: a signature looks like '(m,n),(n)->(m)', not {signature!r}")
    return [re.findall(r"\w+", core) for core in re.findall(_CORE, signature.partition("->")[0])]


def _check_core_axes(tensors: list[Tensor], cores: list[list[str]]) -> None:
    if len(cores) != len(tensors):
        raise TypeError(f"vectorize: the signature has {len(cores)} arguments, but the call {len(tensors)}")
    sizes: dict[str, Any] = {}
    for x, names in zip(tensors, cores, strict=True):
        if x.ndim < len(names):
            raise ow.ShapeError(f"vectorize: the shape {x.shape} lacks the axes ({', '.join(names)})")
        for name, size in zip(names, x.shape[x.ndim - len(names) :], strict=True):
            ow.same_size(sizes.setdefault(name, size), size, f"vectorize: {name} is both {{}} and {{}}")


def vectorize(
    pyfunc: Any = None,
    otypes: Any = None,
    doc: str | None = None,
    excluded: Any = None,
    cache: bool = False,
    signature: str | None = None,
) -> Any:
    """A function of scalars, or of the axes in `signature`, as one that broadcasts over all other axes.

    It is traced once on tensors, so it chooses with `ow.where` or `ow.cond`. For a function that branches
    with `if` and calls `math`, use `ow.elementwise`. `excluded` lists arguments to pass as they are.
    """
    if pyfunc is None:
        return lambda function: vectorize(function, otypes, doc, excluded, cache, signature)
    declared = None if signature is None else _core_axes(signature)

    @functools.wraps(pyfunc)
    def vectorized(*args: Any, **kwargs: Any) -> Any:
        given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        keys = [key for key in given if key not in (excluded or ())]
        tensors, cores = [operand(given[key]) for key in keys], declared or [[]] * len(keys)
        _check_core_axes(tensors, cores)

        def call(*examples: Tensor) -> Any:
            values = given | dict(zip(keys, examples, strict=True))
            return pyfunc(*(values[n] for n in range(len(args))), **{name: values[name] for name in kwargs})

        found = _mapped(call, tensors, [*map(len, cores)])
        if otypes is None:
            return found
        results = found if isinstance(found, tuple) else (found,)
        cast = tuple(ow.astype(y, dtype) for y, dtype in zip(results, otypes, strict=True))
        return cast if isinstance(found, tuple) else cast[0]

    vectorized.__doc__ = doc or pyfunc.__doc__
    return vectorized
