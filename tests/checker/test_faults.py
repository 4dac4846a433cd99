"""The checker finds a fault of each kind that was planted for it, and shows a small input."""

import itertools
import math

import numpy as np
import pytest

import opweave as ow

X = np.linspace(0.5, 2, 7)


def failure(op, **options):
    with pytest.raises(ow.CheckError) as caught:
        ow.check(op, **options)
    return caught.value


def general(kernel, rule=lambda x: x.spec, scratch=None):
    op = ow.op(rule, name="planted")
    op.cpu(kernel)
    op.samples(lambda rng: [rng.normal(size=(6, 5))])
    if scratch:
        op.scratch(scratch)
    return op


def skips_the_last_row(x, out):
    out[:-1] = x[:-1]


def adds_to_its_output(x, out):
    out += x


def overwrites(x, out):
    x *= 2
    out[:] = x


def reads_past_the_end(x, out):
    for i in range(len(x)):
        out[i] = x[i + 1]


def writes_past_the_end(x, out):
    out[:] = x
    out.flat[x.size] = 0


def reads_past_the_end_unchecked(x, out):
    for i in range(x.size):
        out.flat[i] = x.flat[i + 1]


def ignores_its_part(x, out, *, part):
    out[:] = x


def reads_anothers_part(x, out, *, part):
    for i in ow.share(part, len(x)):
        out[i] = x[i] + out[i - 1] if i else x[i]


def shares_its_scratch(x, out, row, *, part):
    for i in ow.share(part, len(x)):
        row[:] = x[i]
        out[i] = row


def copies(x, out):
    out[:] = x


@pytest.mark.parametrize(
    ("op", "check", "message", "shape"),
    [
        (general(skips_the_last_row), "kernel's memory", "leaves out[0, 0] unwritten", (1, 1)),
        (general(adds_to_its_output), "kernel's memory", "memory that the kernel has not written", (1, 1)),
        (general(overwrites), "kernel's memory", "overwrites its input array 1", (1, 1)),
        (general(reads_past_the_end), "kernel's memory", "out of bounds", (1, 1)),
        (general(writes_past_the_end), "kernel's memory", "writes outside out", (1, 1)),
        (general(reads_past_the_end_unchecked), "kernel's memory", "out[0, 0]", (1, 1)),
        (general(ignores_its_part), "one thread against several", "several parts write out[0, 0]", (1, 1)),
        (general(reads_anothers_part), "one thread against several", "how the work is shared", (2, 1)),
        (
            general(shares_its_scratch, scratch=lambda x: ow.Spec(x.shape[1:], x.dtype)),
            "one thread against several",
            "several parts write row[0]",
            (2, 1),
        ),
        (
            general(skips_the_last_row, lambda x: ow.Spec((6, 5), x.dtype)),
            "kernel's memory",
            "unwritten",
            None,
        ),
    ],
)
def test_kernels(op, check, message, shape):
    error = failure(op)
    assert error.check == check
    assert message in str(error)
    assert shape is None or error.sample.attrs["x"].shape == shape


def test_a_check_that_is_made_alone_finds_the_same():
    assert "several parts write" in str(failure(general(ignores_its_part), only="one thread against several"))


def test_a_shape_rule_that_does_not_fit_its_kernel():
    def rows(x, out):
        for i in range(len(x)):
            out[i] = x[i].sum()

    assert "out of bounds" in str(failure(general(rows, lambda x: ow.Spec((x.shape[1],), x.dtype))))


def test_a_shape_rule_that_is_wrong_on_unknown_sizes():
    @ow.composite
    def tail(x):
        return x[1 : len(x)]

    tail.shape(lambda x: x.spec)
    tail.samples(lambda rng: [X])
    assert (error := failure(tail)).check == "unknown sizes"
    assert "turned out as (0,)" in str(error)


def cube_with(rule):
    op = ow.elementwise(lambda x: x * x * x, name="cube")
    op.gradient(rule)
    return op


@pytest.mark.parametrize(
    ("rule", "check"),
    [
        (lambda dy, y, x: dy * 3.0001 * x * x, "first derivative"),
        (lambda dy, y, x: dy * np.nan, "first derivative"),
        (lambda dy, y, x: dy * 3 * x * x / (x < x.max()), "first derivative"),
        (lambda dy, y, x: dy * 3 * x * abs(x), "first derivative"),
        (lambda dy, y, x: dy * 3 * x * ow.stop_gradient(x), "second derivative"),
        (lambda dy, y, x: ow.stop_gradient(dy) * 3 * x * x, "second derivative"),
    ],
)
def test_derivatives(rule, check):
    error = failure(cube_with(rule))
    assert error.check == check
    assert error.sample.attrs["x"].size == 1
    assert "The smallest failing input:\n  x = array([[" in str(error)


def test_a_missing_second_derivative_is_reported_unless_it_is_not_wanted():
    slope = ow.elementwise(lambda x: 3 * ow.from_bits(ow.to_bits(x * x), x), name="slope")
    op = cube_with(lambda dy, y, x: dy * slope(x))
    assert "slope has no gradient" in str(failure(op))
    ow.check(op, order=1)


@pytest.mark.parametrize("expect", [X**3 + 1e-9, X[None] ** 3, X**3 + 0j, (X**3, X)])
def test_expected_values(expect):
    op = cube_with(lambda dy, y, x: dy * 3 * x * x)
    op.samples(lambda rng: [ow.Sample(X, expect=expect)])
    assert failure(op).check == "expected values"


def test_a_reference():
    op = ow.elementwise(lambda x, *, top=2.0: min(x, top))
    op.reference(lambda x, *, top: np.clip(x, -top, top))
    error = failure(op)
    assert error.check == "expected values"
    assert error.sample.attrs["x"].item() < -2


def test_a_wrong_rewrite():
    op = ow.elementwise(lambda x: math.tanh(x))
    ow.rewrite(op)(lambda y, x: x if x.op is op else None)
    assert "fused against unfused: on its own result" in str(failure(op))


def test_a_host_op_that_is_not_repeatable():
    op, calls = ow.op(lambda x: x.spec), itertools.count()
    op.host(lambda x: x + next(calls))
    op.samples(lambda rng: [X])
    assert failure(op).check == "fused against unfused"


@pytest.mark.parametrize(("start", "combine"), [(1.0, lambda a, b: a + b), (0.0, lambda a, b: (a + b) / 2)])
def test_a_reduction_that_depends_on_its_grouping(start, combine):
    assert failure(ow.reduction(start=start)(combine)).check == "one thread against several"


def test_arithmetic_that_float32_cannot_hold():
    assert failure(ow.elementwise(lambda x: (x + 1e5) - 1e5)).check == "float32 against float64"


def test_default_samples_keep_to_the_domain_and_other_kinds_have_none():
    root = ow.elementwise(lambda x: math.sqrt(x))
    root.gradient(lambda dy, y, x: dy / (2 * y))
    ow.check(root)
    assert "has no samples" in str(failure(ow.composite(lambda x: x)))
