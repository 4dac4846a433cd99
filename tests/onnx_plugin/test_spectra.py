"""Fourier transforms, determinants and scatters that reduce, into and out of ONNX."""

import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_plugin.models import floats, model_of, runtime
from oracles import assert_close

import opweave as ow


def with_result(nodes, inputs, opset, **weights):
    model = model_of(f"g ({inputs}) => () {{ {nodes} }}", opset, **weights)
    model.graph.output.append(onnx.helper.make_empty_tensor_value_info("y"))
    return model


@pytest.mark.parametrize(
    ("opset", "parts", "nodes"),
    [
        (17, 1, "y = DFT <onesided = 1> (x)"),
        (17, 2, "y = DFT <axis = -2, inverse = 1> (x, seven)"),
        (20, 2, "y = DFT (x, four, zero)"),
        (20, 2, "y = DFT <inverse = 1, onesided = 1> (x, seven)"),
        (17, 1, "y = STFT (x, two, window)"),
        (17, 2, 'y = STFT <onesided = 0> (x, two, "", seven)'),
    ],
)
def test_transforms_of_any_length_match_the_reference(opset, parts, nodes, rng):
    weights = {"zero": 0, "two": 2, "four": 4, "seven": 7, "window": floats(rng, 4)}
    model = with_result(nodes, f"float[batch, length, {parts}] x", opset, **weights)
    function = ow.onnx.load(model)
    assert not ow.onnx.trainable(function)
    x = floats(rng, 3, 10, parts)
    (wanted,) = ReferenceEvaluator(model).run(None, {"x": x})
    assert_close(function(x), wanted, 1e-6, abs(wanted).max())


@pytest.mark.parametrize(
    ("nodes", "text"),
    [
        ("y = DFT <onesided = 1> (x)", "only a real signal"),
        ("y = DFT <axis = 2> (x)", "cannot be transformed"),
        ("y = DFT (x, zero)", "at least 1 point"),
        ("y = STFT <onesided = 0> (x, zero)", "must be positive"),
    ],
)
def test_a_transform_without_meaning_is_a_damaged_file(nodes, text):
    with pytest.raises(ow.FileError, match=text):
        ow.onnx.load(with_result(nodes, "float[1, 8, 2] x", 17, zero=0))


@pytest.mark.parametrize(
    ("reduction", "for_data", "for_updates"),
    [("mul", [1, 20], [15, 12]), ("min", [1, 1], [0, 0]), ("max", [1, 0], [0, 1])],
)
def test_a_scatter_that_reduces_has_gradients(reduction, for_data, for_updates):
    nodes = f'y = ScatterElements <reduction = "{reduction}"> (x, places, u)'
    model = ow.onnx.load(with_result(nodes, "float[2] x, float[2] u", 18, places=[1, -1]))
    found = ow.compile(model.inputs, ow.gradients(model.outputs[0], model.inputs))([2, 3], [4, 5])
    assert [gradient.tolist() for gradient in found] == [for_data, for_updates]


def filtered(x):
    n = x.shape[-1]
    return ow.fft.irfft(ow.fft.rfft(x, norm="ortho") * ow.exp(-2j * ow.fft.rfftfreq(n)), n)


def parts(z):
    return ow.stack([ow.real(z), ow.imag(z)])


EXPORTED = {
    "filter": filtered,
    "gradient of a spectrogram": lambda x: ow.gradients(abs(ow.fft.rfft(x, 12)) ** 3, x),
    "two axes": lambda x: parts(ow.fft.fftshift(ow.fft.ifft2(x + 1j * x[::-1]))),
    "hermitian": lambda x: ow.fft.hfft(ow.fft.ihfft(x, axis=0) ** 2, 5, axis=0),
    "products": lambda x: parts(ow.fft.fft(x).T @ ow.conj(ow.fft.fft(x)) / (x[0] + 2j)),
    "classes": lambda x: ow.stack(
        [ow.astype(test(ow.fft.fft(ow.log(x[:, :1]))), x.dtype) for test in (ow.isnan, ow.isinf, ow.isfinite)]
    ),
    "batch": ow.vmap(filtered),
}


@pytest.mark.parametrize("name", EXPORTED)
def test_complex_numbers_export_between_real_ones(name, rng):
    x = ow.input("x", ("rows", "n"))
    model = ow.onnx.export(function := ow.compile([x], EXPORTED[name](x)))
    for n in (8, 7):
        wanted = function(a := floats(rng, 4, n))
        assert_close(runtime(model, {"x": a})[0], wanted, 1e-5, abs(wanted).max())


@pytest.mark.parametrize("type", [1, 2, 3, 4])
def test_a_cosine_transform_exports_and_loads(type, rng):
    x = ow.input("x", ("rows", 6))
    model = ow.onnx.export(function := ow.compile([x], ow.fft.dct(x, type)))
    wanted = function(a := floats(rng, 2, 6))
    assert_close(runtime(model, {"x": a})[0], wanted, 1e-5, abs(wanted).max())
    assert_close(ow.onnx.load(model)(a), wanted, 1e-5, abs(wanted).max())


@pytest.mark.parametrize(
    ("function", "dtype", "text"),
    [
        (ow.fft.fft, "float32", "dft to ONNX with complex numbers"),
        (lambda z: abs(ow.fft.fft(z)), "complex64", "input to ONNX with complex numbers"),
        (lambda x: ow.real(ow.tanh(x * 1j)), "float32", "tanh"),
    ],
)
def test_other_complex_numbers_are_refused(function, dtype, text):
    x = ow.input("x", (4,), dtype)
    with pytest.raises(ow.onnx.UnsupportedError, match=text):
        ow.onnx.export(ow.compile([x], function(x)))
