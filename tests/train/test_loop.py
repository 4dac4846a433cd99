import gzip
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import opweave as ow

T = ow.train


@given(st.integers(1, 600), st.integers(1, 9), st.booleans(), st.booleans())
def test_each_row_comes_once_an_epoch_and_means_count_rows(rows, size, shuffle, drop):
    data, seen = np.arange(2.0 * rows)[::2], []

    def step(a, b):
        assert (b == -a).all()
        seen.extend(a)
        return {"mean": a.mean(), "each": (b,)}

    if drop and rows < size:
        with pytest.raises(ValueError, match="make no batch"):
            T.fit(step, data, -data, batch_size=size, drop_remainder=True)
        return
    (means,) = T.fit(
        step, data, list(-data), batch_size=size, shuffle=shuffle, drop_remainder=drop, progress=False
    )
    assert len(set(seen)) == len(seen) == rows - drop * (rows % size)
    assert shuffle or seen == sorted(seen)
    assert means == {"mean": pytest.approx(np.mean(seen)), "each": (pytest.approx(-np.mean(seen)),)}


def test_epochs_differ_and_a_callback_can_stop_them(capsys):
    x, last = ow.input("x", ("batch",)), ow.Variable(0.0)
    step = ow.compile([x], {"[red]total": x.sum()}, {last: x[0]})
    firsts = []

    def after_epoch(number, means):
        firsts.append(float(last.numpy()))
        return number == 3 or 0.5

    history = T.fit(step, np.arange(1000), epochs=9, batch_size=1000, after_epoch=after_epoch)
    assert history == [{"[red]total": 499500}] * 3
    assert len(set(firsts)) == 3
    assert capsys.readouterr() == ("", "epoch 3/9, batch 1/1: [red]total 4.995e+05\n")


def test_a_terminal_gets_a_bar(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    T.fit(np.mean, np.ones(5), epochs=2)
    assert "epoch 2/2" in (shown := capsys.readouterr().err)
    assert "━" in shown


def test_a_last_batch_that_cannot_fit_is_refused_before_any_step():
    x, count = ow.input("x", (4,)), ow.Variable(0)
    with pytest.raises(ValueError, match="last batch has 2: pass drop_remainder=True"):
        T.fit(ow.compile([x], x.sum(), {count: count + 1}), np.ones(10), batch_size=4)
    assert count.numpy() == 0
    with pytest.raises(ValueError, match=r"equally many rows.*\(3,\), \(2,\)"):
        T.fit(print, np.ones(3), np.ones(2))


@pytest.mark.parametrize("rows", [0, 1, 10])
def test_predict_joins_the_batches(rows):
    x = ow.input("x", ("batch",))
    found = T.predict(ow.compile([x], {"twice": 2 * x}), np.arange(rows), batch_size=4)
    assert found["twice"].tolist() == list(range(0, 2 * rows, 2))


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
    np.testing.assert_allclose(np.diff([step() for _ in range(7)]), rates, atol=1e-14)


def test_clipping_survives_gradients_whose_squares_overflow():
    big, small = ow.constant([3e30, 4e30]), ow.constant([0.3, 0.4])
    np.testing.assert_allclose(ow.evaluate(T.clip_by_global_norm([big], 2)), [[1.2, 1.6]], 1e-6)
    np.testing.assert_array_equal(ow.evaluate(T.clip_by_global_norm([small], 2)), ow.evaluate([small]))


def test_a_schedule_keeps_an_embedding_step_sparse():
    layer, ids = T.Embedding(50_000, 8, initializer=T.ones), ow.input("ids", (3,), "int64")
    step = ow.compile([ids], [], T.SGD(T.linear_decay(0.5, 10)).updates(layer(ids).sum(), layer.variables))
    step([7, 9, 7])
    assert layer.table.numpy()[6:10, 0].tolist() == [1, 0, 1, 0.5]
    assert step.timings().arena_bytes < 100_000
    assert len(layer.table._buffers) == 1


def test_state_that_decays_reaches_zero():
    w, g = ow.Variable(0.0), ow.input("g", ())
    adam = T.Adam()
    step = ow.compile([g], [], adam.apply([g], [w]))
    for number in range(1000):
        step(number == 0)
    assert adam.named_variables()["m/0"].numpy() == 0


def test_more_initializers():
    ow.seed(0)
    cut, even = T.truncated_normal(2, mean=1)((300, 300)), T.uniform(1, 3)((300, 300))
    assert -3 <= cut.min() < -2.99 < 4.99 < cut.max() <= 5
    assert (cut.mean(), cut.std()) == pytest.approx((1, 2 * 0.8796), abs=0.02)
    assert (even.min(), even.mean(), even.max()) == pytest.approx((1, 2, 3), abs=0.01)


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape) + array.tobytes()


@pytest.mark.parametrize(
    ("dash", "ending", "pack"),
    [("-", "", bytes), ("-", ".gz", gzip.compress), (".", "", bytes), ("-", ".gz", bytes)],
)
def test_mnist_folders_as_they_are_found(tmp_path, rng, dash, ending, pack):
    images, labels = rng.integers(256, size=(5, 4, 3), dtype="u1"), np.arange(5, dtype="u1")
    for part, rows in (("train", slice(3)), ("t10k", slice(3, 5))):
        (tmp_path / f"{part}-images{dash}idx3-ubyte{ending}").write_bytes(pack(idx(images[rows])))
        (last := tmp_path / f"{part}-labels{dash}idx1-ubyte{ending}").write_bytes(pack(idx(labels[rows])))
    training, test = T.load_mnist(tmp_path)
    np.testing.assert_array_equal(np.rint(255 * np.r_[training.images, test.images])[..., 0], images)
    assert test.labels.tolist() == [3, 4]
    last.write_bytes(last.read_bytes()[:-1])
    with pytest.raises(ow.FileError, match=r"t10k-labels.* is damaged"):
        T.load_mnist(tmp_path)
    last.unlink()
    with pytest.raises(ow.FileError, match="must have one file like t10k-labels-idx1-ubyte"):
        T.load_mnist(tmp_path)
