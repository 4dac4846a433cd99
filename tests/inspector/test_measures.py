import json
from dataclasses import replace

import numpy as np
import pytest

import opweave as ow
from opweave_inspector import notebook
from opweave_inspector.comparison import compare
from opweave_inspector.errors import RefusedError
from opweave_inspector.measures.probes import Prober
from opweave_inspector.measures.values import statistics
from opweave_inspector.schema import to_json
from opweave_inspector.subject import Subject, Wants
from opweave_inspector.view.scene import Look
from opweave_inspector.view.wording import shape_text, value_id


@pytest.fixture
def subject(model):
    model.step.start_timing()
    model.train()
    return Subject(1, model.step)


def boxes(subject, **look):
    return {box.title: box for pane in subject.scene(Look(**look)).panes for box in reversed(pane.boxes)}


@pytest.mark.parametrize("plan", [None, 0])
def test_every_kernel_is_counted_once_in_each_table_and_on_the_graph(subject, model, plan):
    total = sum(seconds for _, seconds in model.step.timings().kernels)
    for table in ("kernels", "ops", "scopes"):
        live = subject.live(Look(plan), Wants(table))
        assert sum(row.seconds for row in live.times.rows) == pytest.approx(total)
    drawn = [box.id for pane in subject.scene(Look(plan)).panes for box in pane.boxes]
    assert sum(live.heat.get(box) or 0 for box in drawn) == pytest.approx(total, abs=1e-8)


def test_a_fused_kernel_is_shown_on_its_product_and_a_gradient_is_charged_to_its_op(subject):
    live, found = subject.live(Look(), Wants("scopes")), boxes(subject)
    assert live.heat[found["matmul"].id] > 0
    assert live.heat[found["relu"].id] is None
    (gradient,) = found["matmul"].counterparts
    assert live.backward[found["matmul"].id] == pytest.approx(live.heat[gradient], abs=1e-9)
    hidden = next(row for row in live.times.rows if row.label == "hidden")
    assert hidden.seconds - hidden.backward == pytest.approx(live.heat[found["matmul"].id], abs=1e-9)
    assert shape_text((5, 6)) in live.shapes.values()


def test_the_graph_as_run_has_a_node_for_each_kernel(subject, model):
    panes = subject.scene(Look(0)).panes
    assert sum(pane.ops for pane in panes) == len(model.step.timings().kernels)
    found = boxes(subject, plan=0)
    assert (found["x"].id, found["matmul + relu"].id) in [(e.source, e.target) for e in panes[0].edges]
    assert subject.details(None, boxes(subject)["relu"].id).twin == found["matmul + relu"].span[0]


def test_kernels_that_are_skipped_have_no_time_and_no_runs(subject, model, monkeypatch):
    timings = model.step.timings()
    skipped = replace(
        timings,
        kernels=[(kernel, 0.0) for kernel, _ in timings.kernels],
        last=timings.last._replace(busy=0 * timings.last.busy, shares=0 * timings.last.shares),
    )
    assert {row.count for row in subject.live(Look(), Wants()).times.rows} == {6}
    monkeypatch.setattr(model.step, "timings", lambda: skipped)
    live = subject.live(Look(), Wants(timeline=True))
    assert {(row.seconds, row.count) for row in live.times.rows} == {(0, 0)}
    assert (set(live.heat.values()), live.timeline.spans) == ({0, None}, [])
    assert "µs" not in notebook(model.step)["image/svg+xml"]


def test_a_packed_operand_is_not_shown_with_the_value_of_its_product(rng):
    x, y = ow.input("x", (64, 64)), ow.input("y", (64, 64))
    function, (a, b) = ow.compile([x, y], ow.tanh(x @ y.T) @ y), rng.normal(size=(2, 64, 64))
    function.start_timing()
    function(a, b)
    subject, prober = Subject(1, function), Prober()
    packed, hidden = (
        subject.details(0, boxes(subject, plan=0)[title].id).outputs[0].id
        for title in ("matmul, auxiliary", "matmul + tanh")
    )
    with pytest.raises(RefusedError, match="the compiler's own"):
        subject.statistics(0, packed, prober)
    assert subject.statistics(0, hidden, prober).mean == pytest.approx(np.tanh(a @ b.T).mean(), abs=1e-6)


def test_other_devices_are_badges_and_a_transfer_is_a_node():
    pytest.importorskip("numba_cuda")
    x = ow.input("x", (3,))
    with ow.device("cuda"):
        y = ow.tanh(x)
    function = ow.compile([x], ow.sin(y))
    function.start_timing()
    function(np.ones(3))
    subject = Subject(1, function)
    assert subject.live(Look(), Wants()).badges[boxes(subject)["tanh"].id] == "cuda"
    assert subject.live(Look(0), Wants()).badges[boxes(subject, plan=0)["transfer"].id] == "transfer"


def test_the_peak_is_that_of_the_tensors_alive_together():
    x = ow.input("x", (1000,))
    function = ow.compile([x], ow.exp(ow.tanh(ow.sin(ow.cos(x)))), fuse=False)
    function.start_timing()
    function(np.ones(1000, "f"))
    memory = Subject(1, function).live(Look(), Wants("memory")).memory
    assert (memory.peak, memory.alive) == (8000, [4000, 8000, 8000, 4000])
    assert dict(memory.totals)["feeds"] == 4000


def test_what_is_kept_between_calls_stays_alive():
    x, w = ow.input("x", (3, 1000)), ow.Variable(np.ones(1000, "f"))
    function = ow.compile([x], ow.sort(ow.sort(x * ow.sort(w))))  # the order of w is cached, in int64
    function.start_timing()
    function(np.ones((3, 1000), "f"))
    assert Subject(1, function).live(Look(), Wants("memory")).memory.alive[-1] >= 12_000 + 8000
    assert {m.nbytes for kernel, _ in function.timings().kernels for m in kernel.reads if m.cached} == {8000}


def test_probes_and_profiles_change_no_variable_or_random_stream():
    x, w = ow.input("x", (4,)), ow.Variable(np.ones(4, "f"), "w")
    noisy = ow.random.normal(size=(4,)) * x * w
    loss = ow.sum(noisy)
    step = ow.compile([x], loss, ow.train.SGD(0.1).updates(loss, [w]))
    step.start_timing()
    subject, prober = Subject(1, step), Prober()
    with pytest.raises(RefusedError, match="not been called yet"):
        subject.statistics(None, value_id(noisy), prober)
    step(np.ones(4, "f"))
    before = [variable.numpy() for variable in step.variables]
    mean = subject.statistics(None, value_id(noisy), prober).mean
    assert {"sum", "random_normal"} <= {row.label for row in subject.profile(prober).rows}
    subject.log.sample(step, 1, prober)
    np.testing.assert_equal([variable.numpy() for variable in step.variables], before)

    start = w.numpy()
    assert step(np.ones(4, "f")) == pytest.approx(4 * mean, 1e-5)
    (row,) = subject.log.progress(step).variables
    assert row.norms == [(1, pytest.approx(np.linalg.norm(w.numpy() - start) / 0.1, 1e-4))]


def test_an_op_with_effects_is_never_run_again():
    calls = []

    @ow.op(effectful=True)
    def send(x):
        return x.spec

    @send.host
    def _(x):
        calls.append(x)
        return x

    x = ow.input("x", (2,))
    function = ow.compile([x], send(x))
    function.start_timing()
    function([1, 2])
    subject = Subject(1, function)
    with pytest.raises(RefusedError, match="has effects"):
        subject.profile(Prober())
    with pytest.raises(RefusedError, match="has effects"):
        subject.statistics(None, value_id(function.outputs[0]), Prober())
    assert len(calls) == 1
    assert list(subject.live(Look(), Wants()).badges.values()) == ["host"]


def test_variables_are_told_apart_by_how_they_are_trained():
    trained, cut, frozen, count = (ow.Variable(1.0, name) for name in ("trained", "cut", "frozen", "count"))
    loss = trained * frozen + ow.floor(cut) + count
    step = ow.compile([], loss, ow.train.Adam(clip_norm=1).updates(loss, [trained, cut]) | {count: count + 1})
    rows = Subject(1, step).log.progress(step).variables
    found = {row.value.name: row.training for row in rows}
    assert found == {"cut": "no gradient", "trained": "trained", "frozen": "not trained", "count": "state"}


def test_statistics_leave_out_what_is_not_finite():
    found = statistics("a", np.array([[0, 1, np.nan], [-np.inf, 3, 0]], "f"))
    assert (found.low, found.high, found.mean, found.zeros, found.nans, found.infinities) == (
        0,
        3,
        1,
        2,
        1,
        1,
    )
    assert (found.histogram[0], sum(found.histogram), found.table[0]) == (2, 4, ["0", "1", "nan"])


@pytest.mark.parametrize(
    "array",
    [
        np.zeros((0, 3)),
        np.array(np.nan),
        np.array([-1.7e308, 1.7e308]),
        np.array([[5e-324, 0]]),
        np.array([[True, False]]),
        np.array([[1j, 2]]),
        np.array([[2**63 - 1, -(2**63)]]),
        np.full((2, 2), 6e4, "float16"),
        np.ones((2, 1, 300, 5, 3), "uint8"),
    ],
)
def test_any_array_has_statistics_that_fit_in_json(array):
    found = json.loads(to_json(statistics("a", array)))
    assert sum(found["histogram"]) + found["nans"] == array.size


def test_a_comparison_pairs_ops_across_an_insertion():
    x = ow.input("x", (3,))
    first, second = ow.compile([x], ow.exp(ow.sin(x))[:2]), ow.compile([x], ow.exp(ow.tanh(ow.sin(x)))[:1])
    found = compare(Subject(1, first), Subject(2, second))
    assert [(row.status, row.second.name) for row in found.rows] == [
        ("same", "x"),
        ("same", "sin"),
        ("added", "tanh"),
        ("same", "exp"),
        ("changed", "slice"),
        ("changed", "output"),
    ]
