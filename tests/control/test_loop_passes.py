"""What the compiler makes of loops, and that each such choice gives the values of a Python loop."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from passes import stages

import opweave as ow
from opweave import backend
from opweave.graph.tensor import walk


def loops_in(program):
    return [node for node in walk(program.roots) if "loop" in node.attrs]


def kinds_in(loop):
    return [node.op.kind for node in backend.nested_nodes(loop)]


def test_a_million_steps_take_the_code_of_ten():
    def code(length):
        x = ow.input("x", (3,))
        f = ow.compile(
            [x], ow.gradients(ow.sum(ow.scan(lambda c, _: (ow.sin(c), None), x, length=length)[0]), x)
        )
        f(np.zeros(3))
        return [kernel.code()["LLVM IR"] for kernel, _ in f.timings().kernels]

    assert code(10**6) == code(1000)


def test_the_products_of_all_steps_with_a_weight_are_one_product():
    xs, w = ow.input("xs", (50, 8, 40)), ow.input("w", (40, 30))
    y = ow.sum(ow.scan(lambda h, x: (ow.tanh(h + x @ w), None), ow.zeros((8, 30)), xs)[0])
    loops = loops_in(stages([xs, w], [y, ow.gradients(y, w)])["apply rules"])
    assert len(loops) == 2  # the value and the gradient share the forward one
    assert not any("dot" in kinds_in(loop) for loop in loops)


@pytest.mark.parametrize("gradient", [False, True])
def test_a_write_into_a_carry_is_in_place(gradient):
    a = ow.input("a", ())
    y = ow.fori_loop(1, 3000, lambda i, y: ow.index_set(y, i, ow.sin(y[i - 1]) * a), ow.ones(3000))
    found = stages([a], ow.gradients(ow.sum(y), a) if gradient else y)
    for loop in loops_in(found["arrange for the CPU"]):
        written = (node for node in backend.nested_nodes(loop) if node.specs is None and node.size >= 3000)
        assert {node.op.kind for node in written} == {"scatter"}
    # A copy at each step would move 4e12 elements, and run into the tests' time limit.
    steps = 10**6

    def last(a):
        start = ow.ones(steps, "float64")
        return ow.fori_loop(1, steps, lambda i, y: ow.index_set(y, i, y[i - 1] + a), start)[-1]

    assert ow.jit(ow.grad(last) if gradient else last)(np.float64(1)) == steps - gradient


@pytest.mark.parametrize("rows", [64, 67, 131])
def test_groups_of_rows_give_what_all_rows_at_once_give(rng, rows):
    def loss(scan, w, h, xs):
        h, ys = scan(lambda h, x: (ow.tanh(h @ w + x), h), h, xs)
        return ow.sum(h) + ow.sum(ys**2)

    def unrolled(f, h, xs):
        ys = []
        for x in xs:
            h, y = f(h, x)
            ys.append(y)
        return h, ow.stack(ys)

    data = rng.normal(size=(48, 48)) / 7, rng.normal(size=(rows, 48)), rng.normal(size=(12, rows, 48))
    found, wanted = (
        ow.jit(ow.value_and_grad(lambda *args, scan=scan: loss(scan, *args), (0, 1, 2)))(*data)
        for scan in (ow.scan, unrolled)
    )
    for a, b in zip([found[0], *found[1]], [wanted[0], *wanted[1]], strict=True):
        assert_allclose(a, b, atol=1e-12 * abs(b).max())


@pytest.mark.parametrize("rows", [1000, 1009, 4096])
def test_many_rows_of_few_ops(rng, rows):
    def step(c, x):
        return c * 0.5 + x * x, c

    xs, c, kept = rng.normal(size=(40, rows)), np.zeros(rows), []
    for x in xs:
        c, y = step(c, x)
        kept.append(y)
    last, stacked = ow.scan(step, np.zeros(rows), xs)
    assert_allclose(last, c, rtol=1e-14)
    assert_allclose(stacked, kept, rtol=1e-14)


@pytest.mark.parametrize("shape", [(1, 1500), (2, 700), (37, 61), (70, 17)])
def test_a_stencil_and_its_gradient(rng, shape):
    def run(xp, u):
        shifted = xp.roll(u, 1, 0) + 2 * xp.roll(u, -1, 0) + xp.roll(u, 2, 1)
        return shifted + xp.pad(u[:, 1:], ((0, 0), (0, 1))) - u

    def loop(u):
        return ow.fori_loop(0, 3, lambda _, u: run(ow, u), u)

    u, v = rng.integers(-9, 9, (2, *shape)).astype(float)
    found, pullback = ow.vjp(loop, u)
    assert_array_equal(found, run(np, run(np, run(np, u))))
    assert np.vdot(pullback(v)[0], u) == np.vdot(v, found)  # it is linear


@pytest.mark.parametrize("steps", [0, 1, 2, 3, 4, 7])
@pytest.mark.parametrize("size", [3, 2000])
def test_carries_that_take_each_others_places(rng, steps, size):
    def step(carry, _):
        a, b, c, d = carry
        return (b, a, a + c, c), d

    carry, kept = tuple(rng.integers(0, 9, (4, size))), []
    found, stacked = ow.scan(step, carry, length=steps)
    for _ in range(steps):
        carry, y = step(carry, None)
        kept.append(y)
    assert_array_equal(found, carry)
    assert_array_equal(stacked, np.reshape(kept, (steps, size)))


def test_checkpoints_keep_few_carries():
    x, found = ow.input("x", (2048,)), []
    for checkpoints in None, 100:
        y = ow.scan(lambda c, _: (c + 1e-3 * ow.sin(c), None), x, length=10_000, checkpoints=checkpoints)[0]
        f = ow.compile([x], ow.gradients(ow.sum(y), x))
        found.append((f(np.linspace(0, 3, 2048)), f.timings().arena_bytes))
    (plain, before), (checked, after) = found
    assert_allclose(checked, plain, rtol=1e-5)
    assert after < 210 * 2048 * 4 < before  # the checkpoints, and the carries between two of them


@pytest.mark.parametrize(
    "term",
    [
        lambda x, i: ow.cond(i % 2 == 0, lambda: 4 * x[i], lambda: 2 * x[i - 1] + 2 * x[i]),
        lambda x, i: (
            ow.fori_loop(0, 2, lambda _, s: s + x[i], 0.0) + ow.cond(i % 2 == 0, lambda: 4 * x[i], lambda: 0)
        ),
        lambda x, i: ow.fori_loop(
            0, 2, lambda _, s: s + ow.cond(i % 2 == 0, lambda: 3 * x[i], lambda: x[i]), 0.0
        ),
    ],
)
def test_a_read_in_a_branch_or_an_inner_loop_has_a_gradient_of_its_own_size(term):
    n = 10**6  # a whole array at each step would run into the tests' time limit
    found = ow.jit(ow.grad(lambda x: ow.fori_loop(0, n, lambda i, s: s + term(x, i), 0.0)))(np.ones(n))
    assert (found.reshape(-1, 2) == [6, 2]).all()


def test_check_numerics_sees_a_result_that_is_computed_with_a_group_of_rows():
    xs = ow.input("xs", (40, 4096))
    last = ow.scan(lambda c, x: (c * 0.5 + x, None), ow.zeros(4096), xs)[0]
    f, data = ow.compile([xs], ow.sqrt(last), check_numerics=True), np.ones(xs.shape)
    assert_allclose(f(data), np.sqrt(2), rtol=1e-6)
    data[-1, 3000] = -9
    with pytest.raises(ow.NumericsError, match=r"sqrt gives nan at index \(3000,\)"):
        f(data)
