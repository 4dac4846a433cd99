"""Optimizers, schedules and layers beside PyTorch's, in float64."""

import copy

import numpy as np
import pytest

import opweave as ow

pytestmark = pytest.mark.slow
T = ow.train


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def close(found, wanted):
    np.testing.assert_allclose(found, wanted.detach().numpy(), rtol=1e-9)


CASES = [
    (T.SGD, {}, "SGD", {}),
    (T.SGD, {"momentum": 0.9, "weight_decay": 0.1}, "SGD", None),
    (T.SGD, {"momentum": 0.8, "nesterov": True}, "SGD", None),
    (T.RMSProp, {}, "RMSprop", {}),
    (
        T.RMSProp,
        {"decay": 0.9, "momentum": 0.5, "centered": True},
        "RMSprop",
        {"alpha": 0.9, "momentum": 0.5, "centered": True},
    ),
    (T.Adam, {}, "Adam", {}),
    (
        T.Adam,
        {"beta1": 0.5, "epsilon": 1e-3, "weight_decay": 0.1},
        "Adam",
        {"betas": (0.5, 0.999), "eps": 1e-3, "weight_decay": 0.1},
    ),
    (T.AdamW, {}, "AdamW", {}),
    (T.AdamW, {"weight_decay": 0.3}, "AdamW", None),
]


@pytest.mark.parametrize("extras", [False, True], ids=["plain", "scheduled and clipped"])
@pytest.mark.parametrize(("ours", "options", "theirs", "their_options"), CASES)
def test_twenty_steps(torch, rng, ours, options, theirs, their_options, extras):
    arrays = rng.normal(size=(5, 3)), rng.normal(size=3)
    x, (w, b) = ow.input("x", (7, 5), "float64"), map(ow.Variable, arrays)
    loss = ow.sum(ow.tanh(x @ w + b) ** 2)
    optimizer = (
        ours(T.cosine_decay(0.02, 30), clip_norm=2, clip_value=1.5, **options)
        if extras
        else ours(0.02, **options)
    )
    step = ow.compile([x], loss, optimizer.updates(loss, [w, b]))

    parameters = [torch.tensor(array, requires_grad=True) for array in arrays]
    peer = getattr(torch.optim, theirs)(
        parameters, 0.02, **(options if their_options is None else their_options)
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(peer, 30)
    for batch in rng.normal(size=(20, 7, 5)):
        peer.zero_grad()
        wanted = (torch.tanh(torch.tensor(batch) @ parameters[0] + parameters[1]) ** 2).sum()
        wanted.backward()
        if extras:
            torch.nn.utils.clip_grad_value_(parameters, 1.5)
            torch.nn.utils.clip_grad_norm_(parameters, 2)
        peer.step()
        if extras:
            schedule.step()
        close(step(batch), wanted)
    close(w.numpy(), parameters[0])
    close(b.numpy(), parameters[1])


def test_batch_norm_called_three_times_a_step(torch, rng):
    layer, peer = T.BatchNorm(0.2), torch.nn.BatchNorm2d(4, momentum=0.2).double()
    a, b = (ow.input(name, (name, 3, 5, 4), "float64") for name in "ab")

    def loss_of(norm, a, b, tanh):
        return (norm(a) ** 3).mean() + tanh(norm(2 * norm(b) + 1)).mean()

    loss = loss_of(lambda x: layer(x, training=True), a, b, ow.tanh)
    step = ow.compile([a, b], loss, T.SGD(0.1).updates(loss, layer.variables))
    sgd = torch.optim.SGD(peer.parameters(), 0.1)
    for number in range(20):
        feeds = rng.normal(1, 2, (2 + number % 2, 3, 5, 4)), rng.normal(-3, 1, (6, 3, 5, 4))
        sgd.zero_grad()
        wanted = loss_of(peer, *(torch.tensor(x).permute(0, 3, 1, 2) for x in feeds), torch.tanh)
        wanted.backward()
        sgd.step()
        close(step(*feeds), wanted)
    close(layer.mean.numpy(), peer.running_mean)
    close(layer.variance.numpy(), peer.running_var)
    inference = copy.deepcopy(peer).eval()(torch.tensor(feeds[0]).permute(0, 3, 1, 2))
    close(ow.evaluate(layer(feeds[0])), inference.permute(0, 2, 3, 1))


@pytest.mark.parametrize("causal", [False, True])
def test_attention(torch, rng, causal):
    x, context = rng.normal(size=(2, 2, 5, 12))
    layer = T.Attention(3, causal=causal, bias_initializer=T.normal(1))
    found = ow.evaluate(layer(x, context))
    peer = torch.nn.MultiheadAttention(12, 3, batch_first=True).double()
    parts = layer.query, layer.key, layer.value
    values = {
        "in_proj_weight": np.concatenate([part.weights.numpy().T for part in parts]),
        "in_proj_bias": np.concatenate([part.bias.numpy() for part in parts]),
        "out_proj.weight": layer.output.weights.numpy().T,
        "out_proj.bias": layer.output.bias.numpy(),
    }
    peer.load_state_dict({name: torch.tensor(value) for name, value in values.items()})
    hidden = torch.tensor(~np.tri(5, dtype=bool)) if causal else None
    close(found, peer(*map(torch.tensor, (x, context, context)), attn_mask=hidden)[0])


def test_transposed_convolution(torch, rng):
    x = rng.normal(size=(2, 5, 4, 6))
    layer = T.Conv2DTranspose(4, (4, 3), strides=2, padding=1, groups=2, bias_initializer=T.normal(1))
    found = ow.evaluate(layer(x))
    weights, bias = torch.tensor(layer.weights.numpy()).permute(3, 2, 0, 1), torch.tensor(layer.bias.numpy())
    wanted = torch.nn.functional.conv_transpose2d(
        torch.tensor(x).permute(0, 3, 1, 2), weights, bias, 2, 1, groups=2
    )
    close(found, wanted.permute(0, 2, 3, 1))


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_recurrent_layers_in_both_directions_on_a_padded_batch(torch, rng, kind):
    units, lengths, rnn = 4, [3, 6, 1], torch.nn.utils.rnn
    peer = getattr(torch.nn, kind)(5, units, batch_first=True, bidirectional=True).double()
    array, first = rng.normal(size=(3, 6, 5)), rng.normal(size=(2, 2, 3, units))  # part, direction, example
    their_x, states = torch.tensor(array, requires_grad=True), tuple(torch.tensor(first))
    packed = rnn.pack_padded_sequence(their_x, lengths, batch_first=True, enforce_sorted=False)
    output, their_last = peer(packed, states if kind == "LSTM" else states[0])
    wanted = rnn.pad_packed_sequence(output, batch_first=True)[0]
    (wanted**3).sum().backward()

    x, total = ow.input("x", ("batch", "steps", 5), "float64"), 0
    for direction, parameters in enumerate(peer.all_weights):
        layer, state = getattr(T, kind)(units, reverse=bool(direction)), tuple(first[:, direction])
        y, last = layer(x, state if kind == "LSTM" else state[0], lengths=lengths, with_state=True)
        weights, hidden_weights, bias, hidden_bias = (p.detach().numpy().copy() for p in parameters)
        if kind == "GRU":
            layer.hidden_bias.assign(hidden_bias[-units:])
            hidden_bias[-units:] = 0
        layer.weights.assign(weights.T)
        layer.hidden_weights.assign(hidden_weights.T)
        layer.bias.assign(bias + hidden_bias)
        gradients = ow.gradients(ow.sum(y**3), [x, *layer.variables[:3]])
        y, last, (dx, *slopes) = ow.evaluate((y, last, gradients), {x: array})
        close(y, wanted.split(units, -1)[direction])
        close(last, (torch.stack(their_last) if kind == "LSTM" else their_last).select(-3, direction))
        for found, parameter in zip(slopes, parameters[:3], strict=True):
            close(found.T, parameter.grad)
        total += dx
    close(total, their_x.grad)
