import json
import re

import numpy as np
import pytest
from numerics.test_numerics import gan

import opweave as ow
import opweave_inspector


def test_the_panel_has_the_op_its_line_gradient_values_kernel_and_code(
    page, expect, box, press, inspector, model
):
    model.train()
    page.goto(inspector.url)
    box("relu").click()
    panel = page.locator("#panel")
    expect(panel).to_contain_text(re.compile(r"relu, version 1.*nn \(opweave \d"))
    expect(panel.locator(".excerpt .current")).to_contain_text("hidden = ow.nn.relu(x @ first)")
    expect(panel.locator(".formula")).to_contain_text(["relu_gradient("])
    expect(panel.locator("[data-bytes]").last).to_have_text("120 B")
    expect(box("matmul")).to_have_attribute("data-mark", "fused")

    panel.locator("summary").last.click()
    expected = np.maximum(model.batch @ model.step.variables[0].numpy(), 0)
    expect(panel.locator("[data-figure=zeros] b")).to_have_text(f"{(expected == 0).mean():.0%}")
    assert float(panel.locator("[data-figure=max] b").inner_text()) == pytest.approx(expected.max(), 1e-3)
    expect(panel.locator(".corner td")).to_have_count(expected.size)
    press("As image")
    expect(panel.locator("canvas")).to_be_visible()

    press("Show the generated code")
    page.locator("#code nav button").nth(1).click()
    expect(page.locator("#code pre")).to_contain_text("define")
    press("Close the code")
    press("Show this as run")
    expect(page.locator(".box[data-mark=selected] .title")).to_have_text("matmul + relu")
    model.step(model.batch[:2])
    expect(page.locator("#notice")).to_contain_text("another plan")
    press("As written")
    expect(page.locator(".box[data-mark=selected] .title")).to_have_text("matmul")


def test_tables_timeline_profile_and_curves(page, expect, box, press, inspector, model):
    model.train()
    page.goto(inspector.url)
    names = page.locator("#dock .label")
    expect(page.locator("#times tbody td").nth(3)).to_have_text("6")
    press("Sort by name")
    assert names.all_text_contents() == sorted(names.all_text_contents())
    press("Time by scope, with its gradients")
    expect(page.locator("#times tr", has_text="hidden")).to_contain_text("∇")
    press("Time by forward op, with its gradients")
    page.locator("#times tr", has_text=re.compile("^matmul.*head")).click()
    expect(page.locator("#panel")).to_contain_text("in its gradient")

    expect(box("relu").locator(".time")).to_have_text("fused")
    press("Time each op on its own")
    expect(box("relu").locator(".time")).to_have_text(re.compile(r"\d .?s"))
    press("Time each op on its own")
    press("Timeline")
    page.locator(".span.gradient").first.dispatch_event("pointerdown")
    expect(page.locator("#panel")).to_contain_text("gradient of")

    press("Memory by tensor")
    expect(page.locator("#memory tr", has_text="first").first).to_contain_text("96 B")
    expect(page.locator("#memory dl")).to_contain_text("peak")
    press("Loss and gradient norms")
    expect(page.get_by_role("img", name="output over the calls")).to_be_visible()
    expect(page.locator("#variables tr", has_text="second").locator("td").last).to_have_text(
        re.compile(r"\d")
    )


def test_a_variable_without_a_gradient_is_marked(page, expect, box, press):
    x, used, cut = ow.input("x", (2,)), ow.Variable(1.0, "used"), ow.Variable(1.5, "cut")
    loss = ow.sum(x * used + ow.floor(cut))
    with ow.inspect(ow.compile([x], loss, ow.train.Adam().updates(loss, [used, cut]))) as inspector:
        page.goto(inspector.url)
        expect(box("floor").locator(".badge")).to_have_text("no gradient")
        expect(box("multiply").locator(".badge")).to_have_count(0)
        press("Loss and gradient norms")
        expect(page.locator("[data-training='no gradient'] .label")).to_have_text(["cut"])


def test_the_gans_nan_is_one_click_away(page, expect, box, press):
    with ow.inspect() as inspector:
        critic, generator, line = gan()
        page.goto(f"{inspector.url}#function=2")
        expect(page.locator(".box").first).to_be_visible()
        for _ in range(3005):
            critic(np.ones((8, 4), "f")), generator()
        expect(page.locator("#problem")).to_be_visible()
        page.locator("#functions").select_option(label="critic")
        press("Show where it began")
        expect(page.locator("#panel .problem")).to_contain_text("In call 3,000, the gradient of penalty/sqrt")
        expect(page.locator("#panel .excerpt .current")).to_contain_text(re.compile(rf"^{line}.*ow\.sqrt"))
        expect(page.locator("#panel .corner")).to_have_text(["0.0005", "0", "inf"])
        expect(page.locator(".box[data-mark=selected] .badge")).to_have_text("not finite")
        expect(box("sqrt")).to_have_attribute("data-mark", "counterpart")


def test_a_shape_conflict_is_drawn_and_marked(page, expect):
    with pytest.raises(ow.ShapeError) as caught:
        ow.tanh(ow.input("x", ("batch", 3))) @ ow.Variable(np.ones((4, 2), "f"), "w")
    with ow.inspect(caught.value) as inspector:
        page.goto(inspector.url)
        expect(page.locator(".box .title")).to_have_text(["x", "tanh", "matmul"])
        expect(page.locator(".box.conflict")).to_have_attribute("data-mark", "selected")
        expect(page.locator("#panel .problem")).to_have_text(str(caught.value))


def test_comparing_plugins_and_downloading(page, expect, press, inspector, model):
    (x,) = model.step.inputs
    other = ow.compile([x], ow.tanh(x @ ow.Variable(np.ones((4, 9), "f"))), name="wider")
    inspector.add(other)
    model.train()
    page.goto(inspector.url)
    with page.expect_download() as download:
        expect(page.locator(".box").first).to_be_visible()
        page.locator("#exports").select_option("json")
    assert json.loads(download.value.path().read_text())["traceEvents"][0]["args"] == {"name": "train"}

    press("Plugins")
    page.get_by_label("Filter ops").fill("nn.leaky")
    expect(page.locator(".ops tr:visible b").first).to_have_text("leaky_relu")
    press("Compare")
    expect(page.locator(".totals tr", has_text="parameters").locator("td")).to_contain_text(["42", "36"])
    expect(page.locator(".pairings .changed").first).to_contain_text(re.compile(r"batch.6.* .?s.*batch.9"))
    press("Show tanh")
    expect(page.locator(".box[data-mark=selected] .title")).to_have_text("tanh")


def test_an_exported_page_works_from_a_file(page, expect, box, press, model, oddly_named, odd_name, tmp_path):
    model.step.start_timing()
    model.train()
    opweave_inspector.export([model.step, oddly_named], tmp_path / "graph.html")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "graph.html").as_uri())
    expect(box("matmul").locator(".time")).to_have_text(re.compile(r"\d .?s"))
    press("close hidden")
    expect(box("relu")).to_have_count(0)
    press("open hidden")
    box("relu").click()
    expect(page.locator("#panel .excerpt")).to_contain_text("ow.nn.relu")
    press("open ∇ matmul")
    expect(box("matmul_gradient_a")).to_be_visible()
    press("As run")
    expect(box("matmul + relu")).to_be_visible()
    page.locator("#functions").select_option(index=1)
    expect(box("tanh")).to_be_visible()
    page.locator("#search").fill("名前")
    page.keyboard.press("Enter")
    expect(page.locator("#panel")).to_be_visible()
    assert page.locator("#panel h2").text_content() == odd_name
    assert [url for url in requests if not url.startswith(("data:", "blob:"))] == [
        (tmp_path / "graph.html").as_uri()
    ]


def test_two_passes_are_one_graph_with_a_library_line(page, expect, box):
    x, saved, dy = (ow.input(name, (2,)) for name in ("x", "saved", "dy"))
    with ow.source_among([("/site-packages/layers.py", 7), (__file__, 1)]):
        y = ow.exp(x)
    with ow.gradient_of(y):
        dx = dy * saved
    with ow.inspect() as inspector:
        forward = ow.compile([x], y)
        page.goto(inspector.url)
        expect(box("exp")).to_be_visible()
        backward = ow.compile([saved, dy], dx)  # as a backend may, only when it is first needed
        backward.handover = ow.importing.handover(forward, {saved: y}, ())
        backward(forward([1, 2]), [1, 1])
        box("∇ exp").click()
        expect(page.locator("[data-mark=counterpart] .title")).to_have_text("exp")
        box("exp").click()
        expect(page.locator("#panel .place")).to_have_text(["test_panels.py:1", "layers.py:7"])
