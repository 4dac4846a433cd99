"""A gradient of the author's choice for a function of tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from opweave.autodiff.forward import IGNORES
from opweave.dtypes import is_inexact
from opweave.errors import GradientError
from opweave.graph.leaves import CONSTANT, as_tensor, as_tensors, is_python, widest
from opweave.graph.tensor import Tensor, walk
from opweave.graph.values import differentiating
from opweave.graph.weak import is_number, strong, weakened
from opweave.kinds.composite import Composite
from opweave.registry import core_ops
from opweave.trees import Tree, flatten

CLOSES_OVER = "closes_over"  # an attribute of an op whose rules read the tensors around its one node


def custom_gradient(function: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate `function(*tensors)`, which returns `(result, rule)`, so that it returns the result alone.

    `rule(upstream)` gives one gradient per argument, or None; with several results it gets one upstream for
    each. Keyword arguments are passed on and get no gradient. Higher derivatives differentiate the rule.

    Forward mode transposes the rule, unless the function returns a third value: `tangent(*tangents)`, which
    takes one for each argument and gives the result's.
    """

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        leaves, tree = flatten(args)
        numbers = all(map(is_python, leaves))
        xs = [core_ops.identity(x) for x in (map(widest, leaves) if numbers else as_tensors(leaves))]
        with differentiating(xs):
            found = function(*tree.fill(map(weakened, xs) if numbers else xs), **kwargs)
        if not (isinstance(found, tuple) and len(found) in (2, 3) and all(map(callable, found[1:]))):
            raise TypeError(f"{function.__name__} must return its result and its gradient rule")
        ys, result_tree = flatten(found[0])
        weak = [numbers and is_number(y) for y in ys]
        ys = [widest(y) if is_weak else strong(as_tensor(y)) for y, is_weak in zip(ys, weak, strict=True)]
        captured = [_refusing(function.__name__)(tensor) for tensor in _captured(ys, xs)]
        op = _with_rule(function.__name__, found[1], tree)
        if len(found) == 3:
            op.tangent(_tangent_rule(function.__name__, found[2], tree, result_tree))
        results = op(xs, ys, captured)
        return result_tree.fill(
            weakened(y) if is_weak else y for y, is_weak in zip(results, weak, strict=True)
        )

    return call


def _with_rule(name: str, rule: Callable[..., Any], arguments: Tree) -> Composite:
    def choose(xs: list[Tensor], ys: list[Tensor], captured: list[Tensor]) -> list[Tensor]:
        return ys

    op = Composite(choose, name=name, any_rank=True)
    vars(op)[CLOSES_OVER] = True

    @op.gradient
    def _(dys: tuple[Tensor, ...], _y: Any, xs: list[Tensor], _ys: Any, captured: list[Tensor]) -> Any:
        return _per_leaf(name, rule(*dys), arguments), None, [0] * len(captured)

    return op


def _tangent_rule(name: str, rule: Callable[..., Any], arguments: Tree, result: Tree) -> Callable[..., Any]:
    def tangent(tangents: Any, _y: Any, _xs: Any, _ys: Any, _captured: Any) -> list[Any]:
        found = result.leaves_of(rule(*arguments.fill(tangents[0])))
        if found is None or any(isinstance(one, list | tuple | dict) for one in found):
            raise TypeError(f"the tangent rule of {name} must give values nested like its result")
        return found

    vars(tangent)[IGNORES] = (1,)
    return tangent


def _per_leaf(name: str, found: Any, arguments: Tree) -> list[Any]:
    """A rule's result, which for a single argument may be that argument's gradient alone."""
    for candidate in [(found,), found] if isinstance(found, list | tuple) else [(found,)]:
        gradients = arguments.leaves_of(candidate)
        if gradients is not None and not any(isinstance(one, list | tuple | dict) for one in gradients):
            return gradients
    raise TypeError(
        f"the rule of {name} must give {len(arguments.children)} gradient(s), each nested like its argument"
    )


def _captured(ys: list[Tensor], xs: list[Tensor]) -> list[Tensor]:
    """The float tensors that the results read, other than through the arguments."""
    given, first = set(xs), min((x.serial for x in xs), default=0)

    def outside(tensor: Tensor) -> bool:
        return tensor.serial < first or not (tensor.inputs or tensor.op is CONSTANT)

    reached = walk(ys, lambda tensor: () if tensor in given or outside(tensor) else tensor.inputs)
    return [t for t in reached if t not in given and outside(t) and is_inexact(t.dtype)]


def _refusing(name: str) -> Composite:
    """An identity that a gradient must not reach: the rule knows nothing of captured tensors."""

    def captured(x: Tensor) -> Tensor:
        return x

    op = Composite(captured, any_rank=True)

    @op.gradient
    def _(_dy: Tensor, _y: Tensor, x: Tensor) -> None:
        raise GradientError(
            f"{name} reads {x.name}, for which its rule gives no gradient: pass it as an argument"
        )

    return op
