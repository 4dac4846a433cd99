"""Values and gradients beside PyTorch's, in float64, with the batch and image axes symbolic."""

import itertools

import numpy as np
import pytest

import opweave as ow

pytestmark = pytest.mark.slow


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def compare(torch, rng):
    def run(ours, theirs, *shapes):
        arrays = [rng.normal(size=shape) for shape in shapes]
        given = [torch.tensor(array, requires_grad=True) for array in arrays]
        wanted = theirs(torch.nn.functional, *given)
        upstream = rng.normal(size=wanted.shape)
        wanted = [wanted, *torch.autograd.grad(wanted, given, torch.tensor(upstream))]
        declared = [(*[None] * (len(shapes[0]) - 1), shapes[0][-1]), *shapes[1:]]
        inputs = [ow.input(f"x{n}", shape, "float64") for n, shape in enumerate(declared)]
        y = ours(*inputs)
        found = ow.compile(inputs, [y, *ow.gradients(ow.sum(y * upstream), inputs)])(*arrays)
        for value, reference in zip(found, wanted, strict=True):
            np.testing.assert_allclose(value, reference.detach().numpy(), rtol=1e-9, atol=1e-13, strict=True)

    return run


def on_channels_first(function):
    return lambda nn, x, *others: function(nn, x.movedim(-1, 1), *others).movedim(1, -1)


def outputs_first(filter):
    return filter.movedim((-1, -2), (0, 1))


SLIDES = [
    ((11,), (3,), 2, 1, 1, 1),
    ((11,), (4,), 1, 3, 2, 2),
    ((5, 6, 7), (3, 3, 3), 1, 1, 1, 1),
    ((5, 6, 7), (2, 3, 2), (2, 1, 3), (1, 0, 1), (1, 2, 1), 2),
]


@pytest.mark.parametrize(("pixels", "window", "strides", "padding", "dilations", "groups"), SLIDES)
def test_convolutions(compare, pixels, window, strides, padding, dilations, groups):
    rank, options = len(pixels), (strides, padding, dilations, groups)
    filter = (*window, 4 // groups, 6)
    compare(
        lambda x, w: getattr(ow.nn, f"conv{rank}d")(x, w, *options),
        on_channels_first(lambda nn, x, w: getattr(nn, f"conv{rank}d")(x, outputs_first(w), None, *options)),
        (2, *pixels, 4),
        filter,
    )
    compare(
        lambda x, w: getattr(ow.nn, f"conv{rank}d_transpose")(x, w, *options),
        on_channels_first(
            lambda nn, x, w: getattr(nn, f"conv_transpose{rank}d")(
                x, outputs_first(w), None, strides, padding, 0, groups, dilations
            )
        ),
        (2, *pixels, 6),
        filter,
    )


@pytest.mark.parametrize("kind", ["max", "avg"])
@pytest.mark.parametrize(
    ("pixels", "window", "strides", "padding"), [SLIDES[0][:4], SLIDES[3][:4], ((4, 5, 6), 2, 2, 0)]
)
def test_pooling(compare, kind, pixels, window, strides, padding):
    name, options = f"{kind}_pool{len(pixels)}d", {"count_include_pad": False} if kind == "avg" else {}
    compare(
        lambda x: getattr(ow.nn, name)(x, window, strides, padding),
        on_channels_first(lambda nn, x: getattr(nn, name)(x, window, strides, padding, **options)),
        (2, *pixels, 3),
    )


@pytest.mark.parametrize(
    ("method", "mode", "pixels", "size", "antialias", "corners"),
    [
        ("nearest", "nearest-exact", (7, 4, 3), (3, 9, 3), False, None),
        ("linear", "linear", (7,), (16,), False, False),
        ("linear", "linear", (7,), (1,), False, True),
        ("linear", "trilinear", (7, 1, 3), (3, 4, 5), False, False),
        *(
            (method, f"bi{method}", (13, 5), (4, 8), antialias, corners)
            for method, antialias, corners in itertools.product(("linear", "cubic"), *[(False, True)] * 2)
            if not (antialias and corners)
        ),
    ],
)
def test_resize(compare, method, mode, pixels, size, antialias, corners):
    compare(
        lambda x: ow.nn.resize(x, size, method, antialias, bool(corners)),
        on_channels_first(lambda nn, x: nn.interpolate(x, size, None, mode, corners, antialias=antialias)),
        (2, *pixels, 3),
    )


@pytest.mark.parametrize(("shape", "groups"), [((3, 12), 2), ((2, 5, 3, 12), 4), ((2, 7, 12), 12)])
def test_norms(compare, shape, groups):
    compare(
        lambda x, scale, offset: ow.nn.group_norm(x, scale, offset, groups),
        on_channels_first(lambda nn, x, scale, offset: nn.group_norm(x, groups, scale, offset)),
        shape,
        (12,),
        (12,),
    )
    compare(ow.nn.rms_norm, lambda nn, x, scale: nn.rms_norm(x, (12,), scale, 1e-5), shape, (12,))


@pytest.mark.parametrize("causal", [False, True])
def test_grouped_query_attention(compare, causal):
    compare(
        lambda key, query, value: ow.nn.attention(
            query, ow.reshape(key, (-1, 2, 7, 4)), value, causal=causal
        ),
        lambda nn, key, query, value: nn.scaled_dot_product_attention(
            query, key, value, is_causal=causal, enable_gqa=True
        ),
        (3, 2, 7, 4),
        (3, 6, 5, 4),
        (3, 2, 7, 8),
    )


def test_rotary_embedding(compare, torch):
    angles = torch.tensor(np.arange(5)[:, None] * 100 ** (-np.arange(3) / 3))

    def by_halves(_, x):
        y = torch.complex(x[..., :3], x[..., 3:6]) * torch.exp(1j * angles)
        return torch.cat([y.real, y.imag, x[..., 6:]], -1)

    compare(lambda x: ow.nn.rotary_embedding(x, base=100, features=6), by_halves, (2, 3, 5, 8))
