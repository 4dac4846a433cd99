import copy
import gc
import threading
import weakref

import numpy as np
import pytest

import opweave as ow


@pytest.fixture
def affine():
    x, y = ow.input("x", ("batch", 3)), ow.input("y", ("batch",), "int8")
    return ow.compile([x, y], {"sum": x.sum(1) + y, "both": (x, [y, None])})


def test_feeds_by_position_or_name_and_nested_results(affine):
    x, y = np.ones((2, 3), "f"), np.int8([1, 2])
    for result in (affine(x, y), affine(x, y), affine(y=y, x=x)):
        assert result["sum"].tolist() == [4, 5]
        assert result["both"][1][1] is None
        assert not np.shares_memory(result["both"][0], x)


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ([np.ones((2, 3))], {}, "input 'y' is not fed"),
        (
            [np.ones((2, 4)), [1, 2]],
            {},
            r"input 'x' takes shape \(batch, 3\), but the feed has shape \(2, 4\)",
        ),
        ([np.ones(3), [1]], {}, "input 'x' takes shape"),
        ([np.ones((2, 3)), [1]], {}, r"input 'y' takes shape \(batch,\) with batch = 2 from 'x'"),
        ([np.ones((1, 3)), [1.0]], {}, "input 'y': float64 values cannot stand for int8"),
        ([np.ones((1, 3)), [300]], {}, "input 'y': 300 is out of range for int8"),
        ([[["a", "b", "c"]], [1]], {}, "input 'x'"),
        ([[[1], [1, 2]], [1]], {}, "input 'x'"),
        ([1, 2, 3], {}, "3 feeds for 2 inputs"),
        ([1], {"z": 1}, "no input is named 'z'"),
        ([1], {"x": 1}, "'x' is fed twice"),
    ],
)
def test_a_bad_feed_is_named(affine, args, kwargs, message):
    affine(np.ones((2, 3), "f"), np.int8([1, 2]))
    with pytest.raises(ow.FeedError, match=message):
        affine(*args, **kwargs)


def test_an_input_with_a_default_is_optional():
    x, rate = ow.input("x", ()), ow.input("rate", (), default=0.5)
    function = ow.compile([x], x * rate)
    assert (function(4), function(4, rate=2)) == (2, 8)
    with pytest.raises(ow.FeedError, match="need input 'x'"):
        ow.compile([], x * rate)


def test_updates_all_read_the_old_values():
    a, b = ow.Variable([1.0, 2.0]), ow.Variable([3.0, 4.0])
    step = ow.compile([], a, updates={a: b, b: a + b})
    assert [step().tolist() for _ in range(3)] == [[1, 2], [3, 4], [4, 6]]
    a.assign([0, 0])
    assert (step().tolist(), b.numpy().tolist()) == ([0, 0], [11, 16])


def test_a_step_that_fails_changes_nothing():
    count, logits, label = ow.Variable(0), ow.Variable(np.zeros((1, 3))), ow.input("label", (1,), "int32")
    loss = ow.nn.softmax_cross_entropy(logits, label)
    step = ow.compile([label], loss, updates={count: count + 1, logits: logits - ow.gradients(loss, logits)})
    with pytest.raises(IndexError, match="index 7 is out of range for size 3"):
        step([7])
    assert (count.numpy(), logits.numpy().any()) == (0, False)
    step([1])
    assert count.numpy() == 1


def test_an_update_must_fit_its_variable():
    w, x = ow.Variable([1, 2], name="w"), ow.input("x", (None,), "int64")
    with pytest.raises(ow.ShapeError, match="new value of w"):
        ow.compile([], [], updates={w: w[:1]})
    with pytest.raises(TypeError, match="update of w is float"):
        ow.compile([], [], updates={w: w / 2})
    step = ow.compile([x], [], updates={w: x})
    with pytest.raises(ow.ShapeError, match="new value of w"):
        step([1, 2, 3])
    step([5, 6])
    assert w.numpy().tolist() == [5, 6]


def test_threads_lose_no_update():
    total = ow.Variable(np.zeros(50_000))
    steps = [ow.compile([], [], updates={total: total + n}) for n in (1, 2)]
    threads = [threading.Thread(target=lambda step=step: [step() for _ in range(200)]) for step in steps * 3]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (total.numpy() == 1800).all()


def test_a_copied_variable_is_its_own():
    w = ow.Variable([1.0])
    twin = copy.deepcopy(w)
    ow.compile([], [], updates={twin: twin + 1})()
    assert (w.numpy(), twin.numpy()) == (1, 2)


def test_any_value_can_be_seen(capsys):
    x, y, w = ow.input("x", (None,)), ow.input("y", (None,)), ow.Variable(2.0)
    with ow.scope("layer"):
        hidden = ow.print(x * w, "hidden", gradient=True).named("h")
        squashed = ow.tanh(hidden)
    loss = ow.sum(squashed * y)
    step = ow.compile([x, y], loss, updates={w: w - ow.gradients(loss, w)})
    assert ow.evaluate(hidden, {x: [1, 2]}).tolist() == ow.evaluate(hidden, {"x": [1, 2]}).tolist() == [2, 4]
    assert step.probe(hidden, [3]) == step.probe("layer/h", [3], [0]) == step.probe("h", x=[3]) == 6
    assert step.probe("layer/tanh", [0]) == step.probe(squashed.name, [0]) == 0
    assert w.numpy() == 2
    with pytest.raises(KeyError, match="no tensors"):
        step.probe("nothing", [0])
    capsys.readouterr()
    step([0], [5])
    assert capsys.readouterr().out == "hidden: (1,) float32\n[0.]\ngradient of hidden: (1,) float32\n[5.]\n"


def test_a_fed_shape_joins_the_plan_key():
    x, shape = ow.input("x", (6,)), ow.input("shape", (2,), "int32")
    function = ow.compile([x, shape], ow.reshape(x, shape).sum(0))
    assert [function(np.arange(6), s).tolist() for s in ([2, 3], [3, -1], [2, 3])] == [
        [3, 5, 7],
        [6, 9],
        [3, 5, 7],
    ]


def test_timings_name_fused_kernels_and_shapes():
    x = ow.input("x", ("batch", 8))
    y = ow.nn.relu(x @ ow.Variable(np.ones((8, 4), "f")) + 1)
    function = ow.compile([x], y)
    function.start_timing()
    for _ in range(3):
        function(np.ones((5, 8), "f"))
    timings = function.timings()
    ((kernel, seconds),) = timings.kernels
    assert 0 < seconds <= timings.step_seconds * (1 + 1e-9)
    assert (timings.calls, kernel.label, kernel.flops, timings.shapes[y]) == (
        3,
        "matmul + add + relu",
        320,
        (5, 4),
    )


def test_a_dropped_function_frees_its_variables():
    w = ow.Variable(np.ones(3))
    ow.compile([], w * 2, updates={w: w + 1})()
    buffer = weakref.ref(w.current())
    del w
    gc.collect()
    assert buffer() is None


def test_a_loop_of_steps_lets_another_thread_take_its_turn():
    w = ow.Variable(np.zeros(200_000, "f"))
    step, stop = ow.compile([], [], {w: w + 1}), threading.Event()

    def loop():
        while not stop.is_set():
            step()

    step()
    thread = threading.Thread(target=loop)
    thread.start()
    seen = [w.numpy() for _ in range(50)]
    stop.set()
    thread.join()
    assert all(values.min() == values.max() for values in seen)


def test_what_a_timed_function_tells_tools():
    x, w = ow.input("x", ("n", 4)), ow.Variable(np.ones((4, 4), "f"), "w")
    loss = ow.tanh(x @ w).sum()
    step, data = ow.compile([x], [loss, x], {w: w * 0.5}), np.ones((3, 4), "f")
    step.start_timing()
    losses = [step(data)[0] for _ in range(3)]
    assert step.profiler.curves.points() == [(n + 1, {0: value}) for n, value in enumerate(losses)]
    assert step.profiler.recent_feeds[0] is not data
    np.testing.assert_array_equal(step.profiler.recent_feeds, [data])
    (product,) = (kernel for kernel, _ in step.timings().kernels if kernel.flops)
    assert [(m.role, m.nbytes) for m in product.reads] == [("input", 48), ("variable", 64)]
    assert "input0[4*i0 + i2] * variable0[4*i2 + i1]" in product.code()["steps"]
    assert "define" in product.code()["LLVM IR"]
    assert {"matmul", "tanh"} <= {kernel.label for kernel, _ in step.profile(data).kernels}
    assert w.numpy()[0, 0] == 0.125


def test_a_tensor_in_a_body_cannot_be_probed():
    x, inner = ow.input("x", (3,)), []

    def step(total, item):
        inner.append(ow.exp(total + item).named("grown"))
        return inner[-1], None

    def taken():
        inner.append(ow.log(x))
        return inner[-1]

    last = ow.scan(step, x[0], x)[0]
    function = ow.compile([x], last + ow.cond(x[0] > 0, taken, lambda: x))
    assert function.probe(last, [0, 0, 0]) == pytest.approx(np.exp(np.e))
    for target, where in ("grown", "scan"), (inner[0] * 2, "scan"), (inner[1], "cond"):
        with pytest.raises(ValueError, match=rf"lies inside {where} \(from test_function.*cannot be probed"):
            function.probe(target, [0, 0, 0])
    assert {"scan", "cond"} <= {kernel.label for kernel, _ in function.profile([0, 0, 0]).kernels}
