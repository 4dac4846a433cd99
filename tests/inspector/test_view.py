import numpy as np
import pytest

import opweave as ow
from opweave_inspector.view.boxes import panes_of
from opweave_inspector.view.folding import MAX_BOXES, fold, open_groups, outline_of
from opweave_inspector.view.graph import read_graph
from opweave_inspector.view.live import changing_values, live_of
from opweave_inspector.view.wording import shape_text


class Viewer:
    def __init__(self, inputs, outputs, updates=None):
        self.graph = read_graph(inputs, outputs, updates or {})
        self.outline = outline_of(self.graph)

    def fold(self, opened=(), closed=()):
        return fold(self.outline, open_groups(self.outline, opened, closed))

    def panes(self, opened=(), closed=()):
        return {pane.id: pane for pane in panes_of(self.graph, self.fold(opened, closed))}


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
    assert titles(panes["forward"]) == ["x", "add", "bumpy", "output 0"]
    node = box_titled(panes["forward"], "bumpy")
    assert sum(edge.target == node.id for edge in panes["forward"].edges) == 2
    assert node.id in box_titled(panes["gradient1"], "∇ bumpy").saved


def test_an_op_with_several_results_is_one_node():
    @ow.composite
    def both(a):
        return a + 1, ow.sum(a)

    x = ow.input("x", (3,))
    pane = Viewer([x], list(both(x))).panes()["forward"]
    assert titles(pane) == ["x", "both", "output 0", "output 1"]
    assert [value.shape for value in box_titled(pane, "both").details.outputs] == ["3", "scalar"]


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
    assert titles(panes["forward"]) == ["x", "output 0", "output 1", "output 2"]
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
    assert len(viewer.fold().box_of) == sum(map(len, viewer.graph.panes.values()))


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


def test_a_fused_kernel_is_charged_once_to_the_op_it_is_built_around():
    x, w = ow.input("x", ("batch", 4)), ow.Variable(np.ones((4, 2), "float32"), "w")
    product = x @ w
    y = ow.nn.relu(product)
    viewer = Viewer([x], [y])
    pane = viewer.panes()["forward"]
    inside = ow.walk([product, y])  # with the tensors in composites' bodies
    kernel = ow.Kernel(tuple(tensor for tensor in inside if tensor.inputs), 80)
    timings = ow.Timings(1, 1.0, 0.5, 1.0, [(kernel, 0.25)], {x: (5, 4), w: (4, 2)})
    live = live_of(timings, viewer.graph, viewer.fold(), changing_values([pane]))
    (timed,) = live.kernels
    assert (timed.label, timed.seconds) == ("matmul + relu", 0.25)
    assert timed.boxes == [box_titled(pane, "matmul").id, box_titled(pane, "relu").id]
    assert live.shapes == {pane.edges[0].value.id: shape_text((5, 4))}
