"""Programs from the libraries that are built on JAX, against JAX itself."""

import numpy as np
import pytest

import opweave as ow

pytestmark = pytest.mark.slow
jax = pytest.importorskip("jax")
checks = pytest.importorskip("from_jax_checks")
jnp = jax.numpy
RATES = np.array([1.1, 0.4, 0.9])
ROWS = np.linspace(-1, 2, 12).reshape(4, 3) ** 3
SOLVED = 1e-7  # an adaptive solver takes steps that depend on rounding


@pytest.fixture(autouse=True)
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def dfx():
    return pytest.importorskip("diffrax")


@pytest.fixture
def eqx():
    return pytest.importorskip("equinox")


@pytest.fixture
def optax():
    return pytest.importorskip("optax")


def predators(_t, y, rates):
    return jnp.stack([rates[0] * y[0] - rates[1] * y[0] * y[1], rates[1] * y[0] * y[1] - rates[2] * y[1]])


def solve(dfx, rates, solver=None, **options):
    options = {"stepsize_controller": dfx.PIDController(1e-6, 1e-8), "max_steps": 256, **options}
    term, solver = dfx.ODETerm(predators), solver or dfx.Tsit5()
    return dfx.diffeqsolve(term, solver, 0.0, 2.0, None, jnp.array([3.0, 1.0]), rates, **options)


def test_an_adaptive_solve_gives_the_whole_solution_with_dense_output(dfx):
    saveat = dfx.SaveAt(ts=jnp.linspace(0, 2, 5), dense=True)
    found = ow.jit(ow.from_jax(lambda rates: solve(dfx, rates, saveat=saveat)))(RATES)
    expected = solve(dfx, jnp.asarray(RATES), saveat=saveat)
    assert found.result == dfx.RESULTS.successful
    checks.assert_same((found.ys, found.stats), (expected.ys, expected.stats), SOLVED)
    checks.assert_same(ow.from_jax(lambda s: s.evaluate(0.7))(found), expected.evaluate(0.7), SOLVED)


def test_the_gradient_of_an_adaptive_solve_from_inside_and_outside(dfx):
    def loss(rates):
        return (solve(dfx, rates, saveat=dfx.SaveAt(ts=jnp.linspace(0, 2, 5))).ys ** 2).sum()

    expected = checks.check(jax.value_and_grad(loss), RATES, rtol=SOLVED)
    checks.assert_same(ow.jit(ow.value_and_grad(ow.from_jax(loss)))(RATES), expected, SOLVED)


@pytest.mark.parametrize(
    ("adjoint", "transform"), [("BacksolveAdjoint", checks.value_and_grad), ("ForwardMode", checks.tangent)]
)
def test_other_adjoints(dfx, adjoint, transform):
    def loss(rates):
        return solve(dfx, rates, dfx.Bosh3(), adjoint=getattr(dfx, adjoint)(), max_steps=2048).ys[0, 0]

    checks.check_transformed(transform, loss, RATES, rtol=SOLVED)


def test_a_stiff_solve(dfx):
    checks.check(
        lambda rates: solve(dfx, rates, dfx.Kvaerno5(), max_steps=512).ys, RATES * [1, 30, 1], rtol=1e-6
    )


def test_an_event(dfx):
    optx = pytest.importorskip("optimistix")

    def stopped(rates):
        event = dfx.Event(lambda t, y, args, **_: y[1] - 2, optx.Newton(1e-9, 1e-9))
        solution = solve(dfx, rates, event=event)
        return solution.ts, solution.ys, solution.event_mask

    assert checks.check(stopped, RATES, rtol=SOLVED)[2]


def test_a_solve_that_takes_too_many_steps_raises(dfx):
    with pytest.raises(RuntimeError, match=r"maximum number of solver steps.* at test_libraries.py"):
        ow.from_jax(lambda rates: solve(dfx, rates, max_steps=2).ys)(RATES)


def test_a_batch_of_stochastic_solves(dfx):
    def path(key):
        noise = dfx.ControlTerm(lambda t, y, _: 0.3 * y, dfx.VirtualBrownianTree(0, 1, 0.01, (), key))
        terms = dfx.MultiTerm(dfx.ODETerm(lambda t, y, _: -y), noise)
        return dfx.diffeqsolve(terms, dfx.Euler(), 0, 1, 0.05, 1.0).ys

    checks.check_transformed(lambda library, f: library.vmap(f), path, jax.random.split(jax.random.key(0), 3))


def regression(x, y):
    numpyro = pytest.importorskip("numpyro")
    dist = numpyro.distributions
    scale = numpyro.sample("scale", dist.Gamma(2.0, 1.0))
    with numpyro.plate("features", 3):
        weights = numpyro.sample("weights", dist.StudentT(4.0, 0.0, scale))
    numpyro.sample("y", dist.Bernoulli(logits=x @ weights), obs=y)


DATA = ROWS, np.array([0, 1, 0, 1])


def test_a_log_density():
    potential = pytest.importorskip("numpyro.infer.util").potential_energy
    point = {"scale": np.array(0.3), "weights": RATES}
    checks.check_transformed(checks.value_and_grad, lambda p: potential(regression, DATA, {}, p), point)


def test_steps_of_nuts():
    kernel = pytest.importorskip("numpyro.infer").NUTS(regression)
    a = b = kernel.init(jax.random.key(0), 10, None, DATA, {})
    step = lambda state: kernel.sample(state, DATA, {})  # noqa: E731
    ours, theirs = ow.jit(ow.from_jax(step)), jax.jit(step)
    for _ in range(4):
        a, b = ours(a), theirs(b)
    checks.assert_same(a, b, 1e-8)


def test_a_step_of_svi():
    numpyro = pytest.importorskip("numpyro")
    guide = numpyro.infer.autoguide.AutoNormal(regression)
    svi = numpyro.infer.SVI(regression, guide, numpyro.optim.Adam(0.1), numpyro.infer.Trace_ELBO())
    checks.check(svi.update, svi.init(jax.random.PRNGKey(0), *DATA), *DATA)


def test_an_equinox_net_trains(eqx, optax):
    keys = jax.random.split(jax.random.key(0), 3)
    layers = [eqx.nn.MLP(3, 4, 8, 1, jax.nn.gelu, key=keys[0]), eqx.nn.Dropout(0.3), eqx.nn.LayerNorm(4)]
    model, optimiser = eqx.nn.Sequential(layers), optax.adamw(0.01)

    def loss(model, key):
        return (jax.vmap(lambda x: model(x, key=key))(ROWS)[:, 0] ** 2).mean()

    def step(model, state, key):
        updates, state = optimiser.update(
            eqx.filter_grad(loss)(model, key), state, eqx.filter(model, eqx.is_array)
        )
        return eqx.apply_updates(model, updates), state

    a = b = model, optimiser.init(eqx.filter(model, eqx.is_array))
    ours, theirs = ow.jit(ow.from_jax(step)), eqx.filter_jit(step)
    for key in keys:
        a, b = ours(*a, key), theirs(*b, key)
    checks.assert_same(a, b, 1e-8)
    found = ow.jit(ow.grad(ow.from_jax(lambda mlp: mlp(ROWS[0]).sum())))(layers[0])
    expected = eqx.filter_grad(lambda mlp: mlp(ROWS[0]).sum())(layers[0])
    checks.assert_same(found.layers, expected.layers)


def test_a_flax_linen_net_trains(optax):
    nn, train_state = pytest.importorskip("flax.linen"), pytest.importorskip("flax.training.train_state")
    net = nn.Sequential(
        [nn.Conv(4, (2,)), nn.LayerNorm(), nn.RNN(nn.GRUCell(3, param_dtype=float)), nn.Dense(1)]
    )
    x = ROWS[None]
    params = jax.tree.map(lambda p: p.astype(float), jax.jit(net.init)(jax.random.key(0), x))
    schedule = optax.warmup_cosine_decay_schedule(0.01, 0.1, 2, 10)
    optimiser = optax.chain(optax.clip_by_global_norm(1.0), optax.sgd(schedule, 0.9))

    def step(state):
        return state.apply_gradients(
            grads=jax.grad(lambda p: (state.apply_fn(p, x) ** 2).sum())(state.params)
        )

    checks.check(step, train_state.TrainState.create(apply_fn=net.apply, params=params, tx=optimiser))


@pytest.mark.filterwarnings("ignore:scatter inputs have incompatible types")
def test_a_flax_nnx_net_hands_back_its_state():
    nnx = pytest.importorskip("flax.nnx")
    rngs, wide = nnx.Rngs(0), {"param_dtype": float}
    layers = (
        nnx.Linear(3, 4, rngs=rngs, **wide),
        nnx.BatchNorm(4, rngs=rngs, **wide),
        nnx.Dropout(0.5, rngs=rngs),
    )
    graph, state = nnx.split(nnx.Sequential(*layers))

    def forward(state, x):
        net = nnx.merge(graph, state, copy=True)
        return net(x), nnx.state(net)

    expected = checks.check(forward, state, ROWS, rtol=1e-6)  # the running statistics are float32
    imported = ow.from_jax(forward)
    checks.assert_same(ow.jit(lambda s, x: imported(s, x))(state, ROWS), expected)


@pytest.mark.parametrize("solver", ["LU", "QR", "GMRES"])
def test_lineax(solver):
    lx = pytest.importorskip("lineax")
    method = getattr(lx, solver)(*[1e-12, 1e-12] * (solver == "GMRES"))

    def loss(b):
        return lx.linear_solve(lx.MatrixLinearOperator(ROWS[:3] + jnp.diag(4 * b)), b, method).value @ b

    checks.check_transformed(checks.value_and_grad, loss, RATES, rtol=1e-9)


@pytest.mark.parametrize("problem", ["root_find", "minimise"])
def test_optimistix(problem):
    optx = pytest.importorskip("optimistix")
    residuals = lambda y, rates: y**3 + y[::-1] / 4 + y - rates  # noqa: E731
    function, solver = {
        "root_find": (residuals, optx.Newton),
        "minimise": (lambda y, rates: (residuals(y, rates) ** 2).sum(), optx.BFGS),
    }[problem]

    def loss(rates):
        return getattr(optx, problem)(function, solver(1e-10, 1e-10), jnp.ones(3), rates).value.sum()

    checks.check_transformed(checks.value_and_grad, loss, RATES, rtol=SOLVED)


def test_jax_scipy_and_odeint():
    optimize, ode = pytest.importorskip("jax.scipy.optimize"), pytest.importorskip("jax.experimental.ode")

    def conjugate_gradients(b):
        return jax.scipy.sparse.linalg.cg(lambda v: ROWS.T @ (ROWS @ v) + 9 * b * v, b, tol=1e-13)[0].sum()

    def integrated(rates):
        return ode.odeint(lambda y, t: predators(t, y, rates), jnp.ones(2), jnp.arange(3.0)).sum()

    checks.check_transformed(checks.value_and_grad, conjugate_gradients, RATES, rtol=1e-9)
    checks.check_transformed(checks.value_and_grad, integrated, RATES, rtol=SOLVED)
    lowest = lambda r: optimize.minimize(lambda y: jnp.cosh(y - r).sum(), jnp.zeros(3), method="BFGS").x  # noqa: E731
    checks.check(lowest, RATES, rtol=SOLVED)
