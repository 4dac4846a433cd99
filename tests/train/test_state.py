"""Layers with state or a training mode: batch norm, dropout, attention's cache; and freezing."""

import numpy as np
import pytest

import opweave as ow

T = ow.train


def moved(old, batch, momentum=0.1):
    return old[0] + momentum * (batch.mean(0) - old[0]), old[1] + momentum * (batch.var(0, ddof=1) - old[1])


def statistics(layer):
    return layer.mean.numpy(), layer.variance.numpy()


def test_statistics_follow_the_calls_that_a_function_makes_in_their_order(rng):
    layer, x = T.BatchNorm(), ow.input("x", ("batch", 3), "float64")
    first, unused, last = (layer(z, training=True) for z in (x, x * 100, x + 5))
    data = rng.normal(size=(9, 3))
    ow.compile([x], [last, first])(data)
    wanted = moved(moved((0, 1), data), data + 5)
    np.testing.assert_allclose(statistics(layer), wanted)
    ow.compile([x], ow.gradients(unused**3, x))(data)
    np.testing.assert_allclose(statistics(layer), moved(wanted, data * 100))


def test_looking_and_inference_move_nothing(rng):
    layer, x = T.BatchNorm(), ow.input("x", ("batch", 3))
    y, data = layer(x, training=True), rng.normal(3, 2, (9, 3))
    ow.evaluate(y, {x: data})
    ow.compile([x], y).probe(y, data)
    np.testing.assert_allclose(ow.compile([x], layer(x))(data), data / np.sqrt(1 + 1e-5), 1e-6)
    np.testing.assert_array_equal(statistics(layer), [[0] * 3, [1] * 3])


def test_a_fed_mode_chooses_at_each_call(rng):
    model = T.Sequential(norm := T.BatchNorm(), T.Dropout(0.5))
    x, training = ow.input("x", ("batch", 3), "float64"), ow.input("training", (), bool, default=False)
    function, data = ow.compile([x], model(x, training=training)), rng.normal(3, 2, (400, 3))
    np.testing.assert_allclose(function(data), data / np.sqrt(1 + 1e-5))
    found = function(data, training=True)
    assert 0.4 < np.mean(found == 0) < 0.6
    np.testing.assert_allclose(
        found[found != 0], (2 * (data - data.mean(0)) / np.sqrt(data.var(0) + 1e-5))[found != 0]
    )
    np.testing.assert_allclose(statistics(norm), moved((0, 1), data))


def test_too_few_rows_do_not_spoil_the_statistics():
    layer, x = T.BatchNorm(0.5), ow.input("x", ("batch", 1))
    function = ow.compile([x], layer(x, training=True))
    function(np.zeros((0, 1)))
    assert statistics(layer) == (0, 1)
    function([[4]])
    assert statistics(layer) == (2, 1)


def test_a_given_update_replaces_the_implied_one():
    count = ow.Variable(1)
    y = ow.with_update(ow.with_update(0.0, count, lambda old: old + 1), count, lambda old: old * 10)
    ow.compile([], y)()
    assert count.numpy() == 20
    ow.compile([], y, {count: count - 1})()
    assert count.numpy() == 19


def test_a_frozen_layer_keeps_its_variables_and_statistics(rng):
    base = T.Sequential(T.Dense(4), T.BatchNorm()).freeze()
    model, x = T.Sequential(base, T.Attention(2).freeze(), head := T.Dense(1)), ow.input("x", (8, 3))
    loss = ow.mean(model(x, training=True) ** 2)
    assert model.variables == head.variables
    before = {name: variable.numpy() for name, variable in model.named_variables().items()}
    ow.compile([x], loss, T.SGD(0.1).updates(loss, model.variables))(rng.normal(size=(8, 3)))
    changed = {name for name, v in model.named_variables().items() if (v.numpy() != before[name]).any()}
    assert changed == {"dense/weights", "dense/bias"}
    assert [v.label for v in base.unfreeze().variables] == ["weights", "bias", "scale", "offset"]


def test_dropout_along_shared_axes():
    found = ow.evaluate(T.Dropout(0.5, shared=(1, 2))(np.ones((50, 3, 3, 4)), training=True))
    assert (found == found[:, :1, :1]).all()
    assert set(found.flat) == {0, 2}


@pytest.mark.parametrize("make", [T.Dropout, lambda rate: T.Attention(1, dropout=rate)])
def test_a_dropout_rate_in_a_variable_is_read_and_saved_but_not_trained(make):
    layer = make(rate := ow.Variable(0.0))
    function = ow.compile([], layer(np.eye(3), training=True))
    assert rate not in set(layer.variables)
    assert rate in set(layer.named_variables().values())
    assert function().any()
    rate.assign(1.0)
    assert not function().any()


def test_an_embedding_takes_the_dtype_of_the_layer_around_it():
    model = T.Sequential(table := T.Embedding(5, 2), T.LayerNorm(use_scale=False), dtype="float64")
    found = ow.evaluate(model(np.array([[4, 0]])))
    rows = table.table.numpy()[[4, 0]]
    assert found.dtype == rows.dtype == np.float64
    np.testing.assert_allclose(
        found[0], (rows - rows.mean(1)[:, None]) / np.sqrt(rows.var(1)[:, None] + 1e-5)
    )


def test_a_cache_gives_what_the_whole_sequence_does(rng):
    layers, cache = [T.Attention(2, causal=True) for _ in range(2)], T.KeyValueCache(7)
    data, x = rng.normal(size=(3, 7, 6)), ow.input("x", (3, "tokens", 6), "float64")
    wanted = ow.evaluate(layers[1](layers[0](data)))
    extend = ow.compile([x], layers[1](layers[0](x, cache=cache), cache=cache))
    extend(data[:, :7] * np.inf)
    cache.reset()
    found = [extend(part) for part in np.split(data, [3, 4, 6], axis=1)]
    np.testing.assert_allclose(np.concatenate(found, 1), wanted, rtol=1e-10)
    with pytest.raises(IndexError):
        extend(data[:, :1])
    assert cache.filled.numpy() == 7
    assert len(layers[0].named_variables()) == 8


def test_attention_drops_weights_only_in_training(rng):
    layer, data = T.Attention(2, dropout=0.5), rng.normal(size=(5, 4))
    plain, noisy = ow.evaluate(layer(data)), ow.compile([], layer(data, training=True))
    draws = np.array([noisy() for _ in range(4000)])
    assert draws.std(0).min() > 0.01
    np.testing.assert_allclose(draws.mean(0), plain, atol=0.08)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: T.BatchNorm(momentum=2), "momentum must be a number from 0 to 1"),
        (lambda: T.Dropout("half"), "rate must be a number"),
        (lambda: T.Embedding(0, 3), "count must be a positive integer"),
        (lambda: T.Attention(3)(np.ones((2, 4))), "4 features do not divide into 3 heads"),
        (
            lambda: T.Attention(2)(np.ones((2, 4)), cache=T.KeyValueCache(4)),
            "a cache is for causal attention",
        ),
        (
            lambda: T.Attention(2, causal=True)(ow.input("x", ("b", 2, 4)), cache=T.KeyValueCache(4)),
            "fixed size",
        ),
        (lambda: T.Dense(2, initializer=T.normal)(np.ones(3)), r"pass normal\(0.02\)"),
    ],
)
def test_errors_name_their_cause(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
