import contextlib
import gc
import json
import re
import socket
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import EntryPoint

import httpx
import pytest
from pydantic import TypeAdapter

import opweave as ow
from opweave_inspector import schema
from opweave_inspector.catalog import BUSIEST_KEPT, NEWEST_KEPT
from opweave_inspector.errors import LayoutError
from opweave_inspector.layout.worker import LayoutWorker
from opweave_inspector.schema import Update, View
from opweave_inspector.view.wording import shape_text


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


def test_all_data_needs_the_token(inspector, client):
    paths = [re.sub("{.*?}", "1", path) for path in client.get("/api/openapi.json").json()["paths"]]
    url = httpx.URL(inspector.url)
    wrong = [{}, {"token": ""}, {"token": url.params["token"][:-1]}, {"token": "名"}]
    with httpx.Client(base_url=url.copy_with(query=None), trust_env=False) as client:
        assert {
            client.get(path, params=params).status_code
            for path in [*paths, "/api/openapi.json"]
            for params in wrong
        } == {403}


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
    assert live.heat["forward"] > 0 < live.heat["gradient1"]
    assert boxes & set(live.heat)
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
    with pytest.raises(TypeError, match=r"made by ow\.compile, .* not a Tensor"):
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


def test_every_answer_has_its_declared_type(client, model):
    model.train()
    value = client.get("/api/functions/1/boxes/n1").json()["outputs"][0]["id"]
    answers = {
        "functions": list[schema.FunctionSummary],
        "functions/1/view?plan=0": View,
        "functions/1/boxes/n1": schema.Details,
        "functions/1/search?text=relu": list[schema.Match],
        f"functions/1/values/{value}": schema.Statistics,
        "functions/1/problem": schema.Problem | None,
        "compare?first=1&second=1": schema.Comparison,
        **{f"functions/1/live?timeline=1&table={t}": schema.Live for t in ("ops", "memory", "variables")},
    }
    for path, declared in answers.items():
        text, adapter = client.get(f"/api/{path}").raise_for_status().text, TypeAdapter(declared)
        assert json.loads(adapter.dump_json(adapter.validate_json(text, strict=True))) == json.loads(text)


def test_every_value_of_the_graph_as_run_is_given_or_refused(client, model):
    model.train()
    details = client.get("/api/functions/1/boxes/n1?plan=0").json()
    values = (*details["inputs"], *details["outputs"])
    answers = {v["name"]: client.get(f"/api/functions/1/values/{v['id']}?plan=0") for v in values}
    assert answers["x"].json()["high"] == model.batch.max()
    assert {answer.status_code for answer in answers.values()} <= {200, 409}


def test_training_goes_on_under_twenty_browsers_and_stalled_ones(inspector, client, model):
    url, done = httpx.URL(inspector.url), threading.Event()
    model.train()

    def train():
        while not done.is_set():
            model.train(100)

    def browse(number):
        table = ("kernels", "memory", "variables")[number % 3]
        with client.stream("GET", "/api/stream", params={"function": 1, "table": table}) as response:
            calls = (json.loads(line[5:])["live"]["calls"] for line in response.iter_lines() if line)
            first = next(calls)
            return next(later for later in calls if later > first) - first

    with contextlib.ExitStack() as stack:
        request = f"GET /api/stream?function=1&{url.query.decode()} HTTP/1.1\r\nHost: localhost\r\n\r\n"
        flood = "GET /web/main.js HTTP/1.1\r\nHost: localhost\r\n\r\n" * 500
        for sent in (request, request[:20], flood):  # none of them ever reads
            stalled = stack.enter_context(socket.socket())
            stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
            stalled.connect((url.host, url.port))
            stalled.sendall(sent.encode())
        pool = stack.enter_context(ThreadPoolExecutor(21))
        stack.callback(done.set)
        training = pool.submit(train)
        assert min(pool.map(browse, range(20))) > 0
    assert training.exception() is None


def test_a_failure_that_was_already_raised_is_shown(connect):
    x = ow.input("x", (2,))
    function = ow.compile([x], ow.log(x), check_numerics=True)
    for feed, bad in (([1, -1], "log gives nan"), ([1, float("nan")], "the feed of 'x' holds nan")):
        function.failure = None
        with pytest.raises(ow.NumericsError, match=bad):
            function(feed)
        with ow.inspect(function) as inspector:
            problem = connect(inspector.url).get("/api/functions/1/problem").json()
        assert (problem["node"], problem["result"]["nans"]) == (int("log" in bad), 1)


def test_a_broken_plugin_is_listed_beside_the_others(client, monkeypatch):
    entries = ow.registry.entries(ow.registry.PLUGINS)
    monkeypatch.setitem(entries, "gone", ow.registry.Entry(EntryPoint("gone", "no_such_module", "")))
    plugins = {plugin["name"]: plugin for plugin in client.get("/api/plugins").json()}
    assert "No module named 'no_such_module'" in plugins["gone"]["error"]
    assert "conv2d" in [op["name"] for op in plugins["nn"]["ops"]]
