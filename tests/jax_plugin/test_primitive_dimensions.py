"""Gathers, scatters, products, convolutions, windows and pads with random dimension numbers, against JAX."""

import functools

import numpy as np
import pytest

import opweave as ow

pytestmark = pytest.mark.slow
jax = pytest.importorskip("jax")
comparing = pytest.importorskip("jax_plugin.primitive_cases")
lax, jnp = jax.lax, jax.numpy
assert_agree, case = comparing.assert_agree, comparing.case


def some(rng, low, high, count):
    return tuple(rng.integers(low, high + 1, count).tolist())


def subset(rng, items, count=None):
    count = rng.integers(len(items) + 1) if count is None else count
    return tuple(int(items[i]) for i in rng.permutation(len(items))[:count])


class Blocks:
    """An operand, starts that may miss it, and the dimension numbers of a gather or a scatter."""

    def __init__(self, rng):
        shape = some(rng, 2, 4, rng.integers(1, 4))
        axes = range(len(shape))
        paired = tuple(sorted(subset(rng, axes, rng.integers(len(shape)))))
        free = [a for a in axes if a not in paired]
        indexed, collapsed = subset(rng, free, rng.integers(len(free)) + 1), tuple(sorted(subset(rng, free)))
        self.sizes = tuple(1 if a in paired + collapsed else int(rng.integers(shape[a])) + 1 for a in axes)
        batch = [*some(rng, 1, 3, len(paired) + rng.integers(3))]
        places = subset(rng, range(len(batch)), len(paired))
        for axis, place in zip(paired, places, strict=True):
            batch[place] = shape[axis]
        window = [self.sizes[a] for a in free if a not in collapsed]
        window_axes = tuple(sorted(subset(rng, range(len(batch) + len(window)), len(window))))
        self.shape = [*batch]
        for axis, size in zip(window_axes, window, strict=True):
            self.shape.insert(axis, size)
        self.numbers = window_axes, collapsed, indexed, paired, places
        room = np.array([shape[a] - self.sizes[a] for a in indexed])
        self.missing = rng.random() < 0.6
        self.starts = rng.integers(-self.missing.real, room + 1 + self.missing, (*batch, len(indexed)))
        self.x, self.constant = rng.normal(size=shape), rng.random() < 0.3

    def case(self, name, function, *others):
        name = f"{name} {self.x.shape} {self.numbers} {self.sizes}"
        if self.constant:
            return case(name, lambda x, *others: function(x, self.starts, *others), self.x, *others)
        return case(name, function, self.x, self.starts, *others)


def gather(rng):
    blocks, mode = Blocks(rng), str(rng.choice(["clip", "fill", "promise_in_bounds"]))
    numbers = lax.GatherDimensionNumbers(*blocks.numbers)
    return blocks.case(mode, lambda x, i: lax.gather(x, i, numbers, blocks.sizes, mode=mode, fill_value=7))


def scatter(rng, functions=(lax.scatter, lax.scatter_add, lax.scatter_sub)):
    blocks = Blocks(rng)
    mode = str(rng.choice(["clip", "drop" if blocks.missing else "promise_in_bounds"]))
    numbers, function = lax.ScatterDimensionNumbers(*blocks.numbers), functions[rng.integers(len(functions))]
    updates = rng.normal(size=blocks.shape)
    if function is lax.scatter:  # XLA leaves open which of two updates wins
        _, collapsed, indexed, *_ = blocks.numbers
        flat = blocks.starts.reshape(-1, len(indexed))
        if mode != "drop" or len(np.unique(flat, axis=0)) < len(flat) or not set(indexed) <= set(collapsed):
            function = function if len(flat) == 1 else lax.scatter_add
    name = f"{function.__name__} {mode}"
    return blocks.case(name, functools.partial(function, dimension_numbers=numbers, mode=mode), updates)


def combining_scatter(rng):
    def scatter_apply(x, starts, updates, dimension_numbers, mode):
        return lax.scatter_apply(x, starts, jnp.cos, dimension_numbers, update_shape=updates.shape, mode=mode)

    return scatter(rng, (lax.scatter_mul, lax.scatter_min, lax.scatter_max, scatter_apply))


def product(rng):
    batch, summed, left, right = (some(rng, 1, 3, rng.integers(3)) for _ in range(4))
    orders = [rng.permutation(len(batch + summed + own)) for own in (left, right)]
    a, b = (
        rng.normal(size=batch + summed + own).transpose(o)
        for own, o in zip((left, right), orders, strict=True)
    )
    places = [tuple(np.argsort(order).tolist()) for order in orders]
    numbers = (
        tuple(p[len(batch) : len(batch + summed)] for p in places),
        tuple(p[: len(batch)] for p in places),
    )
    return case(f"{a.shape} {b.shape} {numbers}", lambda a, b: lax.dot_general(a, b, numbers), a, b)


def convolution(rng):
    rank = int(rng.choice([0, 1, 1, 2, 2, 2, 2, 3, 4]))
    groups, batch_groups = [(1, 1), (2, 1), (1, 2)][rng.integers(3)]
    inputs, batch, outputs = some(rng, 1, 2, 3)
    x = rng.normal(size=(batch * batch_groups, inputs * groups, *some(rng, 3, 5 if rank < 3 else 3, rank)))
    filter = rng.normal(
        size=(outputs * groups * batch_groups, inputs, *some(rng, 1, 3 if rank < 3 else 2, rank))
    )
    specs = [subset(rng, range(rank + 2), rank + 2) for _ in range(3)]
    options = {
        "window_strides": some(rng, 1, 2, rank),
        "padding": [some(rng, -1, 3 if rank < 3 else 1, 2) for _ in range(rank)],
        "lhs_dilation": some(rng, 1, rng.integers(1, 3), rank),
        "rhs_dilation": some(rng, 1, 2, rank),
        "dimension_numbers": lax.ConvDimensionNumbers(*specs),
        "feature_group_count": groups,
        "batch_group_count": batch_groups,
    }
    arguments = x.transpose(np.argsort(specs[0])), filter.transpose(np.argsort(specs[1]))
    return case(
        f"{x.shape} {filter.shape} {options}",
        functools.partial(lax.conv_general_dilated, **options),
        *arguments,
    )


def windows(rng):
    rank = rng.integers(1, 5)
    x, still = rng.integers(4, size=some(rng, 3, 5, rank)).astype(float), rng.random(rank) < 0.4
    sizes, strides = (tuple(np.where(still, 1, some(rng, 1, 3, rank)).tolist()) for _ in range(2))
    padding = [some(rng, 0, size - 1, 2) for size in sizes]
    start, combine = [(0.0, lax.add), (-np.inf, lax.max), (np.inf, lax.min)][rng.integers(3)]
    options = start, combine, sizes, strides, padding
    if combine is lax.add:  # JAX differentiates only a sum with dilations
        options += some(rng, 1, 2, rank), (2, *[1] * (rank - 1)) if sizes[0] < 3 else None
    return case(f"{x.shape} {options}", lambda x: lax.reduce_window(x, *options), x)


def pad(rng):
    x = rng.normal(size=some(rng, 0, 4, rng.integers(1, 4)))
    widths = [(*some(rng, -(n // 2), 2, 2), int(rng.integers(3) * rng.integers(2))) for n in x.shape]
    return case(f"{x.shape} {widths}", lambda x, fill: [lax.pad(x, f, widths) for f in (fill, 2.0)], x, 0.5)


def dynamic_slice(rng):
    x = rng.normal(size=some(rng, 1, 5, rng.integers(1, 4)))
    update, fixed = rng.normal(size=[rng.integers(n + 1) or n for n in x.shape]), some(rng, -6, 6, x.ndim)

    def both(x, update, fed):
        starts = [fed, *map(np.int64, fixed[1:])]
        return lax.dynamic_slice(x, starts, update.shape), lax.dynamic_update_slice(x, update, starts)

    return case(f"{x.shape} {update.shape} {fixed}", both, x, update, fixed[0])


@pytest.mark.parametrize("make", [gather, scatter, product, convolution, windows, pad, dynamic_slice])
def test_values_and_gradients(make, rng):
    assert_agree([make(rng) for _ in range(12)], gradients=True)


def test_scatters_that_combine(rng):
    assert_agree([combining_scatter(rng) for _ in range(12)])


@pytest.mark.parametrize("make", [convolution, windows, gather])
def test_jaxs_own_derivatives(make):
    def derivatives(function, x, *others):
        floats = [x for x in others if x.dtype.kind == "f"]
        y, pull_back = jax.vjp(lambda x, *floats: function(x, *(floats or others)), x, *floats)
        return pull_back(jnp.sin(y)), jax.jvp(lambda x: function(x, *others), [x], [jnp.cos(x).cumsum(0)])[1]

    rng = np.random.default_rng(1)
    cases = [make(rng) for _ in range(6)]
    assert_agree(case(c.name, functools.partial(derivatives, c.function), *c.arguments) for c in cases)


def test_gradients_of_repeated_updates(rng):
    x, i, updates = np.array([1.0, 2, 3, 4]), np.array([0, 2, 2, 1, 1, 9]), np.array([1.0, 5, 5, 0, 7, 3])
    assert_agree(
        [
            case("extremes", lambda x, i, u: [x.at[i].max(u), x.at[i].min(u)], x, i[:-1], updates[:-1]),
            case("last", lambda x, i, u: x.at[i].set(u), x, i, updates),
            case(
                "once", lambda x, i, u: x.at[i].multiply(u, unique_indices=True), x, i[[0, 1, 5]], updates[:3]
            ),
            case("one", lambda x, i, u: [x.at[i].max(u), x.at[i].set(u), x[i]], x, 9, 2.0),
        ],
        gradients=True,
    )


def test_fixed_indices_become_a_view():
    y = ow.from_jax(lambda x: (jnp.diagonal(x), x[jnp.arange(3)[::2]]))(ow.input("x", (4, 4)))
    assert [[x.op.kind for x in view.inputs] for view in y] == [["input"], ["input"]]


def test_programs_batch_save_and_export(rng, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")

    def program(x, i):
        y = abs(x[i]) ** 3 + jnp.take(x, i, 0, fill_value=2) + lax.dynamic_slice(x, (i[0], 0), (1, 3))
        y = x.at[i].add(y).at[i[1]].set(lax.clamp(0.0, x[0], 0.5))
        return y.cumsum(1) * (i[0] // 2) + lax.pad(x[::2], 1.0, [(0, 1, 1), (0, 0, 0)])

    xs, indices = rng.normal(size=(2, 4, 3)).astype("float32"), np.int32([[1, -1, 7], [3, 0, -2]])
    expected = jax.vmap(program)(xs, indices)
    np.testing.assert_allclose(ow.vmap(ow.from_jax(program))(xs, indices), expected, rtol=1e-5)
    inputs = [ow.input("x", (4, 3)), ow.input("i", (3,), "int32")]
    function = ow.compile(inputs, ow.from_jax(program)(*inputs))
    ow.save(function, tmp_path / "program.safetensors")
    np.testing.assert_allclose(
        ow.load(tmp_path / "program.safetensors")(xs[0], indices[0]), expected[0], rtol=1e-5
    )
    ow.onnx.export(function, tmp_path / "program.onnx")
    (found,) = onnxruntime.InferenceSession(tmp_path / "program.onnx").run(
        None, {"x": xs[0], "i": indices[0]}
    )
    np.testing.assert_allclose(found, expected[0], rtol=1e-5)


def test_windows_by_any_function_leave_the_padding_out(rng):
    options, x = ((2, 2), (1, 2), ((1, 1), (-1, 1)), (2, 1), (1, 2)), rng.normal(size=(3, 6))
    functions = [(5.0, lax.add), (2.0, lax.mul), (0.5, jnp.hypot), (-np.inf, lax.max)]
    assert_agree(case(f"{f}", lambda x, f=f: lax.reduce_window(x, *f, *options), x) for f in functions)
