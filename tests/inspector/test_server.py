import gc
import json
import weakref

import httpx
import pytest
from pydantic import TypeAdapter

import opweave as ow
from opweave_inspector.catalog import BUSIEST_KEPT, NEWEST_KEPT
from opweave_inspector.layout.worker import LayoutError, LayoutWorker
from opweave_inspector.schema import Update, View
from opweave_inspector.view.wording import shape_text

DATA_PATHS = [
    "/api/functions",
    "/api/functions/1/view",
    "/api/functions/1/live",
    "/api/stream",
    "/api/openapi.json",
]


@pytest.fixture
def client(inspector, connect):
    return connect(inspector.url)


def small_function():
    x = ow.input("x", (2,))
    return ow.compile([x], x + 1)


def test_the_page_is_served_on_loopback_under_a_strict_policy(inspector, client):
    assert inspector.url.startswith("http://127.0.0.1:")
    page = client.get("/")
    assert "web/main.js" in page.text
    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert "unsafe" not in page.headers["content-security-policy"]
    assert client.get("/web/main.js").headers["content-type"].startswith("text/javascript")
    assert client.get("/web/%2e%2e/pyproject.toml").status_code == 404


def test_all_data_needs_the_token(inspector):
    url = httpx.URL(inspector.url)
    wrong = [{}, {"token": ""}, {"token": url.params["token"][:-1]}, {"token": "名"}]
    with httpx.Client(base_url=url.copy_with(query=None), trust_env=False) as client:
        assert {client.get(path, params=params).status_code for path in DATA_PATHS for params in wrong} == {
            403
        }


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:9999", "origin": "http://localhost:9999"}, 200),  # a forwarded port
        ({"host": "[::1]:9999"}, 200),
        ({"host": "example.test"}, 403),
        ({"host": "127.0.0.1.example.test"}, 403),
        ({"origin": "http://example.test"}, 403),
    ],
)
def test_host_and_origin_must_be_the_inspectors_own(client, headers, status):
    assert client.get("/", headers=headers).status_code == status
    assert client.get("/api/functions", headers=headers).status_code == status


def test_a_view_follows_its_schema_and_the_folding_asked_for(client):
    view = TypeAdapter(View).validate_json(client.get("/api/functions/1/view").text)
    scope = view.panes[0].frames[0].id
    folded = client.get("/api/functions/1/view", params={"closed": scope, "opened": "unknown"}).json()
    assert scope in [box["id"] for box in folded["panes"][0]["boxes"]]
    assert "/api/functions/{function_id}/view" in client.get("/api/openapi.json").json()["paths"]
    assert client.get("/api/functions/99/view").status_code == 404


def test_a_failed_layout_gives_a_smaller_view(client, monkeypatch):
    lay_out = LayoutWorker.lay_out

    def only_without_frames(worker, pane):
        if pane.frames:
            raise LayoutError("too slow")
        return lay_out(worker, pane)

    monkeypatch.setattr(LayoutWorker, "lay_out", only_without_frames)
    view = client.get("/api/functions/1/view").json()
    assert view["reduced"]
    scope = next(box["id"] for box in view["panes"][0]["boxes"] if box["role"] == "group")
    assert client.get("/api/functions/1/view", params={"opened": scope}).status_code == 503


def test_the_stream_follows_training(client, model):
    view = client.get("/api/functions/1/view").json()
    boxes = {box["id"] for pane in view["panes"] for box in pane["boxes"]}
    with client.stream("GET", "/api/stream", params={"function": 1}) as response:
        lines = (line.removeprefix("data: ") for line in response.iter_lines() if line)
        updates = (TypeAdapter(Update).validate_json(line).live for line in lines)
        assert next(updates).calls == 0
        for _ in range(3):
            model.step(model.batch)
        live = next(live for live in updates if live.calls == 3)
    assert live.shapes[view["panes"][0]["edges"][0]["value"]["id"]] == shape_text((5, 4))
    assert {"forward", "gradient1"} <= {kernel.pane for kernel in live.kernels}
    assert {box for kernel in live.kernels for box in kernel.boxes} <= boxes
    assert client.get("/api/functions/1/live").json()["calls"] == 3


def test_close_ends_open_streams_and_frees_the_port(inspector, client, model):
    with client.stream("GET", "/api/stream") as response:
        lines = response.iter_lines()
        assert json.loads(next(lines).removeprefix("data: "))["live"] is None
        inspector.close()
        assert not any(lines)
    with ow.inspect(model.step, port=httpx.URL(inspector.url).port) as again:
        assert again.url != inspector.url
    with pytest.raises(RuntimeError, match="closed"):
        inspector.add(model.step)


def test_bad_arguments_are_named(inspector, model):
    port = httpx.URL(inspector.url).port
    with pytest.raises(OSError, match=f"port {port}: it is in use"):
        ow.inspect(model.step, port=port)
    with pytest.raises(ValueError, match="0 to 65535"):
        ow.inspect(model.step, port=70000)
    with pytest.raises(TypeError, match=r"made by ow\.compile, not a Tensor"):
        ow.inspect(model.step.outputs[0])


def test_adding_a_function_twice_lists_it_once(inspector, client):
    other = small_function()
    inspector.add(other)
    inspector.add(other)
    assert [(one["id"], one["updates"]) for one in client.get("/api/functions").json()] == [(1, 2), (2, 0)]


def test_only_a_few_dropped_functions_are_kept_and_the_busiest_among_them(connect):
    with ow.inspect() as inspector:
        held, busy = small_function(), small_function()
        busy([1.0, 2.0])
        dropped = [weakref.ref(busy), *(weakref.ref(small_function()) for _ in range(30))]
        del busy
        gc.collect()
        assert sum(ref() is not None for ref in dropped) == NEWEST_KEPT + BUSIEST_KEPT
        listed = [one["id"] for one in connect(inspector.url).get("/api/functions").json()]
        assert (listed[:2], listed[-1]) == ([1, 2], 32)
    gc.collect()
    assert not any(ref() for ref in dropped)
    assert held is not None
