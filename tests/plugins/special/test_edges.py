"""SciPy's values at poles, zero, infinity and NaN; and the functions that are made of other ops."""

import itertools
import math

import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import run

import opweave as ow
from opweave.scalar.functions import ScalarFunctions
from opweave_cpu.codegen import scalar_reader, vectorize

EDGES = [-np.inf, -2, -1, -0.5, -0.0, 0, 0.5, 1, 2, np.inf, np.nan]
ARGUMENTS = {
    1: """digamma entr erfcinv erfcx erfinv expit factorial gamma gammaln gammasgn i0 i0e i1 i1e j0 j1 k0 k0e
        k1 k1e log_expit log_ndtr logit ndtr ndtri ndtri_exp rgamma y0 y1 zeta exprel loggamma""",
    2: """beta betaln binom comb gammainc gammaincc gammainccinv gammaincinv kl_div poch polygamma rel_entr
        xlog1py xlogy zeta boxcox boxcox1p""",
    3: "betainc betaincinv",
}
QUICK = ("digamma", "gammaln", "logit", "ndtri", "xlogy")
CASES = [
    pytest.param(name, count, marks=[pytest.mark.slow] * (name not in QUICK))
    for count, names in ARGUMENTS.items()
    for name in names.split()
]
# Where SciPy has no convention to follow: it drops a NaN at a pole, or gives an infinity either sign.
UNSETTLED = {
    "beta": lambda a, b: np.isnan(a + b) | (np.minimum(a, b) < 0) & np.isinf(scipy.special.beta(a, b)),
    "betaln": lambda a, b: np.isnan(a + b),
    "polygamma": lambda n, _x: np.isinf(n),
    "zeta": lambda s, q=None: np.zeros(len(s), bool) if q is None else ~np.isfinite(s),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("name", "count"), CASES)
def test_edges_are_scipys(name, count, dtype):
    args = np.array(list(itertools.product(EDGES, repeat=count))).T
    args = args[:, ~UNSETTLED[name](*args)] if name in UNSETTLED else args
    found = run(getattr(ow.special, name), *args.astype(dtype))
    np.testing.assert_allclose(
        found, getattr(scipy.special, name)(*args), rtol=max(1e-13, 8 * np.finfo(dtype).eps)
    )


@pytest.mark.slow
@pytest.mark.parametrize(("name", "count"), [case.values for case in CASES])
def test_extreme_arguments_end_and_so_do_their_gradients(name, count):
    sizes = [5e-324, 1e-300, 1e-17, 1 - 1e-16, 700.0, 1e17, 1.7e308]
    args = np.array(list(itertools.product([*sizes, *EDGES], repeat=count))).T
    inputs = [ow.input(f"x{n}", (None,), "float64") for n in range(count)]
    y = getattr(ow.special, name)(*inputs)
    value, *_ = ow.compile(inputs, [y, *ow.gradients(y, inputs)])(*args)
    if name in ("gammainc", "gammaincc", "betainc", "ndtr"):
        inside = (args > 0).all(0) & (args < 1e300).all(0) & (args[-1] < 1 if count == 3 else True)
        assert ((value[inside] >= 0) & (value[inside] <= 1)).all()


def test_factorials_are_exact_while_they_can_be():
    assert run(ow.special.factorial, np.arange(23)).tolist() == [float(math.factorial(n)) for n in range(23)]


def test_dtypes():
    for given_dtype, dtype in [("float16", "float16"), ("int8", "float64"), ("bool", "float64")]:
        for function in (ow.special.gammaln, ow.special.expit, ow.special.gamma):
            assert function(ow.input("x", (2,), given_dtype)).dtype == dtype
    assert ow.special.polygamma(3, ow.input("x", (2,))).dtype == "float32"
    assert run(ow.special.gammaln, np.float16([0.5, 30])).tolist() == np.float16([0.57236, 71.257]).tolist()
    with pytest.raises(TypeError, match="gammaln: takes real numbers, not complex64"):
        ow.special.gammaln(ow.input("z", (), "complex64"))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("softmax", {}),
        ("log_softmax", {"axis": 0}),
        ("logsumexp", {"axis": 1, "keepdims": True}),
        ("logsumexp", {"b": np.array([0.0, 2.0, 0.5])}),
        ("logsumexp", {"b": np.array([0.0, -2.0, 0.5]), "axis": -1, "return_sign": True}),
        ("multigammaln", {"d": 3}),
    ],
)
def test_functions_over_axes(name, options):
    x = np.array([[900.0, 1.5, 2.0], [3.0, 2.5, 7.0]])
    found = ow.evaluate(getattr(ow.special, name)(x, **options))
    np.testing.assert_allclose(found, getattr(scipy.special, name)(x, **options), rtol=1e-14)


def test_the_rest_of_scipys_conventions():
    special = ow.special
    assert np.isnan(ow.evaluate(special.multigammaln(np.array(0.7), 3)))  # where SciPy raises
    assert ow.evaluate(special.logsumexp(np.zeros((2, 0)), 1, np.ones(0))).tolist() == [-np.inf] * 2
    assert ow.evaluate(special.comb([0, 3, 0, 4], [0, 0, 2, 2], repetition=True)).tolist() == [1, 1, 0, 10]
    with pytest.raises(ValueError, match="d must be at least 1"):
        special.multigammaln(1.0, 0)
    with pytest.raises(ValueError, match="exact"):
        special.factorial(30, exact=True)


@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(st.floats(1e-3, 1e6), st.floats(-30, 4))
def test_identities(a, x):
    np.testing.assert_allclose(identities(np.float64(a), np.float64(x)), [1 / a, x], rtol=1e-8, atol=1e-14)


@ow.jit
def identities(a, x):
    return ow.special.digamma(a + 1) - ow.special.digamma(a), ow.special.ndtri(ow.special.ndtr(x))


VECTORISED = "math.gamma gammaln digamma erfinv erfcx ndtr log_ndtr ndtri logit xlogy betaln i0e i1e k0"


@pytest.mark.parametrize(
    "name", ["math.lgamma", *(pytest.param(name, marks=pytest.mark.slow) for name in VECTORISED.split())]
)
@pytest.mark.parametrize("dtype", [np.dtype("float32"), np.dtype("float64")])
def test_the_common_ones_vectorise(name, dtype):
    own = {"math.lgamma": lambda x: math.lgamma(x), "math.gamma": lambda x: math.gamma(x)}
    op = ow.elementwise(own[name]) if name in own else getattr(ow.special, name)
    ow.registry.load_extensions()
    compiled = ScalarFunctions().get(name, op.function, dtype, (dtype,) * len(op.parameters.tensors))
    assert not vectorize.lane_by_lane_reasons(scalar_reader.read(compiled.source, compiled.name))
