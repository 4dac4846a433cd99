"""matmul, tensordot and einsum against NumPy."""

import numpy as np
import pytest
from oracles import assert_close, assert_computes, run

import opweave as ow

SIZES = dict(zip("abhijklAB", (2, 3, 2, 5, 7, 19, 4, 3, 2), strict=True))


def check_einsum(subscripts, arrays, rng):
    """The value, and each gradient: the loss is linear in an operand, so `gradient · operand` is the loss."""
    wanted = np.einsum(subscripts, *arrays)
    weights, others = rng.normal(size=wanted.shape), [rng.normal(size=a.shape) for a in arrays]

    def build(*xs):
        y = ow.einsum(subscripts, *xs)
        return y, ow.gradients(y * weights, list(xs))

    got, gradients = run(build, *arrays)
    assert got.dtype == wanted.dtype
    assert_close(got, wanted, 1e-14, np.einsum(subscripts, *map(abs, arrays)))
    for i, (gradient, other) in enumerate(zip(gradients, others, strict=True)):
        loss = np.sum(np.einsum(subscripts, *arrays[:i], other, *arrays[i + 1 :]) * weights)
        assert gradient.shape == other.shape
        assert_close(np.sum(gradient * other), loss, 1e-12, np.sum(abs(gradient * other)))


@pytest.mark.parametrize(
    "subscripts",
    [
        *"ij->ji ii ii->i iji->j ij-> jA ij,jk i,i i,j ij,ij->i ij,ji->".split(),
        *"ij,j iij,jk->ki ij,k->i ,i->i".split(),
        "bhik, bhjk -> bhij",
        "ia,ajb,bk,l->lkji",
    ],
)
def test_einsum(subscripts, rng):
    terms = subscripts.replace(" ", "").partition("->")[0].split(",")
    check_einsum(subscripts, [rng.normal(size=[SIZES[label] for label in term]) for term in terms], rng)


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("...ij,...jk", [(2, 1, 3, 5), (4, 5, 7)]),
        ("i...i->...", [(3, 2, 5, 3)]),
        ("i...,...->...i", [(3,), (2, 5)]),
        ("ij,jk->ik", [(3, 1), (5, 7)]),
        ("ij,ij,j->i", [(1, 5), (3, 1), (5,)]),
        ("ij,jk", [(3, 0), (0, 2)]),
        ("ij,jk", [(0, 3), (3, 2)]),
    ],
)
def test_einsum_broadcasts(subscripts, shapes, rng):
    check_einsum(subscripts, [rng.normal(size=shape) for shape in shapes], rng)


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 150))]
)
def test_random_einsums(seed):
    rng = np.random.default_rng(seed)
    sizes = dict(zip("abcde", rng.choice([1, 2, 3, 17], 5), strict=True))
    terms = ["".join(rng.choice(list(sizes), rng.integers(4))) for _ in range(rng.integers(1, 5))]
    result = "".join(label for label in rng.permutation(list(sizes)) if label in "".join(terms))
    arrays = [rng.normal(size=[sizes[label] for label in term]) for term in terms]
    check_einsum(f"{','.join(terms)}->{result[: rng.integers(4)]}", arrays, rng)


def test_einsum_with_numbered_labels(rng):
    a, b = rng.normal(size=(2, 3, 5)), rng.normal(size=(5, 7))
    for result in ([], [[30, ..., 0]]):
        arguments = a, [..., 0, 1], b, [1, 30], *result
        terms = np.einsum(abs(a), [..., 0, 1], abs(b), [1, 30], *result)
        assert_close(ow.evaluate(ow.einsum(*arguments)), np.einsum(*arguments), 1e-14, terms)


def test_einsum_never_forms_the_large_product():
    shapes = (1000, 2), (2, 1000), (1000, 2)
    y = ow.einsum("ij,jk,kl", *(ow.input(f"x{i}", shape) for i, shape in enumerate(shapes)))
    assert max(tensor.size for tensor in ow.walk([y])) == 2000


def test_einsum_on_unknown_sizes(rng):
    a, b = ow.input("a", ("batch", None, 5)), ow.input("b", (None, 5))
    y = ow.einsum("bij,ij->bj", a, b)
    assert y.shape == (a.shape[0], 5)
    for rows in (3, 1):
        feeds = {a: rng.normal(size=(2, 3, 5)), b: rng.normal(size=(rows, 5))}
        assert_computes(
            ow.evaluate(y, feeds), lambda a, b: np.einsum("bij,ij->bj", a, b), feeds.values(), 2e-6
        )


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "complex64"])
def test_products_keep_numpys_dtypes(dtype, rng):
    a = rng.integers(0, 3 if dtype == "bool" else 14, (5, 5)).astype(dtype)
    a = a + 1j * a.T if dtype == "complex64" else a

    def products(np, a):
        return [np.matmul(a, a), np.einsum("ij,jk", a, a), np.einsum("ij,ij->i", a, a)]

    for got, wanted in zip(run(lambda a: products(ow, a), a), products(np, a), strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize(
    ("name", "shapes", "attrs"),
    [
        ("matmul", [(5,), (5,)], {}),
        ("matmul", [(5,), (2, 5, 3)], {}),
        ("matmul", [(2, 1, 3, 5), (4, 5, 1)], {}),
        ("matmul", [(3, 0), (0, 2)], {}),
        ("dot", [(), (2, 3)], {}),
        ("dot", [(2, 3, 5), (5,)], {}),
        ("dot", [(2, 3, 5), (4, 5, 7)], {}),
        ("tensordot", [(2, 3, 5), (3, 5, 7)], {}),
        ("tensordot", [(2, 3), (5,)], {"axes": 0}),
        ("tensordot", [(5, 3), (2, 5)], {"axes": (0, -1)}),
        ("outer", [(), (0, 3)], {}),
    ],
)
def test_shapes_are_numpys(name, shapes, attrs, rng):
    a, b = (rng.normal(size=shape) for shape in shapes)
    got = run(lambda a, b: getattr(ow, name)(a, b, **attrs), a, b)
    assert got.dtype == np.float64
    assert_computes(got, lambda a, b: getattr(np, name)(a, b, **attrs), [a, b], 1e-14)


def test_a_long_dot_product():
    ones = np.ones(20_000_000, np.float32)
    assert run(lambda x: [x @ x, ow.einsum("i,i", x, x)], ones) == [20_000_000, 20_000_000]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ow.einsum("ij,jk", x, x), "'j' has both sizes 3 and 2"),
        (lambda x: ow.einsum("ii", x), "'i' has both sizes 2 and 3"),
        (lambda x: ow.einsum("ijk", x), "do not fit a tensor of 2 axes"),
        (lambda x: ow.einsum("ij,jk", x), "for 2 tensors, not 1"),
        (lambda x: ow.einsum("ij->ii", x), "'i' must occur once"),
        (lambda x: ow.einsum("ij->k", x), "'k' must occur once there, and in an operand"),
        (lambda x: ow.einsum("...j->j", x), "needs a ..."),
        (lambda x: ow.einsum("i..j", x), "must be letters"),
        (lambda x: ow.einsum(x, [0, 52]), "numbers from 0 to 51"),
        (lambda x: ow.einsum("ij"), "at least one tensor"),
        (lambda x: ow.tensordot(x, x, 1), "axis 1 of a has size 3 but axis 0 of b has 2"),
        (lambda x: ow.tensordot(x, x, 3), "cannot sum over 3 axes"),
        (lambda x: ow.tensordot(x, x, ((0, 1), (0,))), "as many of a as of b"),
        (lambda x: x @ x, "a has 3 columns but b has 2 rows"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(ow.input("x", (2, 3)))
