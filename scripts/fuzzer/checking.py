"""Runs a graph in opweave and in the oracle, and compares every element with its own error bound."""

from __future__ import annotations

import operator
import pkgutil
from dataclasses import dataclass
from typing import Any

import numpy as np

import opweave as ow
from fuzzer import custom_ops
from fuzzer.bounded import Value
from fuzzer.graphs import Graph, Leaf, Ref, looked_up
from fuzzer.reference import FUNCTIONS
from fuzzer.regions import in_opweave as regions_in_opweave
from fuzzer.regions.reference import UndecidedError

_INLINED_ONE_IN = 7  # of the graphs
_TIGHT = 0.01  # of an element's size: a bound under which a wrong value is sure to show


class WrongValueError(AssertionError):
    """opweave and NumPy disagree."""


@dataclass
class Tally:
    elements: int = 0
    tight: int = 0  # those of them whose bound is tight


def check(graph: Graph, tally: Tally, device: str = "cpu") -> None:
    leaves = {number: node for number, node in enumerate(graph.nodes) if isinstance(node, Leaf)}
    if graph.on_demand and device == "cpu":
        _check_on_demand(graph, leaves, tally)
        return
    tensors = graph.replay(_in_opweave, {n: _as_tensor(n, leaf) for n, leaf in leaves.items()})
    fed = [n for n, leaf in leaves.items() if leaf.role.endswith("input")]
    variables = [n for n, leaf in leaves.items() if leaf.role == "variable"]
    updates = {looked_up(x, tensors): looked_up(new, tensors) for x, new in graph.updates.items()}
    outputs = looked_up(graph.outputs, tensors)
    function = ow.compile([tensors[n] for n in fed], outputs, updates, device=device, **graph.options)
    if outputs and len(graph.nodes) % _INLINED_ONE_IN == 0:
        function = _inlined(function, [leaves[n] for n in fed], device=device, **graph.options)
    arrays = {n: leaf.array for n, leaf in leaves.items()}
    if graph.tries_bad_indices:
        _fail_once(function, [arrays[n] for n in fed], {tensors[n]: arrays[n] for n in variables})
    for _ in range(graph.calls):
        try:
            wanted = graph.replay(FUNCTIONS.__getitem__, {n: Value(a, a.dtype) for n, a in arrays.items()})
        except UndecidedError:  # only for the feeds of a later call
            return
        checked = looked_up([*graph.outputs, *graph.updates.values()], wanted)
        try:
            results = function(*(arrays[n] for n in fed))
        except ow.NumericsError:
            if all(np.isfinite(y.error).all() and np.isfinite(y.array).all() for y in checked):
                raise
            return
        for ref, result in zip(graph.outputs, results, strict=True):
            _compare(result, looked_up(ref, wanted), repr(ref), tally)
        for n in variables:
            arrays[n] = tensors[n].numpy()
            _compare(arrays[n], looked_up(graph.updates.get(Ref(n), Ref(n)), wanted), f"variable v{n}", tally)
        if not all(np.isfinite(y.error).all() for y in checked):
            return
        arrays |= _flipped(arrays, fed)


def _inlined(function: ow.Function, fed: list[Leaf], **options: Any) -> ow.Function:
    """Call `function` on tensors. Its symbolic sizes become known, and some of its known ones symbolic."""
    inputs = [
        _as_tensor(n, Leaf("named input" if leaf.role == "input" and n % 2 else "input", leaf.array))
        for n, leaf in enumerate(fed)
    ]
    return ow.compile(inputs, function.inline(*inputs), **options)


def _check_on_demand(graph: Graph, leaves: dict[int, Leaf], tally: Tally) -> None:
    """Ask for the results one by one. The graph is built twice, and the second reuses the plans."""
    arrays = {n: leaf.array for n, leaf in leaves.items()}
    for _ in range(2):
        try:
            wanted = graph.replay(FUNCTIONS.__getitem__, {n: Value(a, a.dtype) for n, a in arrays.items()})
        except UndecidedError:
            return
        made = {
            n: (ow.Variable if leaves[n].role == "variable" else ow.constant)(a) for n, a in arrays.items()
        }
        tensors = graph.replay(_in_opweave, made)
        for ref in graph.outputs:
            _compare(np.asarray(looked_up(ref, tensors)), looked_up(ref, wanted), repr(ref), tally)
        if not all(np.isfinite(y.error).all() for y in looked_up(graph.outputs, wanted)):
            return
        arrays |= _flipped(arrays, [n for n, leaf in leaves.items() if leaf.role.endswith("input")])


def _flipped(arrays: dict[int, np.ndarray], fed: list[int]) -> dict[int, np.ndarray]:
    return {n: np.flip(arrays[n]).copy() for n in fed if arrays[n].dtype.kind in "fc"}


def _fail_once(
    function: ow.Function, feeds: list[np.ndarray], variables: dict[ow.Variable, np.ndarray]
) -> None:
    """Feed integers that are out of range for any axis. Where they are no indices, the call goes through."""
    try:
        function(*(feed + (1 << 30) if feed.dtype in (np.int32, np.int64) else feed for feed in feeds))
    except (IndexError, ow.ShapeError, ow.NumericsError):
        for variable, array in variables.items():
            if variable.numpy().tobytes() != array.tobytes():
                raise WrongValueError("a call that failed has changed a variable") from None
    for variable, array in variables.items():
        variable.assign(array)


def _in_opweave(name: str) -> Any:
    if name.startswith("custom."):
        return getattr(custom_ops, name.removeprefix("custom."))
    if name.startswith("families."):  # a family's own function of several ops
        return pkgutil.resolve_name(f"fuzzer.{name}")
    if name.startswith("region."):
        return getattr(regions_in_opweave, name.removeprefix("region."))
    return operator.getitem if name == "getitem" else operator.attrgetter(name)(ow)


def _as_tensor(number: int, leaf: Leaf) -> ow.Tensor:
    array = leaf.array
    match leaf.role:
        case "variable":
            return ow.Variable(array)
        case "constant":
            return ow.constant(array)
        case "named input":
            return ow.input(f"v{number}", [f"v{number}_{axis}" for axis in range(array.ndim)], array.dtype)
    return ow.input(f"v{number}", array.shape, array.dtype)


def _compare(found: np.ndarray, wanted: Value, name: str, tally: Tally) -> None:
    found = np.asarray(found)
    if (found.shape, found.dtype) != (wanted.shape, wanted.dtype):
        raise WrongValueError(f"{name} is {found.dtype} {found.shape}, not {wanted.dtype} {wanted.shape}")
    if wanted.inexact:
        right = (abs(found - wanted.array) <= wanted.error) | (np.isnan(found) & np.isnan(wanted.array))
        tight = wanted.error <= np.maximum(_TIGHT * wanted.magnitude, 1e-30)
    else:
        right = found.view(f"u{found.itemsize}") == wanted.array.view(f"u{found.itemsize}")
        tight = wanted.error == 0
    tally.elements += found.size
    tally.tight += int(tight.sum())
    wrong = ~(right | np.isinf(wanted.error))
    if wrong.any():
        at = tuple(np.argwhere(wrong)[0].tolist())
        raise WrongValueError(
            f"{name}{list(at)} is {found[at]}, not {wanted.array[at]} ± {wanted.error[at]:.2g} "
            f"({wrong.sum()} of {wrong.size} elements are wrong)"
        )
