"""`trainable` gives what the model's author would train, and PyTorch is the judge of that."""

import copy

import numpy as np
import pytest
from onnx_plugin.models import assert_agree, floats, model_of
from oracles import assert_close

import opweave as ow


def names(function):
    return sorted(variable.label for variable in ow.onnx.trainable(function))


def test_a_zero_initial_state_is_no_parameter(rng, tmp_path):
    text = """g (float[3, 1, 2] x) => (float[3, 1, 1, 2] y, float[3, 1, 1, 2] z) {
        y = GRU <hidden_size = 2> (x, w, r, b, "", zero)
        wide = Expand (none, shape)
        z = LSTM <hidden_size = 2> (x, u, s, "", "", wide, learned) }"""
    shapes = {"w": (1, 6, 2), "r": (1, 6, 2), "u": (1, 8, 2), "s": (1, 8, 2), "learned": (1, 1, 2)}
    weights = {name: floats(rng, *shape) for name, shape in shapes.items()}
    zeros = {"b": np.zeros((1, 12)), "zero": np.zeros((1, 1, 2)), "none": np.zeros((1, 1, 2))}
    function = ow.onnx.load(model := model_of(text, shape=[1, 1, 2], **weights, **zeros))
    assert_agree(function, model, {"x": floats(rng, 3, 1, 2)})
    ow.save(function, tmp_path / "f")
    for found in (function, ow.load(tmp_path / "f")):
        assert names(found) == ["b", "learned", "r", "s", "u", "w"]


def test_each_use_of_merged_ones_and_zeros_is_judged_alone(rng):
    text = """g (float[3, 2, 4] x) => (float[3, 2, 4] y) {
        grouped = Reshape (x, shape)
        normal = InstanceNormalization (grouped, ones, zeros)
        back = Reshape (normal, shape)
        scaled = InstanceNormalization (back, scale, offset)
        y = BatchNormalization (scaled, ones, zeros, zeros, ones) }"""
    model = model_of(text, shape=[3, 2, 4], ones=[1.0, 1], zeros=[0.0, 0], scale=[1.0, 1], offset=[0.0, 0])
    before, function, x = model.SerializeToString(), ow.onnx.load(model), floats(rng, 3, 2, 4)
    assert model.SerializeToString() == before
    assert names(function) == ["offset", "ones", "scale", "zeros"]
    plain = function(x)
    for variable in ow.onnx.trainable(function):
        if variable.label in ("ones", "zeros"):
            variable.assign(variable.numpy() + 2)
    assert_close(function(x), 3 * plain + 2, 1e-6, 3 * abs(plain) + 2)


@pytest.mark.parametrize(
    "table",
    [
        np.tril(np.ones((4, 4))),
        *(np.triu(np.full((4, 4), low), 1) for low in (-np.inf, -1e4, np.finfo("f").min)),
        np.sin(np.arange(4)[:, None] * [1, 1, 0.1, 0.1] + [0, np.pi / 2] * 2),
    ],
)
def test_masks_and_tables_of_positions_are_variables_but_no_parameters(table):
    text = "g (float[4, 4] x) => (float[4, 4] y) { a = MatMul (x, w) b = Add (a, table) y = Add (b, bias) }"
    function = ow.onnx.load(model_of(text, w=np.eye(4), table=table, bias=np.zeros((4, 4))))
    assert names(function) == ["bias", "w"]
    assert "table" in function.named_variables()


@pytest.mark.parametrize(
    ("table", "tied"),
    [(np.arange(9.0).reshape(3, 3), True), (np.ones((3, 3)), False), (np.eye(3)[[1, 2, 0]], False)],
)
def test_a_transpose_is_tied_unless_it_may_be_chance(table, tied, rng):
    text = "g (float[2, 3] x) => (float[2, 3] y) { a = MatMul (x, w) y = MatMul (a, flipped) }"
    function = ow.onnx.load(model := model_of(text, w=table, flipped=table.T))
    assert_agree(function, model, {"x": floats(rng, 2, 3)})
    assert len(names(function)) == (1 if tied else 2)


def test_an_export_keeps_a_learned_exponent_and_transposes_that_are_not_tied(rng):
    x, power, matrix = ow.input("x", (2, 3)), ow.Variable(3.0, "power"), floats(rng, 3, 4)
    y = (x @ ow.Variable(matrix, "encoder") @ ow.Variable(matrix.T, "decoder")) ** power
    assert names(ow.onnx.load(ow.onnx.export(ow.compile([x], y**2)))) == ["decoder", "encoder", "power"]


def test_an_export_remembers_its_parameters():
    x, gain = ow.input("x", (3, 2)), ow.Variable(2.0, "gain")
    norm, fixed = ow.train.BatchNorm(), ow.Variable([0.5, 3.0], "fixed")
    y = norm(x, training=False) * gain + ow.stop_gradient(fixed)
    assert names(ow.onnx.load(ow.onnx.export(ow.compile([x], y)))) == ["gain", "offset", "scale"]


def torch_models():
    """Fresh ones, whose equal ones and zeros an exporter merges. Each takes (2, 4, 6)."""
    import torch  # noqa: PLC0415
    from torch import nn  # noqa: PLC0415

    class Model(nn.Module):
        def __init__(self, run, buffers=(), **parts):
            super().__init__()
            self.run = run
            for name, part in parts.items():
                setattr(self, name, nn.Buffer(part) if name in buffers else part)

        def forward(self, x):
            return self.run(self, x)

    def attend(m, x):
        x = x + m.positions + m.learned
        x = x + m.heads(x, x, x, attn_mask=torch.full((4, 4), -torch.inf).triu(1), need_weights=False)[0]
        x = x + nn.functional.scaled_dot_product_attention(*[x[:, None]] * 3, is_causal=True)[:, 0]
        scores = (x @ x.transpose(1, 2) / 9).masked_fill(m.seen == 0, -1e9) + (1 - m.seen) * -1e4
        return scores.softmax(-1) @ x * torch.arange(6.0)

    def normalised(m, x):
        for norm in m.norms:
            x = x + torch.sin(norm(x))
        return x

    def scaled(m, x):
        return m.cell(torch.tanh(m.cell(x) * m.first.view(4, 1))) * m.second.view(4, 1)

    def bounded(m, x):
        for power in m.powers:
            x = (x.abs() + 0.5).pow(power) / 4
        return x.clamp(max=m.top) ** 2

    norms = [nn.GroupNorm(2, 4), nn.BatchNorm1d(4), nn.GroupNorm(4, 4, affine=False), nn.InstanceNorm1d(4)]
    norms += [nn.GroupNorm(4, 4), nn.BatchNorm1d(4, affine=False), nn.InstanceNorm1d(4, affine=True)]
    norms += [nn.BatchNorm1d(4), nn.LayerNorm(6), nn.LayerNorm(6, elementwise_affine=False), nn.LayerNorm(6)]
    return {
        "recurrent": Model(
            lambda m, x: m.lstm(m.gru(x)[0])[0],
            gru=nn.GRU(6, 3, 2, bidirectional=True),
            lstm=nn.LSTM(6, 6, batch_first=True),
        ),
        "norms": Model(normalised, norms=nn.ModuleList(norms)),
        "attention": Model(
            attend,
            ("seen", "positions"),
            heads=nn.MultiheadAttention(6, 2, batch_first=True, bias=False),
            seen=torch.ones(4, 4).tril(),
            positions=torch.sin(torch.arange(4.0)[:, None] + torch.tensor([0, torch.pi / 2] * 3)),
            learned=nn.Parameter(torch.zeros(4, 6)),
        ),
        "exponents": Model(
            bounded,
            powers=nn.ParameterList([torch.full((1,), 2.0) for _ in range(2)]),
            top=nn.Parameter(torch.tensor([0.5])),
        ),
        "tied": Model(
            lambda m, x: nn.functional.linear(m.table((x[..., 0] > 0).long()) + x, m.table.weight),
            table=nn.Embedding(5, 6),
        ),
        "copied layers": nn.Sequential(*map(copy.deepcopy, [nn.Sequential(nn.Linear(6, 6), nn.Tanh())] * 3)),
        "a layer called twice": Model(
            scaled,
            cell=nn.Linear(6, 6),
            first=nn.Parameter(torch.ones(4)),
            second=nn.Parameter(torch.ones(4)),
        ),
    }


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize(
    "name", ["recurrent", "norms", "attention", "exponents", "tied", "copied layers", "a layer called twice"]
)
def test_a_step_of_fine_tuning_is_pytorchs(name, dynamo, rng, tmp_path):
    torch = pytest.importorskip("torch")
    pytest.importorskip("onnxscript")
    torch.manual_seed(0)
    module, x = torch_models()[name].eval(), floats(rng, 2, 4, 6)
    torch.onnx.export(module, (torch.tensor(x),), path := tmp_path / "m.onnx", dynamo=dynamo, verbose=False)
    function = ow.onnx.load(path)
    weights = ow.onnx.trainable(function)
    assert sum(w.size for w in weights) == sum(p.numel() for p in module.parameters())

    loss = ow.mean((function.outputs[0] - 1) ** 2)
    ow.compile(function.inputs, loss, ow.train.SGD(0.1).updates(loss, weights))(x)
    ((module(torch.tensor(x)) - 1) ** 2).mean().backward()
    torch.optim.SGD(module.parameters(), 0.1).step()
    np.testing.assert_allclose(function(x), module(torch.tensor(x)).detach(), rtol=1e-4, atol=2e-5)
