"""Every check of one sample, in an order in which none runs a kernel that an earlier one would refuse."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import opweave as ow
from opweave.checker import runs, tangents, values
from opweave.checker.batches import check_vmap
from opweave.checker.derivatives import check_derivatives
from opweave.checker.memory import Trial
from opweave.checker.rounding import Computation
from opweave.compiler.rules import without_plugins_rules
from opweave.control.loops import WHILE_LOOP
from opweave.execution.device import installed_devices, is_usable
from opweave.kinds.regions import within

Check = tuple[str, Callable[[], object]]
_ORDINALS = {1: "first", 2: "second", 3: "third"}


class Checks:
    def __init__(self, op: ow.Op, sample: ow.Sample, order: int) -> None:
        self.op, self.sample = op, sample
        order = min(order, op.checked_order)
        self.order = order if _has_gradient(op, sample) else 0
        self.has_tangents = self.order > 0 or (order > 0 and op.tangent_rule is not None)

    def __iter__(self) -> Iterator[Check]:
        """A check's name, and a function that raises if it fails."""
        yield "kernel's memory", lambda: self._trials
        yield "one thread against several", self._threads
        yield "shape rule", self._shapes
        yield "expected values", self._expected
        yield "fused against unfused", self._fusion
        # Where the rules are derived, differences fail because the formula cancels, which this check names.
        derived = self.op.kind == "elementwise" and self.op.gradient_rule is None
        single = [("float32 against float64", self._single)] * self.op.checked_in_float32
        yield from single if derived else ()
        for level in range(1, self.order + 1):
            name = f"{_ORDINALS.get(level, f'{level}th')} derivative"
            yield name, functools.partial(self._derivatives, level)
        yield from self._transforms()
        for declared in ("unknown sizes", "unknown rank"):
            yield declared, functools.partial(self._declared, declared)
        yield from () if derived else single
        for device in filter(is_usable, installed_devices()):
            yield f"CPU against {device.name.upper()}", functools.partial(self._on_device, device.name)
        if self.op.plugin is not None:
            yield "saving and loading", self._saving

    def _transforms(self) -> Iterator[Check]:
        if self.has_tangents:
            yield "jvp", self._jvp
        yield "vmap", functools.partial(check_vmap, self.op, self.sample)

    @functools.cached_property
    def _trials(self) -> list[Trial]:
        """Each with its memory checked. Building the gradients runs the op, so its own kernels come first."""
        trials: list[Trial] = []
        for order in dict.fromkeys((0, self.order)):
            graph = self._graph if order else runs.build(self.op, self.sample, 0)
            nodes = [
                node for node in ow.walk([y for level in graph.tensors for y in level]) if _is_kernel(node)
            ]
            for node in nodes[len(trials) :]:
                arrays = ow.evaluate(list(node.inputs), dict(zip(graph.inputs, graph.feeds, strict=True)))
                trials.append(Trial(node, arrays))
                trials[-1].check_memory()
        return trials

    @functools.cached_property
    def _graph(self) -> runs.Graph:
        return runs.build(self.op, self.sample, self.order)

    @functools.cached_property
    def _known(self) -> runs.Run:
        return self._graph.run()

    def _threads(self) -> None:
        for trial in self._trials:
            trial.check_parts()
        if self.op.kind != "reduction":
            return
        # Lanes and threads each fold a part from `start`; the cumulative form takes one element at a time.
        arrays = np.broadcast_arrays(*self._graph.feeds[: len(self.op.parameters.tensors)])
        op: Any = self.op
        rows = [array.ravel() for array in arrays]
        inputs = [ow.input(f"x{i}", row.shape, row.dtype) for i, row in enumerate(rows)]
        for order in (slice(None), slice(None, None, -1)) if arrays[0].size else ():
            whole = ow.compile(inputs, [op(*(x[order] for x in inputs))])
            stepwise = ow.compile(inputs, [op.cumulative(*inputs)[-1]])
            ways = [Computation(function, rows) for function in (whole, stepwise)]
            values.check_equal(whole(*rows), stepwise(*rows), ["combined in another order, the result"], ways)

    def _shapes(self) -> None:
        values.check_shapes(self._known)
        values.check_sizes_are_known(self._known)

    def _expected(self) -> None:
        if self.sample.expect is not None:
            values.check_expected(self._known, self.sample)
        if self.op.reference_function is not None:
            results, feeds = self._known.values[0], self._known.feeds
            names = [f"against the reference, result {i}" for i in range(len(results))]
            ways = [self._known.computation(0), Computation(self._reference, feeds)]
            values.check_equal(results, self._reference(*feeds), names, ways)

    def _reference(self, *feeds: np.ndarray) -> list[Any]:
        op: Any = self.op
        arrays = iter(feeds)
        given = op.parameters.defaults | runs.arguments(op, self.sample, lambda _: next(arrays).copy())
        tensors = [given.pop(name) for name in op.parameters.tensors]
        with np.errstate(all="ignore"):
            return runs.as_list(op.reference_function(*tensors, **given))

    def _fusion(self) -> None:
        with without_plugins_rules():
            plain = self._graph.run(fuse=False)
        values.check_same(self._known, plain)
        if any(map(_may_never_end, within(ow.walk(self._graph.tensors[0])))):
            return
        # Rewrites look for patterns, so the op also meets its own result and a negated input.
        x, y = self._graph.inputs[:1], self._graph.tensors[0][0]
        if x and runs.is_float(x[0]) and self.op.plugin not in ow.registry.TOP_LEVEL and x[0].spec == y.spec:
            given = runs.arguments(self.op, self.sample, ow.constant)
            name = self.op.parameters.tensors[0]
            if isinstance(given.get(name), ow.Tensor):
                variants = [runs.as_list(self.op(**given | {name: first}))[0] for first in (y, -x[0])]
                self._compare_fusion(variants)

    def _compare_fusion(self, tensors: list[ow.Tensor]) -> None:
        inputs, feeds = self._graph.inputs, self._graph.feeds
        try:
            with without_plugins_rules():
                plain = ow.compile(inputs, tensors, fuse=False)
                wanted = plain(*feeds)
        except (ValueError, ArithmeticError, IndexError):
            return  # it is outside the op's domain
        fused = ow.compile(inputs, tensors)
        names = [f"on {what}, the result" for what in ("its own result", "a negated input")]
        values.check_equal(fused(*feeds), wanted, names, [Computation(f, feeds) for f in (plain, fused)])

    def _derivatives(self, level: int) -> None:
        check_derivatives(self._known, level)

    def _jvp(self) -> None:
        if not self.order:
            tangents.check_against_differences(self.op, self.sample)
            return
        try:
            tangents.check_against_gradient(self.op, self.sample, runs.build(self.op, self.sample, 1).run())
        except ow.GradientError:
            # Without a rule, forward mode needs the gradient's gradient, which first order does not ask for.
            if self.order > 1 or self.op.tangent_rule is not None:
                raise

    def _declared(self, declared: str) -> None:
        found = runs.build(self.op, self.sample, self.order, declared).run()
        values.check_shapes(found)
        values.check_same(found, self._known)

    def _single(self) -> None:
        single = runs.build(self.op, self.sample, self.order, single=True).run()
        values.check_shapes(single)
        pairs = zip(single.feeds, self._known.feeds, strict=True)
        values.check_same(single, self._known.on([a.astype(b.dtype) for a, b in pairs]))

    def _on_device(self, name: str) -> None:
        values.check_same(self._graph.run(device=name), self._known, measure_both=False)

    def _saving(self) -> None:
        found = runs.build(self.op, self.sample, self.order, "unknown sizes").run()
        with tempfile.TemporaryDirectory() as folder:
            ow.save(found.function, path := Path(folder, "op.safetensors"))
            values.check_same(replace(found, function=ow.load(path)).on(found.feeds), found)


def _has_gradient(op: ow.Op, sample: ow.Sample) -> bool:
    """A composite must have one through its body, unless it declares a tangent rule instead."""
    if op.differentiable or op.kind != "composite" or op.tangent_rule is None:
        return op.differentiable or op.kind == "composite"
    try:
        runs.build(op, sample, 1)
    except Exception as error:  # any other error is for the checks to report
        return not isinstance(error, ow.GradientError)
    return True


def _may_never_end(node: ow.Tensor) -> bool:
    """As Newton's square root does, when it is given a negative number."""
    return node.op is WHILE_LOOP


def _is_kernel(node: ow.Tensor) -> bool:
    specs = (*node.inputs, *(node.specs or (node,)))
    known = all(s.shape is not None and all(type(n) is int for n in s.shape) for s in specs)
    return node.op.kind == "general" and known and "cpu" in node.op.kernels  # type: ignore[attr-defined]


def samples_of(op: ow.Op) -> list[ow.Sample]:
    """The op's own, or for an elementwise op or a reduction without any, some within its domain."""
    rng = np.random.default_rng(0)
    if op.sampler is not None or op.kind not in ("elementwise", "reduction"):
        return list(op.draw_samples(rng))
    count = len(op.parameters.tensors)
    if op.kind == "reduction":
        return [ow.Sample(*rng.uniform(0.5, 2, (count, 3, 19)), axis=axis) for axis in (None, 0, 1)]
    points = rng.normal(0, 1.5, (count, 400))
    nearby = ow.evaluate([op(*(points + shift)) for shift in (-0.05, 0, 0.05)])
    inside = points[:, np.isfinite(nearby).all(0)]
    return [ow.Sample(*inside[:, :57].reshape(count, 3, 19))] if inside.shape[1] >= 57 else []
