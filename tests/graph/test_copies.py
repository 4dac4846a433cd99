import copy
import pickle

import numpy as np
import pytest

import opweave as ow


@pytest.fixture(
    params=[copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))], ids=["copy", "pickle"]
)
def twin(request):
    return request.param


@ow.jit
def doubled(x):
    return 2 * x


def test_ops_and_jitted_functions_are_themselves(twin):
    assert doubled(1.0) == 2
    assert twin(ow.nn.relu) is ow.nn.relu
    assert twin(doubled) is doubled


def test_a_jitted_layer_gets_variables_of_its_own(twin):
    layer, x = ow.train.Dense(2, ow.tanh), np.ones((1, 3), "f")
    forward = ow.jit(layer)
    before = forward(x)
    other = twin(forward)
    layer.variables[0].assign(np.zeros((3, 2)))
    assert not forward(x).any()
    np.testing.assert_array_equal(other(x), before)


def test_a_constant_and_a_random_stream_stay_what_they_are(twin):
    assert ow.evaluate(twin(ow.constant([1.0, 2.0])) + 1).tolist() == [2, 3]
    stream = ow.RandomStream()
    other = twin(stream)
    ow.compile([], other)()
    assert other.numpy().tolist() == [stream.numpy()[0], 1]


def test_a_graph_is_refused(twin):
    x = ow.input("x", ())
    for value in (x, x + 1, ow.compile([x], x + 1)):
        with pytest.raises(TypeError, match=r"cannot be copied or pickled.*ow\.save"):
            twin(value)


def test_errors_can_leave_a_worker_process(twin):
    x = ow.input("x", (2,))
    with pytest.raises(ow.ShapeError) as mismatch:
        x + np.ones(3)
    with pytest.raises(ow.NumericsError) as failure:
        ow.compile([x], ow.log(x), check_numerics=True)([1, 0])
    assert str(twin(mismatch.value)) == str(mismatch.value)
    assert (str(twin(failure.value)), twin(failure.value).element) == (str(failure.value), (1,))
