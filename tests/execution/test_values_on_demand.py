"""A tensor that needs no feed has a value."""

import gc
import math
import re
import threading
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opweave as ow
from opweave.execution import demand, known, plans

A = np.array([0.5, -1.0, 2.5, 7.0])


@pytest.fixture
def planned(monkeypatch):
    """The number of nodes in each program that is planned."""
    sizes, build = [], plans.Plans._build

    def counting(self, program, **options):
        sizes.append(len(ow.walk(program.roots)))
        return build(self, program, **options)

    monkeypatch.setattr(plans.Plans, "_build", counting)
    return sizes


def test_python_and_numpy_get_the_value():
    t = ow.constant(A) * 2
    assert (float(t[0]), int(t[3]), complex(t[1]), bool(t[2] > 5), t[2].item()) == (1, 14, -2, False, 5)
    assert t.tolist() == np.asarray(t).tolist() == np.from_dlpack(t).tolist() == [1, -2, 5, 14]
    assert "abcd"[ow.argmax(t)] == "d"
    assert [float(x) for x in t[::-2]] == [14, -2]
    assert ow.Variable(t).numpy().tolist() == [1, -2, 5, 14]


def test_printing_shows_the_value_if_there_is_one():
    t = ow.constant(A) * 2
    assert (str(t), f"{t[2]:.2f}") == (str(A * 2), "5.00")
    assert repr(t) == "Tensor([ 1., -2.,  5., 14.], dtype=float64)"
    assert repr(ow.Variable([1, 2])) == "Variable([1, 2], dtype=int64)"
    x = ow.input("x", ("n",))
    assert str(x) == repr(x) == f"{x}" == "<Tensor x: (n,) float32>"


def test_writing_to_a_value_does_not_change_the_tensor():
    for t in (ow.constant(A), ow.constant(A) + 0):
        for array in (np.asarray(t), t.numpy(), np.from_dlpack(t)):
            array[:] = 0
        assert not np.asarray(t, copy=False).flags.writeable
        assert t.tolist() == A.tolist()


def test_new_values_and_new_indices_need_no_new_plan(planned):
    for n in range(5, 25):
        assert float(ow.sum(ow.sin(A + n) * n)) == pytest.approx(np.sum(np.sin(A + n) * n), rel=1e-13)
    squares = ow.arange(100) ** 2
    assert [int(squares[i]) for i in range(100)] == [i * i for i in range(100)]
    assert len(planned) <= 3


def test_one_line_may_meet_several_shapes():
    assert [float(ow.sum(np.full(n, 5.0))) for n in (2, 3, 2, 0)] == [10, 15, 10, 0]


def test_loops_share_a_plan_only_with_equal_ones(planned):
    def total(xs, gain, reverse):
        return float(ow.scan(lambda s, x: (s * gain + x, None), 0.0, ow.constant(xs), reverse=reverse)[0])

    assert [total(A, 10, False), total(A + 1, 10, False)] == [432, 1543]
    assert len(planned) == 1
    assert [total(A, 100, False), total(A, 10, True)] == [490_257, 7240.5]


def test_numbers_that_rewrites_go_by_act_as_in_a_compiled_function():
    x = ow.constant([-np.inf, -0.0, 3.0])
    for power in (0.5, 2, 7.25, 0.5):
        assert np.asarray(x**power).tobytes() == ow.evaluate(x**power).tobytes()


def test_a_python_loop_never_goes_back_to_its_start(planned):
    w, x, expected = ow.Variable(0.75), ow.constant(A), A
    for _ in range(200):
        x, expected = x * w + 5.5, expected * 0.75 + 5.5
        assert float(ow.sum(x)) == pytest.approx(expected.sum(), rel=1e-14)
    assert len(planned) <= 4
    assert max(planned) < 20


def test_a_long_python_loop_is_not_planned_whole(planned):
    x, v, expected, speed = ow.constant(A), ow.zeros(4, "float64"), A, 0
    for n in range(3000):
        v, speed = v - 0.01 * ow.sin(x) + 1e-9 * (n + 1), speed - 0.01 * np.sin(expected) + 1e-9 * (n + 1)
        x, expected = x + 0.01 * v, expected + 0.01 * speed
    np.testing.assert_allclose(np.asarray(x), expected, rtol=1e-9)
    assert sum(planned) < 3000


def test_large_values_are_forgotten_and_computed_again(monkeypatch):
    monkeypatch.setattr(known, "MAX_BYTES", 40_000)
    steps = [ow.arange(1000.0, dtype="float64")]
    for _ in range(30):
        steps.append(steps[-1] + 5)
        np.asarray(steps[-1])
    assert sum(known.recall(step) is not None for step in steps) <= 5
    assert np.asarray(steps[3])[1] == 16


def test_old_plans_let_go_of_their_graphs(monkeypatch):
    monkeypatch.setattr(demand, "_MAX_PLAN_BYTES", 1)
    t = ow.constant(A) + 5
    float(ow.sum(t))
    gone = weakref.ref(t)
    del t
    float(ow.max(ow.constant(A)))
    gc.collect()
    assert gone() is None


def test_a_value_follows_its_variables():
    w = ow.Variable(A)
    y = w * 2
    z = ow.sum(y)
    assert (float(z), y.tolist()[0]) == (18, 1)
    w.assign(w + 1)
    assert (float(z), y.tolist()[0]) == (26, 3)
    ow.compile([], [], updates={w: w * 0})()
    assert (float(z + 1), float(w[0])) == (1, 0)


def test_a_random_tensor_has_one_value_but_a_compiled_function_draws_anew():
    sample = ow.random.normal(size=5)
    top, draw = float(ow.max(sample)), ow.compile([], sample)
    assert not np.array_equal(draw(), draw())
    assert np.asarray(sample).max() == top
    assert len({float(ow.random.normal()) for _ in range(10)}) == 10
    steps = ow.scan(lambda s, _: (s, ow.random.normal()), ow.zeros(()), None, length=5)[1]
    assert len(set(steps.tolist())) == 5


def test_an_effect_happens_once():
    calls = []
    both = ow.op(effectful=True, name="both")(lambda x: (x.spec, x.spec))
    both.host(lambda x: calls.append(1) or (x + len(calls), x - len(calls)))
    up, down = both(ow.constant(A))
    assert (float(ow.sum(up)), float(ow.sum(down)), float(up[0]), len(calls)) == (13, 5, 1.5, 1)


def test_an_authors_op_sees_its_globals_as_they_are():
    settings = {"gain": 2.0, "by": 1}
    gain = 2.0
    amplified = ow.elementwise(lambda x: gain * x)
    shifted = ow.index_map(lambda x: (x.shape, lambda i: x[i - settings["by"]].padded(0)))
    found = []
    for _ in range(2):
        found.append((amplified(A).tolist()[0], (shifted(A) + 0.0).tolist()[2]))
        gain, settings["by"] = 3.0, 2
    assert found == [(1, -1), (1.5, 0.5)]


def test_an_error_at_run_time_names_its_cause_and_leaves_no_value():
    picked = ow.take(ow.constant(A), ow.constant([5, 9]) + 1)
    for _ in range(2):
        with pytest.raises(IndexError, match="6"):
            np.asarray(picked)


def test_sizes_that_constants_decide_are_numbers(tmp_path):
    t = ow.constant(A) * 2
    positive = t[t > 0]
    assert (positive.shape, len(positive), ow.zeros(ow.sum(t > 0)).shape) == ((3,), 3, (3,))
    x = ow.input("x", (3,), "float64")
    ow.save(ow.compile([x], positive.reshape(3, 1) * x), tmp_path / "f.safetensors")
    assert ow.load(tmp_path / "f.safetensors")(np.ones(3))[:, 0].tolist() == [1, 5, 14]
    w = ow.Variable(A)
    assert isinstance(w[w > 0].shape[0], ow.Size)
    assert w[w > 0].tolist() == [0.5, 2.5, 7]


def test_python_may_branch_and_print_under_grad(capsys):
    def f(x):
        print(x)
        return x * x if x > 0 else -x * float(ow.stop_gradient(x))

    assert [float(ow.grad(f)(x)) for x in (3.0, np.float32(-2), ow.constant(-4.0))] == [6, 2, 4]
    assert capsys.readouterr().out.split() == ["3.0", "-2.0", "-4.0"]


W = ow.Variable(0.5)
sine = ow.elementwise(lambda x: math.sin(x))
sine.gradient(lambda dy, y, x: dy * math.cos(x))
frozen = ow.composite(lambda x: x * float(x))
custom = ow.custom_gradient(lambda x: (ow.constant(math.sin(x)), lambda dy: dy))
NUMBER, ARRAY, CHOICE = r"ow\.cos\(x\) for math\.cos\(x\)", r"ow\.stack", r"ow\.where or ow\.cond"


@pytest.mark.parametrize(
    ("mistake", "cause", "advice"),
    [
        (lambda: float(ow.input("x", ()) + 1), "needs 'x'", NUMBER),
        (lambda: np.asarray(ow.constant(A)[: ow.input("x", ("n",)).shape[0]]), "size 'n'", ARRAY),
        (lambda: ow.jit(lambda x: x if x > 0 else -x)(1.0), "traced function", CHOICE),
        (lambda: ow.jit(lambda x: x if W > 0 else -x)(1.0), "variable", CHOICE),
        (lambda: ow.jit(lambda x: x * float(ow.random.normal()))(1.0), "random draw", NUMBER),
        (lambda: ow.grad(lambda x: math.cos(x) * x)(1.0), "gradient would be lost", NUMBER),
        (lambda: ow.grad(lambda x: math.cos(2 * x) * x)(ow.constant(1.0)), "gradient would be lost", NUMBER),
        (lambda: ow.grad(lambda x: ow.sum(np.array([x, x])))(1.0), "gradient would be lost", ARRAY),
        (lambda: ow.jvp(lambda x: x.item() * x, (1.0,), (1.0,)), "gradient would be lost", NUMBER),
        (lambda: ow.grad(sine)(1.0), "gradient rule", NUMBER),
        (lambda: ow.gradients(sine(W), W), "gradient rule", NUMBER),
        (lambda: frozen(ow.constant(1.0)), "op's function", NUMBER),
        (lambda: custom(W), "gradient would be lost", NUMBER),
        (lambda: ow.vmap(lambda x: float(x))(A), "vmap", NUMBER),
    ],
)
def test_a_value_that_would_be_wrong_later_is_refused_on_the_users_line(mistake, cause, advice):
    with pytest.raises(TypeError, match=rf"{re.escape(cause)}.*{advice}.*at test_values_on_demand\.py:\d+"):
        mistake()


def test_threads_share_plans():
    def work(n):
        found[n] = [float(ow.sum(ow.constant(A) * (10 + n + i))) for i in range(200)]

    found = {}
    threads = [threading.Thread(target=work, args=(n,)) for n in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert found == {n: [9.0 * (10 + n + i) for i in range(200)] for n in range(4)}


STEPS = [
    lambda a, b, k: a + b,
    lambda a, b, k: a * k - b,
    lambda a, b, k: a[::-1],
    lambda a, b, k: b - a[k % 4],
    lambda a, b, k: a * 0 + a[1:].sum(),
]


@settings(max_examples=25)
@given(st.lists(st.tuples(*[st.integers(0, 59)] * 3, st.integers(-5, 5), st.booleans()), max_size=10))
def test_the_order_of_requests_does_not_matter(program):
    arrays = [np.arange(4), np.array([3, -1, 4, 1])]
    tensors = [ow.constant(arrays[0]), ow.Variable(arrays[1])]
    for step, a, b, k, ask in program:
        for values in (arrays, tensors):
            values.append(STEPS[step % len(STEPS)](values[a % len(values)], values[b % len(values)], k))
        if ask:
            assert tensors[b % len(arrays)].tolist() == arrays[b % len(arrays)].tolist()
    assert [t.tolist() for t in tensors[::-1]] == [array.tolist() for array in arrays[::-1]]
