import re

import opweave as ow
from opweave_inspector.errors import LayoutError
from opweave_inspector.layout.worker import LayoutWorker
from opweave_inspector.view.wording import TIMES, shape_text


def test_both_graphs_follow_training_without_a_new_layout(page, expect, box, inspector, model):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(inspector.url)
    expect(box("relu")).to_be_visible()
    expect(box("∇ relu")).to_be_visible()
    expect(page.locator(".pane[data-pane=updates]")).to_be_hidden()

    for calls, rows in enumerate((5, 2), 1):
        model.step(model.batch[:rows])
        expect(page.locator("[data-total=calls] b")).to_have_text(str(calls))
        expect(page.locator(".edge text").first).to_have_text(f"batch{TIMES}4{shape_text((rows, 4))}f32")
        expect(box("matmul").locator(".time")).to_have_text(re.compile(r"\d .?s"))
        expect(page.locator("#times tbody")).to_contain_text("∇ matmul")
    assert sum("/view" in url for url in requests) == 1
    assert all(url.startswith(inspector.url.split("?")[0]) for url in requests)


def test_selecting_folding_panning_and_themes_survive_a_reload(page, expect, box, press, inspector):
    page.goto(inspector.url)
    box("∇ matmul").click()
    expect(page.locator("[data-mark=counterpart] .title")).to_have_text("matmul")
    expect(box("relu")).to_have_attribute("data-mark", "saved")
    box("log_softmax").click()
    expect(box("∇ log_softmax")).to_have_attribute("data-mark", "counterpart")

    scene = page.locator(".pane > svg > g").first
    before, place = scene.get_attribute("transform"), box("relu").bounding_box()
    page.mouse.move(place["x"] + 20, place["y"] + 10)
    page.mouse.down()
    page.mouse.move(place["x"] + 60, place["y"] + 30, steps=3)
    page.mouse.up()
    expect(scene).not_to_have_attribute("transform", before)
    expect(box("log_softmax")).to_have_attribute("data-mark", "selected")

    press("close head")
    expect(box("log_softmax")).to_have_count(0)
    press("open head")
    box("log_softmax").click()
    press("close hidden")
    expect(box("relu")).to_have_count(0)
    press("Zoom in")
    press("Show or hide: Gradient")
    press("Zoom in")
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    press("Light or dark")
    page.wait_for_url(re.compile("theme=dark"))
    place = box("hidden").bounding_box()

    page.reload()
    expect(box("log_softmax")).to_have_attribute("data-mark", "selected")
    expect(page.locator("#panel h2")).to_contain_text("head/log_softmax")
    expect(page.locator(".pane[data-pane=gradient1]")).to_be_hidden()
    expect(page.locator("body")).not_to_have_css("background-color", light)
    assert all(abs(value - place[key]) < 2 for key, value in box("hidden").bounding_box().items())


def test_repeats_search_keys_neighbourhood_and_minimap(page, expect, box, press, loop):
    with ow.inspect(loop) as inspector:
        page.goto(inspector.url)
        expect(box("29 more steps")).to_contain_text(f"29 {TIMES} 3 ops")
        selected = page.locator(".box[data-mark=selected] .title")
        hidden = loop.outputs[0].inputs[0].name  # the last step's product
        page.keyboard.press("/")
        page.keyboard.type(hidden)
        page.keyboard.press("Enter")
        expect(page.locator("#panel h2")).to_have_text(hidden)
        for key, title in [
            ("ArrowDown", "tanh"),
            ("g", "∇ tanh"),
            ("Enter", "broadcast_to"),
            ("Backspace", "∇ tanh"),
        ]:
            page.keyboard.press(key)
            expect(selected).to_have_text(title)

        page.keyboard.press("g")
        page.keyboard.press("n")
        forward = page.locator(".pane[data-pane=forward]")
        expect(forward.locator(".title")).to_have_text(["x", "sin", "multiply", "tanh", "output_0"])
        press("Nearer")
        expect(forward.locator(".title")).to_have_text(["multiply", "tanh", "output_0"])
        press("Show all")
        expect(box("x")).to_contain_text("read by")

        scene = forward.locator("> svg > g")
        before = scene.get_attribute("transform")
        forward.locator(".minimap svg").click(position={"x": 10, "y": 10})
        expect(scene).not_to_have_attribute("transform", before)
        page.keyboard.press("f")
        expect(forward.locator(".minimap")).to_be_hidden()
        page.keyboard.press("Escape")
        expect(page.locator("#panel")).to_be_hidden()
        page.keyboard.press("?")
        expect(page.locator("#help")).to_contain_text("Fit the graphs")


def test_a_large_second_order_graph_comes_in_sections_and_shrinks_if_layout_fails(page, expect, monkeypatch):
    x = y = ow.input("x", (3,))
    for number in range(400):
        y = (ow.tanh, ow.sin)[number.bit_count() % 2](y)  # the Thue-Morse sequence has nothing three times
    lay_out = LayoutWorker.lay_out

    def only_one_frame(worker, pane):
        if len(pane.frames) > 1:
            raise LayoutError("too slow")
        return lay_out(worker, pane)

    monkeypatch.setattr(LayoutWorker, "lay_out", only_one_frame)
    with ow.inspect(ow.compile([x], ow.gradients(ow.gradients(y, x), x))) as inspector:
        page.goto(inspector.url)
        expect(page.locator(".pane h2")).to_have_text(["Forward", "Gradient", "Gradient, order 2"])
        forward = page.locator(".pane[data-pane=forward]")
        forward.locator("[data-open]").first.click()
        expect(forward.locator(".frame-title")).to_contain_text("ops 1 to")
        forward.locator("[data-open]").first.dispatch_event("click")
        expect(page.locator("#notice")).to_contain_text("took too long")
        expect(forward.locator(".frame")).to_have_count(1)


def test_functions_appear_as_they_are_compiled_with_names_as_typed(page, expect, box, oddly_named, odd_name):
    with ow.inspect() as inspector:
        page.goto(inspector.url)
        expect(page.locator("#notice")).to_contain_text("Waiting")
        inspector.add(oddly_named)
        other = ow.compile(oddly_named.inputs, ow.exp(oddly_named.inputs[0]))
        page.locator(".box.input").click()
        expect(page.locator("#panel h2")).to_be_visible()
        assert page.locator("#panel h2").text_content() == odd_name
        assert page.locator("#functions option").first.text_content() == odd_name
        assert page.locator(".frame-title title").text_content() == odd_name
        page.locator("#search").fill("名前")
        expect(page.locator("#matches [role=option]").first).to_be_visible()
        assert page.locator("#matches [role=option] div").first.text_content() == odd_name
        assert page.locator("main img").count() == 0
        page.locator("#functions").select_option(label=other.name)
        expect(box("exp")).to_be_visible()
    expect(page.locator("#connection")).to_have_text("disconnected")


def test_an_address_without_its_token_says_so_and_a_stale_one_still_shows(page, expect, box, inspector):
    page.goto(f"{inspector.url}#function=7&run=1&folds=-x,n99999&selected=n9999&cameras=forward_a&table=%00")
    expect(box("relu")).to_be_visible()
    page.goto(inspector.url.split("?")[0])
    expect(page.locator("#notice")).to_contain_text("token")
