"""Updates by index, and the array API standard's `vecdot`, `unique` and `nonzero`."""

from benchmarks.sweep.case import Case, Spelled, both, forward
from benchmarks.sweep.inputs import distinct, indices, normal, positive


def _update(method: str, in_torch: str) -> Spelled:
    def by_torch(torch, x, i, values):  # type: ignore[no-untyped-def]
        places = i.reshape(-1, *[1] * (x.ndim - 1)).expand(values.shape)
        return torch.scatter_reduce(x, 0, places, values, in_torch)

    peers = {"torch": by_torch, "jax": lambda _, x, i, values: getattr(x.at[i], method)(values)}
    if method == "max":
        peers["tf"] = lambda tf, x, i, values: tf.tensor_scatter_nd_max(x, i[:, None], values)
    else:  # JAX has no gradient for a product with repeated indices
        peers.pop("jax")
    return Spelled(lambda _, x, i, values: getattr(x.at[i], method)(values), **peers)


def _updates(label: str, rows: int, count: int, *row: int) -> list[Case]:
    places = indices(count, below=rows)
    return [
        both(f"at max {label}", _update("max", "amax"), normal(rows, *row), places, normal(count, *row)),
        both(
            f"at multiply {label}",
            _update("multiply", "prod"),
            positive(rows, *row),
            places,
            positive(count, *row),
        ),
    ]


_VECDOT = Spelled(
    lambda ow, a, b: ow.vecdot(a, b),
    jax=lambda jax, a, b: jax.numpy.vecdot(a, b),
    torch=lambda torch, a, b: torch.linalg.vecdot(a, b),
    tf=lambda tf, a, b: tf.reduce_sum(a * b, -1),
)
_UNIQUE = Spelled(
    lambda ow, x: ow.unique(x, size=1000),
    jax=lambda jax, x: jax.numpy.unique(x, size=1000),
    torch=lambda torch, x: torch.unique(x)[:1000],
)
_NONZERO = Spelled(
    lambda ow, x: ow.flatnonzero(x > 0, size=x.size // 4),
    jax=lambda jax, x: jax.numpy.flatnonzero(x > 0, size=x.size // 4),
    torch=lambda torch, x: torch.nonzero_static(x > 0, size=len(x) // 4)[:, 0],
)

CASES = [
    *_updates("small", 64, 100),
    *_updates("elements", 1 << 18, 1 << 19),
    *_updates("rows", 8192, 16384, 64),
    both("vecdot small", _VECDOT, normal(64, 3), normal(64, 3)),
    both("vecdot", _VECDOT, normal(4096, 256), normal(4096, 256)),
    forward("unique small", _UNIQUE, distinct(1000)),
    forward("unique", _UNIQUE, indices(1 << 18, below=1000)),
    forward("nonzero small", _NONZERO, normal(256)),
    forward("nonzero", _NONZERO, normal(1 << 20)),
]
