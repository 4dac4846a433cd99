"""Traces a Python function as the body of a region."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ParamSpec

from opweave.errors import ShapeError
from opweave.execution.function import evaluate
from opweave.graph.effects import Collecting, handed_on
from opweave.graph.leaves import INPUT
from opweave.graph.source_info import here
from opweave.graph.state import implies_update
from opweave.graph.tensor import Tensor, walk
from opweave.graph.variable import VARIABLE
from opweave.graph.weak import Weak, in_region, is_number, strong
from opweave.kinds.regions import PARAMETER, Region
from opweave.transforms.tracing import Results, as_result, builds_graph, tracing
from opweave.trees import Path, Tree, flatten, is_same

P = ParamSpec("P")
MAX_NESTING = 32

_depth = ContextVar("depth of regions", default=0)


@contextmanager
def tracing_body(name: str) -> Iterator[list[Tensor]]:
    if _depth.get() >= MAX_NESTING:
        raise failure(ValueError, name, f"loops, branches and vmaps may be nested at most {MAX_NESTING} deep")
    depth, inside = _depth.set(_depth.get() + 1), in_region.set(True)
    try:
        with tracing() as effects:
            yield effects
    finally:
        _depth.reset(depth)
        in_region.reset(inside)


def failure(kind: type[Exception], name: str, cause: str) -> Exception:
    return kind(f"{name}: {cause}, at {here().source}")


def region_of(
    name: str, step: Tensor, parameters: Sequence[Tensor], outputs: Sequence[Tensor], *, draws: bool = True
) -> Region:
    return Region(step, tuple(parameters), (), tuple(map(strong, outputs)), step if draws else None).closed()


def without_updates(name: str, region: Region) -> Region:
    for node in filter(implies_update, region.nodes()):
        raise failure(
            ValueError,
            name,
            f"its body updates {node.variable.name}, as a layer with moving statistics does in training: "  # type: ignore[attr-defined]
            "keep such state in a carry or a result",
        )
    return region


def tensors_in(name: str, what: str, value: Any, data: Collection[Path] = ()) -> tuple[list[Tensor], Tree]:
    leaves, tree = flatten(value, data)
    tensors = []
    for leaf, path in zip(leaves, leaf_names(what, tree), strict=True):
        try:
            tensors.append(as_result(leaf))
        except (TypeError, ValueError) as error:
            raise failure(
                TypeError, name, f"{path} must be a tensor, an array or a number: {error}"
            ) from None
    return tensors, tree


def leaf_names(what: str, tree: Tree) -> list[str]:
    return [_leaf_name(what, path) for path in tree.paths()]


def _leaf_name(what: str, path: Path) -> str:
    return what + "".join(f"[{key!r}]" for key in path)


def varying_settings(first: Any, others: Sequence[Any]) -> set[Path]:
    """Return the paths of the flags and counts in dataclasses that are not the same in all these trees."""
    settings = {path: value for path, value in flatten(first)[1].static().items() if isinstance(value, int)}
    theirs = [flatten(other)[1].static() for other in others] if settings else []
    return {path for path, value in settings.items() for own in theirs if not is_same(value, own.get(path))}


def in_order_of(name: str, what: str, tree: Tree, value: Any, other: str) -> list[Tensor]:
    """Return the tensors of `value`, which must be nested like `tree`, in the order of its leaves."""
    tensors, own = tensors_in(name, what, value, set(tree.paths()))
    found, wanted = dict(zip(leaf_names(what, own), tensors, strict=True)), leaf_names(what, tree)
    if value is None and wanted:
        raise failure(TypeError, name, f"a function returns None in place of the {what}")
    if found.keys() != set(wanted):
        has, needs = (", ".join(list(names)[:8]) or "nothing" for names in (found, wanted))
        raise failure(TypeError, name, f"it gives {has}, but {other} has {needs}")
    settings, expected = own.static(), tree.static()
    for path in settings | expected:
        if not is_same(settings.get(path), expected.get(path)):
            cause = f"the static {_leaf_name(what, path)} is {settings.get(path)!r:.80}"
            raise failure(TypeError, name, f"{cause}, but {expected.get(path)!r:.80} in {other}")
    return [found[leaf] for leaf in wanted]


def require_alike(name: str, a: Tensor, b: Tensor, pattern: str) -> None:
    """Raise unless two tensors may have the same spec. `pattern` has a place for each."""
    differ = None not in (a.shape, b.shape) and (
        a.ndim != b.ndim
        or any(isinstance(m - n, int) and m != n for m, n in zip(a.shape, b.shape, strict=True))
    )
    if differ or a.dtype != b.dtype:
        before, between, after = pattern.rsplit("{}", 2)
        cause = f"{before}{a.shape} {a.dtype}{between}{b.shape} {b.dtype}{after}"
        raise failure(ShapeError if differ else TypeError, name, cause)


def weak_like(tensor: Tensor, model: Any) -> Tensor:
    return Weak(tensor) if is_number(model) else tensor


def on_arrays(build: Callable[P, Any]) -> Callable[P, Any]:
    """Have a function that builds tensors give arrays, if it is given no tensor and reads none."""

    @functools.wraps(build)
    def call(*args: P.args, **kwargs: P.kwargs) -> Any:
        with Collecting() as effects:
            symbolic, found = builds_graph(flatten((args, kwargs))[0]), build(*args, **kwargs)
        if symbolic:
            return handed_on(found, effects)
        results = Results(found, effects)
        read = walk(flatten(results.tensors)[0])
        if any(t.op in (INPUT, PARAMETER, VARIABLE) and "fixed" not in t.attrs for t in read):
            return handed_on(found, effects)
        return results.restored(evaluate(results.tensors))

    return call
