import numpy as np
import pytest
import safetensors.numpy

import opweave as ow

DATA = np.arange(6, dtype="f").reshape(3, 2)


def built(units=3):
    model = ow.train.Sequential(ow.train.Dense(4), ow.train.BatchNorm(), ow.train.Dense(units))
    x, adam = ow.input("x", (3, 2)), ow.train.Adam(ow.train.linear_decay(0.1, 9))
    loss = ow.sum(model(x, training=True) ** 2)
    return model, adam, ow.compile([x], loss, adam.updates(loss, model.variables))


def test_a_new_model_and_optimizer_go_on_from_weights(tmp_path):
    (*old, step), (*new, resumed) = built(), built()
    step(DATA)
    ow.save_weights(dict(zip(["model", "adam"], old, strict=True)), tmp_path / "w")
    assert ow.load_weights(dict(zip(["model", "adam"], new, strict=True)), tmp_path / "w") == []
    assert [resumed(DATA) for _ in range(3)] == [step(DATA) for _ in range(3)]
    assert "model/batch_norm/mean" in safetensors.numpy.load_file(tmp_path / "w")


def test_a_layer_finds_its_weights_in_a_saved_function(tmp_path):
    (old, _, step), (new, *_) = built(), built()
    step(DATA)
    ow.save(step, tmp_path / "f")
    ow.load_weights(new, tmp_path / "f")
    np.testing.assert_array_equal(ow.evaluate(new(DATA)), ow.evaluate(old(DATA)))


def test_a_misfit_changes_nothing(tmp_path):
    ow.save_weights(built(5)[0], tmp_path / "w")
    model = built()[0]
    before = ow.evaluate(model(DATA))
    with pytest.raises(ow.FileError, match=r"dense_2/weights: the file's shape is \(4, 5\), but .* \(4, 3\)"):
        ow.load_weights(model, tmp_path / "w")
    np.testing.assert_array_equal(ow.evaluate(model(DATA)), before)


def test_names_that_are_left_over(tmp_path):
    safetensors.numpy.save_file({"a": np.array(1, "f2"), "b": np.array(2.0)}, path := tmp_path / "w")
    a, c = ow.Variable(0.0, "a"), ow.Variable(0.0, "c")
    with pytest.raises(ow.FileError, match="no value for 'c'; it has 'b'"):
        ow.load_weights([a, c], path)
    with pytest.raises(ow.FileError, match="'b', for which there is no variable"):
        ow.load_weights(a, path)
    assert ow.load_weights([a, c], path, strict=False) == ["c"]
    assert (a.numpy(), c.numpy()) == (1, 0)


def test_two_places_that_fit_must_be_chosen_between(tmp_path):
    ow.save_weights({"one": [ow.Variable(1, "w")], "two": [ow.Variable(2, "w")]}, path := tmp_path / "w")
    w = ow.Variable(0, "w")
    with pytest.raises(ow.FileError, match="under 'one/', 'two/'"):
        ow.load_weights(w, path)
    ow.load_weights({"two": [w]}, path, strict=False)
    assert w.numpy() == 2
