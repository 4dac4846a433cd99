import itertools
import json
import subprocess
import sys
import xml.etree.ElementTree as ET

import pygraphviz
import pytest

import opweave as ow
from opweave_inspector import export

SVG = "{http://www.w3.org/2000/svg}"


def test_names_are_as_typed_in_svg(oddly_named, odd_name, tmp_path):
    export(oddly_named, tmp_path / "graph.svg")
    root = ET.parse(tmp_path / "graph.svg").getroot()
    titles = [element.text for element in root.iter(f"{SVG}title")]
    assert {odd_name, f"{odd_name}/{odd_name}"} <= set(titles)
    assert {element.tag.removeprefix(SVG) for element in root.iter()} == set(
        "svg g rect text tspan title path".split()
    )


def test_names_are_as_typed_when_graphviz_draws_the_dot(oddly_named, odd_name, tmp_path):
    export(oddly_named, tmp_path / "graph.dot")
    graph = pygraphviz.AGraph(str(tmp_path / "graph.dot"))
    assert (len(graph.nodes()), len(graph.edges())) == (5, 4)
    drawn = ET.fromstring(graph.draw(format="svg", prog="dot")).iter(f"{SVG}g")
    labels = ["\n".join(line.text for line in item.findall(f"{SVG}text")) for item in drawn]
    assert labels.count(odd_name) == 5  # the function, the scope, the input, the named tensor and the result


def test_a_trace_has_every_kernel_and_no_overlap_on_a_thread(model, oddly_named, odd_name, tmp_path):
    model.step.start_timing()
    model.train()
    export({"a": model.step, "b": oddly_named}, tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["args"]["name"] for event in events if event["name"] == "process_name"] == [
        "train",
        odd_name,
    ]
    spans = sorted((e["ts"], e["dur"]) for e in events if (e["ph"], e["pid"], e.get("tid")) == ("X", 1, 1))
    assert len(spans) == len(model.step.timings().kernels)
    assert all(start + length <= later + 1e-6 for (start, length), (later, _) in itertools.pairwise(spans))


@pytest.mark.parametrize("suffix", ["svg", "dot", "html"])
def test_characters_that_a_format_cannot_hold_do_not_break_it(suffix, tmp_path):
    x = ow.input("a\0b\x1b\ud800\\", ())
    export([ow.compile([x], x + 1), ow.compile([], [])], path := tmp_path / f"graph.{suffix}")
    text = path.read_text("utf-8")
    assert text.startswith("<!doctype html>") if suffix == "html" else "a␀b␛\ufffd\\" in text


def test_bad_exports_are_refused_and_write_nothing(model, tmp_path):
    with pytest.raises(ValueError, match=r"must end in \.html, \.svg"):
        export(model.step, tmp_path / "graph.png")
    with pytest.raises(RuntimeError, match="needs a timed call"):
        export(model.step, tmp_path / "graph.json")
    with pytest.raises(ValueError, match="no function"):
        export([], tmp_path / "graph.svg")
    for wrong in ("train", model.step.inputs[0]):
        with pytest.raises(TypeError, match=r"made by ow\.compile"):
            export(wrong, tmp_path / "graph.svg")
    assert not list(tmp_path.iterdir())


def test_a_function_draws_itself_in_a_notebook_without_a_server():
    source = """
import sys, opweave as ow
x = ow.input("x", (3,))
print(ow.compile([x], ow.gradients(ow.tanh(x), x))._repr_mimebundle_()["image/svg+xml"])
assert "fastapi" not in sys.modules
"""
    picture = subprocess.run(
        [sys.executable, "-X", "utf8", "-c", source], capture_output=True, check=True
    ).stdout
    assert {"tanh", "∇ tanh"} <= {element.text for element in ET.fromstring(picture).iter(f"{SVG}text")}
