"""Keys: how they derive from each other, and that a keyed draw depends on nothing else."""

import numpy as np
import pytest
from scipy import stats

import opweave as ow

KEY = np.array([0x0123456789ABCDEF, 0xFEDCBA9876543210], np.uint64)
UNLIKELY = 1e-3  # every test is seeded, so a p-value below this fails always or never
SAMPLERS = {
    "bernoulli": (0.5,), "beta": (0.5, 2), "binomial": (100, 0.3), "categorical": ([0.0, 1, 0.5],),
    "chisquare": (3,), "choice": (50,), "dirichlet": ([0.5, 2],), "exponential": (), "gamma": (0.7, 2),
    "gumbel": (), "integers": (9,), "laplace": (), "logistic": (), "lognormal": (),
    "multivariate_normal": ([0.0, 1], [[2.0, 1], [1, 1]]), "normal": (), "permutation": (40,),
    "poisson": (12,), "random": (), "standard_cauchy": (), "standard_exponential": (),
    "standard_gamma": (3,), "standard_normal": (), "standard_t": (4,), "truncated_normal": (-1, 2),
    "uniform": (), "geometric": (0.2,), "multinomial": (30, [0.2, 0.5, 0.3]), "weibull": (1.5,),
}  # fmt: skip


def draw(name, key=None, size=40):
    options = {} if name == "permutation" else {"size": size}
    return getattr(ow.random, name)(*SAMPLERS[name], key=key, **options)


def assert_independent(x, y):
    counts, _, _ = np.histogram2d(x, y, 16, [(0, 1)] * 2)
    assert stats.chisquare(counts.ravel()).pvalue > UNLIKELY


def test_the_table_has_every_sampler():
    assert {*SAMPLERS, "key", "split", "fold_in"} == set(ow.random.__all__)


def test_keys_and_streams_keep_their_values():
    assert ow.random.key(0).tolist() == [0xE9E0033E3BADAF36, 0xDFC7A99951F24649]
    assert ow.random.split(KEY)[1].tolist() == [0xE3404BD999139201, 0x8272ACFB8D67FA4C]
    assert ow.random.fold_in(KEY, 1).tolist() == [0xB8417970AE6F34DE, 0x93F2AF722A0B361A]
    ow.seed(0)
    drawn = [
        ow.random.uniform(),
        ow.random.normal(),
        ow.random.integers(1000),
        ow.random.categorical([0.0] * 99),
    ]
    np.testing.assert_allclose(
        ow.evaluate(drawn), [0.736996054649353, 1.1337130069732666, 285, 38], rtol=1e-6
    )


def test_arrays_give_arrays_and_tensors_give_tensors_with_the_same_keys():
    def derive(key, number):
        return ow.random.key(number), ow.random.split(key, (2, 3)), ow.random.fold_in(key, number)

    plain, variable = derive(KEY, -5), ow.Variable(KEY)
    assert [(type(keys), keys.shape) for keys in plain] == [(np.ndarray, s) for s in [(2,), (2, 3, 2), (2,)]]
    for found in (ow.evaluate(derive(variable, ow.constant(-5, "int8"))), ow.jit(derive)(KEY, -5)):
        for ours, wanted in zip(found, plain, strict=True):
            np.testing.assert_array_equal(ours, wanted, strict=True)
    np.testing.assert_array_equal(ow.random.fold_in(KEY, [2**40, -5])[1], plain[2])
    assert ow.jit(ow.random.key)(2**40 + 1).tolist() == ow.random.key(2**40 + 1).tolist()
    assert ow.random.split(KEY, 0).shape == (0, 2)


def test_derived_keys_are_independent():
    def number(keys):
        return ow.vmap(lambda key: ow.random.uniform(key=key))(keys)

    def relatives(seeds):
        parents = ow.random.key(seeds)
        children, folded = ow.vmap(lambda key: (ow.random.split(key), ow.random.fold_in(key, 0)))(parents)
        many = ow.random.split(KEY, len(seeds)), ow.random.fold_in(KEY, seeds)
        return [number(keys) for keys in (parents, children[:, 0], children[:, 1], folded, *many)]

    parent, left, right, folded, siblings, steps = ow.jit(relatives)(np.arange(100_000))
    for pair in [(parent, left), (left, right), (left, folded), (siblings, steps)]:
        assert_independent(*pair)
    for run in (parent, siblings, steps):
        assert_independent(run[::2], run[1::2])


def test_a_key_is_a_carry_a_slice_and_an_example():
    def step(key, _):
        key, used = ow.random.split(key)
        return key, (used, ow.random.normal(size=3, key=used))

    def noise(key):
        return ow.random.normal(size=3, key=key)

    last, (keys, chain) = ow.jit(lambda key: ow.scan(step, key, None, length=5))(KEY)
    key, one_at_a_time = KEY, ow.jit(noise)
    for found in chain:
        key, used = ow.random.split(key)
        np.testing.assert_array_equal(found, one_at_a_time(used))
    np.testing.assert_array_equal(last, key)
    np.testing.assert_array_equal(ow.jit(ow.vmap(noise))(keys), chain)
    np.testing.assert_array_equal(ow.scan(lambda _, key: (None, noise(key)), None, keys)[1], chain)


def test_one_key_gives_every_step_the_same_draw_whatever_the_seed():
    repeated = ow.jit(lambda key: ow.scan(lambda *_: (None, draw("uniform", key)), None, None, length=2)[1])
    first = repeated(KEY)
    ow.seed(5)
    np.testing.assert_array_equal(repeated(KEY), first[::-1])


@pytest.mark.slow
def test_a_key_in_a_variable_is_saved(tmp_path):
    key = ow.Variable(KEY, "key")
    kept, used = ow.random.split(key)
    step = ow.compile(
        [], [draw(name, used) for name in ("normal", "poisson", "permutation")], updates={key: kept}
    )
    first = step()
    ow.save(step, tmp_path / "step.safetensors")
    for loaded, second, earlier in zip(ow.load(tmp_path / "step.safetensors")(), step(), first, strict=True):
        np.testing.assert_array_equal(loaded, second)
        assert (second != earlier).any()


def test_dropout_takes_a_key():
    layer = ow.train.Dropout(0.25)
    dropped = ow.evaluate(
        [ow.nn.dropout(np.ones(40), 0.25, key=KEY), layer(np.ones(40), training=True, key=KEY)]
    )
    np.testing.assert_allclose(dropped, [(ow.evaluate(draw("uniform", KEY)) >= 0.25) / 0.75] * 2)


@pytest.mark.slow
@pytest.mark.parametrize("name", SAMPLERS)
def test_every_sampler_is_pure_with_a_key_and_fresh_without(name, tmp_path):
    keys, key, x = ow.random.split(KEY, 3), ow.input("key", (2,), "uint64"), ow.input("x", ("n",))
    function = ow.compile([key, x], [draw(name, key, x.shape), draw(name)])
    ow.save(function, tmp_path / "draw.safetensors")
    keyed, fresh = zip(*(function(key, np.ones(40)) for key in keys), strict=True)
    assert (keyed[0] != keyed[1]).any()
    assert (fresh[0] != fresh[1]).any()
    assert len(function(KEY, np.ones(0))[0]) == (40 if name == "permutation" else 0)
    np.testing.assert_array_equal(ow.load(tmp_path / "draw.safetensors")(keys[0], np.ones(40))[0], keyed[0])
    np.testing.assert_allclose(ow.vmap(lambda key: draw(name, key))(keys), keyed, rtol=1e-6, atol=1e-6)
    looped = ow.scan(lambda _, key: (None, (draw(name, key), draw(name))), None, keys)[1]
    np.testing.assert_allclose(looped[0], keyed, rtol=1e-6, atol=1e-6)
    assert (looped[1][0] != looped[1][1]).any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: ow.random.normal(key=0),
            r"random.normal: a key is two uint64, as from ow.random.key\(seed\)",
        ),
        (lambda: ow.random.normal(key=np.zeros(2)), "not float64"),
        (lambda: ow.random.gamma(1, key=np.stack([KEY] * 2)), "for several use ow.vmap"),
        (lambda: ow.random.key(0.5), "seed must be an integer"),
        (lambda: ow.random.key(2**64), "must fit 64 bits"),
        (lambda: ow.random.fold_in(KEY, ow.ones(())), "data must be an integer"),
        (lambda: ow.random.split(KEY, -1), "must not be negative"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((ValueError, TypeError, OverflowError), match=message):
        call()
