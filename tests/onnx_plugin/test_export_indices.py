"""Every operation of the index language means the same in the engine, in an export and in NumPy."""

import numpy as np
import pytest
from onnx_plugin.models import runtime

import opweave as ow

X, I = np.arange(10, 17, dtype="float32"), np.arange(7)  # noqa: E741
CASES = {
    "arithmetic": (lambda x, i: x[(3 * i + 2) % 7], X[(3 * I + 2) % 7]),
    "floor": (lambda x, i: x[(2 - i) // 2 + 2], X[(2 - I) // 2 + 2]),
    "abs": (lambda x, i: x[abs(-i + 3)], X[abs(3 - I)]),
    "clip": (lambda x, i: x[(2 * i - 3).clip(0, 6)], X[(2 * I - 3).clip(0, 6)]),
    "from_end": (lambda x, i: x[(i - 3).from_end(7)], X[I - 3]),
    "choose": (lambda x, i: x[((i < 2) | (i >= 5)).choose(i, 0)], X[[0, 1, 0, 0, 0, 5, 6]]),
    "not": (lambda x, i: x[i].where(~(i == 2) & (i != 4), -1), np.where(np.isin(I, (2, 4)), -1, X)),
    "ravel": (lambda x, i: x[ow.ravel_index((i % 2, i % 3), (2, 3))], X[I % 2 * 3 + I % 3]),
    "two guards": (lambda x, i: x[i - 2].padded(5).where(i <= 4, 5), [5, 5, 10, 11, 12, 5, 5]),
    "a needless guard": (lambda x, i: x[i].where(i > 1, 5).padded(), np.where(I > 1, X, 5)),
}


@pytest.mark.parametrize(("element", "expected"), CASES.values(), ids=CASES)
def test_an_index_map_and_its_gradient(element, expected):
    @ow.index_map
    def mapped(x):
        return x.shape, lambda i: element(x, i)

    x, weights = ow.input("x", (7,), "float32"), (2.0**I).astype("float32")
    function = ow.compile([x], [mapped(x), *ow.gradients(ow.sum(mapped(x) * weights), [x])])
    slope = (np.equal.outer(X, expected) * weights).sum(1)  # each element of X is unlike the fills
    for found in (function(X), runtime(ow.onnx.export(function), {"x": X})):
        np.testing.assert_array_equal(found, [expected, slope])


def test_a_fed_roll_of_all_axes_at_symbolic_sizes():
    x, shift = ow.input("x", ("n", "m"), "float32"), ow.input("shift", (), "int64")
    model = ow.onnx.export(ow.compile([x, shift], ow.roll(x, shift)))
    for shape in [(2, 3), (5, 1), (1, 1), (0, 2)]:
        array = np.arange(np.prod(shape), dtype="float32").reshape(shape)
        (found,) = runtime(model, {"x": array, "shift": np.array(-4)})
        np.testing.assert_array_equal(found, np.roll(array, -4))
