"""Convolution and pooling of sequences and volumes, resizing, and what else transformers and U-Nets use."""

import numpy as np
import pytest
from scipy import ndimage, signal

import opweave as ow

T = ow.train


def test_conv3d_correlates(rng):
    x, filter = rng.normal(size=(4, 5, 6, 2)), rng.normal(size=(3, 2, 3, 2))
    found = ow.evaluate(ow.nn.conv3d(x[None], filter[..., None]))
    wanted = signal.correlate(np.pad(x, [(1, 1), (0, 1), (1, 1), (0, 0)]), filter, "valid")
    np.testing.assert_allclose(found[0], wanted, rtol=1e-10)


def test_pooling_of_sequences_at_its_edges():
    x = ow.Variable(np.array([3, 7, 7, np.nan, -np.inf, -np.inf])[None, :, None])
    largest = ow.nn.max_pool1d(x, 3, padding=(0, 0))
    found = ow.evaluate([largest, ow.gradients(largest[:, 0], x), ow.nn.max_pool1d(x, 2, padding=(1, 1))])
    np.testing.assert_array_equal(found[0].ravel(), [7, np.nan])
    assert found[1].ravel().tolist() == [0, 1, 0, 0, 0, 0]
    np.testing.assert_array_equal(found[2].ravel(), [3, 7, np.nan, -np.inf])
    assert (ow.evaluate(ow.nn.avg_pool3d(np.ones((1, 3, 4, 5, 1), "int8"), 3, 2, "SAME")) == 1).all()


@pytest.mark.parametrize(("method", "order"), [("nearest", 0), ("linear", 1)])
def test_resize_to_another_tensors_size(rng, method, order):
    x, like = ow.input("x", (None, None, None, 2), "float64"), ow.input("like", ("height", "width"))
    y = ow.nn.resize(x, like.shape, method)
    assert y.shape[1:] == (*like.shape, 2)
    resize, image = ow.compile([x, like], y), rng.normal(size=(1, 5, 9, 2))
    wanted = ndimage.zoom(image, (1, 12 / 5, 1 / 3, 1), order=order, mode="nearest", grid_mode=True)
    np.testing.assert_allclose(resize(image, np.zeros((12, 3))), wanted, rtol=1e-10)
    assert resize(image, np.zeros((0, 3))).shape == (1, 0, 3, 2)


def test_resize_keeps_nan_to_its_neighbours_and_integers_for_nearest():
    line = np.float16([0, 2, np.nan])[None, :, None]
    found = ow.evaluate(ow.nn.resize(line, 5, align_corners=True))
    np.testing.assert_array_equal(found.ravel(), np.float16([0, 1, 2, np.nan, np.nan]), strict=True)
    labels = np.ones((1, 2, 2, 1), "uint8")
    assert [ow.nn.resize(labels, 3, method).dtype for method in ("nearest", "cubic")] == ["uint8", "float32"]


@pytest.mark.slow
def test_norms_of_huge_tiny_and_shifted_rows():
    row = np.float32([1, -2, 3, 4])
    wanted = row / np.sqrt(np.mean(row**2))
    found = ow.evaluate(ow.nn.rms_norm(np.float32([[1e-30], [1], [8e37]]) * row, epsilon=0))
    np.testing.assert_allclose(found, [wanted] * 3, rtol=1e-6)
    assert not ow.evaluate(ow.nn.rms_norm(np.zeros(4, "float32"))).any()
    np.testing.assert_allclose(
        ow.evaluate(ow.nn.group_norm(1e6 + row[None], groups=2)), [[1, -1, -1, 1]], rtol=1e-4
    )


def test_rotary_scores_depend_only_on_distance_however_far_along(rng):
    query, key = rng.normal(size=(2, 1, 16)).astype("float32")
    starts = np.array([0, 7, 10**7])
    turned = (ow.nn.rotary_embedding(np.repeat(x, 3, 0), starts + n) for x, n in ((query, 5), (key, 0)))
    scores = ow.evaluate(ow.sum(ow.multiply(*turned), -1))
    np.testing.assert_allclose(scores, scores[0], rtol=1e-5)


def test_grouped_heads_are_repeated_heads(rng):
    query, (key, value) = rng.normal(size=(2, 6, 3, 4)), rng.normal(size=(2, 2, 2, 5, 4))
    mask = rng.random((6, 3, 5)) < 0.7
    repeated = (np.repeat(x, 3, 1) for x in (key, value))
    found, wanted = ow.evaluate(
        [ow.nn.attention(query, key, value, mask), ow.nn.attention(query, *repeated, mask)]
    )
    np.testing.assert_allclose(found, wanted, rtol=1e-10)


@pytest.mark.slow
def test_attention_with_shared_rotary_keys_gives_the_same_from_a_cache(rng):
    layer = T.Attention(4, causal=True, dropout=1e-12, key_heads=2, rotary=T.RotaryEmbedding())
    x, token, cache = rng.normal(size=(2, 5, 8)), ow.input("token", (2, 1, 8), "float64"), T.KeyValueCache(5)
    whole, trained, backwards = ow.evaluate([layer(x), layer(x, training=True), layer(x[:, [1, 0, 2, 3, 4]])])
    assert layer.key.weights.shape == (8, 4)
    step = ow.compile([token], layer(token, cache=cache))
    np.testing.assert_allclose(np.concatenate([step(x[:, [n]]) for n in range(5)], 1), whole, rtol=1e-9)
    np.testing.assert_allclose(trained, whole, rtol=1e-9)
    assert not np.allclose(backwards[:, -1], whole[:, -1])  # without positions, order would not matter


@pytest.mark.parametrize(
    ("layer", "function", "pixels", "variables"),
    [
        (T.Conv1D(6, 3, strides=2), lambda x, w, b: ow.nn.conv1d(x, w, 2) + b, (7,), [(3, 4, 6), (6,)]),
        (
            T.Conv3D(6, (1, 2, 3), groups=2),
            lambda x, w, b: ow.nn.conv3d(x, w, groups=2) + b,
            (2, 3, 4),
            [(1, 2, 3, 2, 6), (6,)],
        ),
        (
            T.Conv1DTranspose(6, 3, strides=2),
            lambda x, w, b: ow.nn.conv1d_transpose(x, w, 2) + b,
            (7,),
            [(3, 6, 4), (6,)],
        ),
        (
            T.Conv3DTranspose(6, 2),
            lambda x, w, b: ow.nn.conv3d_transpose(x, w) + b,
            (2, 3, 4),
            [(2, 2, 2, 6, 4), (6,)],
        ),
        (T.MaxPool1D(), lambda x: ow.nn.max_pool1d(x, 2), (7,), []),
        (T.MaxPool3D(), lambda x: ow.nn.max_pool3d(x, 2), (2, 3, 4), []),
        (T.AvgPool1D(3, 1, "SAME"), lambda x: ow.nn.avg_pool1d(x, 3, 1, "SAME"), (7,), []),
        (T.AvgPool3D(), lambda x: ow.nn.avg_pool3d(x, 2), (2, 3, 4), []),
        (T.Resize(5, "cubic"), lambda x: ow.nn.resize(x, 5, "cubic"), (7,), []),
        (T.Resize(factor=(2, 0.7)), lambda x: ow.nn.resize(x, (6, 7)), (3, 10), []),
        (T.GroupNorm(2), lambda x, *both: ow.nn.group_norm(x, *both, 2), (7,), [(4,), (4,)]),
        (T.RMSNorm(0.1), lambda x, scale: ow.nn.rms_norm(x, scale, epsilon=0.1), (7,), [(4,)]),
        (
            T.RotaryEmbedding(9, interleaved=True),
            lambda x: ow.nn.rotary_embedding(x, None, 9, True),
            (7,),
            [],
        ),
    ],
    ids=lambda value: type(value).__name__ if isinstance(value, T.Layer) else "",
)
@pytest.mark.slow
def test_layers(rng, layer, function, pixels, variables):
    x = ow.input("x", (None, *[None] * len(pixels), 4), "float64")
    y = layer(x)
    assert [variable.shape for variable in layer.variables] == variables
    for variable in layer.variables:
        variable.assign(rng.normal(size=variable.shape))
    found, wanted = ow.evaluate([y, function(x, *layer.variables)], {x: rng.normal(size=(2, *pixels, 4))})
    np.testing.assert_allclose(found, wanted, rtol=1e-12, strict=True)


LINE = np.zeros((1, 8, 4))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: ow.nn.conv3d(LINE, LINE),
            "x must have the five axes batch, depth, height, width and channels",
        ),
        (lambda: ow.nn.max_pool3d(LINE, 2), "x must have the five axes"),
        (lambda: ow.nn.avg_pool1d(LINE, (2, 2)), "the window must be a positive integer, not"),
        (lambda: ow.nn.max_pool1d(LINE, 2, 1, (0, 2)), "must be smaller than the window"),
        (lambda: ow.nn.conv1d_transpose(LINE, LINE, 2, output_size=20), "where the output size 20 needs 10"),
        (lambda: ow.nn.resize(LINE, (2, 2)), "size must be an integer, or one for each axis"),
        (lambda: ow.nn.resize(LINE, 2, "bilinear"), "method must be 'nearest', 'linear' or 'cubic'"),
        (lambda: ow.nn.resize(LINE, 2, "nearest", True), "are for the methods"),
        (lambda: ow.nn.resize(LINE[:, :0], 2), "an axis of 0 pixels cannot be resized to 2"),
        (lambda: ow.nn.group_norm(LINE, groups=3), "4 channels do not divide into 3 groups"),
        (lambda: ow.nn.rms_norm(LINE, np.ones(3)), "scale must have the shape"),
        (lambda: ow.nn.rotary_embedding(LINE, features=3), "an even number of the 4 features must turn"),
        (lambda: ow.nn.rotary_embedding(LINE, np.zeros((2, 8))), "broadcast"),
        (lambda: T.Attention(4, key_heads=3), "4 heads do not divide among 3 key_heads"),
        (lambda: T.Conv3D(4, (2, 2)), r"window must be a size or \(depth, height, width\)"),
        (T.Resize, "give either size or factor"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
