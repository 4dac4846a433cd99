"""JAX's random numbers, bit for bit."""

import numpy as np
import pytest

import opweave as ow

pytestmark = pytest.mark.slow
jax = pytest.importorskip("jax")
comparing = pytest.importorskip("jax_plugin.primitive_cases")
lax, jnp, random = jax.lax, jax.numpy, jax.random
assert_agree, case = comparing.assert_agree, comparing.case


def draws(seed, generator):
    key = random.key(seed, impl=generator)
    keys = random.split(random.fold_in(key, seed + 1), (2, 3))
    folded = jax.vmap(jax.vmap(random.fold_in))(keys, jnp.arange(6).reshape(2, 3))
    return [
        random.key_data(folded),
        *(
            random.bits(key, shape, f"uint{width}")
            for width, shape in [(8, (7,)), (16, (3,)), (32, ()), (64, (3, 3))]
        ),
        jax.vmap(lambda key: random.uniform(key, (3,), "float32"))(keys[0]),
    ]


@pytest.mark.parametrize("generator", ["threefry2x32", "rbg", "unsafe_rbg"])
def test_generators(generator):
    assert_agree([case(generator, lambda seed: draws(seed, generator), -(2**40) - 5, exact=True)])


def test_the_threefry_that_is_not_partitionable():
    def older(seed):
        with jax.threefry_partitionable(False):
            return draws(seed, "threefry2x32")

    assert_agree([case("older", older, np.int32(-7), exact=True)])


def test_arrays_of_keys():
    def moved(seed, i):
        keys = random.split(random.key(seed), (3, 4))
        found = [
            keys.T[1:, ::-1].reshape(-1),
            keys[i],
            keys[i[0]],
            keys.at[i[1]].set(keys[0]),
            keys.at[i, i].get(mode="fill"),
            jnp.concatenate([keys, keys], 1),
            jnp.stack([keys[0], random.clone(keys[1])], -1),
            jnp.where(jnp.arange(4) > i[1], keys, keys[0, 0]),
            jnp.tile(keys, (2, 1)),
            *keys,
        ]
        return [*map(random.key_data, found), keys == keys[0], keys != keys[::-1]]

    assert_agree([case("moved", moved, 3, [2, 1, 7])])


def test_distributions():
    def sampled(key):
        return [
            random.normal(key, (50,), "float32"),
            random.normal(key, (50,)),
            random.randint(key, (9,), -5, 1000),
            random.permutation(key, 9),
            random.categorical(key, jnp.arange(4.0), shape=(9,)),
            random.poisson(key, jnp.array([0.5, 30])),
        ]

    assert_agree([case("sampled", sampled, np.array([1, 2], np.uint32))])


def test_gamma_samples_and_their_gradients():
    key, a = np.array([1, 2], np.uint32), np.array([0.3, 1, 2.5, 40])
    assert_agree([case("gamma", random.gamma, key, a), case("log", random.loggamma, key, a)], gradients=True)


def test_a_generator_whose_bits_are_not_known_is_refused():
    def bits(state):
        return lax.rng_bit_generator(state, (3,), algorithm=lax.RandomAlgorithm.RNG_THREE_FRY)

    with pytest.raises(ow.jax.UnsupportedError, match=r"RNG_THREE_FRY.*test_primitive_random.py"):
        ow.from_jax(bits)(np.zeros(4, np.uint32))
