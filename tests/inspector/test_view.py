import contextlib

import numpy as np
import pytest

import opweave as ow
from opweave.files.tensors import read_tensors, write_tensors
from opweave_inspector.measures.problems import find_conflict
from opweave_inspector.subject import Subject
from opweave_inspector.view.folding import MAX_BOXES
from opweave_inspector.view.repeats import find_repeats
from opweave_inspector.view.scene import Look
from opweave_inspector.view.wording import shape_text


class Viewer:
    def __init__(self, inputs, outputs, updates=None):
        self.function = ow.compile(inputs, outputs[0] if len(outputs) == 1 else outputs, updates)
        self.subject = Subject(1, self.function)

    def panes(self, opened=(), closed=()):
        return {pane.id: pane for pane in self.subject.scene(Look(None, tuple(opened), tuple(closed))).panes}

    def details(self, box):
        return self.subject.details(None, box.id)


@pytest.fixture
def viewer(model):
    return Viewer(model.step.inputs, model.step.outputs, model.step.updates)


def titles(pane):
    return [box.title for box in pane.boxes]


def box_titled(pane, title):
    return next(box for box in pane.boxes if box.title == title)


def test_forward_pane_has_the_ops_as_written_and_no_updates(viewer):
    panes = viewer.panes()
    assert list(panes) == ["forward", "gradient1", "updates"]
    written = "x matmul relu matmul log_softmax multiply mean output"
    assert titles(panes["forward"]) == written.split()
    assert [frame.title for frame in panes["forward"].frames] == ["hidden", "head"]
    assert titles(panes["updates"]) == ["first", "second"]


def test_edges_carry_symbolic_shapes(viewer):
    edges = viewer.panes()["forward"].edges
    assert [edge.value.shape for edge in edges[:2]] == [shape_text(("batch", 4)), shape_text(("batch", 6))]
    assert [edge.value.fixed for edge in edges] == [False] * 6 + [True]


def test_variables_and_their_gradients_are_rows(viewer):
    panes = viewer.panes()
    assert [(row.kind, row.label) for row in box_titled(panes["forward"], "matmul").rows] == [
        ("variable", "first")
    ]
    rows = [row for box in panes["gradient1"].boxes for row in box.rows]
    assert [row.label for row in rows if row.kind == "gradient"] == ["∇ second", "∇ first"]


@pytest.mark.parametrize("op", ["relu", "log_softmax", "mean"])
def test_an_op_and_its_gradient_are_each_others_counterparts(viewer, op):
    panes = viewer.panes()
    forward, backward = box_titled(panes["forward"], op), box_titled(panes["gradient1"], f"∇ {op}")
    assert (forward.counterparts, backward.counterparts) == ([backward.id], [forward.id])


def test_a_composite_is_one_node_even_where_gradients_read_inside_it():
    x = ow.input("x", (3,))
    captured = x + 1

    @ow.composite
    def bumpy(a):
        return ow.exp(a * a) * captured

    y = bumpy(x)
    panes = Viewer([x], [y, ow.gradients(y, x)]).panes()
    assert titles(panes["forward"]) == ["x", "add", "bumpy", "output_0"]
    node = box_titled(panes["forward"], "bumpy")
    assert sum(edge.target == node.id for edge in panes["forward"].edges) == 2
    assert node.id in box_titled(panes["gradient1"], "∇ bumpy").saved


def test_an_op_with_several_results_is_one_node():
    @ow.composite
    def both(a):
        return a + 1, ow.sum(a)

    x = ow.input("x", (3,))
    viewer = Viewer([x], list(both(x)))
    pane = viewer.panes()["forward"]
    assert titles(pane) == ["x", "both", "output_0", "output_1"]
    assert [value.shape for value in viewer.details(box_titled(pane, "both")).outputs] == ["3", "scalar"]


def test_each_order_of_derivative_has_a_pane_and_the_loss_shows_without_being_returned():
    x = ow.input("x", (3,))
    panes = Viewer([x], [ow.gradients(ow.gradients(ow.sum(ow.tanh(x)), x), x)]).panes()
    assert [pane.title for pane in panes.values()] == ["Forward", "Gradient", "Gradient, order 2"]
    assert titles(panes["forward"]) == ["x", "tanh", "sum"]


def test_an_optimizers_state_goes_with_its_weight():
    x, w = ow.input("x", (2, 3)), ow.Variable(np.ones((3, 3), "float32"), "w")
    v = ow.Variable(np.ones(3, "float32"), "v")
    loss = ow.sum(x @ w + v)
    panes = Viewer([x], [loss], ow.train.Adam(0.01).updates(loss, [w, v])).panes()
    assert titles(panes["forward"]) == ["x", "matmul", "add", "sum", "output"]
    assert [box.title for box in panes["updates"].boxes if box.role == "group"][-2:] == ["w", "v"]


def test_outputs_and_updates_may_be_bare_leaves():
    x, w = ow.input("x", None), ow.Variable(1.0, "w")
    panes = Viewer([x], [x, w, ow.constant(2)], {w: ow.constant(3.0)}).panes()
    assert titles(panes["forward"]) == ["x", "x", "w", "output_2"]
    assert [edge.value.shape for edge in panes["forward"].edges] == ["any shape"]
    assert titles(panes["updates"]) == ["w"]
    assert Viewer([], []).panes() == {}


def test_a_closed_scope_is_one_box_with_the_frames_id(viewer):
    hidden = viewer.panes()["forward"].frames[0]
    pane = viewer.panes(closed=[hidden.id])["forward"]
    assert titles(pane)[:3] == ["x", "hidden", "matmul"]
    assert (pane.boxes[1].id, pane.boxes[1].role) == (hidden.id, "group")


@pytest.mark.parametrize("scoped", [False, True])
def test_a_large_graph_stays_within_the_limit_whatever_is_opened(scoped):
    x = y = ow.input("x", (3,))
    for layer in range(1000):
        if scoped:
            with ow.scope(f"block{layer // 30}"), ow.scope(f"layer{layer}"):
                y = ow.tanh(y * 2)
        else:
            y = ow.tanh(y * 2)
    viewer, opened = Viewer([x], [y, ow.gradients(y, x)]), []
    for _ in range(30):
        panes = viewer.panes(opened).values()
        boxes = [box for pane in panes for box in pane.boxes]
        assert len(boxes) <= MAX_BOXES
        assert set(opened[-1:]) <= {frame.id for pane in panes for frame in pane.frames}
        opened.append(next(box.id for box in boxes if box.role == "group" and box.id not in opened))
    assert [box.span[0] for box in boxes[1:]] == [box.span[1] for box in boxes[:-1]]


def test_a_hubs_long_edges_become_rows():
    x = y = ow.input("x", (3,))
    for _ in range(20):
        y = y * x
    pane = Viewer([x], [y]).panes()["forward"]
    hub, *steps, _ = pane.boxes
    drawn = {edge.target for edge in pane.edges if edge.source == hub.id}
    assert 0 < len(drawn) < len(steps)
    assert all((box.id in drawn) != (box.saved == [hub.id]) for box in steps)
    assert [(row.label, row.detail) for row in steps[-1].rows] == [("reads", "x")]


@pytest.mark.parametrize(
    ("text", "expected"),
    [("xabcabcabcy", [(1, 3, 3)]), ("aaaabababa", [(0, 1, 3), (3, 2, 3)]), ("abab", []), ("", [])],
)
def test_repeats_are_the_longest_stretches_of_three_or_more(text, expected):
    assert find_repeats(list(map(ord, text))) == expected


def test_one_step_of_a_loop_is_shown_beside_a_stack_of_the_rest(loop):
    viewer = Viewer(loop.inputs, loop.outputs)
    forward = viewer.panes()["forward"]
    assert titles(forward) == ["x", "sin", "multiply", "tanh", "29 more steps", "output_0"]
    assert [frame.title for frame in forward.frames] == ["1 of 30 steps"]
    last = forward.boxes[-2].span[1] - 1
    opened = viewer.panes([f"n{last}"])["forward"]
    assert (opened.frames[-1].title, opened.boxes[-2].id) == ("step 30", f"n{last}")


def test_sections_are_cut_between_residual_blocks():
    x = y = ow.input("x", (3,))
    for number in range(40):
        y = y + ow.sin(ow.cos(ow.tanh(y).named(f"inner{number}")))
    forward = Viewer([x], [y]).panes()["forward"]
    assert len(forward.boxes) > 4
    assert {edge.count for edge in forward.edges} == {1}


def test_an_identity_is_drawn_only_if_it_has_a_name():
    x, seen = ow.input("x", (3,)), ow.Variable(0.0, "seen")
    y = ow.tanh(ow.with_update(x, seen, lambda old: old + 1)).named("squashed")
    forward = Viewer([x], [y * 2]).panes()["forward"]
    assert titles(forward) == ["x", "tanh", "squashed", "multiply", "output"]
    assert len(forward.edges) == 4


def test_a_gradient_is_spelled_out_from_either_side():
    x = ow.input("x", (3,))
    viewer = Viewer([x], [ow.gradients(ow.sum(ow.tanh(x)), x)])
    forward, backward = viewer.panes().values()
    for box in (box_titled(forward, "tanh"), box_titled(backward, "∇ tanh")):
        steps = [step.text for step in viewer.details(box).gradient]
        assert steps == ["a = multiply(tanh, tanh)", "b = subtract(1, a)", "c = multiply(dy, b)"]


def test_search_finds_ops_by_scope_and_by_variable(viewer):
    search = viewer.subject.index(None).search
    assert search("HEAD log_soft")[0].name.startswith("head/log_softmax")
    assert search("first forward")[0].name.startswith("hidden/matmul")
    assert search("absent") == search(" ") == []


def test_a_conflict_that_waits_for_the_feeds_is_drawn_as_written():
    x, y = ow.input("x", (None, None)), ow.input("y", (None, None))
    with pytest.raises(ow.ShapeError) as caught:
        ow.compile([x, y], ow.exp(ow.tanh(x) @ y))(np.ones((2, 3)), np.ones((4, 5)))
    (pane,) = Subject(1, find_conflict(caught.value)).scene(Look()).panes
    assert titles(pane) == ["x", "y", "tanh", "matmul"]
    assert [edge.target for edge in pane.edges].count(pane.boxes[-1].id) == 2


def test_a_saved_op_whose_plugin_is_missing_is_marked_and_no_source_is_read(tmp_path):
    @ow.elementwise
    def unpublished(x):
        return x + 1

    x = ow.input("x", (3,))
    with pytest.warns(UserWarning, match="unpublished"):
        ow.save(ow.compile([x], unpublished(x)), tmp_path / "model.safetensors")
    arrays, metadata = read_tensors(tmp_path / "model.safetensors")
    graph = metadata["opweave"].replace("unpublished", "unavailable")
    write_tensors(tmp_path / "model.safetensors", arrays, {"opweave": graph})
    loaded = ow.load(tmp_path / "model.safetensors", strict=False)
    viewer = Viewer(loaded.inputs, loaded.outputs)
    box = box_titled(viewer.panes()["forward"], "unavailable")
    details = viewer.details(box)
    assert (box.badge, details.source.lines) == ("missing plugin", [])
    assert "unavailable" in dict(details.facts)["needs"]


def test_scopes_of_any_depth_do_not_recurse():
    x = y = ow.input("x", (3,))
    with contextlib.ExitStack() as scopes:
        for _ in range(1500):
            scopes.enter_context(ow.scope("deeper"))
        y = ow.tanh(ow.sin(y))
    assert titles(Viewer([x], [y]).panes()["forward"]) == ["x", "sin", "tanh", "output"]
