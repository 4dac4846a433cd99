"""`ow.vmap`: a function for one example as a function for a batch."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from opweave.control.derived import slice_spec
from opweave.control.maps import MAP
from opweave.errors import ShapeError
from opweave.graph.effects import keep, token_for
from opweave.graph.spec import normalize_axis
from opweave.graph.tensor import Tensor
from opweave.graph.weak import strong
from opweave.kinds.arguments import as_attribute
from opweave.kinds.regions import parameter, step_parameter
from opweave.registry import core_ops
from opweave.transforms.bodies import (
    failure,
    leaf_names,
    on_arrays,
    region_of,
    tensors_in,
    tracing_body,
    weak_like,
    without_updates,
)
from opweave.transforms.branches import with_tensors
from opweave.transforms.tracing import as_result, changed
from opweave.trees import Tree, flatten


def vmap(
    function: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0, *, axis_size: Any = None
) -> Callable[..., Any]:
    """Return `function` applied to each slice of its arguments along an axis, with the results stacked.

    `in_axes` is one axis or None for all the arguments, or is nested like their first levels. None shares an
    argument among the examples. `out_axes` says where the examples go in the results. Keyword arguments are
    mapped along axis 0, and `axis_size` gives the number of examples if nothing is mapped.
    """
    if not callable(function):
        raise TypeError(f"vmap takes a function, not {function!r}")

    @functools.wraps(function)
    @on_arrays
    def call(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = tuple(map(with_tensors, args)), {k: with_tensors(v) for k, v in kwargs.items()}
        leaves, tree = flatten((args, kwargs))
        positional, named = tree.children
        axes = [*_axes("in_axes", in_axes, positional), *_axes("in_axes", 0, named)]
        names = [*leaf_names("args", positional), *leaf_names("kwargs", named)]
        mapped = {n: _leading(names[n], leaves[n], axis) for n, axis in enumerate(axes) if axis is not None}
        size = _size({names[n]: x for n, x in mapped.items()}, axis_size)
        step = step_parameter()
        parameters = {n: parameter(slice_spec(x)) for n, x in mapped.items()}
        slices = (weak_like(parameters[n], mapped[n]) if n in mapped else x for n, x in enumerate(leaves))
        given = [changed(lambda _: next(slices), arg) for arg in (*args, *kwargs.values())]
        keywords = dict(zip(kwargs, given[len(args) :], strict=True))
        with tracing_body("vmap") as effects:
            ys, nesting = tensors_in("vmap", "result", function(*given[: len(args)], **keywords))
        places = _axes("out_axes", out_axes, nesting)
        whole = region_of("vmap", step, list(parameters.values()), ys)
        varying = whole.varying() if None in places else ()
        for y, place, leaf in zip(ys, places, leaf_names("result", nesting), strict=True):
            if place is None and strong(y) in varying:
                raise failure(
                    ValueError, "vmap", f"out_axes is None for {leaf}, which differs between examples"
                )
        stacked = [y for y, place in zip(ys, places, strict=True) if place is not None]
        stacked += [token_for(effects)] if effects else []
        body = without_updates("vmap", region_of("vmap", step, whole.parameters, stacked).hoisted())
        results = MAP.of(body, size, list(map(strong, mapped.values()))) if stacked else ()
        keep(results[-1:] if effects else ())
        found = iter(results)
        return nesting.fill(
            y if place is None else weak_like(_moved(next(found), place), y)
            for y, place in zip(ys, places, strict=True)
        )

    return call


def for_each_row(function: Callable[..., Sequence[Tensor]], rows: Sequence[Tensor]) -> Sequence[Tensor]:
    """Map a function of tensors over their first axis. All rows see the same random draws."""
    step = step_parameter()
    parameters = [parameter(slice_spec(x)) for x in rows]
    body = region_of("jacobian", step, parameters, function(*parameters), draws=False).hoisted()
    return MAP.of(body, rows[0].shape[0], rows)


def _axes(what: str, axes: Any, tree: Tree) -> list[int | None]:
    """Return an axis or None for each leaf, from `axes`, which is nested like the first levels of `tree`."""
    if axes is None or (hasattr(axes, "__index__") and not isinstance(axes, bool)):
        return [None if axes is None else operator.index(axes)] * len(tree.paths())
    if not tree.paths() and tree.static():
        return []
    if (items := None if tree.is_leaf else tree.parts_of(axes)) is None:
        found = (
            "one tensor" if tree.container is None else f"a {tree.container.__name__} of {len(tree.children)}"
        )
        raise failure(ValueError, "vmap", f"{what} has {axes!r:.200} in the place of {found}")
    return [
        axis for item, child in zip(items, tree.children, strict=True) for axis in _axes(what, item, child)
    ]


def _leading(name: str, leaf: Any, axis: int) -> Tensor:
    try:
        x = as_result(leaf)
        axis = normalize_axis(axis, x.ndim)
    except (TypeError, ValueError) as error:
        cause = f"cannot map {name} along axis {axis} ({error}): give it None in in_axes"
        raise failure(ShapeError if isinstance(error, ShapeError) else TypeError, "vmap", cause) from None
    return core_ops.transpose(x, (axis, *(a for a in range(x.ndim) if a != axis))) if axis else x


def _moved(y: Tensor, place: int) -> Tensor:
    if not place:
        return y
    try:
        place = normalize_axis(place, y.ndim)
    except ShapeError as error:
        raise failure(ShapeError, "vmap", f"in out_axes, {error}") from None
    return core_ops.transpose(y, (*range(1, place + 1), 0, *range(place + 1, y.ndim)))


def _size(mapped: dict[str, Tensor], axis_size: Any) -> Any:
    sizes = {name: x.shape[0] for name, x in mapped.items()}
    if axis_size is not None:
        sizes["axis_size"] = as_attribute(axis_size)
    if not sizes:
        raise failure(ValueError, "vmap", "it needs an argument to map, or an axis_size")
    known = {name: size for name, size in sizes.items() if isinstance(size, int)}
    if any(a != b for a, b in itertools.pairwise(known.values())):
        listed = ", ".join(f"{size} for {name}" for name, size in known.items())
        raise failure(ShapeError, "vmap", f"the mapped axes must have one size, not {listed}")
    return next(iter((known or sizes).values()))
