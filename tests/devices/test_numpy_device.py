"""The example of a third device: it gives every op's values, and shares graphs with the others."""

import re
from pathlib import Path

import numpy as np
import pytest

import opweave as ow
from fuzzer import checking, drawing
from opweave import registry

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "plugins" / "example_device"
OPS = [name for plugin in registry.entries(registry.PLUGINS) for name in ow.op_names(plugin)]
QUICK = "math.argmax math.cumprod math.einsum math.sort array.scatter_add array.pad nn.conv2d".split()


def devices(function):
    return [
        kernel.label if kernel.device == "transfer" else kernel.device
        for kernel, _ in function.timings().kernels
    ]


def test_it_is_short_and_the_manual_quotes_it_as_it_is():
    source = (EXAMPLE / "numpy_device.py").read_text("utf-8")
    assert len(source.splitlines()) < 200
    blocks = re.findall(r"```py\n(.*?)```", (ROOT / "docs" / "devices.md").read_text("utf-8"), re.DOTALL)
    assert len(blocks) > 2
    assert all(block in source for block in blocks if "ow.compile" not in block)
    (example,) = (block for block in blocks if "ow.compile" in block)
    exec(example, {})


@pytest.mark.parametrize("name", [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in OPS])
def test_every_op_forward_and_backward(name):
    ow.check(name, order=1, only="CPU against NUMPY")


@pytest.mark.parametrize("seeds", [range(12), pytest.param(range(12, 200), marks=pytest.mark.slow)])
def test_random_graphs(seeds):
    tally = checking.Tally()
    with np.errstate(all="ignore"):
        for seed in seeds:
            checking.check(drawing.draw(seed, 128), tally, "numpy")
    assert tally.tight > 100


def test_it_shares_a_training_step_with_the_cpu(rng):
    def trained(device):
        x = ow.input("x", (5, 3))
        first = ow.Variable(np.full((3, 4), 0.1, "f"))
        with ow.device(device):
            second = ow.Variable(np.linspace(-1, 1, 4, dtype="f"))
        hidden = ow.tanh(x @ first)
        with ow.device(device):
            loss = ow.mean((ow.sort(hidden * second, axis=0) - 1) ** 2)  # sort has no kernel there
        variables = [first, second]
        pairs = zip(variables, ow.gradients(loss, variables), strict=True)
        step = ow.compile([x], loss, {w: w - 0.5 * slope for w, slope in pairs})
        step.start_timing()
        losses = [step(data) for _ in range(3)]
        return step, [np.array(losses), *(w.numpy() for w in variables)]

    data = rng.normal(size=(5, 3)).astype("f")
    (step, shared), (_, alone) = trained("numpy"), trained("cpu")
    assert {"cpu", "numpy", "cpu → numpy", "numpy → cpu"} == set(devices(step))
    assert all(seconds > 0 for kernel, seconds in step.timings().kernels if kernel.device == "numpy")
    for found, wanted in zip(shared, alone, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-5)


def test_a_variable_follows_its_updates_among_three_devices():
    pytest.importorskip("numba_cuda", reason="needs the extra [cuda]")
    w = ow.Variable(np.ones(3, "f"))
    steps = {name: ow.compile([], w * 1, {w: 2 * w + 1}, device=name) for name in ("cpu", "cuda", "numpy")}
    order = ["numpy", "cuda", "numpy", "numpy", "cpu", "cuda", "numpy", "cuda"]
    assert [steps[name]()[0] for name in order] == [2 ** (n + 1) - 1 for n in range(len(order))]
    w.assign([0, 1, 2])
    assert steps["numpy"]().tolist() == [0, 1, 2]
    assert w.numpy().tolist() == [1, 3, 5]


def test_three_devices_in_one_call_that_fails_whole():
    pytest.importorskip("numba_cuda", reason="needs the extra [cuda]")
    k, count = ow.input("k", (2,), "int64"), ow.Variable(0)
    with ow.device("numpy"):
        table = ow.Variable(np.arange(9.0))
        picked = table[k]
    with ow.device("cuda"):
        total = ow.Variable(0.0, dtype="float64")
        doubled = 2 * picked
        new_total = total + doubled.sum()
    with ow.device("numpy"):
        updates = {table: ow.scatter_set(table, k + 1, doubled), total: new_total, count: count + 1}
    step = ow.compile([k], doubled, updates)
    with pytest.raises(IndexError, match="index 9 is out of range"):
        step([1, 8])
    assert step([1, 4]).tolist() == [2, 8]
    assert (table.numpy().tolist(), total.numpy(), count.numpy()) == ([0, 1, 2, 3, 4, 8, 6, 7, 8], 10, 1)
    assert {"numpy → cpu", "cpu → cuda", "cuda → cpu", "cpu → numpy"} <= set(devices(step))


def test_a_general_op_takes_a_kernel_under_any_devices_name():
    op = ow.op(lambda x: x.spec, name="copied")
    op.numpy(lambda x, out: None)
    assert list(op.kernels) == ["numpy"]
    with pytest.raises(AttributeError, match="no device has that name"):
        op.tpu(lambda x, out: None)


def test_loops_go_to_the_cpu_and_the_rest_stays():
    def loss(x):
        y = ow.while_loop(lambda y: y.sum() < 20, lambda y: y * x, ow.exp(x))
        return ow.vmap(lambda item: ow.cond(item > 9, ow.sin, ow.cos, item))(y).sum()

    x, data = ow.input("x", (3,), "float64"), [1.5, 2.0, 1.0]
    function, on_cpu = (ow.compile([x], ow.grad(loss)(x), device=name) for name in ("numpy", "cpu"))
    np.testing.assert_allclose(function(data), on_cpu(data))
    assert {"cpu", "numpy"} <= set(devices(function))
