"""Runs a graph in opweave and in the oracle, and compares every element with its own error bound."""

from __future__ import annotations

import contextlib
import operator
import pkgutil
from dataclasses import dataclass
from typing import Any

import numpy as np

import opweave as ow
from fuzzer import custom_ops, resizing
from fuzzer.bounded import Value, kind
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
    compiled = _Compiled(graph, {n: _as_tensor(n, leaf) for n, leaf in leaves.items()}, device)
    if graph.outputs and len(graph.nodes) % _INLINED_ONE_IN == 0:
        fed = [leaves[n] for n in compiled.fed]
        compiled.function = _inlined(compiled.function, fed, device=device, **graph.options)
    arrays = {n: leaf.array for n, leaf in leaves.items()}
    if graph.tries_bad_indices:
        feeds = [arrays[n] for n in compiled.fed]
        _fail_once(compiled.function, feeds, {w: arrays[n] for n, w in compiled.variables.items()})
    for _ in range(graph.calls):
        try:
            wanted = _by_oracle(graph, arrays)
        except UndecidedError:  # only for the feeds of a later call
            return
        if not compiled.call(arrays, wanted, tally):
            return
        arrays |= _flipped(arrays, compiled.fed)


def _by_oracle(graph: Graph, arrays: dict[int, np.ndarray]) -> list[Any]:
    return graph.replay(FUNCTIONS.__getitem__, {n: Value(a, a.dtype) for n, a in arrays.items()})


class _Compiled:
    def __init__(self, graph: Graph, leaves: dict[int, ow.Tensor], device: str = "cpu") -> None:
        self.graph, tensors = graph, graph.replay(_in_opweave, leaves)
        self.fed = [n for n, tensor in leaves.items() if tensor.op.kind == "input"]
        self.variables = {n: tensor for n, tensor in leaves.items() if isinstance(tensor, ow.Variable)}
        updates = {looked_up(x, tensors): looked_up(new, tensors) for x, new in graph.updates.items()}
        inputs, outputs = [leaves[n] for n in self.fed], looked_up(graph.outputs, tensors)
        self.function = ow.compile(inputs, outputs, updates, device=device, **graph.options)

    def call(self, arrays: dict[int, np.ndarray], wanted: list[Any], tally: Tally) -> bool:
        """Compare one call, and put the variables' new values into `arrays`. Say whether all is finite."""
        graph = self.graph
        checked = looked_up([*graph.outputs, *graph.updates.values()], wanted)
        try:
            results = self.function(*(arrays[n] for n in self.fed))
        except ow.NumericsError:
            if all(np.isfinite(y.error).all() and np.isfinite(y.array).all() for y in checked):
                raise
            return False
        for ref, result in zip(graph.outputs, results, strict=True):
            _compare(result, looked_up(ref, wanted), repr(ref), tally)
        for n, variable in self.variables.items():
            arrays[n] = variable.numpy()
            _compare(arrays[n], looked_up(graph.updates.get(Ref(n), Ref(n)), wanted), f"variable v{n}", tally)
        return all(np.isfinite(y.error).all() for y in checked)


def check_sizes(graph: Graph, tally: Tally) -> None:
    """Call one function at several sizes. Those are left out that the graph's other numbers do not fit."""
    trials = resizing.sizes_to_try(graph, np.random.default_rng(graph.resizes))
    if not trials:
        return
    names = {size: ow.input("size", (f"n{size}",)).shape[0] for size in trials[0]}
    drawn = {number: node for number, node in enumerate(graph.nodes) if isinstance(node, Leaf)}

    def compiled_for(sizes: resizing.Sizes) -> _Compiled:
        other = resizing.with_sizes(graph, sizes)
        leaves = {
            n: ow.input(f"v{n}", resizing.resized_number(leaf.array.shape, sizes), leaf.array.dtype)
            if resizing.varies(leaf, sizes)
            else _as_tensor(n, leaf)
            for n, leaf in drawn.items()
        }
        return _Compiled(other, leaves)

    try:
        compiled = compiled_for(names)
    except (ValueError, TypeError, IndexError):  # a step has built on the value of a size
        return
    for sizes in trials:
        arrays = {n: resizing.resized_array(leaf, sizes) for n, leaf in drawn.items()}
        try:
            wanted = _by_oracle(resizing.with_sizes(graph, sizes), arrays)
        except Exception:
            continue
        for n, variable in compiled.variables.items():
            variable.assign(arrays[n])
        try:
            compiled.call(dict(arrays), wanted, tally)
        except WrongValueError as error:
            raise WrongValueError(f"at the sizes {sizes}, {error}") from None
        except (ValueError, TypeError, IndexError) as error:
            # The oracle is lenient with shapes and indices. A graph that is built for these sizes is not.
            with contextlib.suppress(ValueError, TypeError, IndexError):
                compiled_for(sizes).call(arrays, wanted, tally)
                if "no input of this function has the size" not in str(error):
                    raise WrongValueError(f"at the sizes {sizes}, only symbolic ones fail: {error}") from None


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
            wanted = _by_oracle(graph, arrays)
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
    return {n: np.flip(arrays[n]).copy() for n in fed if kind(arrays[n].dtype) in "fc"}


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
