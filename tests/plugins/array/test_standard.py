"""opweave as an array API namespace, and the libraries that take it as one."""

import array
import inspect
import subprocess
import sys

import einops
import einops.array_api
import numpy as np
import pytest

import opweave as ow

X = np.arange(24.0).reshape(2, 3, 4)


def test_the_namespace_describes_itself():
    assert ow.ones(1).__array_namespace__(api_version=ow.__array_api_version__) is ow
    with pytest.raises(ValueError, match=r"not '2020\.10'"):
        ow.ones(1).__array_namespace__(api_version="2020.10")
    info = ow.__array_namespace_info__()
    assert info.default_dtypes()["real floating"] == ow.asarray(0.5).dtype == ow.float32
    assert info.default_dtypes()["indexing"] == ow.argmax([1]).dtype
    assert list(info.dtypes(kind=("bool", "complex floating"))) == ["bool", "complex64", "complex128"]
    assert (ow.pi, ow.e, ow.inf, ow.newaxis, ow.nan != ow.nan) == (np.pi, np.e, np.inf, None, True)


def test_an_ops_signature_is_how_it_is_called():
    assert str(inspect.signature(ow.squeeze)) == "(a, axis=None)"
    assert str(inspect.signature(ow.reshape)) == "(x, shape, *, order=None, copy=None)"
    assert "dtype" in inspect.signature(ow.sum).parameters
    assert ow.composite(ow.squeeze).parameters.attributes == ["axis"]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64"])
def test_finfo_has_numpys_limits_as_python_numbers(dtype):
    found, wanted = vars(ow.finfo(ow.zeros(1, dtype))), np.finfo(dtype)
    assert found == {name: getattr(wanted, name) for name in found}
    assert {type(value) for name, value in found.items() if name != "dtype"} == {int, float}


@pytest.mark.parametrize("number", [True, 1000, 0.5, 1j])
@pytest.mark.parametrize("dtype", ["bool", "int16", "int64", "float16", "float64"])
def test_result_type_is_what_arithmetic_gives(dtype, number):
    x = ow.zeros(2, dtype)
    assert ow.result_type(number, x) == ow.result_type(dtype, number) == (x + number).dtype


def test_asarray_and_array():
    x = ow.input("x", (), "float64")
    assert ow.asarray(x) is ow.asarray(x, ow.float64, copy=False) is ow.from_dlpack(x) is x
    assert ow.array([1.0, 2.0]).dtype == ow.float32
    assert (ow.array([0.1]) * np.float64(1)).tolist() == [0.1]
    assert ow.array([[x, 0.1], [1, x]]).shape == (2, 2)
    assert ow.evaluate(ow.array([ow.constant(1, "float32"), 0.1], float)).tolist() == [1, 0.1]
    assert ow.asarray(array.array("d", [0.1])).tolist() == [0.1]
    assert ow.array(range(2), "int8", ndmin=3).tolist() == [[[0, 1]]]
    assert ow.array.reshape is ow.reshape
    assert not isinstance(ow.array(ow.Variable(1.0)), ow.Variable)
    np.testing.assert_array_equal(ow.from_dlpack(X), X, strict=True)
    for refused in (lambda: ow.asarray(X, copy=False), lambda: ow.asarray(x, "int8", copy=False)):
        with pytest.raises(ValueError, match="copy=False"):
            refused()


@pytest.mark.parametrize(
    "make",
    [
        lambda **on: ow.asarray([1.0], **on),
        lambda **on: ow.asarray(ow.ones(1), **on),
        lambda **on: ow.empty(1, **on),
        lambda **on: ow.full(1, 0.5, **on),
        lambda **on: ow.ones_like([1], **on),
        lambda **on: ow.empty_like([1], **on),
        lambda **on: ow.arange(0.5, **on),
        lambda **on: ow.linspace(0, 1, 2, **on),
        lambda **on: ow.eye(1, **on),
        lambda **on: ow.astype(ow.ones(1), int, **on),
        lambda device: ow.ones(1, bool).to_device(device),
    ],
)
def test_device_arguments(make):
    assert (make(device=None).device, make(device="cpu").device) == (None, "cpu")
    assert make(device="cpu").tolist() == make(device=None).tolist()
    with pytest.raises(ValueError, match="no device is named 'tpu'"):
        make(device="tpu")


@pytest.mark.parametrize("module", [einops, einops.array_api], ids=["plain", "array_api"])
def test_einops(module):
    def everything(x):
        packed, shapes = module.pack([x, x[..., 0]], "a b *")
        return [
            module.rearrange(x, "a b (c d) -> (d a) c b", d=2),
            module.rearrange([x, x], "s a b c -> a (s b c)"),
            module.reduce(x, "a b c -> c a", "mean"),
            module.reduce(x, "a b (c d) -> b c", "max", d=2),
            module.repeat(x, "a b c -> a k (b 2) c", k=3),
            einops.einsum(x, x, "a b c, a d c -> b d"),
            packed,
            *module.unpack(packed, shapes, "a b *"),
        ]

    x = ow.input("x", ("batch", 3, 4), "float64")
    for found, wanted in zip(ow.evaluate(everything(x), {x: X}), everything(X), strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)
    assert (ow.grad(lambda x: module.reduce(x, "a b c ->", "mean"))(X) == 1 / 24).all()


@pytest.mark.parametrize("first", ["einops", "opweave"])
def test_einops_takes_tensors_whichever_is_imported_first(first):
    other = "opweave" if first == "einops" else "einops"
    code = f"""import sys, {first}; assert "{other}" not in sys.modules; import {other}
assert einops.rearrange(opweave.input("x", (2, 3)), "a b -> b a").shape == (3, 2)"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
def test_scipys_array_api_functions_keep_the_gradient():
    code = """import os; os.environ["SCIPY_ARRAY_API"] = "1"
import numpy as np, opweave as ow
from scipy import integrate, special, stats
x = np.array([0.5, 2, 1, 4])
for f in (integrate.trapezoid, stats.skew, stats.gmean, lambda x: special.softmax(x)[0]):
    value, gradient = ow.value_and_grad(f)(x)
    np.testing.assert_allclose(value, f(x), rtol=1e-13)
    np.testing.assert_allclose(gradient, [(f(x + h) - f(x - h)) / 2e-6 for h in 1e-6 * np.eye(4)], rtol=1e-7)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
