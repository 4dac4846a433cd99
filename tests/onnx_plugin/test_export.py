import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx_plugin.models import assert_agree, convnet, floats, heads, runtime

import opweave as ow


def exported(function):
    model = ow.onnx.export(function)
    onnx.checker.check_model(model, full_check=True)
    return model


def test_a_convnet_and_its_gradients_export_for_any_batch(rng):
    x, labels = ow.input("x", ("batch", 9, 8, 2)), ow.input("labels", ("batch",), "int64")
    first, second = (
        ow.Variable(floats(rng, 3, 3, 2, 4), "first"),
        ow.Variable(floats(rng, 2, 2, 2, 6), "second"),
    )
    with ow.scope("features"):
        hidden = ow.nn.max_pool2d(
            ow.nn.relu(ow.nn.batch_norm(ow.nn.conv2d(x, first, strides=2))), 2, 1, "SAME"
        )
        hidden = ow.nn.avg_pool2d(ow.nn.conv2d(hidden, second, padding="VALID", groups=2), 2)
    loss = ow.mean(ow.nn.softmax_cross_entropy(ow.mean(hidden, (1, 2)), labels))
    function = ow.compile([x, labels], [loss, *ow.gradients(loss, [x, first, second])])
    model = exported(function)
    assert {"/features/Conv", "/features/MaxPool"} <= {node.name for node in model.graph.node}
    for batch in (1, 3):
        assert_agree(function, model, {"x": floats(rng, batch, 9, 8, 2), "labels": np.arange(batch)})


@pytest.mark.slow
@pytest.mark.parametrize("pixels", [(9,), (5, 6, 7)])
def test_sequences_and_volumes_export_with_their_gradients(rng, pixels):
    rank, x = len(pixels), ow.input("x", ("batch", *pixels, 2))
    filter = ow.Variable(floats(rng, *(3, 2, 2)[:rank], 1, 4), "filter")
    y = getattr(ow.nn, f"conv{rank}d")(x, filter, 2, ((1, 2), (0, 1), (1, 1))[:rank], groups=2)
    y = getattr(ow.nn, f"avg_pool{rank}d")(ow.nn.group_norm(y, groups=2), 2, 1, "SAME")
    y = ow.nn.resize(getattr(ow.nn, f"conv{rank}d_transpose")(y, filter, 2, groups=2), 4)
    function = ow.compile([x], [y, ow.gradients(ow.mean(y * y), x)])
    model = exported(function)
    assert {"Conv", "ConvTranspose", "AveragePool"} <= {node.op_type for node in model.graph.node}
    assert_agree(function, model, {"x": floats(rng, 2, *pixels, 2)})


def test_attention_and_its_gradients_export_for_any_length(rng):
    ids = ow.input("ids", ("batch", "length"), "int64")
    table, places = ow.Variable(floats(rng, 7, 4), "table"), ow.Variable(floats(rng, 6, 4), "places")
    h = ow.nn.layer_norm(ow.nn.embedding(table, ids) + places[: ids.shape[1]])
    y = ow.nn.gelu(ow.nn.attention(h, h, h, causal=True)) @ table.T
    function = ow.compile([ids], [y, *ow.gradients(ow.mean(y[:, -1] ** 2), [table, places])])
    model = exported(function)
    for shape in [(2, 5), (1, 1)]:
        assert_agree(function, model, {"ids": rng.integers(7, size=shape)})


def test_a_second_derivative_exports(rng):
    x, w = ow.input("x", ("batch", 3)), ow.Variable(floats(rng, 3, 3), "w")
    slope = ow.gradients(ow.nn.silu(ow.tanh(x @ w) @ w), x)
    function = ow.compile([x], ow.gradients(ow.mean((ow.vector_norm(slope, 1) - 1) ** 2), w))
    assert_agree(function, exported(function), {"x": floats(rng, 4, 3)})


@pytest.mark.parametrize(("make", "shape"), [(convnet, (2, 3, 8, 8)), (heads, (2, 5, 6))])
def test_a_loaded_model_exports_with_its_present_weights_and_loads_again(rng, make, shape):
    function, feeds = ow.onnx.load(make(rng)), {"x": floats(rng, *shape)}
    function.variables[0].assign(2 * function.variables[0].numpy())
    model = exported(function)
    assert_agree(function, model, feeds)
    assert_agree(ow.onnx.load(model), model, feeds)


def test_a_third_partys_index_map_and_contraction_export_with_their_gradients(rng):
    @ow.index_map
    def take(x, *, by):  # with the name of a built-in op
        return x.shape, lambda i: x[i - by].padded(1.5)

    @ow.contraction
    def correlate(signal, taps):
        return (signal.size - taps.size + 1,), taps.shape, lambda i, t: signal[i + t] * taps[t]

    x, taps = ow.input("x", (7,)), ow.input("taps", (3,))
    y = correlate(take(x, by=2), taps)
    function = ow.compile([x, taps], [y, *ow.gradients(y * y, [x, taps])])
    assert_agree(function, exported(function), {"x": floats(rng, 7), "taps": floats(rng, 3)})


bounds = st.none() | st.integers(-6, 6)
items = st.builds(slice, bounds, bounds, st.sampled_from([None, 2, -1, -2])) | st.integers(-3, 2) | st.none()


@settings(max_examples=60)
@given(st.lists(items, max_size=3), st.booleans())
def test_slices_and_their_gradients_export_as_numpy_has_them(key, from_end):
    key, x = (*[...] * from_end, *key), ow.input("x", (4, 5, 3))
    array, expected = floats(np.random.default_rng(0), 4, 5, 3), np.zeros((4, 5, 3), "float32")
    expected[key] = 1
    y, slope = runtime(exported(ow.compile([x], [x[key], ow.gradients(x[key], x)])), {"x": array})
    np.testing.assert_array_equal(y, array[key], strict=True)
    np.testing.assert_array_equal(slope, expected)


LOOKUPS = {
    "take": lambda x, i: ow.take(x, i, 1),
    "take_along_axis": lambda x, i: ow.take_along_axis(x, i[:, None], 1),
    "index": lambda x, i: x[np.arange(2), i],
    "gradient": lambda x, i: ow.gradients(x[np.arange(2), i], x),
    "embedding": lambda x, i: ow.nn.embedding(x.T, i),
    "labels": lambda x, i: ow.nn.softmax_cross_entropy(ow.reshape(x, (2, 3)), i),
}


@pytest.mark.parametrize("columns", [3, "columns"])
@pytest.mark.parametrize("name", LOOKUPS)
def test_an_index_that_the_function_refuses_is_refused_by_the_runtime(rng, name, columns):
    x, i = ow.input("x", (2, columns)), ow.input("i", (2,), "int64")
    function = ow.compile([x, i], LOOKUPS[name](x, i))
    model = exported(function)
    for indices in ([2, 0], [3, 0], [0, -1], [0, -4]):
        feeds = {"x": floats(rng, 2, 3), "i": np.array(indices)}
        try:
            function(**feeds)
        except IndexError:
            with pytest.raises(Exception, match="out of data bounds"):
                runtime(model, feeds)
        else:
            assert_agree(function, model, feeds)


@pytest.mark.parametrize("name", ["sigmoid", "silu", "gelu", "softplus", "elu", "erfc", "expm1", "log1p"])
def test_a_formula_keeps_its_slope_when_it_is_loaded_again(name):
    x, op = ow.input("x", (5,)), getattr(ow.nn, name, None) or getattr(ow, name)
    feeds, function = {x: np.float32([-0.7, -1e-3, 0, 0.3, 2])}, ow.compile([x], op(x))
    loaded = ow.onnx.load(exported(function))
    found = ow.compile(loaded.inputs, ow.gradients(loaded.outputs[0], loaded.inputs[0]))(feeds[x])
    np.testing.assert_allclose(found, ow.evaluate(ow.gradients(op(x), x), feeds), rtol=1e-4)


def samples(plugin):
    """Each sample of the plugin's ops that has an expected value, as a graph with its feeds."""
    for op in ow.published_ops(plugin).values():
        for sample in op.sampler(np.random.default_rng(0)) if op.sampler else ():
            if getattr(sample, "expect", None) is None:
                continue
            feeds = {}

            def fed(value, feeds=feeds):
                if not isinstance(value, np.ndarray):
                    return list(map(fed, value)) if isinstance(value, list) else value
                array = value.astype("float32") if value.dtype.kind == "f" else value
                feeds[x := ow.input(f"x{len(feeds)}", array.shape, array.dtype)] = array
                return x

            yield op.name, op(*map(fed, sample.args), **sample.attrs), feeds, sample.expect


@pytest.mark.parametrize(("plugin", "fewest"), [("math", 85), ("array", 60), ("nn", 35)])
def test_every_op_exports_to_its_expected_values_or_is_refused(plugin, fewest):
    passed = set()
    for name, y, feeds, expected in samples(getattr(ow, plugin)):
        try:
            model = exported(ow.compile(list(feeds), y))
        except ow.onnx.UnsupportedError:
            continue
        found = runtime(model, {x.name: array for x, array in feeds.items()})
        for a, b in zip(found, expected if isinstance(y, tuple) else [expected], strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-4, err_msg=name)
        passed.add(name)
    assert len(passed) >= fewest


@pytest.mark.slow
@pytest.mark.parametrize(("plugin", "fewest"), [("math", 60), ("array", 50), ("nn", 30)])
def test_every_gradient_exports_to_the_engines_values_or_is_refused(plugin, fewest):
    passed = set()
    for name, y, feeds, _ in samples(getattr(ow, plugin)):
        targets = [t * t for t in ow.tree_flatten(y)[0] if t.dtype.kind == "f"]
        if not targets or not (sources := [x for x in feeds if x.dtype.kind == "f"]):
            continue
        try:
            function = ow.compile(list(feeds), ow.gradients(targets, sources))
            model = exported(function)
        except (ow.onnx.UnsupportedError, ow.GradientError):
            continue
        assert_agree(function, model, {x.name: array for x, array in feeds.items()}, 1e-4)
        passed.add(name)
    assert len(passed) >= fewest


def test_what_cannot_be_exported_is_named_and_leaves_the_old_file(tmp_path):
    @ow.elementwise
    def relu(x):  # with the name of a built-in op
        return 2 * x

    (path := tmp_path / "model.onnx").write_bytes(b"old")
    x, w, small = ow.input("x", (3,)), ow.Variable([1.0], "w"), ow.input("small", (2, 2), "int8")
    for function, reason in [
        (ow.compile([x], relu(x)), r"cannot export relu .*test_export\.py"),
        (ow.compile([x], x, {w: w + 1}), "updates w"),
        (ow.compile([x, twin := ow.input("x", (3,))], x - twin), "both named 'x'"),
        (ow.compile([small], small @ small), "MatMul.*int8"),
    ]:
        with pytest.raises(ow.onnx.UnsupportedError, match=reason):
            ow.onnx.export(function, path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda a: ow.linalg.eigvalsh(a), r"export eigh to ONNX as there is no export rule"),
        (lambda a: ow.linalg.inv(a), r"export inv \(it needs \w+\) to ONNX"),
        (ow.grad(lambda a: ow.linalg.det(a)), r"export the gradient of det \(it needs \w+\) to ONNX"),
    ],
)
def test_a_refusal_names_the_users_op(function, reason):
    with pytest.raises(ow.onnx.UnsupportedError, match=reason):
        ow.onnx.export(ow.compile([a := ow.input("a", (5, 5))], function(a)))


def test_a_file_that_onnx_runtime_cannot_open_is_written_with_a_warning(tmp_path):
    a = ow.input("a", (2, 5, 5), "float64")
    for y in (ow.linalg.det(a), ow.scan(lambda total, m: (total + ow.linalg.det(m), None), a.sum(), a)[0]):
        with pytest.warns(RuntimeWarning, match="no Det for float64"):
            ow.onnx.export(ow.compile([a], y), tmp_path / "det.onnx")


ROUTINES = {
    "median": lambda x: [ow.median(x), ow.quantile(x, [0.1, 0.7]), ow.nanargmin(x)],
    "interp": lambda x: ow.interp(x, np.linspace(-2, 2, 20, dtype="f"), np.arange(20, dtype="f") ** 2),
    "histogram": lambda x: ow.histogram(x, 4),
    "convolve": lambda x: ow.convolve(x, x[:3], "same"),
    "gradients": ow.grad(lambda x: ow.sum(ow.sort(x) * ow.special.ndtr(x)) + ow.median(x)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ROUTINES)
def test_numpys_routines_export(rng, name):
    function = ow.compile([x := ow.input("x", (12,))], ROUTINES[name](x))
    assert_agree(function, exported(function), {"x": floats(rng, 12)})


def test_weights_can_go_to_a_file_of_their_own(rng, tmp_path):
    function, feeds = ow.onnx.load(convnet(rng)), {"x": floats(rng, 2, 3, 8, 8)}
    ow.onnx.export(function, path := tmp_path / "net.onnx", external_data=True)
    (data,) = tmp_path.glob("net.onnx.*.data")
    assert data.stat().st_size == sum(variable.numpy().nbytes for variable in function.variables)
    assert_agree(function, path, feeds)
    assert_agree(ow.load(path), path, feeds)
    content = data.read_bytes()
    data.write_bytes(bytes([content[0] ^ 1]) + content[1:])
    with pytest.raises(ow.FileError, match="does not match its checksum"):
        ow.load(path)
