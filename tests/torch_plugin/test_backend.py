"""`torch.compile(..., backend="opweave")` against eager mode: gradients, state, memory and errors."""

import concurrent.futures
import copy
import gc
import weakref

import numpy as np
import pytest
from torch_plugin.comparing import assert_like_eager, random, torch

import opweave as ow

pytestmark = pytest.mark.slow
nn, F = torch.nn, torch.nn.functional


@pytest.fixture(autouse=True)
def _fresh():
    torch._dynamo.reset()
    torch.manual_seed(0)


def compiled(function, **settings):
    return torch.compile(function, backend="opweave", **{"fullgraph": True, **settings})


def perceptron():
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.LayerNorm(8), nn.Linear(8, 3))


def test_a_module_trains_as_in_eager_mode():
    forward, backward = assert_like_eager(perceptron(), (random(5, 4),))
    assert backward.name == f"{forward.name} backward"


def test_inference_is_one_function():
    with torch.no_grad():
        assert len(assert_like_eager(perceptron(), (random(5, 4, grad=False),))) == 1


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x.round()

    @staticmethod
    def backward(context, dy):
        return -2 * dy * context.saved_tensors[0]


def without_gradient(x):
    with torch.no_grad():
        scale = x.sum()
    return x * scale + x.detach().sin() * x


def straight_through(x):
    y = x * 2
    with torch.no_grad():
        y.clamp_(-0.5, 0.5)
    return y * x


def checkpointed(x):
    for _ in range(2):
        x = torch.utils.checkpoint.checkpoint(lambda y: (y @ y).tanh() @ y, x, use_reentrant=False)
    return x


@pytest.mark.parametrize(
    "function", [lambda x: Reversed.apply(x * 3) * x, without_gradient, straight_through, checkpointed]
)
def test_gradients_follow_autograd(function):
    assert_like_eager(function, (random(3, 3),))


def test_a_hook_changes_the_gradient():
    def function(x):
        y = x.sin()
        y.register_hook(lambda dy: dy * 3)
        return y * y

    assert_like_eager(function, (random(3),), fullgraph=False)


def saved_by(function, *arguments):
    saved = []
    function = compiled(function)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        function(*arguments)
    return saved


def test_cheap_work_is_repeated_and_a_checkpoint_saves_less():
    x = random(6, 6)
    (saved,) = saved_by(lambda x: x.sin().cos().exp().sum(), x)
    assert saved.data_ptr() == x.data_ptr()
    assert len(saved_by(checkpointed, x)) == 2
    assert len(saved_by(lambda x: ((y := (x @ x).tanh() @ x) @ y).tanh() @ y, x)) >= 4


def test_saved_tensors_are_freed_with_the_autograd_graph():
    function, kept = compiled(lambda x: (x @ x).sin().sum()), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(weakref.ref(x)) or x, lambda x: x):
        y = function(random(4, 4))
    assert all(ref() is not None for ref in kept)
    del y
    gc.collect()
    assert all(ref() is None for ref in kept)


def test_several_forward_passes_may_wait_and_a_graph_may_be_retained():
    def function(x):
        return (x @ x).tanh() @ x

    xs = [random(100, 100, seed=n).double().detach().requires_grad_() for n in range(4)]
    ys = list(map(compiled(function), xs))
    for x, y in zip(xs, ys, strict=True):
        for _ in range(2):
            found = torch.autograd.grad(y.sum(), x, retain_graph=True)
            torch.testing.assert_close(found, torch.autograd.grad(function(x).sum(), x))


def test_an_unused_result_adds_nothing():
    function = compiled(lambda x, w: (x.sin(), (x * 0).sqrt() * w, x * 2))
    x, w = random(3), random(3)
    function(x, w)[0].sum().backward()
    torch.testing.assert_close(x.grad, x.cos())
    assert w.grad is None
    assert torch.autograd.grad(function(x, w)[2].sum(), x)[0].tolist() == [2, 2, 2]


def test_a_second_derivative_is_refused():
    x = random(3)
    (dx,) = torch.autograd.grad(compiled(lambda x: x.sin().sum())(x), x, create_graph=True)
    with pytest.raises(RuntimeError, match="double backward"):
        dx.sum().backward()


def test_a_second_derivative_is_refused_also_where_only_intermediates_are_saved():
    x, w = random(3, 3), random(3, 3, grad=False, seed=1)
    (dx,) = torch.autograd.grad(compiled(lambda x: (x @ w).sin().sum())(x), x, create_graph=True)
    with pytest.raises(RuntimeError, match="double backward"):
        dx.sum().backward()


def test_only_a_plain_graph_goes_without_the_wrappers_of_aotautograd():
    y, order = compiled(lambda x: (x.sin(), x.argsort()))(x := random(3))
    assert y.grad_fn.name() == "CompiledBackward"
    assert not order.requires_grad
    y.mul_(2).sum().backward()
    torch.testing.assert_close(x.grad, 2 * x.cos())
    assert compiled(lambda x: (x.sin(), x[1:]))(x)[0].grad_fn.name() == "CompiledFunctionBackward"


def test_what_eager_mode_does_not_save_may_change_before_the_backward_pass():
    x = random(3)
    inner = x * 1
    y, z = compiled(lambda x: ((y := (x + 1).sin()) * 2, (y + 1).cos()))(inner)
    inner.zero_(), y.zero_()
    z.sum().backward()
    torch.testing.assert_close(x.grad, -((x + 1).sin() + 1).sin() * (x + 1).cos())


def test_equal_gradients_have_memory_of_their_own():
    a, b = random(3), random(3)
    compiled(lambda a, b: (a + b).sin())(a, b).sum().backward()
    assert a.grad.data_ptr() != b.grad.data_ptr()
    torch.testing.assert_close(a.grad, b.grad)


class Averaging(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(4))
        self.register_buffer("mean", torch.ones(4))
        self.register_buffer("count", torch.tensor(0))

    def forward(self, x):
        y = x * self.mean.clone() * self.weight
        self.mean.lerp_(x.detach().mean(0), 0.25)
        self.count += 1
        return y


def test_buffers_are_updated_and_the_gradient_sees_their_old_values():
    assert_like_eager(Averaging(), (random(3, 4),), (random(3, 4, seed=1),))


def through_a_view(x, y):
    x[1:].t().mul_(y[0, 1:])
    return x, x[0], y + 1


def aliases(x, y):
    z = x + y
    return z[0], z.t(), z, x.t(), y, z[:, 1:].unsqueeze(0), (x * 2)[:, ::2], x.sum(0).expand(2, 3)


def strided(x, y):
    z = x * y
    z.as_strided((2,), (4,), 1).add_(1)
    return z.t()[1:].as_strided((2, 2), (1, 3), 2) * 2, x.as_strided((2, 2), (2, 1)) + 1


@pytest.mark.parametrize("grad", [False, True])
@pytest.mark.parametrize("function", [through_a_view, aliases, strided, lambda x, y: (x + y).unbind(1)])
def test_views_and_updates(function, grad):
    assert_like_eager(function, (random(3, 3, grad=False), random(3, 3, grad=grad, seed=1)))


def _by_slices(cache, places, rows):
    cache[1, 3:5] = rows
    cache[:, 4, 1::2] += 1
    return cache.amax(1)


def _by_indices(cache, places, rows):
    old = cache[0, 7:9] * 2
    cache[0].index_copy_(0, places, rows)
    cache[:, places] = old
    cache[1].index_add_(0, places, rows, alpha=2)
    return cache.amax(1)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("function", [_by_slices, _by_indices])
def test_a_few_elements_of_a_large_argument_are_written_alone(function, dynamic):
    cache, rows = random(2, 600, 16, grad=False), random(2, 16, grad=False)
    (compiled,) = assert_like_eager(function, (cache, torch.tensor([7, 5]), rows), dynamic=dynamic)
    assert all(y.ndim < 3 for y in compiled.outputs)


def test_a_write_out_of_range_keeps_the_earlier_ones_from_a_large_argument():
    def write(cache, places, rows):
        cache[0] = 1
        cache.index_copy_(0, places, rows)

    cache = torch.zeros(2000, 16)
    with pytest.raises(IndexError):
        torch.compile(write, backend="opweave")(cache, torch.tensor([1, 2000]), torch.ones(2, 16))
    assert not cache.any()


def test_arguments_that_share_memory():
    def function(a, b):
        a.add_(1)
        return b * 2

    x = torch.arange(6.0)
    assert compiled(function)(x[:4], x[2:]).tolist() == [6, 8, 8, 10]
    assert x.tolist() == [1, 2, 3, 4, 4, 5]


def test_as_strided_beyond_an_argument_is_left_to_pytorch():
    x = torch.arange(8.0)
    with ow.torch.fallbacks() as left:
        assert compiled(lambda x: x.as_strided((3,), (3,)) + 1)(x[:2]).tolist() == [1, 4, 7]
    assert [fallback.name for fallback in left] == ["the whole graph"]


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.contiguous(memory_format=torch.channels_last),
        lambda x: x.permute(3, 1, 0, 2),
        lambda x: x[:, 1:, ::2],
        lambda x: x[:1].expand(3, -1, -1, -1),
        lambda x: x[:0],
        lambda x: torch.complex(x, x + 1).conj(),
        lambda x: torch.complex(x, x + 1).conj().imag,
    ],
)
def test_arguments_of_any_layout(view):
    x = view(random(2, 3, 4, 5, grad=False)).requires_grad_()
    found, wanted = compiled(lambda x: x * x + 1)(x), x * x + 1
    torch.testing.assert_close(found, wanted, check_stride=x.numel() > 0)
    upstream = wanted.detach().conj()
    torch.testing.assert_close(*(torch.autograd.grad(y, x, upstream) for y in (found, wanted)))


def test_dense_tensors_are_neither_copied_nor_changed(monkeypatch):
    calls, call = [], ow.Function.__call__

    def watched(function, *arrays):
        results = call(function, *arrays)
        calls.append([array.ctypes.data for array in (*arrays, *results)])
        return results

    monkeypatch.setattr(ow.Function, "__call__", watched)
    x, y = random(3, 4, grad=False), random(4, 3, grad=False).t()
    z = compiled(lambda x, y: y + x)(x, y)
    assert sorted(calls[0]) == sorted(t.data_ptr() for t in (x, y, z))
    assert x.resize_(100).shape == (100,)
    layer = nn.Linear(3, 2)
    compiled(layer)(y.t()).sum().backward()
    assert {layer.weight.grad.data_ptr(), layer.bias.grad.data_ptr()} <= set(calls[-1])


def test_weights_are_never_stale():
    model, x = nn.Linear(64, 64), random(32, 64, grad=False)
    function = compiled(model)
    changes = [
        lambda: None,
        lambda: model.weight.mul_(2),
        lambda: model.weight.data.add_(1),
        lambda: model.weight.detach().numpy().fill(0.5),
        lambda: setattr(model.weight, "data", torch.randn(64, 64)),
        lambda: setattr(model, "weight", nn.Parameter(torch.randn(64, 64).t())),
    ]
    with torch.no_grad():
        for change in changes:
            change()
            torch.testing.assert_close(function(x), model(x), atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("kind", [torch.optim.AdamW, lambda ps: torch.optim.SGD(ps, 0.1, 0.9, foreach=True)])
def test_a_compiled_optimizer(kind):
    models = [nn.Linear(4, 3)]
    models.append(copy.deepcopy(models[0]))
    with ow.torch.fallbacks() as left:
        for model, wrap in zip(models, (lambda f: f, lambda f: compiled(f, fullgraph=False)), strict=True):
            optimizer = kind(model.parameters())
            step = wrap(optimizer.step)
            for _ in range(3):
                optimizer.zero_grad()
                model(random(5, 4)).square().sum().backward()
                step()
    assert not left
    torch.testing.assert_close(*(model.state_dict() for model in models))


def test_dropout_follows_the_seed_and_has_one_mask_in_both_passes():
    function, x = (
        compiled(lambda x: (F.dropout(x, 0.25), F.dropout(x, 0.25))),
        torch.ones(4000, requires_grad=True),
    )
    torch.manual_seed(1)
    (first, other), (second, _) = function(x), function(x)
    torch.manual_seed(1)
    assert function(x)[0].equal(first)
    assert not first.equal(second)
    assert not first.equal(other)
    assert torch.autograd.grad(first.sum(), x)[0].equal(first)
    assert abs((first == 0).float().mean() - 0.25) < 0.03


def test_eager_random_gives_pytorchs_own_draws():
    def function(x):
        return F.dropout(x) + torch.randn_like(x) + torch.randn_like(x)

    with ow.torch.fallbacks():
        torch.manual_seed(1)
        found = compiled(function, options={"eager_random": True})(random(9))
    torch.manual_seed(1)
    torch.testing.assert_close(found, function(random(9)))


def test_an_index_out_of_range_raises_and_changes_nothing():
    def function(table, indices, count):
        count += 1
        return F.embedding(indices, table)

    function, count = compiled(function), torch.zeros(())
    with pytest.raises(IndexError):
        function(random(3, 2), torch.tensor([3]), count)
    assert count == 0
    assert function(random(3, 2), torch.tensor([2]), count).equal(random(3, 2)[2:])


def test_an_assertion_is_checked():
    def function(x):
        torch._assert_async(x.sum() > 0, "not positive")
        return x + 1

    assert compiled(function)(torch.ones(2)).tolist() == [2, 2]
    with pytest.raises(RuntimeError, match="not positive"):
        compiled(function)(-torch.ones(2))


def test_threads_may_share_a_compiled_module():
    model = perceptron()
    function, xs = compiled(model), [random(5, 4, seed=n) for n in range(32)]
    function(xs[0]).sum().backward()
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda x: torch.autograd.grad(function(x).sum(), x), xs))
    torch.testing.assert_close(found, [torch.autograd.grad(model(x).sum(), x) for x in xs])


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(4, 4)])

    def forward(self, x):
        return self.layers[0](x).exp()


def test_tensors_have_the_module_tree_the_users_line_and_their_forward_tensor():
    forward, backward = assert_like_eager(nn.Sequential(Block()), (random(2, 4),))
    product = next(t for t in ow.walk(forward.outputs) if t.op.kind == "contraction")
    assert product.info.scope == ("0", "layers", "0")
    assert product.info.source == (__file__, Block.forward.__code__.co_firstlineno + 1)
    for gradient in (t for t in ow.walk(backward.outputs) if t.op.kind == "contraction"):
        assert (gradient.info.order, gradient.info.scope) == (1, product.info.scope)
        assert gradient.info.forward in set(ow.walk(forward.outputs))
        assert np.prod(gradient.info.forward.shape) == 8


def test_compiled_autograd():
    model, x = nn.Linear(3, 3), random(2, 3)
    with torch._dynamo.config.patch(compiled_autograd=True):
        compiled(lambda: model(x).sin().sum().backward(), fullgraph=False)()
    torch.testing.assert_close(x.grad, torch.autograd.grad(model(x).sin().sum(), x)[0])


def test_a_gradient_rule_may_update_an_argument():
    class Noting(torch.autograd.Function):
        @staticmethod
        def forward(context, x, total):
            context.save_for_backward(total)
            return x * 2

        @staticmethod
        def backward(context, dy):
            context.saved_tensors[0].add_(dy)
            return dy * 2, None

    x, total = random(3), torch.zeros(3)
    y = compiled(lambda x, total: Noting.apply(x, total).sin())(x, total)
    assert not total.any()
    y.sum().backward()
    torch.testing.assert_close(total, (2 * x).cos())


def test_autocast_and_bfloat16_weights():
    def autocast(x, w):
        with torch.autocast("cpu"):
            return (x @ w).relu()

    x, w = ((4 * random(*shape, grad=False)).round().requires_grad_() for shape in [(20, 9), (9, 30)])
    assert_like_eager(autocast, (x, w))
    assert_like_eager(lambda x, w: x @ w, tuple(each.detach().bfloat16().requires_grad_() for each in (x, w)))


def test_precision_rounds_the_operands_of_both_passes():
    x, w, dy = random(20, 9), random(9, 30), random(20, 30, grad=False)
    y = torch.compile(lambda x, w: x @ w, backend="opweave", options={"precision": "bfloat16"})(x, w)
    a, b, c = (each.bfloat16().float() for each in (x, w, dy))
    torch.testing.assert_close([y, *torch.autograd.grad(y, (x, w), dy)], [a @ b, c @ b.T, a.T @ c])
