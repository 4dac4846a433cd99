import numpy as np

import opweave as ow


def test_one_trace_for_each_shape_and_static_value():
    traces = []

    @ow.jit(static_argnames="axis")
    def total(x, scale, axis=0, negate=False):
        traces.append(x.shape)
        return (-x if negate else x).sum(axis) * scale

    x = np.ones((2, 3), "f")
    assert [total(x, 2.0).tolist(), total(x, 3.0).tolist()] == [[4] * 3, [6] * 3]
    assert len(traces) == 1
    assert total(x, 1.0, 1).tolist() == total(x, 1.0, axis=1).tolist() == [3, 3]
    assert total(x[:1], 1.0, negate=True).tolist() == [-1] * 3


def test_python_numbers_give_way_to_the_arrays_beside_them():
    scaled = ow.jit(lambda x, factor: x * factor)
    assert scaled(np.float64([1]), 0.1) == 0.1
    assert [scaled(np.ones(1, t), f).dtype for t, f in [("f4", 0.1), ("f4", 2), ("i1", 2), ("i4", 0.5)]] == [
        "f4",
        "f4",
        "i1",
        "f4",
    ]
    assert scaled(2.0, 3).dtype == np.float32


def test_variables_stay_live_and_jitted_functions_nest():
    w = ow.Variable(2.0)
    inner = ow.jit(lambda x, v: x * v)
    outer = ow.jit(lambda x: inner(x, w) + inner(np.float32(1), w))
    assert outer(np.float32(3)) == 8
    w.assign(1)
    assert (outer(np.float32(3)), inner(np.float32(3), w)) == (4, 3)


def test_a_method_can_be_jitted():
    class Model:
        def __init__(self, bias):
            self.bias = bias

        @ow.jit
        def shifted(self, x):
            return x + self.bias

    assert [Model(bias).shifted(np.float32(1)) for bias in (1, 2)] == [2, 3]
