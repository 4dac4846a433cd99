"""Kernels and scalar functions call C through symbols."""

import ctypes
import ctypes.util

import numpy as np
import pytest
from scipy import special

import opweave as ow
from opweave.scalar.definitions import calls_c
from opweave.scalar.reads import fingerprint_of


def from_libm(name, *types):
    return ctypes.CFUNCTYPE(*types)((name, ctypes.CDLL(ctypes.util.find_library("m"))))


def calling(name, symbol):
    function = ow.c_function(name, lambda: from_libm(symbol, ctypes.c_double, ctypes.c_double))
    return ow.elementwise(lambda x: function(x))


def test_a_cython_function_serves_a_scalar_function_that_the_disk_cache_keeps():
    dawsn = ow.cython_function("scipy.special.cython_special", "__pyx_fuse_1dawsn")
    op, x = ow.elementwise(lambda x: dawsn(x, 0)), np.linspace(-3, 3, 21)
    assert ow.evaluate(op(x)).tolist() == special.dawsn(x).tolist()
    assert fingerprint_of(op.function).portable
    assert calls_c(op.function)


def test_two_functions_of_one_name_stay_apart():
    x = np.array([0.5, 8.0])
    np.testing.assert_allclose(ow.evaluate(calling("twice", "cbrt")(x)), np.cbrt(x), rtol=1e-15)
    np.testing.assert_allclose(ow.evaluate(calling("twice", "atan")(x)), np.arctan(x), rtol=1e-15)


def test_a_call_that_fits_no_prototype_names_it():
    function = ow.c_function("cbrt", lambda: from_libm("cbrt", ctypes.c_double, ctypes.c_double))
    with pytest.raises(
        ow.KernelError, match=r"cbrt is float64 \(float64\), and cannot take \(float64, float64\)"
    ):
        ow.evaluate(ow.elementwise(lambda x: function(x, x))(np.ones(2)))
    with pytest.raises(TypeError, match="only in a kernel"):
        function(1.0)


def test_what_cannot_be_called_is_refused():
    with pytest.raises(LookupError, match="exports no C function named absent"):
        fingerprint_of(ow.cython_function("scipy.linalg.cython_blas", "absent"))
    with pytest.raises(TypeError, match="only real numbers and pointers"):
        fingerprint_of(ow.cython_function("scipy.linalg.cython_blas", "zdotc"))
    with pytest.raises(TypeError, match="with argtypes"):
        fingerprint_of(ow.c_function("bare", lambda: ctypes.CDLL(None).abs))
