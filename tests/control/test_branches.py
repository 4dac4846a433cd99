"""cond, switch and checkpoint."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opweave as ow


def root_or_square(x):
    return ow.cond(x > 0, ow.sqrt, lambda x: x * x, x)


def test_only_the_branch_taken_counts_at_any_order():
    x, f = np.array([4.0, -3, 0]), root_or_square
    for wanted in ([2, 9, 0], [0.25, -6, 0], [-1 / 32, 2, 2]):
        assert [ow.jit(f)(value) for value in x] == wanted
        assert ow.vmap(f)(x).tolist() == wanted
        f = ow.grad(f)
    assert ow.jacfwd(ow.vmap(root_or_square))(x).tolist() == np.diag([0.25, -6, 0]).tolist()


def test_what_only_the_other_branch_reads_adds_no_nan():
    def f(x):
        root = ow.sqrt(x)
        return ow.cond(x > 0, lambda: root, lambda: x)

    assert ow.vmap(ow.grad(f))(np.array([4.0, -1])).tolist() == [0.25, 1]
    assert ow.grad(lambda x: ow.sum(ow.vmap(f)(x)))(np.array([4.0, -1])).tolist() == [0.25, 1]


def test_a_branch_never_sees_an_example_that_did_not_take_it():
    table = np.arange(1.0, 4)
    safe = ow.vmap(lambda i, table: ow.cond(i < 3, lambda: table[i], lambda: -1.0), (0, None))
    assert safe(np.array([7, 1, 9]), table).tolist() == [-1, 2, -1]
    assert safe(np.array([7, 8]), table).tolist() == [-1, -1]


@pytest.mark.parametrize("size", [2, 5000])
def test_an_index_out_of_range_takes_the_nearest_branch(size):
    def f(i, x):
        return ow.switch(i, [lambda x: {"y": x}, lambda x: {"y": 2 * x}, lambda _: {"y": np.zeros(size)}], x)[
            "y"
        ]

    indices, x = np.array([-5, 0, 1, 2, 2**40]), np.ones(size)
    assert [ow.jit(f)(i, x)[-1] for i in indices] == [1, 1, 2, 0, 0]
    assert ow.vmap(f, (0, None))(indices, x)[:, -1].tolist() == [1, 1, 2, 0, 0]
    assert f(np.uint64(2**63), x)[0] == 0


def test_numbers_take_the_dtype_of_the_other_branch():
    assert ow.cond(False, lambda: np.float16(1), lambda: 0.1).dtype == np.float16
    assert ow.cond(3, lambda: 1, lambda: 0.1) == 1.0


def test_an_effect_happens_only_in_the_branch_taken(capsys):
    f = ow.jit(ow.vmap(lambda x: ow.cond(x > 0, lambda: ow.print(x, "positive"), lambda: x)))
    f(np.array([1.0, -2, 3]))
    assert capsys.readouterr().out.splitlines() == ["positive: 1.0", "positive: 3.0"]


@pytest.mark.parametrize(
    ("other", "kind", "message"),
    [
        (
            {"a": np.ones(3)},
            ow.ShapeError,
            r"result\['a'\] is \(2,\) float64 in if_true and \(3,\) float64 in if_false",
        ),
        ({"a": np.ones(2, "f")}, TypeError, r"result\['a'\] is \(2,\) float64 in if_true and \(2,\) float32"),
        ({"b": np.ones(2)}, TypeError, r"gives result\['b'\], but if_true has result\['a'\]"),
    ],
)
def test_branches_that_disagree(other, kind, message):
    with pytest.raises(kind, match=f"{message}.*at test_branches.py"):
        ow.cond(True, lambda: {"a": np.ones(2)}, lambda: other)


def test_checkpoint_shrinks_the_arena_of_a_deep_net_and_keeps_its_gradient(rng):
    x, ws = (
        ow.input("x", (512, 64)),
        [ow.Variable(rng.normal(size=(64, 64)).astype("f") / 8) for _ in range(24)],
    )

    def block(h, ws):
        for w in ws:
            h = ow.tanh(h @ w)
        return h

    found, data = [], rng.normal(size=x.shape)
    for wrap in (lambda f: f, ow.checkpoint):
        h = x
        for start in range(0, 24, 4):
            h = wrap(block)(h, ws[start : start + 4])
        f = ow.compile([x], ow.gradients(ow.sum((h - ow.mean(h, 0)) ** 2), ws))
        found.append((np.array(f(data)), f.timings().arena_bytes))
    (plain, before), (checked, after) = found
    assert_allclose(checked, plain, atol=1e-5 * abs(plain).max())
    assert after < 0.6 * before


def test_a_checkpoint_draws_once():
    x = ow.input("x", (50,))
    y = ow.checkpoint(lambda x: x * ow.random.normal(size=50))(x)
    assert_array_equal(*ow.evaluate([y, ow.gradients(y, x)], {x: np.ones(50)}))
