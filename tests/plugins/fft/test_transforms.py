"""`ow.fft` against NumPy and SciPy. Every result of a transform has all inputs among its terms."""

import numpy as np
import pytest
import scipy.fft
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import assert_close, run

import opweave as ow

ALONG_ONE = "fft ifft rfft irfft hfft ihfft".split()
ALONG_SEVERAL = "fftn ifftn rfftn irfftn fft2 ifft2 rfft2 irfft2".split()
COSINES = "dct idct dst idst".split()
NORMS = [None, "backward", "ortho", "forward"]
slow = pytest.mark.slow


def drawn(name, shape, dtype="float64"):
    parts = np.random.default_rng(0).normal(size=(2, *shape)).astype(dtype)
    return parts[0] if name.startswith(("rfft", "ihfft", *COSINES)) else parts[0] + 1j * parts[1]


def agrees(name, x, **arguments):
    """Within a few roundings of the root mean square of the results."""
    library = np.fft if hasattr(np.fft, name) else scipy.fft
    wanted = getattr(library, name)(x.astype(np.result_type(x, np.longdouble)), **arguments)
    got = run(lambda x: getattr(ow.fft, name)(x, **arguments), x)
    assert got.dtype == getattr(library, name)(x, **arguments).dtype
    assert_close(
        got, wanted.astype(got.dtype), 12 * np.finfo(x.dtype).eps, np.sqrt(np.mean(abs(wanted) ** 2))
    )


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("name", ALONG_ONE)
def test_each_radix_in_rows_long_and_short(name, dtype):
    for shape in [(2,), (3, 4), (19, 6), (37, 30), (512,), (2, 1000), (3, 2 * 7 * 11), (2 * 97,)]:
        agrees(name, drawn(name, shape, dtype), n=shape[-1])


@pytest.mark.parametrize(
    "shape", [(1, 2), (16, 3), (2, 45, 9), (2, 128, 67), (1300, 21), (2, 103, 11), (600, 500)], ids=str
)
def test_columns(shape):
    agrees("fft", drawn("fft", shape), axis=-2)
    agrees("ifft", drawn("fft", shape, "float32"), axis=-2)


@pytest.mark.parametrize("name", ["fft", "rfft", "irfft"])
def test_a_row_larger_than_the_cache(name):
    agrees(name, drawn(name, (2, 70_000)), n=70_000)


@pytest.mark.parametrize("name", ["ifft", "rfft", "irfft"])
@pytest.mark.parametrize("n", [1, 9, 101, 375, 2 * 1013])
def test_odd_and_prime_lengths(name, n):
    agrees(name, drawn(name, (19, n)), n=n)


@slow
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("name", ALONG_ONE)
def test_every_length(name, dtype):
    for n in [*range(1, 70), 127, 202, 243, 625, 1009, 2 * 1013, 4096, 9409, 65537, 3 << 16]:
        agrees(name, drawn(name, (3, n), dtype), n=n)


@settings(max_examples=25)
@given(
    st.sampled_from(["fft", "ifft"]),
    st.lists(st.integers(1, 40), min_size=1, max_size=3),
    st.integers(0, 2),
    st.sampled_from(NORMS),
)
def test_any_shape_axis_and_norm(name, shape, axis, norm):
    agrees(name, drawn(name, shape), axis=axis % len(shape), norm=norm)


@pytest.mark.parametrize("name", ALONG_ONE)
def test_lengths_axes_and_norms(name):
    x = drawn(name, (6, 5))
    for n, axis, norm in [(4, 1, "ortho"), (8, -1, "forward"), (None, 0, "backward")]:
        agrees(name, x, n=n, axis=axis, norm=norm)


@pytest.mark.parametrize("name", ALONG_SEVERAL)
def test_several_axes(name):
    x = drawn(name, (3, 4, 6))
    agrees(name, x)
    agrees(name, x, s=(-1, 4), axes=(0, 2), norm="ortho")


@slow
@pytest.mark.parametrize("name", ALONG_SEVERAL)
def test_several_axes_in_any_order_and_repeated(name):
    x = drawn(name, (3, 4, 6), "float32")
    for s, axes in [((5, 3), (2, 0)), (None, (1,)), ((4, 7), (1, 1)), ((2, 9, 3), (-1, -2, -3))]:
        agrees(name, x, s=s, axes=axes, norm="forward")


@pytest.mark.parametrize("type", [1, 2, 3, 4])
@pytest.mark.parametrize("name", COSINES)
def test_cosines_and_sines(name, type):
    agrees(name, drawn(name, (2, 6)), type=type, norm="ortho" if name[0] == "i" else None)


@slow
@pytest.mark.parametrize("type", [1, 2, 3, 4])
@pytest.mark.parametrize("name", COSINES)
def test_cosines_and_sines_with_every_argument(name, type):
    x = drawn(name, (5, 4), "float32")
    for norm, orthogonalize, n in zip(NORMS, [True, None, False, None], [None, 2, 7, 101], strict=True):
        agrees(name, x, type=type, n=n, axis=0, norm=norm, orthogonalize=orthogonalize)
    agrees(name, drawn("fft", (3,)), type=type, norm="ortho")
    agrees(f"{name}n", x, type=type, s=(3, -1))
    if type > 1 or "dst" in name:
        agrees(name, x[:, :1], type=type, norm="ortho")


@pytest.mark.parametrize("name", ["dctn", "idctn", "dstn", "idstn"])
def test_cosines_and_sines_along_several_axes(name):
    agrees(name, drawn(name, (2, 6)), axes=1)


@pytest.mark.parametrize("name", ["fftfreq", "rfftfreq"])
def test_frequencies(name):
    ours, theirs = getattr(ow.fft, name), getattr(np.fft, name)
    for n in (1, 6, 7):
        assert_close(ow.evaluate(ours(n, 0.1, dtype="float64")), theirs(n, 0.1), 4e-16)
    assert ours(4).dtype == np.float32
    assert_close(run(lambda x: x * ours(x.size, 0.1)[1], np.ones(7)), np.full(7, 1 / 0.7), 4e-16)
    assert_close(run(lambda d: ours(7, d), np.float64(0.1)), theirs(7, 0.1), 4e-16)


@pytest.mark.parametrize("name", ["fftshift", "ifftshift"])
@pytest.mark.parametrize("axes", [None, 1, (0, -1)])
def test_shifts(name, axes):
    x = np.arange(15.0).reshape(3, 5)
    np.testing.assert_array_equal(
        run(lambda x: getattr(ow.fft, name)(x, axes), x), getattr(np.fft, name)(x, axes)
    )


def test_the_tables_leave_no_name_out():
    others = ["fftfreq", "rfftfreq", "fftshift", "ifftshift", *(f"{name}n" for name in COSINES)]
    assert {*ALONG_ONE, *ALONG_SEVERAL, *COSINES, *others} == {*ow.fft.__all__} >= {*np.fft.__all__}
