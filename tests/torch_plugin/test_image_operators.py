"""Convolutions, pools, norms, interpolation and borders give eager's values and gradients."""

import random

import pytest

import opweave as ow

torch = pytest.importorskip("torch")
F = torch.nn.functional
pytestmark = pytest.mark.slow


def with_gradients(function, inputs):
    inputs = [x.clone().requires_grad_(x.is_floating_point()) for x in inputs]
    outputs = torch.utils._pytree.tree_leaves(function(*inputs))
    generator = torch.Generator().manual_seed(1)
    floats = [y for y in outputs if y.requires_grad]
    upstream = [torch.randn(y.shape, generator=generator, dtype=y.dtype) for y in floats]
    return outputs, torch.autograd.grad(floats, [x for x in inputs if x.requires_grad], upstream)


def assert_like_eager(function, *calls, dynamic=False):
    torch._dynamo.reset()
    compiled = torch.compile(function, backend="opweave", fullgraph=True, dynamic=dynamic)
    for inputs in calls:
        with ow.torch.fallbacks() as left:
            found = with_gradients(compiled, inputs)
        assert not left, left
        torch.testing.assert_close(
            found, with_gradients(function, inputs), rtol=1e-4, atol=2e-5, equal_nan=True
        )


def normal(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator) for shape in shapes]


def few_values(*shape):
    """So that windows are full of ties."""
    return torch.randint(3, shape, generator=torch.Generator().manual_seed(0)).float()


@pytest.mark.parametrize("seed", range(6))
def test_random_convolutions(seed):
    rng, rank, transposed = random.Random(seed), 1 + seed % 3, seed >= 3
    groups, inputs, outputs = (rng.randint(1, 3) for _ in range(3))
    sizes, stride, dilation, padding = ([rng.randint(low, 3) for _ in range(rank)] for low in (1, 1, 1, 0))
    options = {"stride": stride, "dilation": dilation, "padding": padding, "groups": groups}
    if transposed:
        options["output_padding"] = [max(s, d) - 1 for s, d in zip(stride, dilation, strict=True)]
    convolve = getattr(F, f"conv{'_transpose' * transposed}{rank}d")
    weight = (groups * inputs, outputs, *sizes) if transposed else (groups * outputs, inputs, *sizes)
    tensors = normal((2, groups * inputs, *(7, 8, 9)[:rank]), weight, (groups * outputs,))
    assert_like_eager(lambda *tensors: convolve(*tensors, **options), [x.double() for x in tensors])


def max_pools(x):
    return [
        F.max_pool2d(x, 3, 2, 1, return_indices=True),
        F.max_pool2d(x, (2, 3), (3, 2), (1, 0), (2, 1), ceil_mode=True, return_indices=True),
        F.max_pool1d(x[0], 2, ceil_mode=True),
        F.max_pool3d(x, 2, 1, return_indices=True),
        F.adaptive_max_pool2d(x, (3, 5), return_indices=True),
    ]


def test_the_first_of_equal_maxima_and_the_last_nan_win():
    ties, odd = few_values(2, 3, 8, 7), few_values(2, 3, 8, 7)
    odd[0, :, 2:5, 1:3], odd[1, :, :4] = torch.nan, -torch.inf
    assert_like_eager(max_pools, [ties], [odd])


def test_unpooling_and_fractional_pooling():
    def pools(x):
        y, indices = F.max_pool2d(x, 2, return_indices=True)
        return [
            F.max_unpool2d(y, indices, 2),
            F.fractional_max_pool2d(x, (2, 3), (4, 3), return_indices=True, _random_samples=draws),
        ]

    draws = torch.rand(2, 3, 2, generator=torch.Generator().manual_seed(0))
    assert_like_eager(pools, normal((2, 3, 8, 10)))


def test_average_pools():
    def pools(x):
        return [
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
            F.avg_pool2d(x, (3, 2), 2, 1, ceil_mode=True, count_include_pad=False),
            F.avg_pool3d(x, 2, padding=1, divisor_override=5),
            F.adaptive_avg_pool2d(x, (4, 3)),
            F.adaptive_avg_pool3d(x, (5, 3, 1)),
        ]

    assert_like_eager(pools, normal((2, 3, 8, 7)))


@pytest.mark.parametrize("training", [True, False])
def test_norms_and_their_running_statistics(training):
    def norms(x, weight, bias):
        mean, variance = running[0].clone(), running[1].abs()
        y = F.batch_norm(x, mean, variance, weight, bias, training, 0.3)
        return y, mean, variance, F.group_norm(x, 2, weight, bias), F.instance_norm(x, weight=weight)

    running = normal((6,), (6,))
    assert_like_eager(norms, normal((3, 6, 5, 4), (6,), (6,)))


def test_batch_norm_keeps_its_digits_far_from_zero():
    x = normal((8, 3, 16, 16))[0] + 1e4
    torch._dynamo.reset()
    found = torch.compile(lambda x: F.batch_norm(x, None, None, training=True), backend="opweave")(x)
    wanted = F.batch_norm(x.double(), None, None, training=True)
    torch.testing.assert_close(found.double(), wanted, rtol=0, atol=1e-3)  # float32's spacing at the mean
    torch.testing.assert_close(found.double().var((0, 2, 3)), wanted.var((0, 2, 3)), rtol=1e-5, atol=0)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic"])
def test_interpolation(mode):
    def resized(x):
        found = [F.interpolate(x, scale_factor=scale, mode=mode) for scale in (2.0, (1.7, 0.6))]
        if "nearest" not in mode:
            found.append(F.interpolate(x, (9, 1), mode=mode, align_corners=True))
            found.append(F.interpolate(x, (3, 11), mode=mode, antialias=True))
        return found

    assert_like_eager(resized, normal((2, 3, 7, 6)))


@pytest.mark.parametrize(
    ("mode", "padding"), [("bilinear", "zeros"), ("bilinear", "border"), ("bicubic", "reflection")]
)
def test_grid_sampling_on_and_beyond_the_edges(mode, padding):
    x, grid = normal((2, 3, 5, 9), (2, 4, 3, 2))
    grid[0, 0] = torch.tensor([[-1.0, 1.0], [0.0, 0.5], [3.0, -1.0]])
    assert_like_eager(lambda x, grid: F.grid_sample(x, grid, mode, padding, align_corners=True), [x, grid])


def test_borders_columns_and_shuffles():
    def moved(x):
        columns = F.unfold(x, (2, 3), dilation=(2, 1), padding=1, stride=2)
        return [
            *(F.pad(x, (2, -1, 1, 3), mode) for mode in ("constant", "reflect", "replicate")),
            F.fold(columns, (6, 4), (2, 3), dilation=(2, 1), padding=1, stride=2),
            columns,
            F.pixel_shuffle(x, 2),
            F.pixel_unshuffle(x, 2),
        ]

    assert_like_eager(moved, normal((2, 8, 6, 4)))


def test_batch_and_image_sizes_may_vary():
    def network(x, first, second):
        y = F.batch_norm(F.conv2d(x, first, stride=2, padding=1), None, None, training=True)
        y = F.interpolate(F.max_pool2d(y, 3, 2, 1, ceil_mode=True), scale_factor=2.0)
        return F.adaptive_avg_pool2d(F.conv_transpose2d(F.avg_pool2d(y, 2), second, stride=2), 2)

    calls = [normal((n, 3, h, w), (4, 3, 3, 3), (4, 5, 2, 2)) for n, h, w in ((6, 17, 20), (7, 25, 22))]
    assert_like_eager(network, *calls, dynamic=True)
