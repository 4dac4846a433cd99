import numpy as np
import pytest

import opweave as ow

T = ow.train


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        (T.linear_decay(1, 4, 0.2), [1, 0.8, 0.6, 0.4, 0.2, 0.2]),
        (T.cosine_decay(2, 3), [2, 1.5, 0.5, 0, 0, 0]),
        (T.exponential_decay(1, 2, 0.25), [1, 0.5, 0.25, 0.125, 0.0625, 0.03125]),
        (T.exponential_decay(1, 2, 0.5, staircase=True), [1, 1, 0.5, 0.5, 0.25, 0.25]),
        (T.piecewise_constant([3, 2, 1], [1, 4]), [3, 2, 2, 2, 1, 1]),
        (T.warmup(T.linear_decay(1, 2), 2), [0.5, 1, 1, 0.5, 0, 0]),
        (T.warmup(3, 3), [1, 2, 3, 3, 3, 3]),
        (lambda step: 7, [7] * 6),
    ],
)
def test_schedules(schedule, rates):
    w = ow.Variable(0.0, dtype="float64")
    step = ow.compile([], w, T.SGD(schedule).updates(-w, [w]))
    np.testing.assert_allclose(np.diff([step() for _ in range(7)]), rates, rtol=1e-13)


def test_a_schedule_keeps_an_embedding_step_sparse():
    layer, ids = T.Embedding(50_000, 8, initializer=T.ones), ow.input("ids", (3,), "int64")
    step = ow.compile([ids], [], T.SGD(T.linear_decay(0.5, 10)).updates(layer(ids).sum(), layer.variables))
    step([7, 9, 7])
    assert layer.table.numpy()[6:10, 0].tolist() == [1, 0, 1, 0.5]
    assert step.timings().arena_bytes < 100_000
    assert len(layer.table._buffers) == 1


def test_the_rates_between_boundaries_are_not_cut_to_an_integer_step():
    schedule = T.piecewise_constant([0.1, 0.2], [2])
    assert ow.evaluate([schedule(ow.constant(1)), schedule(2)]) == [0.1, 0.2]
