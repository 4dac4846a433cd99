"""Exported loops, branches and vmaps agree with ONNX Runtime, and load again."""

import numpy as np
import onnx
import pytest
from onnx_plugin.models import assert_agree, floats

import opweave as ow
from opweave_onnx.importing.functions import all_nodes


def recurrence(x, w, _k, **options):
    def step(h, row):
        h = ow.tanh(h @ w + row)
        return h, {"h": h, "sum": ow.sum(h)}

    return ow.scan(step, ow.zeros(3), x, **options)


def counted(x, w, _k):
    return ow.fori_loop(0, x.shape[0], lambda i, total: total @ w + x[i] * i, ow.ones(3))


def written(x, _w, k):
    start = ow.zeros(8, "int32")
    return ow.fori_loop(1, k, lambda i, y: ow.index_set(y, i, y[i - 1] + i), start)


def stacked(x, _w, k, reverse=False):
    return ow.scan(lambda c, _: (c * 0.5, c + 1), x, length=k + 2, reverse=reverse)


def halved(x, _w, _k):
    return ow.while_loop(lambda c: ow.sum(c[0] ** 2) > 0.1, lambda c: (c[0] / 2, c[1] + 1), (x, 0))


def chosen(x, w, k):
    return ow.cond(k > 2, lambda: ow.sin(x @ w), lambda: x)


def switched(x, w, k):
    return ow.switch(k, [ow.sin, ow.cos, lambda x: x @ w, ow.zeros_like], x)


def nested(x, w, k):
    def example(row):
        def step(i, h):
            return ow.cond(
                ow.sum(h) > 0,
                lambda: halved(h, w, k)[0] - 1,
                lambda: h @ w + ow.mean(x, 0) + i.astype(h.dtype),
            )

        return ow.fori_loop(0, k, step, row)

    return ow.vmap(example)(x)


def mapped(x, w, _k):
    return ow.vmap(lambda row: ow.tanh(row @ w))(x)


def remembered(x, w, _k):
    return ow.checkpoint(lambda x: ow.tanh(x @ w))(x)


def gradient_of(function):
    return lambda x, w, k: ow.gradients(ow.sum(ow.tree_flatten(function(x, w, k))[0][0] ** 2), [x, w])


CASES = {
    "scan": (recurrence, {"Scan"}),
    "reverse": (lambda *args: recurrence(*args, reverse=True), {"Scan"}),
    "fori_loop": (counted, {"Loop"}),
    "fed bound": (written, {"Loop"}),
    "fed length": (stacked, {"Loop"}),
    "fed length in reverse": (lambda *args: stacked(*args, reverse=True), {"Loop"}),
    "while_loop": (halved, {"Loop"}),
    "cond": (chosen, {"If"}),
    "switch": (switched, {"If"}),
    "nested": (nested, {"Scan", "Loop", "If"}),
    "checkpoint": (gradient_of(remembered), set()),
    "vmap gradient": (gradient_of(mapped), {"Scan"}),
    "cond gradient": (gradient_of(chosen), {"If"}),
    "scan gradient": (gradient_of(recurrence), {"Scan", "Loop"}),
    "reverse gradient": (gradient_of(lambda *args: recurrence(*args, reverse=True)[1]), {"Scan", "Loop"}),
    "fori_loop gradient": (gradient_of(counted), {"Loop"}),
    "nested gradient": (gradient_of(nested), {"Scan", "Loop", "If"}),
    "second gradient": (gradient_of(gradient_of(recurrence)), {"Scan", "Loop"}),
    "checkpoints": (
        gradient_of(lambda x, w, k: recurrence(x[[0] * 7], w, k, checkpoints=2)),
        {"Scan", "Loop"},
    ),
    "reshaped stack": (lambda *args: ow.expand_dims(stacked(*args)[1], 1), {"Loop"}),
    "tangent": (lambda x, w, k: ow.jvp(lambda x: recurrence(x, w, k), (x,), (x,)), {"Scan"}),
}


def compiled(build, rng):
    x, k = ow.input("x", ("length", 3)), ow.input("k", (), "int64")
    return ow.compile([x, k], ow.tree_flatten(build(x, ow.Variable(floats(rng, 3, 3) / 2, "w"), k))[0])


SLOW = ("nested gradient", "second gradient", "checkpoints", "fori_loop gradient")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in CASES]
)
def test_it_agrees_with_the_runtime_and_loads_again(rng, name):
    build, nodes = CASES[name]
    function = compiled(build, rng)
    model = ow.onnx.export(function)
    onnx.checker.check_model(model, full_check=True)
    assert {node.op_type for node in all_nodes(model.graph.node)} & {"Scan", "Loop", "If"} == nodes
    for length, k in [(1, -1), (4, 2), (4, 5)]:
        feeds = {"x": floats(rng, length, 3), "k": np.array(k)}
        assert_agree(function, model, feeds)
    assert_agree(ow.onnx.load(model), model, feeds)


@pytest.mark.parametrize("build", [recurrence, counted, written, halved, chosen, switched, mapped])
def test_a_loaded_loop_or_branch_exports_again(rng, build):
    function = compiled(build, rng)
    again = ow.onnx.export(ow.onnx.load(ow.onnx.export(function)))
    assert_agree(function, again, {"x": floats(rng, 4, 3), "k": np.array(2)})


def test_a_loop_may_take_no_step(rng):
    function = compiled(stacked, rng)
    assert_agree(function, ow.onnx.export(function), {"x": floats(rng, 2, 3), "k": np.array(-2)})


def test_what_a_body_trains_is_recorded():
    x = ow.input("x", (4,))
    gain, frozen = ow.Variable(np.float32(2), "gain"), ow.Variable(np.ones(4, "float32"), "frozen")
    y = ow.cond(x[0] > 0, lambda: x * gain + ow.stop_gradient(frozen), lambda: x)
    loaded = ow.onnx.load(ow.onnx.export(ow.compile([x], y)))
    assert [variable.numpy().tolist() for variable in ow.onnx.trainable(loaded)] == [2]


def test_an_op_in_a_body_is_refused_by_name(rng):
    function = compiled(lambda x, w, k: ow.fori_loop(0, k, lambda i, y: ow.special.gammaln(y), x), rng)
    with pytest.raises(ow.onnx.UnsupportedError, match=r"gammaln.*test_export_control_flow.py"):
        ow.onnx.export(function)
