"""What PyTorch's own samples leave out: ties, NaN, mixed dtypes, errors in values, and random numbers."""

import math

import numpy as np
import pytest
from torch_plugin.comparing import assert_like_eager, random, torch

import opweave as ow

pytestmark = pytest.mark.slow

EDGES = [1.0, math.nan, math.inf, -math.inf, -0.5, math.nan, 1.0, 0.0, 3.0]


def compiled(function):
    torch._dynamo.reset()
    return torch.compile(function, backend="opweave", fullgraph=True, options={"fallback": False})


def test_nan_is_the_largest_number():
    def ordered(x):
        return (
            x.sort(descending=True, stable=True),
            x.topk(4).values,
            x.median(0),
            x.nanmedian(0).values,
            x.cummax(0),
            x.min(0),
            x.sign(),
            x.clamp(x.flip(0), x.roll(1)),
        )

    assert_like_eager(ordered, (torch.tensor(EDGES),))


def test_promotion_ranks_tensors_above_scalars_and_numbers():
    def mixed(small, half, scalar):
        return (
            small + 300,
            small == 300,
            small > 43.5,
            small * scalar.long(),
            small / 2,
            half * scalar,
            half == scalar,
            torch.where(small > 1, small, half),
            torch.cat([small, half]),
            (-half * 10).to(torch.uint8),
        )

    small, scalar = torch.tensor([44, 1, 255], dtype=torch.uint8), torch.tensor(0.1, dtype=torch.float64)
    assert_like_eager(mixed, (small, torch.tensor([0.1, 2.5, 7], dtype=torch.float16), scalar))


def test_integer_division_and_powers():
    def divided(a, b):
        return a // b, a % b, a.fmod(b), a.div(b, rounding_mode="trunc"), a**b, a << b, a >> b

    values = torch.tensor([-7, -2, -1, 1, 2, 7, 70])
    assert_like_eager(divided, (torch.cat([values, torch.tensor([0, 2**62 + 1])])[:, None], values))


def test_bits_as_another_dtype():
    def viewed(x):
        return x.view(torch.int32), (x.view(torch.int32) + 1).view(torch.float32), x.view(torch.complex64) * 2

    assert_like_eager(lambda x: viewed(x + 1), (random(3, 4, grad=False),))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, i: x.gather(0, i - 1), "range"),
        (lambda x, i: x.index_select(0, i - 1), "range"),
        (lambda x, i: x.scatter(0, i - 1, 2.0), "range"),
        (lambda x, i: x.masked_scatter(x == x, x[:2]), "range"),
        (lambda x, i: 5 // i, "divided by zero"),
        (lambda x, i: torch.linalg.cholesky(-x.abs().diag()), "not positive-definite"),
        (lambda x, i: torch.linalg.inv((x * i).diag()), "singular"),
        (lambda x, i: torch.multinomial(x * 0, 1), "not all 0"),
    ],
)
def test_values_that_eager_mode_refuses_are_refused(function, message):
    x, i = random(3, grad=False), torch.arange(3)
    with pytest.raises((RuntimeError, IndexError)) as eager:
        function(x, i)
    with pytest.raises((eager.type, IndexError), match=message):
        compiled(function)(x, i)


def test_factorizations_say_where_they_failed():
    def infos(a):
        return torch.linalg.cholesky_ex(a).info, torch.linalg.inv_ex(a).info, torch.linalg.lu_factor_ex(a)

    assert_like_eager(infos, ((1 - torch.eye(6)[:, :5]).diag_embed(),))


def test_singular_vectors_keep_pytorchs_signs():
    assert_like_eager(torch.linalg.svdvals, (random(4, 3),))
    assert_like_eager(
        lambda a: torch.linalg.svd(a), (random(4, 3, grad=False),), left=["aten._linalg_svd.default"]
    )


def test_from_torch_has_pytorchs_gradients_at_kinks():
    class Kinks(torch.nn.Module):
        def forward(self, x):
            parts = (
                x.abs(), x.clamp(0, 1), x.maximum(x.flip(0)), x.fmax(x.flip(0)), x.amax(), x.max(0).values,
                x.median(), x.cummin(0).values, (x * 0).norm(), x.abs() ** (x + 2), x.prod(),
            )  # fmt: skip
            return sum((n + 1) * part.sum() for n, part in enumerate(parts))

    x = torch.tensor([0.0, 1, 2, 1, 2, 0, 0], requires_grad=True)
    Kinks()(x).backward()
    found = ow.grad(ow.from_torch(Kinks(), (x,), shapes={}))(x.detach().numpy())
    np.testing.assert_allclose(found, x.grad, rtol=1e-6)


def test_random_operators_have_eager_modes_distributions():
    stats = pytest.importorskip("scipy.stats")

    def drawn(x, weights):
        return (
            torch.rand_like(x),
            torch.randn(len(x), dtype=torch.complex64).imag,
            torch.randint(-3, 9, x.shape),
            torch.normal(x, 2 * x),
            torch.bernoulli(x),
            torch.poisson(9 * x),
            torch._standard_gamma(x),
            torch.randperm(len(x)).diff(),
            torch.multinomial(weights, len(x), replacement=True),
            torch.multinomial(weights.expand(len(x), -1), 2)[:, 1],
            x.clone().uniform_(-2, 5),
            x.clone().normal_(1, 3),
            x.clone().exponential_(4),
            x.clone().cauchy_(1, 2),
            x.clone().log_normal_(1, 0.5),
            x.clone().geometric_(0.2),
            x.clone().bernoulli_(0.8),
        )

    arguments, function = (torch.full((4000,), 0.3), torch.tensor([5.0, 0, 1, 3])), compiled(drawn)
    torch.manual_seed(0)
    first, second, wanted = function(*arguments), function(*arguments), drawn(*arguments)
    torch.manual_seed(0)
    torch.testing.assert_close(function(*arguments), first, rtol=0, atol=0)
    for number, (a, b, c) in enumerate(zip(first, second, wanted, strict=True)):
        assert a.dtype == c.dtype
        assert not torch.equal(a, b)
        assert stats.ks_2samp(a, c, method="asymp").pvalue > 1e-4, number


def test_common_operators_keep_sizes_symbolic(tmp_path):
    """A converter that needed a size's value would wait for the feed, and could not be saved."""

    class Mixed(torch.nn.Module):
        def forward(self, x):
            n, order = x.shape[1], x.argsort(1)
            written = x.clone()
            written[:, 1:-1] += x[:, 2:]
            written[:, -1] = n
            return [
                written, x.view(-1, n, 1).expand(-1, -1, 2).flatten(1), x[:, n // 2 :], x[:, ::2], x.t() / n,
                torch.cat([x, x], 1).chunk(2, 1)[1], x.repeat(2, 2), x.roll(1, 1), x.flip(0), x.tril(1),
                x.diagonal(), x.diag_embed(), x.unfold(1, 2, 1), torch.eye(n), torch.arange(n) * 0.5,
                x.new_full((n,), 2), x.norm(dim=1), x.gather(1, order), x.scatter(1, order, x),
                x.index_add(1, order[0], x), x[:, order[0]], x.masked_scatter(x > 0, x), x.var(1),
                x.max(1).values, x.cumsum(1), x.cummax(1).values, x.topk(2).values, x.median(1).values,
                x.logsumexp(1), torch.searchsorted(x.sort(1).values, x), torch.fft.rfft(x).abs(),
                x.repeat_interleave(2, 1), torch.cdist(x, x, 1), x.scatter_reduce(1, order, x, "amax"),
            ]  # fmt: skip

    ow.save(ow.from_torch(Mixed(), (random(3, 6),), shapes={"x": ("rows", "columns")}), tmp_path / "mixed.ow")
    x = random(5, 9, grad=False)
    found = ow.load(tmp_path / "mixed.ow")(x.numpy())
    torch.testing.assert_close([torch.tensor(y) for y in found], Mixed()(x))


def test_smooth_l1_loss_passes_nan_on_to_its_gradient():
    def losses(x, target):
        return [torch.nn.functional.smooth_l1_loss(x, target, reduction=how) for how in ("none", "mean")]

    assert_like_eager(losses, (torch.tensor(EDGES, requires_grad=True), torch.zeros(9, requires_grad=True)))


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sampling_at_points_that_are_not_finite(padding):
    def sampled(x, grid):
        return torch.nn.functional.grid_sample(x, grid, padding_mode=padding, align_corners=False)

    volume, grid = random(1, 2, 3, 4, 5, grad=False), random(1, 1, 3, 9, 3, grad=False) / 2
    volume[0, 0, 0, 0, 0] = math.inf
    for axis in range(3):
        grid[0, 0, axis, :, axis] = torch.tensor(EDGES)
    image = volume[:, :, 1].clone(), grid[:, 0, ..., :2].clone()  # eager mode's gradient of these can crash
    assert_like_eager(sampled, (volume.requires_grad_(), grid.requires_grad_()), image, dynamic=False)


@pytest.mark.parametrize("length", [6, 40])
def test_attention_passes_nan_on(length):
    """Eager mode's fused kernel gives zeros instead if the keys do not fill a vector."""
    query, key = random(1, 2, 3, 8, grad=False), random(1, 2, length, 8, grad=False)
    query[0, 1, 2, 0] = math.nan
    found = compiled(lambda q, k: torch.nn.functional.scaled_dot_product_attention(q, k, k))(query, key)
    torch.testing.assert_close(found, (query @ key.mT / 8**0.5).softmax(-1) @ key, equal_nan=True)


def test_runs_along_the_last_axis():
    x = torch.tensor([[1.0, 1, 2, 2, 1], [0, 0, 3, 4, 4]])
    values, counts = compiled(lambda x: torch.unique_consecutive(x, return_counts=True, dim=-1))(x)
    assert (values.tolist(), counts.tolist()) == ([[1, 2, 2, 1], [0, 3, 4, 4]], [2, 1, 1, 1])


def test_a_tensor_may_say_where_to_narrow():
    calls = [(random(5, 3), torch.tensor(start)) for start in (1, -2, -4)]
    assert_like_eager(lambda x, start: x.narrow(0, start, 2) * 2, *calls)
