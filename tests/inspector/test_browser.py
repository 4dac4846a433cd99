"""The page in a real browser. With OPWEAVE_REQUIRE_BROWSER=1, a missing one fails instead of skipping."""

import importlib
import importlib.util
import os
import re
import shutil

import pytest

import opweave as ow
from opweave_inspector.view.wording import shape_text


@pytest.fixture(scope="module")
def playwright():
    missing = pytest.fail if os.environ.get("OPWEAVE_REQUIRE_BROWSER") == "1" else pytest.skip
    if importlib.util.find_spec("playwright") is None:
        missing("the browser tests need the Python package playwright")
    if shutil.which("chromium") is None:
        missing("the browser tests need chromium on PATH")
    return importlib.import_module("playwright.sync_api")


@pytest.fixture(scope="module")
def expect(playwright):
    playwright.expect.set_options(timeout=30_000)
    return playwright.expect


@pytest.fixture(scope="module")
def browser(playwright):
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    page, errors = browser.new_page(viewport={"width": 1400, "height": 900}), []
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
    yield page
    page.close()
    assert errors == []


def box(page, title):
    return page.locator(".box", has=page.locator(".title", has_text=re.compile(f"^{title}$"))).first


def test_both_graphs_follow_training_without_a_new_layout(page, expect, inspector, model):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(inspector.url)
    expect(box(page, "relu")).to_be_visible()
    expect(box(page, "∇ relu")).to_be_visible()
    expect(page.locator(".pane[data-pane=updates]")).to_be_hidden()

    last_shape = page.locator(".edge .last-shape").first
    for calls, rows in enumerate((5, 2), 1):
        model.step(model.batch[:rows])
        expect(page.locator("[data-total=calls] b")).to_have_text(str(calls))
        expect(last_shape).to_have_text(shape_text((rows, 4)))
        if calls == 1:
            expect(box(page, "matmul").locator(".time")).to_have_text(re.compile(r"\d .?s"))
            expect(page.locator("#kernels tbody")).to_contain_text("∇ matmul")
    assert sum("/view" in url for url in requests) == 1
    assert all(url.startswith(inspector.url.split("?")[0]) for url in requests)


def test_selecting_folding_panning_and_themes(page, expect, inspector):
    page.goto(inspector.url)
    box(page, "log_softmax").click()
    expect(box(page, "∇ log_softmax")).to_have_attribute("data-mark", "counterpart")
    expect(page.locator("#panel")).to_contain_text("conftest.py:")

    scene = page.locator(".pane > svg > g").first
    before, place = scene.get_attribute("transform"), box(page, "relu").bounding_box()
    page.mouse.move(place["x"] + 20, place["y"] + 10)
    page.mouse.down()
    page.mouse.move(place["x"] + 60, place["y"] + 30, steps=3)
    page.mouse.up()
    expect(scene).not_to_have_attribute("transform", before)
    expect(box(page, "log_softmax")).to_have_attribute("data-mark", "selected")

    page.get_by_role("button", name="close hidden").first.click()
    expect(box(page, "relu")).to_have_count(0)
    page.get_by_role("button", name="open hidden").click()
    expect(box(page, "relu")).to_be_visible()

    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.get_by_role("button", name="Light or dark").click()
    expect(page.locator("body")).not_to_have_css("background-color", light)


def test_functions_appear_as_they_are_compiled_with_names_as_typed(page, expect, odd_name):
    with ow.inspect() as inspector:
        page.goto(inspector.url)
        expect(page.locator("#notice")).to_contain_text("Waiting")
        x = ow.input(odd_name, (odd_name,))
        with ow.scope(odd_name):
            functions = [ow.compile([x], ow.tanh(x)), ow.compile([x], ow.exp(x))]
        page.locator(".box.input").click()
        assert page.locator("#panel h2").text_content() == odd_name
        assert page.locator("main img").count() == 0
        expect(page.locator("#functions option")).to_have_count(len(functions))
        page.locator("#functions").select_option(index=1)
        expect(box(page, "exp")).to_be_visible()
    expect(page.locator("#connection")).to_have_text("disconnected")


def test_an_address_without_its_token_says_so(page, expect, inspector):
    page.goto(inspector.url.split("?")[0])
    expect(page.locator("#notice")).to_contain_text("token")
