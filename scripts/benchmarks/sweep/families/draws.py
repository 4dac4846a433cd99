"""Samplers, on a few numbers and on many."""

from typing import Any

from benchmarks.sweep.case import Case, Spelled, random
from benchmarks.sweep.inputs import normal, positive


def _torch_t(torch: Any, df: Any) -> Any:
    return torch.distributions.StudentT(df + 6, validate_args=False).rsample()


def _torch_truncated(torch: Any, x: Any) -> Any:
    return torch.nn.init.trunc_normal_(torch.empty_like(x))


_OF_POSITIVE = {
    "gamma": Spelled(
        lambda ow, a: ow.random.standard_gamma(a),
        jax=lambda jax, key, a: jax.random.gamma(key, a),
        torch=lambda torch, a: torch._standard_gamma(a),
        tf=lambda tf, a: tf.random.gamma([], a),
    ),
    "beta": Spelled(
        lambda ow, a: ow.random.beta(a, a + 1),
        jax=lambda jax, key, a: jax.random.beta(key, a, a + 1),
        torch=lambda torch, a: torch.distributions.Beta(a, a + 1, validate_args=False).rsample(),
    ),
    "dirichlet": Spelled(
        lambda ow, a: ow.random.dirichlet(a),
        jax=lambda jax, key, a: jax.random.dirichlet(key, a),
        torch=lambda torch, a: torch._sample_dirichlet(a),
    ),
    "t": Spelled(
        lambda ow, df: ow.random.standard_t(df + 6),
        jax=lambda jax, key, df: jax.random.t(key, df + 6, df.shape),
        torch=_torch_t,
    ),
    "exponential": Spelled(
        lambda ow, x: ow.random.exponential(x),
        jax=lambda jax, key, x: x * jax.random.exponential(key, x.shape),
        torch=lambda torch, x: torch.empty_like(x).exponential_() * x,
    ),
    "truncated normal": Spelled(
        lambda ow, x: ow.random.truncated_normal(-2, 2, x.shape),
        jax=lambda jax, key, x: jax.random.truncated_normal(key, -2, 2, x.shape),
        torch=_torch_truncated,
        tf=lambda tf, x: tf.random.truncated_normal(x.shape),
    ),
    "bernoulli": Spelled(
        lambda ow, x: ow.random.bernoulli(x / 8),
        jax=lambda jax, key, x: jax.random.bernoulli(key, x / 8),
        torch=lambda torch, x: torch.rand_like(x) < x / 8,
    ),
    "poisson": Spelled(
        lambda ow, x: ow.random.poisson(20 * x),
        jax=lambda jax, key, x: jax.random.poisson(key, 20 * x),
        torch=lambda torch, x: torch.poisson(20 * x),
        tf=lambda tf, x: tf.random.poisson([], 20 * x),
    ),
    "geometric": Spelled(
        lambda ow, x: ow.random.geometric(x / 8),
        jax=lambda jax, key, x: jax.random.geometric(key, x / 8),
    ),
    "weibull": Spelled(
        lambda ow, a: ow.random.weibull(a),
        jax=lambda jax, key, a: jax.random.weibull_min(key, 1.0, a, a.shape),
    ),
    "multinomial": Spelled(
        lambda ow, x: ow.random.multinomial(100, x / x.sum(-1, keepdims=True)),
        jax=lambda jax, key, x: jax.random.multinomial(key, 100, x / x.sum(-1, keepdims=True)),
    ),
    "binomial": Spelled(
        lambda ow, x: ow.random.binomial(100, x / 8),
        jax=lambda jax, key, x: jax.random.binomial(key, 100, x / 8),
        torch=lambda torch, x: torch.binomial(torch.full_like(x, 100), x / 8),
    ),
}
_PERMUTATION = Spelled(
    lambda ow, x: ow.random.permutation(x),
    jax=lambda jax, key, x: jax.random.permutation(key, x),
    torch=lambda torch, x: x[torch.randperm(len(x))],
    tf=lambda tf, x: tf.random.shuffle(x),
)
_CHOICE = Spelled(
    lambda ow, x: ow.random.choice(x, 100_000, p=x / x.sum()),
    jax=lambda jax, key, x: jax.random.choice(key, x, (100_000,), p=x / x.sum()),
    torch=lambda torch, x: x[torch.multinomial(x, 100_000, True)],
)

CASES: list[Case] = [
    *(
        random(f"random {name}", f, positive(*shape))
        for name, f in _OF_POSITIVE.items()
        for shape in [(200, 500), (20, 50)]
    ),
    *(random("random permutation", _PERMUTATION, normal(n)) for n in (1000, 1_000_000)),
    Case("random gamma", _OF_POSITIVE["gamma"], [positive(200, 501)], differentiated=True, random=True),
    random("random choice", _CHOICE, positive(1000)),
]
