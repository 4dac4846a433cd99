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
    return Model(ow.compile([x], loss, updates=updates), rng.normal(size=(5, 4)).astype("float32"))


@pytest.fixture
def odd_name() -> str:
    return '<img src=x onerror="alert(1)">&amp; "}\\N\\\n\'名前'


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

        hooks = {"request": [add_token]}
        clients.append(
            httpx.Client(base_url=url.copy_with(query=None), event_hooks=hooks, timeout=60, trust_env=False)
        )
        return clients[-1]

    yield client_for
    for client in clients:
        client.close()
