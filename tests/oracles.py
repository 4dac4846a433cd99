"""Independent answers that tests compare with: NumPy and finite differences."""

import numpy as np

import opweave as ow

TOLERANCE = {"float32": 2e-4, "float64": 1e-7}


def run(function, *arrays, **options):
    inputs = [ow.input(f"x{i}", np.shape(a), np.asarray(a).dtype) for i, a in enumerate(arrays)]
    return ow.compile(inputs, function(*inputs), **options)(*arrays)


def assert_close(got, wanted, tolerance, scale=None):
    """Each element is within `tolerance` of its own scale: its wanted magnitude, unless `scale` is given.

    Where terms cancel, rounding goes by their size. Give that as `scale`, or use `assert_computes`.
    """
    got, wanted = np.asarray(got), np.asarray(wanted)
    assert got.shape == wanted.shape
    limit = tolerance * np.abs(wanted if scale is None else scale).astype(float)
    with np.errstate(invalid="ignore"):
        wrong = ~np.isclose(got, wanted, 0, np.nan_to_num(limit, posinf=0), equal_nan=True)
    for at in map(tuple, np.argwhere(wrong)[:1].tolist()):
        raise AssertionError(
            f"{wrong.sum()} of {wrong.size} differ: at {at} is {got[at]!r}, "
            f"not within {np.broadcast_to(limit, got.shape)[at]:.3g} of {wanted[at]!r}"
        )


def scales(function, *arrays, step=1e-9):
    """For each array that `function` lists, each element's magnitude plus that of the terms that make it.

    The terms show in how far the element moves when every float moves by a random, small part of itself.
    """
    rng = np.random.default_rng(3)
    arrays = [
        a.astype(np.result_type(a, float)) if a.dtype.kind in "fc" else a for a in map(np.asarray, arrays)
    ]

    def moves():
        parts = [step * rng.normal(size=a.shape) if a.dtype.kind in "fc" else None for a in arrays]
        near, far = (  # both on one side of any tie
            function(*(a if p is None else a * (1 + t * p) for a, p in zip(arrays, parts, strict=True)))
            for t in (1, 2)
        )
        return [np.abs(1.0 * a - b) / step for a, b in zip(near, far, strict=True)]

    rounds = [moves() for _ in range(4)]
    return [np.abs(y) + np.mean(moved, 0) for y, *moved in zip(function(*arrays), *rounds, strict=True)]


def scale_of(function, *arrays):
    return scales(lambda *moved: [function(*moved)], *arrays)[0]


def assert_computes(got, reference, arrays, tolerance):
    """`got` is `reference(*arrays)`, within `tolerance` of each element's terms."""
    assert_close(got, reference(*arrays), tolerance, scale_of(reference, *arrays))


def assert_alike(got, wanted, tolerance, function, arrays):
    """Two lists of results agree. `function(*arrays)` gives such a list too, which shows their terms."""
    for i, (a, b) in enumerate(zip(got, wanted, strict=True)):
        assert a.dtype == b.dtype
        if b.dtype.kind not in "fc":
            np.testing.assert_array_equal(a, b, strict=True)
        elif a.shape != b.shape or not np.allclose(a, b, tolerance, 0, equal_nan=True):
            # A step this long may cross a jump, which is no sign of large terms.
            largest = np.abs(b[np.isfinite(b)]).max(initial=0)
            assert_close(a, b, tolerance, np.fmin(scales(function, *arrays, step=1e-3)[i], largest))


def slope(function, arrays, directions, step=1e-4):
    """The derivative of `function` along `directions`, by central differences of fourth order."""

    def at(t):
        return np.asarray(function(*(a + t * step * d for a, d in zip(arrays, directions, strict=True))))

    return (8 * (at(1) - at(-1)) - (at(2) - at(-2))) / (12 * step)


def check_derivatives(function, reference, arrays, dtype, order=2, step=1e-5):
    """Values against `reference`; each derivative against differences of the float64 one before it."""
    rng = np.random.default_rng(1)
    arrays = [np.asarray(a, dtype).astype(np.float64) for a in arrays]
    wanted = np.asarray(reference(*arrays))
    weights = rng.normal(size=wanted.shape)
    directions = [rng.normal(size=a.shape) for a in arrays]

    def build(dtype):
        xs = [ow.input(f"x{i}", a.shape, dtype) for i, a in enumerate(arrays)]
        y = function(*xs)
        target, levels = ow.sum(ow.constant(weights, dtype) * y * (1 + y)), []
        for _ in range(order):
            levels.append(ow.gradients(target, xs))
            target = sum(
                ow.sum(g * ow.constant(d, dtype)) for g, d in zip(levels[-1], directions, strict=True)
            )
        return ow.compile(xs, (y, levels))

    exact = build("float64")
    y, levels = (exact if dtype == "float64" else build(dtype))(*arrays)
    assert y.dtype == dtype
    assert_computes(y, reference, arrays, TOLERANCE[dtype])

    def loss(*moved):
        y = reference(*moved)
        return np.sum(weights * y * (1 + y))

    terms = np.concatenate([(g * d).ravel() for g, d in zip(levels[0], directions, strict=True)])
    assert abs(terms.sum() - slope(loss, arrays, directions, step)) <= TOLERANCE[dtype] * np.abs(terms).sum()
    sizes = [scales(lambda *moved, k=k: exact(*moved)[1][k], *arrays) for k in range(order)]
    rounding = 8 * np.finfo(float).eps / step / TOLERANCE[dtype]  # of differences, by what they subtract
    for level in range(1, order):
        for i, gradient in enumerate(levels[level]):
            assert gradient.dtype == dtype
            wanted = slope(
                lambda *moved, i=i, level=level: exact(*moved)[1][level - 1][i], arrays, directions, step
            )
            assert_close(gradient, wanted, TOLERANCE[dtype], sizes[level][i] + rounding * sizes[level - 1][i])


def windows(x, size, strides, pads, fill=0.0, dilations=(1, 1)):
    """(batch, rows, columns, channels, window height, window width)"""
    padded = np.pad(x, [(0, 0), *pads, (0, 0)], constant_values=fill)
    spans = [(n - 1) * d + 1 for n, d in zip(size, dilations, strict=True)]
    view = np.lib.stride_tricks.sliding_window_view(padded, spans, (1, 2))
    return view[:, :: strides[0], :: strides[1], :, :: dilations[0], :: dilations[1]]


def conv2d(x, w, strides=(1, 1), pads=((0, 0), (0, 0)), dilations=(1, 1)):
    return np.einsum("nijcuv,uvco->nijo", windows(x, w.shape[:2], strides, pads, 0, dilations), w)


def log_softmax(x, axis=-1):
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def derivatives(function, x, order=1):
    """`function(x)`, its sum's gradient, that one's sum's gradient, and so on."""

    def levels(x):
        found = [function(x)]
        for _ in range(order):
            found.append(ow.gradients(found[-1], x))
        return found

    return run(levels, x)
