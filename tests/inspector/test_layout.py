import itertools

import pytest

import opweave as ow
from opweave_inspector.errors import LayoutError
from opweave_inspector.layout.dot import write_dot
from opweave_inspector.layout.worker import LayoutWorker
from opweave_inspector.subject import Subject
from opweave_inspector.view.scene import Look


@pytest.fixture
def worker():
    worker = LayoutWorker(seconds=60)
    yield worker
    worker.close()


def panes(inputs, outputs):
    return Subject(1, ow.compile(inputs, outputs)).scene(Look()).panes


def test_forward_flows_down_and_gradients_up_inside_their_frames(worker, model):
    for pane in panes(model.step.inputs, [*model.step.outputs, *model.step.updates.values()]):
        layout = worker.lay_out(pane)
        for edge in pane.edges:
            assert (layout.rects[edge.source].y > layout.rects[edge.target].y) == (pane.flow == "up")
            assert layout.routes[edge.id].label is not None
        for box in (box for box in pane.boxes if box.frame):
            inner, outer = layout.rects[box.id], layout.rects[box.frame]
            assert outer.x < inner.x < inner.x + inner.width < outer.x + outer.width
            assert outer.y < inner.y < inner.y + inner.height < outer.y + outer.height


def test_names_never_reach_graphviz(worker, odd_name):
    x = ow.input(odd_name, (odd_name,))
    with ow.scope(odd_name):
        y = ow.tanh(x).named(odd_name)
    (pane,) = panes([x], [y])
    assert not any(part in write_dot(pane) for part in ("img", "\\", "名"))
    assert len(worker.lay_out(pane).rects) == len(pane.boxes) + 1
    assert pane.boxes[0].name == odd_name


def test_a_layout_over_the_limit_is_stopped_and_the_next_one_works(worker):
    x = ow.input("x", (3,))
    tangle = [x + n for n in range(10)]
    (large,) = panes([x], [sum(a * b for a, b in itertools.combinations(tangle, 2))])
    worker.seconds = 1e-5
    with pytest.raises(LayoutError, match="ran for over"):
        worker.lay_out(large)
    worker.seconds = 60
    assert worker.lay_out(panes([x], [x + 1])[0]).height > 0


def test_the_edges_of_a_residual_block_stay_inside_its_frame(worker):
    x = ow.input("x", ("batch", 3))
    with ow.scope("net"):
        y = ow.exp(x)
        for name in ("first", "second"):
            with ow.scope(name):
                y = ow.sin(y + ow.tanh(ow.cos(ow.sin(y))))
    (pane,) = panes([x], [y])
    layout, frames = worker.lay_out(pane), {box.id: box.frame for box in pane.boxes}
    for edge in (edge for edge in pane.edges if frames[edge.source] == frames[edge.target] is not None):
        frame = layout.rects[frames[edge.source]]
        assert all(frame.x <= x <= frame.x + frame.width for x, _ in layout.routes[edge.id].curve)
