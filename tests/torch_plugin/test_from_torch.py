"""`ow.from_torch` against the module itself."""

import copy

import numpy as np
import pytest
from torch_plugin.comparing import random, torch

import opweave as ow

pytestmark = pytest.mark.slow
nn, F = torch.nn, torch.nn.functional


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def assert_close(found, wanted):
    torch.testing.assert_close(torch.as_tensor(np.asarray(found)), wanted.detach(), atol=2e-5, rtol=1e-4)


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.weight = function, nn.Parameter(random(3).detach())

    def forward(self, x):
        return self.function(x, self.weight)


def convolutional():
    return nn.Sequential(
        nn.Conv2d(2, 4, 3, bias=False),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(16, 3),
    )


def test_it_trains_whole_and_the_weights_go_back():
    module = convolutional()
    module[5].bias.requires_grad_(False)
    twin = copy.deepcopy(module)
    function = ow.from_torch(module, (random(4, 2, 6, 6),))
    assert sorted(function.named_variables()) == sorted(module.state_dict())
    assert [v.name for v in function.variables] == ["0.weight", "1.weight", "1.bias", "5.weight"]
    x = ow.input("x", ("batch", 2, 6, 6))
    loss = ow.mean(function(x) ** 2)
    step = ow.compile([x], loss, updates=ow.train.SGD(0.1).updates(loss, function.variables))
    optimizer = torch.optim.SGD(twin.parameters(), 0.1)
    for batch in (random(n, 2, 6, 6, grad=False) for n in (4, 7, 1)):
        optimizer.zero_grad()
        (wanted := twin(batch).square().mean()).backward()
        optimizer.step()
        assert_close(step(batch.numpy()), wanted)
    ow.torch.copy_weights(function, module)
    torch.testing.assert_close(module.state_dict(), twin.state_dict())


def assert_saves_and_exports(function, feeds, wanted, folder):
    runtime = pytest.importorskip("onnxruntime")
    ow.save(function, folder / "model.ow")
    loaded = ow.load(folder / "model.ow")
    assert_close(ow.tree_leaves(loaded(**feeds))[0], wanted)
    session = runtime.InferenceSession(ow.onnx.export(function).SerializeToString())
    assert_close(session.run(None, feeds)[0], wanted)
    return loaded


def test_it_is_saved_and_exported(tmp_path):
    module, x = convolutional().eval(), random(3, 2, 6, 6, grad=False)
    function = ow.from_torch(module, random(1, 2, 6, 6))
    loaded = assert_saves_and_exports(function, {"input": x.numpy()}, module(x), tmp_path)
    other = convolutional()
    ow.torch.copy_weights(loaded, other)
    torch.testing.assert_close(other.state_dict(), module.state_dict())


@pytest.mark.parametrize("kind", ["GPT2LMHeadModel", "BertForMaskedLM"])
def test_a_model_from_transformers(kind, tmp_path):
    model = getattr(pytest.importorskip("transformers"), kind)
    sizes = {"num_hidden_layers": 1, "hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 16}
    module = model(model.config_class(vocab_size=20, **sizes)).eval()

    def batch(*shape):
        return {
            "input_ids": torch.randint(20, shape),
            "attention_mask": torch.ones(shape).triu().flip(1).long(),
        }

    function = ow.from_torch(module, (), batch(2, 5), shapes=dict.fromkeys(batch(2, 5), ("batch", "length")))
    assert len(function.variables) == len(list(module.parameters()))  # tied weights are one variable
    for given in batch(1, 4), batch(3, 7):
        feeds, wanted = {name: x.numpy() for name, x in given.items()}, module(**given).logits
        found = function(**feeds)
        assert found.logits is found["logits"] is found[0]
        assert_close(found.logits, wanted)
    gradients = ow.grad(lambda _: ow.sum(function.inline(**feeds).logits ** 2))(function.variables)
    for gradient, truth in zip(
        gradients, torch.autograd.grad(wanted.square().sum(), [*module.parameters()]), strict=True
    ):
        assert_close(gradient, truth)
    assert_saves_and_exports(function, feeds, wanted, tmp_path)


class Nested(nn.Module):
    def forward(self, pair, *rest, scale, options):
        return {"sum": pair[0] + pair[1] * scale, "rest": (rest[0] * options["by"], None, rest[0].shape[0])}


def test_nested_arguments_and_results():
    x, y, z = (random(2, seed=n, grad=False) for n in range(3))
    function = ow.from_torch(Nested(), ((x, y), z), {"scale": 2, "options": {"by": torch.tensor(3.0)}})
    assert [x.name for x in function.inputs] == ["pair/0", "pair/1", "rest_0", "options/by"]
    found = function(x, y, z, 3.0)
    assert_close(found["sum"], x + 2 * y)
    assert_close(found["rest"][0], 3 * z)
    assert found["rest"][1:] == (None, 2)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(_context, x):
        return x.view_as(x)

    @staticmethod
    def backward(_context, dy):
        return -2 * dy


def without_gradient(x, w):
    with torch.no_grad():
        scale = (x * w).sum()
    return x * scale * w + (w.detach() * x.data).sin()


def straight_through(x, w):
    y = x * w
    with torch.no_grad():
        y.clamp_(-0.1, 0.1)
    return y * x


def through_data(x, w):
    y = x * w
    y.data.clamp_(-0.1, 0.1)
    return y * x


def hooked(x, w):
    y = x * w
    y.register_hook(lambda dy: dy * 3)
    return y.tanh()


@pytest.mark.parametrize(
    "body",
    [without_gradient, straight_through, through_data, hooked, lambda x, w: Reversed.apply(x * w).exp()],
)
def test_gradients_follow_autograd(body):
    module, x = Calling(body), random(2, 3)
    function = ow.from_torch(module, (x,))
    found = ow.grad(lambda x, _: ow.sum(function(x) ** 2), (0, 1))(x.detach().numpy(), function.variables)
    wanted = torch.autograd.grad(module(x).square().sum(), (x, module.weight))
    for gradient, truth in zip(ow.tree_leaves(found), wanted, strict=True):
        assert_close(gradient, truth)


def test_second_derivatives_are_right_or_refused():
    module, x = Calling(lambda x, w: (x * w).tanh().softmax(-1)[0, 0]), random(2, 3, grad=False)
    assert_close(ow.hessian(ow.from_torch(module, (x,)))(x.numpy()), torch.func.hessian(module)(x))
    function = ow.from_torch(Calling(hooked), (x,))
    with pytest.raises(ow.GradientError, match="only a first derivative"):
        ow.hessian(lambda x: ow.sum(function(x)))(x.numpy())


def test_a_branch_and_an_assertion():
    def body(x, w):
        torch._assert_async(x.abs().max() < 9, "too large")
        return torch.cond(x.sum() > 0, lambda x, w: x * w, lambda x, w: x - w, (x, w))

    module, x = Calling(body), random(2, 3, grad=False)
    function = ow.from_torch(module, (x,), shapes={})
    for given in x, -x:
        assert_close(function(given), module(given))
    with pytest.raises(RuntimeError, match="too large"):
        function(x * 100)


def test_dropout_draws_anew():
    function = ow.from_torch(nn.Dropout(0.25), torch.ones(4000))
    first, second = (function(np.ones(4000, "float32")) for _ in range(2))
    assert abs(np.mean(first == 0) - 0.25) < 0.03
    assert (first != second).any()


def test_sizes_that_the_module_fixes_or_branches_on_are_checked():
    fixed = ow.from_torch(Calling(lambda x, w: x * w), (random(3),))
    assert fixed.inputs[0].shape == (3,)
    branching = ow.from_torch(Calling(lambda x, w: x * w if x.shape[0] < 4 else x), (random(2, 3),))
    assert branching(np.ones((3, 3), "float32")).shape == (3, 3)
    with pytest.raises(ValueError, match="traced for sizes with batch < 4"):
        branching(np.ones((4, 3), "float32"))
    squeezing = ow.from_torch(Calling(lambda x, w: (x * w).squeeze()), (random(1, 3),))
    assert squeezing(np.ones((1, 3), "float32")).shape == (3,)


@pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated")
def test_the_module_is_left_as_it_was():
    module, x = nn.Sequential(nn.utils.weight_norm(nn.Linear(3, 3)), nn.LSTM(3, 2)), random(4, 3, grad=False)
    wanted = module(x)[0]
    assert_close(ow.from_torch(module, (x,))(x)[0], wanted)
    assert type(module[0].weight) is torch.Tensor
    assert module(x)[0].equal(wanted)


def test_scopes_and_lines():
    body = lambda x, w: x @ w  # noqa: E731
    function = ow.from_torch(nn.Sequential(nn.Sequential(Calling(body))), (random(2, 3),))
    (product,) = (t for t in ow.walk(function.outputs) if t.op.kind == "contraction")
    assert product.info.scope == ("0", "0")
    assert product.info.source == (__file__, body.__code__.co_firstlineno)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x, w: x if x.sum() > 0 else w, "Python branches on a tensor's value"),
        (lambda x, w: torch.geqrf(x)[0], "aten.geqrf.default"),
        (lambda x, w: x.to(torch.float8_e5m2).float(), "no float8"),
    ],
)
def test_what_cannot_be_converted_is_named_with_its_line(body, message):
    with pytest.raises(
        ow.torch.UnsupportedError, match=f"{message}.*test_from_torch.py:{body.__code__.co_firstlineno}"
    ):
        ow.from_torch(Calling(body), (random(2, 3),))


def test_a_batch_of_one_is_refused_only_where_the_module_treats_it_apart():
    module, x = nn.TransformerEncoderLayer(4, 2, 4, batch_first=True).eval(), random(1, 3, 4, grad=False)
    assert_close(ow.from_torch(module, (random(2, 3, 4),))(x), module(x))
    function = ow.from_torch(Calling(lambda x, w: x * (2 if x.shape[0] == 1 else 3)), (random(2, 3),))
    with pytest.raises(ValueError, match="batch != 1"):
        function(x[0, :1, :3])


@pytest.mark.parametrize("hooked", [False, True])
def test_an_input_may_be_one_that_pytorch_cannot_differentiate(hooked):
    class Weighted(torch.nn.Module):
        def forward(self, x, weights, rtol):
            if hooked:
                x.register_hook(lambda dx: 2 * dx)
            scores = torch.linalg.pinv(x, rtol=rtol)
            return torch.nn.functional.cross_entropy(scores, torch.arange(3), weights)

    x, others = random(3, 3), (torch.tensor([1.0, 2, 4]), torch.tensor(1e-4))
    function = ow.from_torch(Weighted(), (x if hooked else x.detach(), *others), shapes={})
    arrays = [tensor.numpy(force=True) for tensor in (x, *others)]
    Weighted()(x, *others).backward()
    assert_close(ow.grad(function)(*arrays), x.grad)
    if hooked:
        with pytest.raises(ValueError, match="no gradient for the input weights"):
            ow.grad(function, 1)(*arrays)


def test_borders_and_overhanging_pools_are_saved_and_exported_for_any_size(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    model = nn.Sequential(nn.ReflectionPad2d((1, 2, 3, 0)), nn.MaxPool2d(3, 2, 1, ceil_mode=True))
    function = ow.from_torch(model, (torch.randn(2, 3, 8, 8),), shapes={"input": ("b", 3, "h", "w")})
    ow.save(function, tmp_path / "model.ow")
    ow.onnx.export(function, tmp_path / "model.onnx")
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    for x in (torch.randn(1, 3, 5, 6), torch.randn(2, 3, 10, 7)):
        np.testing.assert_array_equal(ow.load(tmp_path / "model.ow")(x.numpy()), model(x))
        np.testing.assert_array_equal(session.run(None, {"input": x.numpy()})[0], model(x))


def test_triangles_and_masks_are_exported_for_any_size(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    module = Calling(lambda x, w: ((x @ x.T).triu(1), x[x[:, 0] > 0], x[x > 0].sum()))
    ow.onnx.export(ow.from_torch(module, (random(2, 3),)), tmp_path / "model.onnx")
    session, x = runtime.InferenceSession(tmp_path / "model.onnx"), random(7, 3, grad=False)
    found = session.run(None, {session.get_inputs()[0].name: x.numpy()})
    torch.testing.assert_close(tuple(map(torch.tensor, found)), module(x))


class Constrained(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3)
        self.register_buffer("average", torch.zeros(3))

    def forward(self, x):
        old = self.average.data
        self.layer.weight.data = self.layer.weight.data.clamp(-0.1, 0.1)
        self.average.data = self.average / 2 + x.sum(0)
        return torch.distributions.Normal(self.layer(x), 2.0).log_prob(self.average + old)


def test_data_that_is_assigned_takes_effect():
    module, x = Constrained(), random(4, 3, grad=False)
    function = ow.from_torch(module, (x,))
    for _ in range(2):
        assert_close(function(x), module(x))
    rows = ow.input("rows", (4, 3))
    gradient = ow.gradients(ow.sum(function(rows)), function.named_variables()["layer.weight"])
    assert_close(
        ow.evaluate(gradient, {rows: x}), torch.autograd.grad(module(x).sum(), module.layer.weight)[0]
    )


@pytest.mark.parametrize("update", [torch.add, torch.Tensor.add_])
def test_state_in_a_plain_attribute_is_refused(update):
    class Stateful(nn.Module):
        def forward(self, x):
            self.hidden = update(self.hidden, x.sum(0))
            return self.hidden

    module = Stateful()
    module.hidden = torch.zeros(3)
    with pytest.raises(ow.torch.UnsupportedError, match="attribute hidden: make that a buffer"):
        ow.from_torch(module, (random(4, 3),))
