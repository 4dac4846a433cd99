"""`ow.vectors` in a kernel, on arrays that end inside a vector."""

import numpy as np
import pytest
from oracles import assert_close, run

import opweave as ow
from opweave import vectors


@ow.op
def mixed(x):
    return x.spec, ow.Spec(x.shape[::-1], x.dtype)


@mixed.cpu
def _(x, out, turned):
    source, (rows, columns) = vectors.pointer(x, x), x.shape
    lanes = vectors.lanes(source)
    for i in range(0, x.size, lanes):
        a, b = (
            vectors.load(source + i, x.size - i),
            vectors.load_backwards(source + (x.size - 1 - i), x.size - i),
        )
        a *= b
        vectors.store(vectors.pointer(out, x) + i, 2 - a * source[1] + 0.5 * (b + source[0]), x.size - i)
    for i in range(0, rows, lanes):
        square = vectors.load_transposed(source + i * columns, columns, rows - i, columns)
        for j in range(columns):
            vectors.store(vectors.pointer(turned, x) + (j * rows + i), square[j], rows - i)


@pytest.mark.parametrize("dtype", ["float32", pytest.param("complex128", marks=pytest.mark.slow)])
def test_arithmetic_and_movement(dtype, rng):
    x = (rng.normal(size=(19, 3)) * (1 + 2j if dtype == "complex128" else 1)).astype(dtype)
    got, turned = run(mixed, x)
    back = x[::-1, ::-1]
    assert_close(
        got, 2 - x * back * x[0, 1] + 0.5 * (back + x[0, 0]), 8 * np.finfo(dtype).eps, 2 + abs(x * back)
    )
    np.testing.assert_array_equal(turned, x.T)


def test_python_cannot_call_them():
    with pytest.raises(TypeError, match="only in a general op's CPU kernel"):
        vectors.pointer(np.ones(3), np.ones(3))
