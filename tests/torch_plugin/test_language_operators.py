"""Products, activations, norms, attention, embeddings, losses and recurrent layers match eager mode."""

import math
import random

import pytest

torch = pytest.importorskip("torch")
from torch_plugin.test_image_operators import assert_like_eager, normal  # noqa: E402

F, aten = torch.nn.functional, torch.ops.aten
pytestmark = pytest.mark.slow

ACTIVATIONS = [
    F.relu, F.relu6, F.hardtanh, F.hardsigmoid, F.hardswish, F.leaky_relu, F.elu, F.selu, F.celu, F.silu,
    F.mish, F.gelu, F.softplus, F.logsigmoid, F.hardshrink, F.softshrink, F.rrelu, F.glu, torch.sigmoid,
    lambda x: F.gelu(x, approximate="tanh"),
    lambda x: F.softplus(x, 2, 1),
    lambda x: F.threshold(x, 0.5, -7),
    lambda x: F.prelu(x, x.new_tensor([0.25])),
]  # fmt: skip


def test_activations_at_their_kinks():
    x = torch.tensor([-30, -6, -3, -1, -0.5, -0.1, 0, 0.1, 0.5, 1, 3, 6, 25, 30])
    assert_like_eager(lambda x: [f(row) for f, row in zip(ACTIVATIONS, x, strict=True)], [x.repeat(23, 1)])


def test_a_beta_of_zero_hides_nan_and_products_take_their_factors():
    def products(base, a, b, w):
        return [
            torch.addmm(base.detach() * math.nan, a[0], b[0], beta=0, alpha=2),
            torch.baddbmm(base, a, b, beta=0.5, alpha=-3),
            torch.addbmm(base, a, b, beta=2),
            torch.addmv(base[:, 0], a[0], b[0, :, 0]),
            F.bilinear(a[0], b[0].T[:3], w),
        ]

    assert_like_eager(products, normal((3, 5), (2, 3, 4), (2, 4, 5), (6, 4, 4)))


def test_norms_and_softmax():
    def norms(x, scale, offset):
        return [
            F.layer_norm(x, [3, 5], scale, offset),
            F.layer_norm(x, [5]),
            F.rms_norm(x, [3, 5], scale),
            torch._weight_norm(x, scale[:2, :1, None], 0),
            F.softmax(x, 1),
            F.log_softmax(x, 0),
            F.softmax(x[0, 0, 0], 0),
        ]

    assert_like_eager(norms, normal((2, 3, 5), (3, 5), (3, 5)))


@pytest.mark.parametrize("seed", range(4))
def test_random_attention(seed):
    """The odd seeds have sequences that are cut into blocks."""
    rng = random.Random(seed)
    batch, groups, heads = rng.randint(1, 2), rng.randint(1, 2), 1 + seed // 2
    queries, keys = (rng.randint(730, 800) if seed % 2 else rng.randint(2, 20) for _ in range(2))
    tensors = normal((batch, groups * heads, queries, 8), *[(batch, groups, keys, 8)] * 2)
    generator = torch.Generator().manual_seed(seed)
    seen = torch.rand(batch, 1, queries, keys, generator=generator) < 0.7
    seen[:, :, 1] = False
    bias = torch.randn(groups * heads, 1, keys, generator=generator)

    def attend(*tensors):
        options = [{"is_causal": True}, {"attn_mask": seen, "scale": 0.5}, {"attn_mask": bias[None]}]
        return [F.scaled_dot_product_attention(*tensors, **given, enable_gqa=True) for given in options]

    assert_like_eager(attend, tensors)


def test_attention_with_a_learned_bias_and_a_row_that_sees_nothing():
    def attend(query, key, bias):
        hidden = torch.arange(4)[:, None] == 2
        return F.scaled_dot_product_attention(query, key, key, bias.masked_fill(hidden, -math.inf))

    assert_like_eager(attend, normal((1, 2, 4, 8), (1, 2, 5, 8), (2, 4, 5)))


def test_attention_at_lengths_that_vary():
    def attend(*tensors):
        return F.scaled_dot_product_attention(*tensors, is_causal=True)

    calls = [normal(*[(2, 3, length, 8)] * 3) for length in (5, 7, 11, 450, 470)]
    assert_like_eager(attend, *calls, dynamic=True)


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fused_layers_for_inference(norm_first):
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, norm_first=norm_first)
    own, x = layer.self_attn, torch.randn(3, 5, 8)
    projections = own.in_proj_weight, own.in_proj_bias, own.out_proj.weight, own.out_proj.bias
    rest = [p for part in (layer.norm1, layer.norm2, layer.linear1, layer.linear2) for p in part.parameters()]
    padding, future = torch.arange(5) > torch.tensor([[4], [2], [0]]), torch.ones(5, 5, dtype=bool).triu(1)
    mask, kind = (padding, 1) if norm_first else (future.expand(3, 2, 5, 5), 2)

    def fused(x):
        return [
            torch._native_multi_head_attention(x, x, x, 8, 2, *projections, mask, True, norm_first, kind),
            torch._native_multi_head_attention(x, x, x, 8, 2, *projections, None, False)[0],
            torch._transformer_encoder_layer_fwd(
                x, 8, 2, *projections, norm_first, norm_first, 1e-5, *rest, mask, kind
            ),
        ]

    with torch.no_grad():
        compiled = torch.compile(fused, backend="opweave", fullgraph=True, options={"fallback": False})
        torch.testing.assert_close(compiled(x), fused(x))


def test_embeddings_and_bags():
    ids, offsets = torch.tensor([3, 1, 1, 0, 2, 2, 5, 1]), torch.tensor([0, 3, 3, 4, 6])

    def rows(table, weights):
        return [
            F.embedding(ids.view(2, 4), table, padding_idx=1),
            F.embedding(ids, table, scale_grad_by_freq=True),
            *(F.embedding_bag(ids, table, offsets, mode=m, padding_idx=2) for m in ("sum", "mean", "max")),
            F.embedding_bag(ids.view(2, 4), table, mode="max"),
            F.embedding_bag(ids, table, offsets, mode="sum", per_sample_weights=weights, padding_idx=1),
        ]

    assert_like_eager(rows, normal((6, 4), (8,)))


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_losses(reduction):
    labels, weight = torch.tensor([[1, 4, 0], [2, 2, 3], [0, 1, 2], [4, 4, 1]]), torch.rand(5) + 0.5
    lists = torch.tensor([[3, 0, -1, 2, 1], [-1, 0, 0, 0, 0], [0, 1, 2, 3, 4], [2, 2, -1, 0, 0]])

    def losses(x, y):
        rows, options = x[..., 0], {"reduction": reduction}
        return [
            F.cross_entropy(rows, labels[:, 0], weight, ignore_index=2, **options),
            F.cross_entropy(x, labels, weight, ignore_index=4, label_smoothing=0.2, **options),
            F.cross_entropy(rows, y.softmax(1), **options),
            F.nll_loss(rows[0], labels[0, 1], weight, **options),
            F.nll_loss(rows, torch.full((4,), -100), **options),
            F.binary_cross_entropy(rows.sigmoid(), y.sigmoid(), weight, **options),
            F.binary_cross_entropy_with_logits(rows, y.sigmoid(), weight, pos_weight=weight, **options),
            F.multi_margin_loss(rows, labels[:, 0], 2, 0.5, weight, **options),
            F.multilabel_margin_loss(rows, lists, **options),
            F.smooth_l1_loss(rows, y, **options),
        ]

    assert_like_eager(losses, normal((4, 5, 3), (4, 5)))


def test_a_label_or_an_id_out_of_range_raises():
    x = torch.randn(3, 4)
    for function in (F.cross_entropy, lambda table, ids: F.embedding(ids, table)):
        compiled = torch.compile(function, backend="opweave")
        for bad in (4, -1):
            with pytest.raises(IndexError):
                compiled(x, torch.tensor([0, bad, 1]))


def test_dropout_scales_what_it_keeps_and_its_gradient_has_the_same_mask():
    x = torch.ones(200, 200, requires_grad=True)
    compiled = torch.compile(lambda x: F.dropout(x, 0.25), backend="opweave", options={"fallback": False})
    y = compiled(x)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], y)
    torch.testing.assert_close(y.unique(), torch.tensor([0, 4 / 3]))
    assert abs((y == 0).float().mean() - 0.25) < 0.01
    assert not torch.equal(compiled(x), y)


@pytest.mark.parametrize("bias", [False, True])
def test_an_lstm_under_compile(bias):
    torch.manual_seed(0)
    lstm = torch.nn.LSTM(3, 4, bias=bias, bidirectional=True, batch_first=True)
    x, first = torch.randn(2, 5, 3), torch.randn(2, 2, 4)

    def run(first, *weights):
        return torch.lstm(x, (first, 2 * first), weights, bias, 1, 0.0, True, True, True)

    assert_like_eager(run, [first, *(weight.detach() for weight in lstm.parameters())])
