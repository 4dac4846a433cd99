from collections.abc import Callable, Iterator
from typing import NamedTuple

import httpx
import numpy as np
import pytest

import opweave as ow
from opweave_inspector import Inspector


class Model(NamedTuple):
    step: ow.Function
    batch: np.ndarray

    def train(self, calls: int = 6) -> None:
        for _ in range(calls):
            self.step(self.batch)


@pytest.fixture
def model() -> Model:
    """Two layers in scopes, trained by plain gradient descent."""
    rng = np.random.default_rng(0)
    x = ow.input("x", ("batch", 4))
    first = ow.Variable(rng.normal(size=(4, 6)), "first", "float32")
    second = ow.Variable(rng.normal(size=(6, 3)), "second", "float32")
    with ow.scope("hidden"):
        hidden = ow.nn.relu(x @ first)
    with ow.scope("head"):
        scores = ow.nn.log_softmax(hidden @ second)
    loss = ow.mean(scores * scores)
    gradients = ow.gradients(loss, [first, second])
    updates = {w: w - 0.001 * dw for w, dw in zip([first, second], gradients, strict=True)}
    step = ow.compile([x], loss, updates=updates, name="train")
    return Model(step, rng.normal(size=(5, 4)).astype("float32"))


@pytest.fixture
def loop() -> ow.Function:
    """Thirty steps of three ops, without scopes, and their gradient."""
    x = y = ow.input("x", (3,))
    for _ in range(30):
        y = ow.tanh(ow.sin(y) * x)
    return ow.compile([x], [y, ow.gradients(y, x)], name="loop")


@pytest.fixture
def odd_name() -> str:
    return '</script><img src=x onerror="alert(1)">&amp; "}\\N\\\n\'名前'


@pytest.fixture
def oddly_named(odd_name: str) -> ow.Function:
    """Its input, size, scope, variable, result and itself all have that name. It has been timed."""
    x = ow.input(odd_name, (odd_name,))
    with ow.scope(odd_name):
        y = ow.tanh(x * ow.Variable(2.0, odd_name)).named(odd_name)
    function = ow.compile([x], y, name=odd_name)
    function.start_timing()
    function(np.ones(3, "f"))
    return function


@pytest.fixture
def inspector(model: Model) -> Iterator[Inspector]:
    with ow.inspect(model.step) as served:
        yield served


@pytest.fixture
def connect() -> Iterator[Callable[[str], httpx.Client]]:
    """Makes a client for an inspector's address, which sends the token with each request."""
    clients = []

    def client_for(address: str) -> httpx.Client:
        url = httpx.URL(address)

        def add_token(request: httpx.Request) -> None:
            request.url = request.url.copy_merge_params(url.params)

        options = {"event_hooks": {"request": [add_token]}, "timeout": 60, "trust_env": False}
        clients.append(httpx.Client(base_url=url.copy_with(query=None), **options))
        return clients[-1]

    yield client_for
    for client in clients:
        client.close()


@pytest.fixture
def client(inspector: Inspector, connect: Callable[[str], httpx.Client]) -> httpx.Client:
    return connect(inspector.url)
