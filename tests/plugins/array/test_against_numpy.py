"""The same expression on `ow` and on NumPy gives the same values, dtypes and errors."""

import numpy as np
import pytest

import opweave as ow

ROWS = np.array([[1, 0], [-1, 1]])

# Each takes the module and an array of three axes.
EXPRESSIONS = """
m.concatenate([x, x[:, :1], x[:, :0]], 1)
m.concatenate([x, x[0]], None)
m.concatenate([x, np.ones((1, *SHAPE[1:]), "int8")])
m.stack([x, x[::-1]], -1)
m.hstack([x, x])
m.vstack([m.ravel(x), m.ravel(x)])
m.split(x, [1, 1, 9], -1)
m.split(x, 2)
m.array_split(x, 4, 2)
m.tile(x, 2)
m.tile(x, (2, 1, 0, 2))
m.repeat(x, 2)
m.repeat(x, np.arange(SHAPE[1]), 1)
m.roll(x, 7)
m.roll(x, (1, -2, 4), (0, 2, 2))
m.roll(x, 1, (0, 1))
m.flip(x)
m.flip(x, (0, -1))
m.pad(x, 1)
m.pad(x, ((0, 1), (2, 0), (1, 1)), constant_values=1)
m.pad(x, (1, 2), constant_values=((1, 2), (3, 4), (5, 0)))
m.pad(x, ((0, 0), (1, 7), (11, 2)), "reflect")
m.pad(x, ((0, 0), (7, 1), (2, 11)), "symmetric")
m.pad(x, ((0, 0), (0, 2), (3, 1)), "edge")
m.pad(x, ((0, 0), (4, 0), (1, 12)), "wrap")
m.tril(x, -1)
m.triu(x, 2)
m.triu(m.ravel(x))
m.diag(m.ravel(x), -2)
m.diagonal(x, 1, 2, 0)
m.diagonal(x, -9)
m.take(x, ROWS, 1)
m.take(x, ROWS)
m.take(x, 9 * ROWS, 2, mode="wrap")
m.take(x, 9 * ROWS, -1, mode="clip")
m.take_along_axis(x, ROWS[:1, None], 2)
m.take_along_axis(x, ROWS[1], None)
m.squeeze(x)
m.squeeze(x, 1)
m.expand_dims(x, (0, -1))
m.moveaxis(x, (0, 1), (-1, 0))
m.swapaxes(x, 0, 2)
m.reshape(x, (-1, 5))
m.broadcast_arrays(x, x[:1, :1])
m.meshgrid(m.ravel(x), m.ravel(x[:1]))
m.zeros_like(x)
m.ones_like(x, shape=(2, 3))
m.full_like(x, 1.7)
m.flatnonzero(x)
x[1:, ::-2, None, -1]
x[..., ROWS]
x[x != 0]
""".strip().splitlines()

DECLARED = {"known": lambda shape: shape, "sizes": lambda shape: (None,) * len(shape), "rank": lambda _: None}
DTYPES = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 complex64 complex128".split()


def as_list(results):
    return list(results) if isinstance(results, list | tuple) else [results]


def compare(expression, shape, dtype="float64", declared="known"):
    def apply(module, x):
        return as_list(eval(expression, {"m": module, "x": x, "np": np, "ROWS": ROWS, "SHAPE": shape}))

    def computed():
        x = ow.input("x", DECLARED[declared](shape), dtype)
        ys = apply(ow, x)
        return ys, ow.evaluate([ys, ow.gradients(ys, x) if dtype == "float64" else x], {x: array})

    array = (np.random.default_rng(0).integers(5, size=shape) * (1 + 2j if "complex" in dtype else 1)).astype(
        dtype
    )
    try:
        wanted = apply(np, array)
    except (ValueError, IndexError) as error:
        with pytest.raises(IndexError if type(error) is IndexError else ValueError):
            computed()
        return
    ys, (found, gradient) = computed()
    assert gradient.shape == shape
    for y, a, b in zip(ys, found, wanted, strict=True):
        np.testing.assert_array_equal(a, b, strict=True)
        assert y.dtype == b.dtype
        if declared == "known" and "!= 0" not in expression and "nonzero" not in expression:
            assert y.shape == b.shape


@pytest.mark.parametrize("shape", [(2, 3, 5), (0, 3, 5), (2, 0, 2), (1, 1, 1)], ids=str)
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_sizes(expression, shape):
    for declared in DECLARED:
        compare(expression, shape, declared=declared)


@pytest.mark.parametrize(("expression", "dtype"), list(zip(EXPRESSIONS, DTYPES * 9, strict=False)))
def test_one_dtype(expression, dtype):
    compare(expression, (2, 3, 5), dtype)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_every_dtype(expression, dtype):
    compare(expression, (2, 3, 5), dtype)


@pytest.mark.parametrize(
    "expression",
    [
        "m.arange(5)",
        "m.arange(5, 2)",
        "m.arange(7, -3, -3, dtype='int8')",
        "m.arange(2**60, 2**60 + 3)",
        "m.arange(0, 1, 0.125, dtype='float64')",
        "m.linspace(0, 1, 1, dtype='float64')",
        "m.linspace(0, 1, 0, dtype='float64')",
        "m.linspace(np.zeros(2), 3, 4, endpoint=False)",
        "m.linspace(-3, 4, 4, dtype='int64')",
        "m.eye(3, 5, -1, 'int32')",
        "m.eye(0, dtype='bool')",
        "m.zeros((), 'complex64')",
        "m.ones(3, 'uint8')",
        "m.full((2, 3), np.arange(3))",
        "m.nonzero(np.eye(2, 3, 1)[None])",
        "m.moveaxis(ROWS, 0, 1)",
        "m.setdiff1d([4, 1, 3, 1], [3])",
    ],
)
def test_creation(expression):
    found, wanted = (as_list(eval(expression, {"m": m, "np": np, "ROWS": ROWS})) for m in (ow, np))
    for a, b in zip(ow.evaluate(found), wanted, strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


def test_floats_are_single_by_default():
    made = ow.zeros(2), ow.ones(2), ow.full(2, 0.5), ow.eye(2), ow.arange(2.0), ow.linspace(0, 1)
    assert {tensor.dtype.name for tensor in made} == {"float32"}
