"""`ow.print` in a traced function prints as Python's would, though nothing uses its result."""

import numpy as np
import pytest

import opweave as ow

X = np.array([1.0, 2.0])


@pytest.fixture
def printed(capsys):
    return lambda: capsys.readouterr().out.replace(": ", "=").replace(".0", "").split()


def noisy(x):
    ow.print(x + 1, "a")
    y = ow.print(x * x, "b")
    ow.print(3, "c")
    return y * x


TRANSFORMS = {
    "jit": ow.jit,
    "grad": ow.grad,
    "value_and_grad": ow.value_and_grad,
    "jit of grad of grad": lambda f: ow.jit(ow.grad(ow.grad(f))),
    "hessian": ow.hessian,
    "jvp": lambda f: lambda x: ow.jvp(f, (x,), (x,)),
    "vjp": lambda f: lambda x: ow.vjp(f, x)[0],
    "checkpoint": lambda f: ow.grad(ow.checkpoint(f)),
    "composite": lambda f: ow.jit(lambda x: ow.composite(f)(x) is None),
    "grad of a tensor": lambda f: lambda x: ow.evaluate(ow.grad(f)(ow.constant(x))),
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_once_a_call_and_in_order(transform, printed):
    function = transform(noisy)
    function(np.array(2.0))
    function(np.array(3.0))
    assert printed() == ["a=3", "b=4", "c=3", "a=4", "b=9", "c=3"]


def test_results_are_as_they_were(printed):
    assert ow.jit(lambda x: ow.print(x, "x") is None or None)(1.0) is None
    found = ow.jit(lambda x: {"y": noisy(x)})(2.0)
    assert (found, type(found["y"])) == ({"y": 8}, float)
    assert printed() == ["x=1", "a=3", "b=4", "c=3"]


def step(c, x):
    ow.print(c, "c")
    return c * x, None


def counted(c):
    ow.print(c, "test")
    return c < 3


LOOPS = {
    "scan": (lambda a: ow.scan(step, a, X + 1)[0], "c=1 c=2"),
    "checkpoints": (lambda a: ow.scan(step, a, np.full(5, 2.0), checkpoints=2)[0], "c=1 c=2 c=4 c=8 c=16"),
    "unused": (lambda a: (ow.scan(step, a, X + 1), a)[1], "c=1 c=2"),
    "no steps": (lambda a: ow.scan(step, a, X[:0])[0], ""),
    "no carry": (lambda a: (ow.fori_loop(0, 2, lambda i, c: step(i, 1)[1], None), a)[1], "c=0 c=1"),
    "while": (lambda a: ow.while_loop(counted, lambda c: step(c, 2)[0], a), "test=1 c=1 test=2 c=2 test=4"),
    "condition": (lambda a: (ow.while_loop(counted, lambda c: 2 * c, a), a)[1], "test=1 test=2 test=4"),
    "nested": (lambda a: ow.fori_loop(0, 2, lambda _, c: ow.scan(step, c, X)[0], a), "c=1 c=1 c=2 c=2"),
    "cond": (lambda a: ow.cond(a > 0, lambda: step(a, 2)[0], lambda: step(-a, 2)[0]), "c=1"),
    "not taken": (lambda a: ow.cond(a < 0, lambda: step(a, 2)[0], lambda: a), ""),
    "no result": (lambda a: (ow.cond(a > 0, lambda: step(a, 2)[1], lambda: None), a)[1], "c=1"),
    "vmap": (lambda a: ow.vmap(noisy)(a * X).sum(), "a=2 a=3 b=1 b=4 c=3"),
    "branch under vmap": (
        lambda a: (ow.vmap(lambda x: ow.cond(x > 1, lambda: step(x, 1)[1], lambda: None))(a * X), a)[1],
        "c=2",
    ),
}
MODES = {"eager": lambda f: f, "jit": ow.jit, "grad": lambda f: ow.jit(ow.grad(f))}
SLOW_MODES = {"hessian": ow.hessian, "jacfwd": ow.jacfwd}


@pytest.mark.parametrize(
    "mode",
    [
        *(pytest.param(mode, id=name) for name, mode in MODES.items()),
        *(pytest.param(mode, id=name, marks=pytest.mark.slow) for name, mode in SLOW_MODES.items()),
    ],
)
@pytest.mark.parametrize(("function", "expected"), LOOPS.values(), ids=LOOPS)
def test_each_step_example_and_taken_branch(function, expected, mode, printed):
    def between(a):
        shown = ow.print if isinstance(a, ow.Tensor) else lambda x, label: print(f"{label}: {x}")
        shown(a, "first")
        found = function(a)
        shown(a, "last")
        return found

    mode(between)(np.array(1.0))
    assert printed() == ["first=1", *expected.split(), "last=1"]


def test_what_is_only_printed_needs_no_derivative(printed):
    def f(x):
        ow.scan(lambda c, _: (c * c, step(ow.prevent_gradient(c), 1)[1]), x, length=1)
        return ow.composite(lambda x: (ow.print(ow.prevent_gradient(x), "x"), x * x)[1])(x)

    assert ow.jvp(f, (3.0,), (1.0,)) == (9, 6)
    assert printed() == ["c=3", "x=3"]


def test_in_a_gradient_rule_and_in_a_composite_that_waits(printed):
    doubled = ow.custom_gradient(lambda x: (2 * x, lambda dy: (ow.print(dy, "dy"), 2 * dy)[1]))
    assert ow.grad(lambda x: 3 * doubled(x))(1.0) == 6
    waits = ow.composite(lambda x: (ow.print(x[0], "a"), ow.print(x[int(x.shape[0]) - 1], "b"))[1])
    x = ow.input("x", (None,))
    assert ow.evaluate(ow.gradients(waits(x) ** 2, x), {x: X}).tolist() == [0, 4]
    assert printed() == ["dy=3", "a=1", "b=2"]


def test_a_graph_on_the_side_is_left_alone_and_a_saved_loop_still_prints(printed, tmp_path):
    assert ow.jit(lambda x: (ow.print(ow.input("other", ())), x)[1])(1.0) == 1
    x = ow.input("x", (), "float64")
    ow.save(ow.compile([x], ow.scan(step, x, X + 1)[0]), tmp_path / "f")
    assert ow.load(tmp_path / "f")(1) == 6
    assert printed() == ["c=1", "c=2"]


def test_a_dict_is_printed_leaf_by_leaf(printed):
    assert ow.jit(lambda p: ow.print(p, "p"))({"a": 1.0, "b": [2.0]}) == {"a": 1, "b": [2]}
    assert printed() == ["p/a=1", "p/b/0=2"]
