"""Every export rule, in every dtype, on the limits: ONNX Runtime must give what the function itself gives."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest
from onnx_plugin.limits import DTYPES, FLOATS, INTEGERS, disagreement, limits, pairs, short_rows, singles
from onnx_plugin.models import runtime
from onnxruntime.capi.onnxruntime_pybind11_state import Fail
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

import opweave as ow
from opweave_onnx.converters.arithmetic import truncated_divide
from opweave_onnx.exporting.rules import RULES
from opweave_onnx.importing.waiting import remeasure

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def exponents(dtype):
    x, y = pairs(dtype)
    return [x, np.maximum(y, 0) if dtype in INTEGERS else y]


def choices(dtype):
    x, y = (np.tile(array, 2) for array in pairs(dtype))
    return [np.arange(x.size) < x.size // 2, x, y]


def rows(dtype):
    """Each pair of limits, at any two places of a row of zeros that is longer than a vector."""
    x, y = pairs(dtype)
    table = np.zeros((x.size, 19), dtype)
    table[:, 0], table[:, 1] = x, y
    return [np.random.default_rng(0).permuted(table, axis=1)]


def images(dtype):
    return [short_rows(dtype)[0].reshape(-1, 1, 2, 1).repeat(2, 1).repeat(3, 3)]


def block(dtype):
    return [np.resize(limits(dtype), (6, 1, 11))]


def factors(dtype):
    """Each sum has one term, so that its order cannot matter."""
    return [limits(dtype)[:, None], limits(dtype)[None]]


def adjoint(op, **attrs):
    return lambda x: op.adjoint(x, op(x, **attrs), **attrs)


def pulled_back(function):
    """The gradient for a cotangent that holds limits too."""

    def gradient(*xs):
        y = function(*xs)
        return ow.gradients(
            y, list(xs), ow.reshape(ow.take(ow.ravel(xs[0]), ow.positions(y.size) % xs[0].size), y.shape)
        )

    return gradient


def along_both(op, **attrs):
    return lambda x: [op(x, axis=1, **attrs), op(x.T, axis=0, **attrs)]


def inside(composite, name):
    return [tensor for tensor in ow.walk([composite.body]) if tensor.op.name == name]


def convolution(x, w):
    return ow.nn.conv2d(x[:, :, None, None], w[None, None])


@dataclass(frozen=True)
class Case:
    """`scale` gives the size of the terms that a result may cancel from, and that its rounding depends on."""

    function: Callable[..., Any]
    feeds: Callable[[str], list[np.ndarray]]
    scale: Callable[..., Any] = lambda *_: 0.0
    ulps: int = 8
    signed_zeros: bool = True
    open_size: bool = False


def tail(x):
    """exp(-x² / 2) magnifies the rounding of x², and a subnormal Φ(x) that of the product."""
    size = np.minimum(abs(x.astype("f8")), 50)
    return size**3 * np.exp(-size * size / 2) / 4 * (x < 0) + size * float(np.finfo(x.dtype).tiny)


def flushed(x):
    """ONNX Runtime's Softmax gives 0 for a subnormal float32."""
    return 2.0**-105


def near_root(x):
    return 0.5 * (abs(x + 1) < 0.6)


ELEMENTWISE = {
    op.name: op
    for plugin in (ow.math, ow.nn)
    for op in ow.published_ops(plugin).values()
    if op.name in RULES and op.kind == "elementwise"
}
CASES = {
    name: Case(op, pairs if len(op.parameters.tensors) > 1 else singles) for name, op in ELEMENTWISE.items()
}
CASES |= {
    "within_limits": Case(
        lambda x: ELEMENTWISE["within_limits"](ow.astype(x > 0, "int64"), low=0, high=1), singles
    ),
    "round": Case(lambda x: [ow.round(x, decimals=n) for n in (-3, -1, 0, 1)], singles),
    "astype": Case(
        lambda x: [ow.astype(x, to) for to in ("bool", *FLOATS, *INTEGERS * (x.dtype.kind != "f"))], singles
    ),
    "astype to integers": Case(
        lambda x: [ow.astype(ow.where(abs(x - 50) < 51, x, 0), to) for to in INTEGERS], singles
    ),
    "where": Case(
        lambda c, x, y: [ow.where(c, x, y), ow.where(~c, x, x.dtype.type(1)), ow.where(c, x, -0.0)], choices
    ),
    "pow": Case(lambda x, y: [x**y, x**0, x**3], exponents),
    "bitwise shifts": Case(
        lambda x, y: [
            shift(x, n) for shift in (ow.left_shift, ow.right_shift) for n in (y, y & 63, 5, 0, 70)
        ],
        pairs,
    ),
    "truncated_divide": Case(lambda x, y: truncated_divide(x, y), pairs),
    "floor_divide by constants": Case(lambda x: [x // 10, x % 10, x // 0, x % 0], singles),
    "logaddexp": Case(ow.logaddexp, pairs, lambda x, y: 1.0 * (abs(np.maximum(x, y) + 0.4) < 0.4)),
    # Neither NumPy nor ONNX says which of two zeros is the larger.
    **{op.name: Case(op, singles, signed_zeros=False) for op in (ow.nn.relu, ow.nn.relu6)},
    **{op.name: Case(op, pairs, signed_zeros=False) for op in (ow.maximum, ow.minimum)},
    "gelu_exact": Case(ELEMENTWISE["gelu_exact"], singles, tail),
    "gelu_exact_slope": Case(
        ELEMENTWISE["gelu_exact_slope"], singles, lambda x: tail(x) * abs(x) + near_root(x)
    ),
    "gelu_tanh_slope": Case(ELEMENTWISE["gelu_tanh_slope"], singles, near_root),
    "silu_slope": Case(ELEMENTWISE["silu_slope"], singles, near_root),
    # ONNX Runtime rounds a subnormal tanh coarsely, and reduces a float64 angle to half an ulp of it.
    "tanh": Case(ow.tanh, singles, lambda x: 100 * np.finfo(x.dtype).tiny, signed_zeros=False),
    "sin": Case(ow.sin, singles, lambda x: 1.0 * (abs(x) > 1) * (x.dtype != "f4")),
    "cos": Case(ow.cos, singles, lambda x: 1.0 * (x.dtype != "f4")),
    **{
        op.name: Case(along_both(op), rows, signed_zeros=False)
        for op in (
            ow.sum,
            ow.max,
            ow.min,
            ow.any,
            ow.all,
            ow.argmax,
            ow.argmin,
            ow.argsort,
            ow.sort,
            ow.cumsum,
        )
    },
    **{
        f"{op.name} of two": Case(along_both(op), short_rows, signed_zeros=False)
        for op in (ow.prod, ow.max, ow.min, ow.argmax, ow.argmin)
    },
    "sum of many": Case(
        lambda x: [ow.sum(ow.ones_like(x) + x * 0), ow.sum(x[:0]), ow.logsumexp(x[:0])], rows
    ),
    "argmax_of": Case(lambda x: ow.argmax(x[:, :, None], None), short_rows),
    "descending": Case(along_both(ow.argsort, descending=True), rows),
    "top_k": Case(lambda x: [ow.top_k(x, 3), ow.top_k(x, 18, largest=False)], rows),
    "logsumexp": Case(along_both(ow.logsumexp), short_rows, lambda x: 1.0),
    "softmax": Case(along_both(ow.nn.softmax), short_rows, flushed),
    "softmax over two axes": Case(lambda x: ow.nn.softmax(x[..., None], (1, 2)), short_rows),
    "softmax_or_zeros": Case(along_both(ow.published_ops(ow.nn)["softmax_or_zeros"]), short_rows, flushed),
    "log_softmax": Case(along_both(ow.nn.log_softmax), short_rows, lambda x: 1.0),
    "matmul": Case(ow.matmul, factors, signed_zeros=False),
    "matmul's gradients": Case(
        lambda x, y: pulled_back(ow.matmul)(x[:, None, None], y[:, None, None]), pairs, signed_zeros=False
    ),
    "contraction": Case(lambda x, y: ow.tensordot(x, y, 1), factors, signed_zeros=False),
    "sums in products": Case(
        lambda x: [
            x @ ow.ones(2, x.dtype),
            ow.tensordot(x, ow.ones(2, x.dtype), 1),
            ow.einsum("ij,k->i", x, ow.ones(1, x.dtype)),
        ],
        short_rows,
        signed_zeros=False,
    ),
    "product of many": Case(lambda x: [ow.prod(x[:5]), ow.prod(x[:0], 0), ow.prod(x[:, :1], 1)], short_rows),
    "conv2d": Case(
        lambda x, w: [y := convolution(x, w), *inside(y, "convolve")], factors, signed_zeros=False
    ),
    "conv2d's gradient": Case(
        lambda x, w: pulled_back(convolution)(x, w[:, 9:10])[0], factors, signed_zeros=False
    ),
    "max_pool2d": Case(lambda x: ow.nn.max_pool2d(x, 2, 1, "SAME"), images, signed_zeros=False),
    "avg_pool2d": Case(lambda x: ow.nn.avg_pool2d(x[:, :1], (1, 2), 1, "SAME"), images, signed_zeros=False),
    "pools along one axis and three": Case(
        lambda x: [
            *(pool(x[:, 0], 2, 1, "SAME") for pool in (ow.nn.max_pool1d, ow.nn.avg_pool1d)),
            *(pool(x[:, :1, None], (1, 1, 2), 1, "SAME") for pool in (ow.nn.max_pool3d, ow.nn.avg_pool3d)),
        ],
        images,
        signed_zeros=False,
    ),
    "conv1d and conv3d": Case(
        lambda x, w: [
            ow.nn.conv1d(x[:, None], w[None]),
            ow.nn.conv3d(x[:, None, None, None], w[None, None, None]),
        ],
        factors,
        signed_zeros=False,
    ),
    "unbroadcast": Case(
        lambda x: ow.gradients(x[:, :1] + x, x, x), short_rows, signed_zeros=False, open_size=True
    ),
    "moves": Case(
        lambda x: [
            *(ow.reshape(x, (11, 6)), ow.expand_dims(x, 0), ow.squeeze(x, 1), x.T, x[::-2, 0, 3:]),
            *(ow.broadcast_to(x, (6, 2, 11)), ow.concatenate([x, x], 1), ow.split(x, 2), ow.roll(x, 3)),
            *(ow.pad(x, 1), ow.pad(x, 1, "edge"), ow.pad(x, (2, 0), constant_values=1), ow.tril(x[:, 0])),
            *(ow.take(x, [-1, 2], 2), ow.nn.embedding(x[:, 0], [5, 0]), ow.stop_gradient(x).named("same")),
            *(ow.prevent_gradient(x), remeasure(x, ())),
        ],
        block,
    ),
    "scatters": Case(
        lambda x: [
            *(adjoint(ow.reshape, shape=(66,))(x), adjoint(ow.expand_dims, axis=0)(x)),
            *(adjoint(ow.squeeze, axis=1)(x), adjoint(ow.transpose, axes=(2, 0, 1))(x)),
            *(adjoint(ow.broadcast_to, shape=(6, 2, 11))(x), adjoint(x[1:].op, **x[1:].attrs)(x)),
            *(x[1:].op.add_into(x, x[1:], **x[1:].attrs), x[1:].op.set_into(x, x[:-1], **x[1:].attrs)),
        ],
        block,
        signed_zeros=False,
    ),
}


def combined(x, y):
    """Each pair of limits meets in one place, and a third value is dropped."""
    places = ow.concatenate([ow.arange(x.size), [x.size]])
    at, values = x.at[places], ow.concatenate([y, y[:1]])
    return [update(values, mode="drop") for update in (at.multiply, at.min, at.max)]


CASES |= {
    "index_combine": Case(combined, pairs, signed_zeros=False, open_size=True),
    "combined rows": Case(lambda x, y: [z.body for z in combined(x, y)], pairs, signed_zeros=False),
    "det": Case(
        lambda x: ow.linalg.det(x), lambda dtype: [np.array([[[1, 0], [1, 1]], [[2, 1], [1, 3]]], dtype)]
    ),
}


def searched(x, y):
    table = ow.sort(x[::3])
    return [ow.searchsorted(part, y, side) for side in ("left", "right") for part in (table, table[:0])]


def heads(dtype):
    """Four heads of queries on two of keys and values."""
    rng = np.random.default_rng(0)
    return [rng.integers(0, 2, (2, count, 5, 4)).astype(dtype) for count in (4, 2, 2)]


def attended(query, key, value):
    mask = -ow.astype(key[:, :1, None, :, 0], query.dtype)
    return [ow.nn.attention_with_totals(query, key, value, mask, causal=c) for c in (False, True)]


def counted(x):
    bins = ow.astype(x > 0, "int64") + ow.astype(x > 1, "int64")
    return [ow.published_ops(ow.routines)["tally"](bins, count=count) for count in (0, 2, 5)]


def checked(x):
    return [ow.published_ops(ow.array)["require"](ow.all((x == x) | (x != x)), message="never shown")]


OF_PLUGINS = {
    f"{plugin}.{name}": op
    for plugin in ("routines", "special")
    for name, op in ow.published_ops(getattr(ow, plugin)).items()
    if f"{plugin}.{name}" in RULES and op.kind == "elementwise"
}
CASES |= {
    name: Case(op, pairs if len(op.parameters.tensors) > 1 else singles, signed_zeros=False)
    for name, op in OF_PLUGINS.items()
}
CASES |= {
    "routines.logaddexp2": Case(ow.logaddexp2, pairs, lambda x, y: 1.0 * (abs(np.maximum(x, y) + 0.6) < 0.6)),
    "binary_search": Case(searched, pairs, open_size=True),
    "flatnonzero": Case(ow.flatnonzero, singles, open_size=True),
    "attention_with_totals": Case(attended, heads, lambda *_: 1.0, signed_zeros=False, open_size=True),
    "tally": Case(counted, short_rows),
    "checks": Case(checked, singles),
    "sort_order": Case(lambda x: [ow.sort(x, descending=d).body for d in (False, True)], rows),
    "partition_order": Case(lambda x: ow.partition(x, 1)[:, 1], rows, signed_zeros=False),
    "cumprod": Case(lambda x: [ow.cumprod(x, 1), ow.cumprod(x[:, :0], 1)], short_rows),
}


def built(name, dtype):
    """The function and its feeds, or None if the engine does not take this dtype."""
    case = CASES[name]
    arrays = case.feeds(dtype)
    shapes = [(None,) * array.ndim if case.open_size else array.shape for array in arrays]
    xs = [
        ow.input(f"x{k}", shape, array.dtype)
        for k, (shape, array) in enumerate(zip(shapes, arrays, strict=True))
    ]
    try:
        outputs = ow.tree_flatten(case.function(*xs))[0]
    except (TypeError, ow.GradientError):
        assert dtype != "float32" or name.startswith("bitwise")
        return None
    return ow.compile(xs, outputs), {x.name: array for x, array in zip(xs, arrays, strict=True)}


def test_every_rule_has_a_case(monkeypatch):
    unused = set(RULES)

    def noted(name, rule):
        return lambda *inputs, **attrs: unused.discard(name) or rule(*inputs, **attrs)

    for name, rule in RULES.items():
        monkeypatch.setitem(RULES, name, noted(name, rule))
    for name in CASES:
        ow.onnx.export((built(name, "float32") or built(name, "int32"))[0])
    assert not unused


def may_be_refused(name, dtype):
    """ONNX has no integer Conv or Reciprocal, no MatMul of narrow integers, and no complex arithmetic."""
    products = ("matmul", "contraction", "sums in products")
    narrow = dtype in ("bool", "int8", "int16", "uint8", "uint16") and name in products
    return dtype == "complex64" or narrow or (dtype not in FLOATS and name.startswith(("reciprocal", "conv")))


def assert_same(case, found, expected, feeds):
    floats = [array.astype(np.result_type(array, "f2")) for array in feeds.values()]
    for k, (a, b) in enumerate(zip(found, map(np.asarray, expected), strict=True)):
        wrong = disagreement(np.asarray(a), b, case.ulps, case.scale(*floats), case.signed_zeros)
        assert not wrong.any(), f"result {k} at {np.argwhere(wrong)[:3]}: {a[wrong][:3]} for {b[wrong][:3]}"


QUICK = ("float32", "int64")


@pytest.mark.parametrize(
    "dtype", [d if d in QUICK else pytest.param(d, marks=pytest.mark.slow) for d in DTYPES]
)
@pytest.mark.parametrize("name", CASES)
def test_a_rule_is_exact_to_rounding_or_refuses_by_name(name, dtype):
    if not (made := built(name, dtype)):
        return
    function, feeds = made
    if may_be_refused(name, dtype):
        try:
            model = ow.onnx.export(function)
        except ow.onnx.UnsupportedError as error:
            assert re.search(r"cannot export \w+ .*to ONNX|op_type:\w+", str(error))  # noqa: PT017
            return
    else:
        model = ow.onnx.export(function)
    try:
        found = runtime(model, feeds)
    except (Fail, NoKernel):
        # It lacks some of ONNX's ops for float64, and nearly all for complex numbers.
        assert dtype == "complex64" or function.outputs[0].dtype == np.float64
        found = ow.onnx.backend.run_model(model, feeds)
    assert_same(CASES[name], found, function(**feeds), feeds)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "int8", "uint64"])
@pytest.mark.parametrize("name", CASES)
def test_an_export_loads_as_the_same_function(name, dtype):
    if (made := built(name, dtype)) and not may_be_refused(name, dtype):
        function, feeds = made
        found = ow.onnx.backend.run_model(ow.onnx.export(function), feeds)
        assert_same(CASES[name], found, function(**feeds), feeds)


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (lambda x: x // 10, np.int8([-125, 125]), [-13, 12]),
        (lambda x: ow.log2(x), np.float32(2.0 ** np.arange(-149, 128)), np.arange(-149, 128)),
        (lambda x: ow.log2(x), 2.0 ** np.arange(-1074, 1024), np.arange(-1074, 1024)),
        (lambda x: ow.log10(x), np.float32(10.0 ** np.arange(-37, 39)), np.arange(-37, 39)),
        (lambda x: ow.log10(x), np.float64([10**k for k in range(23)]), np.arange(23)),
        (lambda x: ow.exp2(x), np.arange(-149, 128, dtype="f"), 2.0 ** np.arange(-149, 128)),
        (lambda x: ow.hypot(x, 12), np.float32([5, 9, 35]), [13, 15, 37]),
    ],
)
def test_exact_results_stay_exact(function, x, expected):
    model = ow.onnx.export(ow.compile([fed := ow.input("x", x.shape, x.dtype)], function(fed)))
    np.testing.assert_array_equal(runtime(model, {"x": x})[0], expected)


@pytest.mark.parametrize(("dtype", "end"), [("float32", 9), ("float64", 26)])
def test_the_tail_of_erfc_keeps_its_digits(dtype, end):
    x = np.linspace(-3, end, 300, dtype=dtype)
    model = ow.onnx.export(ow.compile([fed := ow.input("x", x.shape, dtype)], ow.erfc(fed)))
    expected = [math.erfc(value) for value in x]
    np.testing.assert_allclose(runtime(model, {"x": x})[0], expected, rtol=8 * np.finfo(dtype).eps)
