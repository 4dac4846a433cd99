"""Transforms at the edges, and together with derivatives, batches, loops, symbolic sizes and threads."""

import numpy as np
import pytest
from oracles import assert_close, run

import opweave as ow


@pytest.mark.parametrize(
    ("dtype", "result"),
    [
        ("bool", "complex128"),
        ("int8", "complex128"),
        ("int64", "complex128"),
        ("float16", "complex64"),
        ("float64", "complex128"),
    ],
)
def test_dtypes(dtype, result):
    x = ow.input("x", (4,), dtype)
    assert ow.fft.fft(x).dtype == ow.fft.rfft(x).dtype == result
    assert ow.fft.irfft(x).dtype == ow.fft.dct(x).dtype == np.finfo(result).dtype


def test_small_integers_come_out_exactly():
    assert run(ow.fft.fft, np.array([1.0, 2, 3, 4])).tolist() == [10, -2 + 2j, -2, -2 - 2j]


@pytest.mark.parametrize("n", [8, 9, 202])
def test_the_frequencies_that_mirror_themselves_are_real(n, rng):
    spectrum, edges = run(ow.fft.rfft, x := rng.normal(size=(2, n))), [0] if n % 2 else [0, -1]
    assert not spectrum[:, edges].imag.any()
    spectrum.imag[:, edges] = np.nan
    assert_close(run(lambda z: ow.fft.irfft(z, n), spectrum), x, 1e-14, 1)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("shape", [(9, 6), (3, 512)])
def test_a_value_that_is_not_finite_spoils_its_row_alone(bad, shape, rng):
    x = rng.normal(size=shape)
    x[1, 3] = bad
    for transform in (ow.fft.fft, ow.fft.rfft, ow.fft.irfft):
        finite = np.isfinite(run(transform, x))
        assert not finite[1].any()
        assert np.delete(finite, 1, 0).all()


def test_empty_arrays():
    assert run(ow.fft.rfft, np.zeros((0, 4))).shape == (0, 3)
    assert run(lambda x: ow.fft.fft(x, 4), np.zeros((2, 0))).tolist() == [[0] * 4] * 2


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda x: ow.fft.fft(x, 0), ValueError, "at least 1 point, not 0"),
        (lambda x: ow.fft.irfft(x[:, :1]), ValueError, "at least 1 point, not 0"),
        (lambda x: ow.fft.fft(x, 2**60), ValueError, "at most 2,147,483,648 points"),
        (lambda x: ow.fft.fft(x, 2.5), TypeError, "integer"),
        (lambda x: ow.fft.fft(x, axis=2), ValueError, "axis"),
        (lambda x: ow.fft.fft(x, norm="unit"), ValueError, "norm must be"),
        (lambda x: ow.fft.rfft(x * 1j), TypeError, "cannot take complex64"),
        (lambda x: ow.fft.fftn(x, (2,), (0, 1)), ValueError, "1 lengths, but there are 2 axes"),
        (lambda x: ow.fft.rfftn(x, axes=()), ValueError, "at least one axis"),
        (lambda x: ow.fft.dct(x, 5), ValueError, "type must be"),
        (lambda x: ow.fft.dct(x, 1, 1), ValueError, "at least 2 points"),
        (lambda x: ow.fft.dctn(x, axes=(0, -2)), ValueError, "must not repeat"),
        (lambda _: ow.fft.fftfreq(4, dtype="int32"), TypeError, "real floats"),
    ],
)
def test_errors(call, error, text):
    with pytest.raises(error, match=text):
        call(ow.input("x", (3, 4)))


def test_symbolic_sizes_and_saving(rng, tmp_path):
    x = ow.input("x", ("rows", "n"), "float64")
    spectrum = ow.fft.rfft(x) * ow.fft.rfftfreq(x.shape[1])
    y = ow.fft.irfft(spectrum, x.shape[1])
    assert y.shape == ow.fft.dct(x).shape == x.shape
    ow.save(ow.compile([x], [y, ow.gradients(ow.sum(y * x), x)]), tmp_path / "f.safetensors")
    function = ow.load(tmp_path / "f.safetensors")
    for n in (8, 9):
        a = rng.normal(size=(2, n))
        wanted = np.fft.irfft(np.fft.rfft(a) * np.fft.rfftfreq(n), n)
        assert_close(function(a), [wanted, 2 * wanted], 1e-14, 1)
    with pytest.raises(ValueError, match="at least 1 point"):
        function(np.zeros((2, 0)))


@pytest.mark.parametrize(
    "n", [6, pytest.param(5, marks=pytest.mark.slow), pytest.param(202, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_the_gradient_is_the_transposed_matrix(name, n, rng):
    real = name in ("rfft", "ihfft")
    x = np.zeros(n // 2 + 1 if name in ("irfft", "hfft") else n, float if real else complex)
    along_real, along_imaginary = (
        getattr(np.fft, name)(unit * np.eye(x.size), n) for unit in (1, 1 if real else 1j)
    )
    dy = rng.normal(size=along_real.shape[1]) * (1 + 2j if np.iscomplexobj(along_real) else 1)
    wanted = (along_real @ dy).real if real else (along_real @ dy).real - 1j * (along_imaginary @ dy).real
    got = run(lambda x, dy: ow.gradients(getattr(ow.fft, name)(x, n), x, dy), x, dy)
    assert_close(got, wanted, 1e-13, abs(wanted).max())


@pytest.mark.parametrize("axis", [0, 1])
def test_a_row_that_is_not_taken_adds_no_nan(axis):
    taken, x = np.array([[True], [False]]), np.array([[1.0, 4, 9, 16], [-1, 0, 0, 0]])
    taken, x = (taken, x) if axis else (taken.T, x.T)
    power = ow.grad(lambda x: ow.sum(ow.where(taken, abs(ow.fft.fft(ow.sqrt(x), axis=axis)) ** 2, 0)))
    assert_close(run(power, x), np.broadcast_to(4.0 * taken, x.shape), 1e-14)  # by Parseval's theorem


def test_a_batch_of_loops_is_one_kernel_and_has_the_gradient_of_its_matrix(rng):
    damping, x = np.exp(-0.1 * np.arange(5.0) ** 2), rng.normal(size=(3, 8))

    def diffused(u):
        return ow.scan(lambda u, _: (ow.fft.irfft(ow.fft.rfft(u) * damping), None), u, None, length=3)[0]

    got = run(ow.grad(lambda x: ow.sum(ow.vmap(diffused)(x) ** 2)), x)
    assert_close(got, 2 * np.fft.irfft(np.fft.rfft(x) * damping**6), 1e-14, 1)
