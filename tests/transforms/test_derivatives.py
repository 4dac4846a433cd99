import numpy as np
import pytest

import opweave as ow


def loss(parameters, x, power=2):
    return ow.sum(ow.tanh(x @ parameters["w"] + parameters["b"]) ** power)


@pytest.fixture
def arguments(rng):
    return {"w": rng.normal(size=(3, 2)), "b": rng.normal(size=2)}, rng.normal(size=(5, 3))


@pytest.fixture(params=[lambda f: f, ow.jit], ids=["eager", "jit"])
def mode(request):
    return request.param


def test_value_and_grad_of_nested_arguments(arguments, mode):
    parameters, x = arguments
    y = np.tanh(x @ parameters["w"] + parameters["b"])
    dz = 2 * y * (1 - y * y)
    value, (d_parameters, dx) = mode(ow.value_and_grad(loss, argnums=(0, 1)))(parameters, x)
    np.testing.assert_allclose(value, (y**2).sum())
    np.testing.assert_allclose(d_parameters["w"], x.T @ dz)
    np.testing.assert_allclose(d_parameters["b"], dz.sum(0))
    np.testing.assert_allclose(dx, dz @ parameters["w"].T)


def test_grad_nests_and_keeps_its_variables_apart(mode):
    assert mode(ow.grad(ow.grad(ow.grad(lambda x: x**4))))(2.0) == 48
    assert mode(ow.grad(lambda x: x * ow.grad(lambda y: x + y)(x)))(1.0) == 1
    assert mode(ow.grad(lambda x: ow.grad(lambda y: x * y * y)(3.0)))(1.0) == 6


def test_aux_values(mode):
    gradient, aux = mode(ow.grad(lambda x: (x * x, {"twice": 2 * x}), has_aux=True))(3.0)
    assert (gradient, aux) == (6, {"twice": 6})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ow.grad(ow.exp)(np.ones(2)), "one real number"),
        (lambda: ow.grad(lambda x: x * 1.0)(2), "dtype int64"),
        (lambda: ow.grad(ow.exp, argnums=1)(2.0), "argnums=1"),
        (lambda: ow.grad(ow.exp, has_aux=True)(2.0), "a pair"),
        (lambda: ow.jvp(ow.exp, (1.0,), (1.0, 2.0)), "nested like"),
        (lambda: ow.jacobian(lambda x: x * 1j)(1.0), "needs complex arguments"),
        (lambda: ow.jit(ow.exp)({1.0}), "no array"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(TypeError, match=message):
        call()


def test_jvp(mode, rng):
    a, b, da, db = rng.normal(size=(4, 3, 3))
    value, tangent = mode(lambda p, t: ow.jvp(lambda a, b: ow.exp(a @ b), p, t))((a, b), (da, db))
    np.testing.assert_allclose(value, np.exp(a @ b))
    np.testing.assert_allclose(tangent, np.exp(a @ b) * (da @ b + a @ db))


def test_tangents_in_a_dict_go_by_key():
    assert ow.jvp(lambda p: p["a"] * p["b"], ({"a": 3.0, "b": 2.0},), ({"b": 1.0, "a": 0.0},)) == (6, 3)


def test_jacobian_and_hessian(mode, rng):
    m, x = rng.normal(size=(2, 3)), rng.normal(size=3)
    by_m, by_x = mode(ow.jacobian(lambda m, x: ow.exp(m @ x), argnums=(0, 1)))(m, x)
    np.testing.assert_allclose(by_x, np.exp(m @ x)[:, None] * m)
    np.testing.assert_allclose(by_m, np.diag(np.exp(m @ x))[:, :, None] * x)
    np.testing.assert_allclose(mode(ow.hessian(lambda x: ow.sum(ow.exp(m @ x))))(x), m.T * np.exp(m @ x) @ m)


def test_given_tensors_they_give_tensors():
    x = ow.input("x", ("batch",))
    slope = ow.grad(lambda v: ow.sum(v**3))(x)
    assert ow.evaluate(slope, {x: [1, 2]}).tolist() == [3, 12]
