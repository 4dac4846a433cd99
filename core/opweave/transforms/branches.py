"""`cond` and `switch`, which run only the branch that is taken, and `checkpoint`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opweave.control.branches import CHECKPOINT, COND, SWITCH, Switch
from opweave.dtypes import is_bool, is_complex, is_integer
from opweave.errors import ShapeError
from opweave.graph.effects import Collecting, keep, token_for
from opweave.graph.leaves import as_tensor, as_tensors, constant
from opweave.graph.tensor import Tensor
from opweave.graph.weak import Weak, is_number, strong
from opweave.kinds.regions import step_parameter
from opweave.transforms.bodies import (
    failure,
    in_order_of,
    leaf_names,
    on_arrays,
    region_of,
    require_alike,
    tensors_in,
    tracing_body,
    varying_settings,
    weak_like,
    without_updates,
)
from opweave.transforms.tracing import as_result, changed, is_array


def as_condition(name: str, what: str, value: Any) -> Tensor:
    tensor = _scalar(name, what, value)
    if is_complex(tensor.dtype):
        raise failure(TypeError, name, f"{what} must be a bool, not {tensor.dtype}")
    return tensor if is_bool(tensor.dtype) else strong(tensor != 0)


def _scalar(name: str, what: str, value: Any) -> Tensor:
    tensors, tree = tensors_in(name, what, value)
    if not tree.is_leaf:
        raise failure(TypeError, name, f"{what} must be a scalar, not {value!r:.200}")
    if tensors[0].shape not in ((), None):
        cause = (
            f"{what} must be a scalar, but has the shape {tensors[0].shape}: see ow.any, ow.where and ow.vmap"
        )
        raise failure(ShapeError, name, cause)
    return strong(tensors[0])


def with_tensors(value: Any) -> Any:
    """Return `value` with tensors for its arrays, so that tensors can index them."""
    return changed(lambda leaf: as_result(leaf) if is_array(leaf) else leaf, value)


def _branched(
    op: Switch, index: Tensor, functions: Sequence[Callable[[], Any]], titles: Sequence[str]
) -> Any:
    step, rows = step_parameter(), []
    with tracing_body(op.name):
        (one, *others), effects = zip(*map(_traced, functions), strict=True)
        first, tree = tensors_in(op.name, "result", one, varying_settings(one, others))
        rows = [first, *(in_order_of(op.name, "result", tree, other, titles[0]) for other in others)]
        columns = [_in_one_dtype(column) for column in zip(*rows, strict=True)]
    leaves = leaf_names("result", tree)
    for leaf, (one, *others) in zip(leaves, columns, strict=True):
        for other, title in zip(others, titles[1:], strict=True):
            require_alike(op.name, one, other, f"{leaf} is {{}} in {titles[0]} and {{}} in {title}")
    if any(effects):
        columns, leaves = [*columns, list(map(token_for, effects))], [*leaves, "the effects"]
    if not columns:
        return tree.fill([])
    regions = [region_of(op.name, step, (), row, draws=False) for row in zip(*columns, strict=True)]
    ys = op.of(index, [without_updates(op.name, region) for region in regions], leaves=leaves)
    keep(ys[-1:] if any(effects) else ())
    return tree.fill(weak_like(y, column[0]) for y, column in zip(ys, columns, strict=True))


def _traced(function: Callable[[], Any]) -> tuple[Any, list[Tensor]]:
    with Collecting() as effects:
        return function(), effects


def _in_one_dtype(column: Sequence[Tensor]) -> list[Tensor]:
    """Numbers take the dtype of the other branches' tensors."""
    if all(map(is_number, column)):
        dtype = np.result_type(*(y.dtype for y in column))
        return [Weak(as_tensor(y, dtype)) for y in column]
    return as_tensors(column, weak_integers=True)


@on_arrays
def cond(predicate: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], *operands: Any) -> Any:
    """Return `if_true(*operands)` if the scalar `predicate` holds, and else `if_false(*operands)`.

    Only that branch runs. Both must give the same nesting, shapes and dtypes.
    """
    index, given = as_condition("cond", "the predicate", predicate), list(map(with_tensors, operands))
    functions = [functools.partial(_callable("cond", f), *given) for f in (if_true, if_false)]
    return _branched(COND, strong(~index), functions, ("if_true", "if_false"))


@on_arrays
def switch(index: Any, branches: Sequence[Callable[..., Any]], *operands: Any) -> Any:
    """Return `branches[index](*operands)`. An index out of range takes the first or the last branch."""
    chosen, given = _scalar("switch", "the index", index), list(map(with_tensors, operands))
    if not is_integer(chosen.dtype):
        raise failure(TypeError, "switch", f"the index must be an integer, not {chosen.dtype}")
    functions = [functools.partial(_callable("switch", f), *given) for f in branches]
    if not functions:
        raise failure(ValueError, "switch", "it needs at least one branch")
    return _branched(SWITCH, chosen, functions, [f"branch {n}" for n in range(len(functions))])


def _callable(name: str, function: Any) -> Callable[..., Any]:
    if not callable(function):
        raise failure(TypeError, name, f"a branch must be a function, not {function!r:.200}")
    return function


def checkpoint(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function`, whose gradient keeps only its arguments, and computes all else again."""

    @functools.wraps(function)
    @on_arrays
    def call(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = tuple(map(with_tensors, args)), {k: with_tensors(v) for k, v in kwargs.items()}
        return _branched(CHECKPOINT, constant(0), [lambda: function(*args, **kwargs)], ["the function"])

    return call
