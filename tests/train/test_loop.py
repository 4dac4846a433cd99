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


def test_a_generator_decides_the_order():
    seen = []
    T.fit(seen.extend, np.arange(9), shuffle=np.random.default_rng(1), progress=False)
    assert seen == np.random.default_rng(1).permutation(9).tolist()


def test_a_batch_size_of_a_narrow_dtype():
    assert [len(rows) for (rows,) in T.batches(np.ones(250), batch_size=np.int8(100))] == [100, 100, 50]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: T.fit(T.Dense(2), x), "fit: a layer only builds a graph"),
        (lambda x: T.predict(T.Dense(2), x), "predict: a layer only builds a graph"),
        (lambda x: T.fit(print, (x, x[:, 0])), "each array as an argument of its own"),
        (lambda x: T.fit(print, x, batch_size=None), "fit: batch_size must be a positive integer, not None"),
        (
            lambda x: T.fit(lambda a: {"a": 1, "b": 2} if len(a) == 2 else {"b": 2, "a": 1}, x, batch_size=2),
            "the same results in the same order",
        ),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake(np.ones((3, 2)))
