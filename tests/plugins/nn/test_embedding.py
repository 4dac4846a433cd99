import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracles import derivatives, run

import opweave as ow
from opweave import nn

TABLE = np.arange(6, dtype="float32").reshape(3, 2)


@pytest.mark.parametrize("ids", [np.int8(2), np.uint16([[2], [0]]), np.zeros((0, 4), int)])
def test_ids_of_any_shape(ids):
    y, gradient = derivatives(lambda table: nn.embedding(table, ids), TABLE)
    assert_array_equal(y, TABLE[ids], strict=True)
    assert_array_equal(gradient.T, [np.bincount(ids.ravel(), minlength=3)] * 2)


def test_repeated_ids_add_their_gradients():
    gradient = run(
        lambda t: ow.gradients(nn.embedding(t, [2, 0, 2]), t, [1, 10, 100]), np.zeros(3, "float32")
    )
    assert gradient.tolist() == [10, 0, 101]


def test_the_gradient_is_sparse():
    table = ow.Variable(np.zeros((1000, 2), "float32"))
    slices = ow.IndexedSlices.of(ow.gradients(nn.embedding(table, [7, 900]), table, TABLE[:2]))
    indices, values = ow.evaluate([slices.indices, slices.values])
    assert indices.tolist() == [7, 900]
    assert_array_equal(values, TABLE[:2])


@pytest.mark.parametrize("bad", [7, 3, -1])
def test_an_id_out_of_range(bad):
    with pytest.raises(IndexError, match=rf"embedding.* {bad} "):
        run(nn.embedding, TABLE, np.array([0, bad]))


def test_float_ids_are_refused():
    with pytest.raises(TypeError, match="embedding: indices must be integers"):
        nn.embedding(TABLE, [1.0])
