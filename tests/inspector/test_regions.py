"""Loops, branches and vmap, each of which is one box."""

import numpy as np
import pytest

import opweave as ow
from opweave_inspector.errors import RefusedError
from opweave_inspector.measures import probes
from opweave_inspector.view.wording import shape_text

BATCH = np.ones((4, 3), "f")


@pytest.fixture(autouse=True)
def no_rest(monkeypatch):
    monkeypatch.setattr(probes, "_LONGEST_REST", 0)


def training_step():
    x, w = ow.input("x", ("n", 3)), ow.Variable(np.eye(3, dtype="f"), "w")
    h = ow.vmap(ow.grad(lambda row: ow.tanh(row @ w).sum() + (row * w[0]).sum()))(x)
    h, _ = ow.scan(lambda h, row: (ow.tanh(h @ w + row), None), h[0], h)
    h = ow.while_loop(lambda h: h.sum() < 9, lambda h: h * 2 + 1, h)
    loss = ow.checkpoint(ow.sum)(ow.cond(h[0] > 0, ow.sin, ow.cos, h))
    return ow.compile([x], loss, {w: w - 1e-3 * ow.gradients(loss, w)})


def test_every_route(connect):
    step, twin = training_step(), training_step()
    with ow.inspect(step) as inspector:
        inspector.add(twin)
        step(BATCH)
        client = connect(inspector.url)

        def get(path, **query):
            return client.get(f"/api/functions/1/{path}", params=query).raise_for_status()

        forward = {box["title"]: box for box in get("view").json()["panes"][0]["boxes"]}
        assert {"vmap", "scan", "while_loop", "cond", "checkpoint"} <= forward.keys()
        assert "parameter" not in forward
        assert forward["scan"]["family"] == "contraction"
        scan = get(f"boxes/{forward['scan']['id']}").json()
        assert dict(scan["attributes"]) == {"length": "n", "reverse": "False", "body": "matmul, add, tanh"}
        assert get(f"values/{scan['outputs'][0]['id']}").json()

        rows = get("live", table="ops").json()["times"]["rows"]
        assert {("vmap", shape_text(("n", 3))), ("scan", "3")} <= {(r["label"], r["place"]) for r in rows}
        live = get("live", table="kernels", timeline=True).json()
        assert any(row["label"].startswith("vmap: matmul") for row in live["times"]["rows"])
        (number,) = (n for n, (kernel, _) in enumerate(step.timings().kernels) if kernel.label == "scan")
        assert "tanh" in get(f"plans/{live['plan']}/kernels/{number}/code").json()["steps"]
        for table in ("scopes", "memory", "variables"):
            get("live", table=table, plan=0)
        for path in ("profile", "export/html", "export/svg", "export/dot", "export/json"):
            get(path)
        assert client.get("/api/compare", params={"first": 1, "second": 2}).json()["counts"].keys() == {
            "same"
        }


def test_a_nan_in_a_body_is_shown_at_its_loop(connect):
    x = ow.input("x", (2,))
    function = ow.compile([x], ow.fori_loop(0, 3, lambda _, y: ow.log(y), x))
    with ow.inspect(function) as inspector:
        function([2, 2])
        client = connect(inspector.url)
        node = client.get("/api/functions/1/problem").json()["node"]
        assert client.get(f"/api/functions/1/boxes/n{node}").json()["name"].startswith("fori_loop")


def test_no_probe_repeats_an_effect_in_a_body():
    sent = ow.op(lambda x: x.spec, name="sent", effectful=True)
    sent.host(lambda x: x)
    y = ow.fori_loop(0, 2, lambda _, y: sent(y), ow.Variable(1.0))
    with pytest.raises(RefusedError, match="has effects"):
        probes.Prober().value(ow.compile([], y), y)
