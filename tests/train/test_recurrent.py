"""LSTM and GRU against NumPy, which takes one example and one step at a time."""

import numpy as np
import pytest
from oracles import assert_computes, slope
from scipy.special import expit

import opweave as ow
from opweave_train import GRU, LSTM, Adam, Dense, Embedding, Sequential, normal

KINDS = pytest.mark.parametrize("kind", [LSTM, GRU])
FEATURES, UNITS = 3, 4


def lstm_step(state, x, weights, hidden_weights, bias=0):
    i, f, g, o = np.split(x @ weights + state[0] @ hidden_weights + bias, 4)
    cell = expit(f) * state[1] + expit(i) * np.tanh(g)
    return np.stack([expit(o) * np.tanh(cell), cell])


def gru_step(state, x, weights, hidden_weights, bias=0, hidden_bias=0):
    a, b = np.split(x @ weights + bias, 3), np.split(state[0] @ hidden_weights, 3)
    candidate = np.tanh(a[2] + expit(a[0] + b[0]) * (b[2] + hidden_bias))
    return candidate + expit(a[1] + b[1]) * (state - candidate)


def reference(layer, lengths, x, states, *parameters):
    """The outputs, followed along the steps by the last state. `states` is (batch, parts, units)."""
    step = lstm_step if isinstance(layer, LSTM) else gru_step
    found = np.zeros((len(x), x.shape[1] + states.shape[1], UNITS))
    for example, (length, state) in enumerate(zip(lengths, states, strict=True)):
        for t in range(length)[:: -1 if layer.reverse else 1]:
            state = step(state, x[example, t], *parameters)
            found[example, t] = state[0]
        found[example, x.shape[1] :] = state
    return found


def joined(y, last):
    return ow.concatenate([y, ow.stack(ow.tree_flatten(last)[0], 1)], 1)


def values(layer):
    return [variable.numpy() for variable in layer.variables]


def sequences(dtype="float32"):
    return ow.input("x", ("batch", "steps", FEATURES), dtype)


@KINDS
@pytest.mark.parametrize(
    ("dtype", "use_bias", "tolerance"), [("float32", True, 2e-5), ("float64", False, 1e-12)]
)
def test_any_batch_and_length_from_zeros(rng, kind, dtype, use_bias, tolerance):
    layer, x = kind(UNITS, use_bias=use_bias), sequences(dtype)
    run = ow.compile([x], joined(*layer(x, with_state=True)))
    for batch, steps in [(2, 5), (1, 1), (3, 0)]:
        array, zeros = (
            rng.normal(size=(batch, steps, FEATURES)),
            np.zeros((batch, len(kind.state_parts), UNITS)),
        )
        arrays = [array.astype(dtype), zeros, *values(layer)]
        found = run(arrays[0])
        assert found.dtype == dtype
        assert_computes(
            found, lambda *a: reference(layer, [a[0].shape[1]] * len(a[0]), *a), arrays, tolerance
        )


@KINDS
@pytest.mark.parametrize("options", [{}, {"reverse": True}, {"reverse": True, "checkpoints": 2}], ids=str)
def test_values_and_gradients_of_a_padded_batch(rng, kind, options):
    layer, parts = kind(UNITS, bias_initializer=normal(0.5), **options), len(kind.state_parts)
    x, states = sequences("float64"), ow.input("states", ("batch", parts, UNITS), "float64")
    lengths, counts = ow.input("lengths", ("batch",), "int32"), [5, 2, 0]
    state = (states[:, 0], states[:, 1]) if kind is LSTM else states[:, 0]
    y = joined(*layer(x, state, lengths=lengths, with_state=True))
    weights = rng.normal(size=(3, 5 + parts, UNITS))
    run = ow.compile(
        [x, states, lengths], (y, ow.gradients(ow.sum(y * weights), [x, states, *layer.variables]))
    )

    arrays = [rng.normal(size=(3, 5, FEATURES)), rng.normal(size=(3, parts, UNITS)), *values(layer)]
    padded = np.where(np.arange(5)[:, None] < np.array(counts)[:, None, None], arrays[0], np.nan)
    found, gradients = run(padded, arrays[1], counts)
    assert_computes(found, lambda *a: reference(layer, counts, *a), arrays, 1e-12)
    for position, gradient in enumerate(gradients):
        directions = [rng.normal(size=a.shape) * (i == position) for i, a in enumerate(arrays)]
        wanted = slope(lambda *a: np.sum(reference(layer, counts, *a) * weights), arrays, directions)
        assert np.sum(gradient * directions[position]) == pytest.approx(wanted, rel=1e-7)


@KINDS
def test_a_sequence_goes_on_from_the_last_state(rng, kind):
    layer, x = kind(UNITS), rng.normal(size=(2, 6, FEATURES))
    _, state = layer(x[:, :4], with_state=True)
    rest, whole = ow.evaluate([layer(x[:, 4:], state), layer(x)])
    np.testing.assert_allclose(rest, whole[:, 4:], rtol=1e-10)


def test_last_only_from_one_state_for_all_examples(rng):
    layer, x, state = GRU(UNITS, last_only=True), rng.normal(size=(2, 4, FEATURES)), rng.normal(size=UNITS)
    found = ow.evaluate(layer(x, state, lengths=[9, 2]))
    wanted = reference(layer, [4, 2], x, np.tile(state, (2, 1, 1)), *values(layer))[:, -1]
    np.testing.assert_allclose(found, wanted, rtol=1e-10)


def test_first_values():
    layer = LSTM(UNITS, name="memory")
    assert layer(sequences("int32")).dtype == "float32"
    assert list(layer.named_variables()) == ["weights", "hidden_weights", "bias"]
    assert layer.bias.numpy().tolist() == np.repeat([0, 1, 0, 0], UNITS).tolist()
    for gate in np.split(layer.hidden_weights.numpy(), 4, 1):
        np.testing.assert_allclose(gate.T @ gate, np.eye(UNITS), atol=1e-6)


@KINDS
def test_learns_to_recall_the_first_token_and_is_saved(rng, tmp_path, kind):
    def new_model():
        return Sequential(Embedding(4, 8), kind(16, last_only=True), Dense(4))

    ow.seed(0)
    model, data = new_model(), rng.integers(4, size=(256, 8))
    tokens, labels = ow.input("tokens", ("batch", "steps"), "int64"), ow.input("labels", ("batch",), "int64")
    loss = ow.mean(ow.nn.softmax_cross_entropy(model(tokens), labels))
    step = ow.compile([tokens, labels], loss, Adam(0.02).updates(loss, model.variables))
    assert ow.train.fit(step, data, data[:, 0], epochs=25, progress=False)[-1] < 0.05

    predict, other = ow.compile([tokens], model(tokens)), new_model()
    ow.save(predict, tmp_path / "function.safetensors")
    ow.save_weights(model, tmp_path / "weights.safetensors")
    restored = ow.compile([tokens], other(tokens))
    ow.load_weights(other, tmp_path / "weights.safetensors")
    for function in (ow.load(tmp_path / "function.safetensors"), restored):
        np.testing.assert_array_equal(function(data[:5, :6]), predict(data[:5, :6]))


X = np.zeros((2, 5, FEATURES))


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda: LSTM(0), ValueError, "units must be a positive integer"),
        (lambda: GRU(4, checkpoints=0), ValueError, "checkpoints must be a positive integer"),
        (lambda: GRU(4, hidden_initializer="orthogonal"), TypeError, "hidden_initializer must be a function"),
        (lambda: LSTM(4)(X[0]), ow.ShapeError, r"batch, steps and features \(x: \(5, 3\)\)"),
        (
            lambda: list(map(GRU(4), [X, X[..., :2]])),
            ow.ShapeError,
            "2 features but the layer was built for 3",
        ),
        (lambda: LSTM(4)(X, np.zeros((2, 4))), TypeError, r"state must be a tuple \(hidden, cell\)"),
        (lambda: GRU(4)(X, np.zeros((3, 4))), ow.ShapeError, r"shape \(2, 4\) or \(4,\), not \(3, 4\)"),
        (lambda: GRU(4)(X, lengths=[1.0, 2.0]), TypeError, "lengths must be integers"),
        (lambda: GRU(4)(X, lengths=[1, 2, 3]), ow.ShapeError, "one length for each example"),
    ],
)
def test_mistakes(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake()
