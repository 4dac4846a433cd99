import numpy as np
import pytest
from processes import finish, output, start

import opweave as ow

# Left alone, this step would take hours.
ENDLESS = """
x, steps, table = ow.input("x", ("n",)), ow.Variable(0), ow.Variable(np.zeros((9, 2), "f"))
total = ow.sin(x[:, None] * x).sum(1).max()
updates = {steps: steps + 1, table: table + ow.gradients(table[np.array([3])] * (1 + 0 * total), table)}
step = ow.compile([x], total, updates)
step(np.zeros(9000, "f"))
"""


INTERRUPT = """
def interrupt():
    while not sys._current_frames()[threading.main_thread().ident].f_code.co_filename.endswith("tape.py"):
        time.sleep(0.1)
    time.sleep(0.3)
    os.kill(os.getpid(), signal.SIGINT)
threading.Thread(target=interrupt).start()
"""


@pytest.mark.parametrize("threads", ["1", "2"])
def test_ctrl_c_stops_a_run_and_leaves_the_variables_whole(threads):
    script = """
try:
    step(np.zeros(3_000_000, "f"))
except KeyboardInterrupt:
    print(steps.numpy(), table.numpy().sum())
step(np.zeros(9000, "f"))
print(steps.numpy(), table.numpy().sum())
"""
    assert finish(start(ENDLESS + INTERRUPT + script, OPWEAVE_THREADS=threads), 60) == [
        "1",
        "2.0",
        "2",
        "4.0",
    ]


@pytest.mark.parametrize(
    "total",
    [
        "ow.sin(x[:, :, None] * x[:, None]).sum((1, 2))",
        "ow.sin(x[:, :, None] * ow.print(x[:1, :1] + 1) * x[:, None]).sum((1, 2))",
        "ow.nn.conv2d(x.reshape(2, 1, -1, 16), x.reshape(1, -1, 16, 16)[:, ::2])",
    ],
    ids=["two long sums", "after an effect", "two long products"],
)
def test_ctrl_c_stops_work_that_cannot_be_cut_into_parts(total):
    script = f"""
x, steps = ow.input("x", (2, 2**24)), ow.Variable(0)
step = ow.compile([x], {total}, {{steps: steps + 1}})
{INTERRUPT}
try:
    step(np.zeros(x.shape, "f"))
except KeyboardInterrupt:
    print("stopped", steps.numpy())
"""
    assert finish(start(script), 60)[-2:] == ["stopped", "0"]


def test_a_step_goes_on_after_a_handler_that_raises_nothing():
    script = """
caught = []
signal.signal(signal.SIGINT, lambda *_: caught.append(1))
threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
calls = 1
while not caught:
    calls += 1
    assert step(np.ones(9000, "f")).round() == 7573
print(steps.numpy() == calls, table.numpy().sum() == 2 * calls, len(caught))
"""
    assert output(ENDLESS + script) == ["True", "True", "1"]


def test_ctrl_c_stops_a_compile_that_can_then_be_made_again():
    script = """
x, w = ow.input("x", (4,)), ow.Variable(1.0)
y = x
for _ in range(400):
    y = ow.sin(y) + x
step = ow.compile([x], y, {w: w + 1})
for delay in (0.01, 0.05, 0.1):
    try:
        threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)).start()
        while True:
            ow.evaluate(y, {x: np.zeros(4)})
    except KeyboardInterrupt:
        print("stopped")
print(step(np.zeros(4)).sum(), w.numpy())
"""
    assert finish(start(script), 100) == ["stopped"] * 3 + ["0.0", "2.0"]


@pytest.mark.parametrize("last", [ow.sort, ow.negative], ids=["in between", "as the result"])
def test_a_plan_too_large_for_memory_names_its_largest_tensor(last):
    x = ow.input("x", ("n",))
    y = last(x[:, None] * x)
    with pytest.raises(
        MemoryError, match=r"needs [\d.]+ GiB; the largest tensors are .* at test_limits.py:\d+ \(\d+"
    ):
        ow.evaluate(y.sum(0) if last is ow.sort else y, {x: np.zeros(2_000_000)})


def test_so_does_one_whose_constants_are_too_large():
    with pytest.raises(MemoryError, match=r"the largest tensors are .* at test_limits.py:\d+ \(8192"):
        ow.evaluate(ow.sort(ow.arange(2**40))[0])


@pytest.mark.slow
def test_a_tensor_of_over_two_billion_elements():
    x, data = ow.input("x", (2**16 + 1, 2**15), "uint8"), np.zeros((2**16 + 1, 2**15), "uint8")
    data[-1, -3] = 7
    flat, at = x.reshape(-1), ow.input("at", (), "int64")
    results = [
        flat[at],
        ow.argmax(flat),
        x.sum(),
        x[-1, -3],
        x.max(0)[-3],
        (x[::-1] + 1)[:, -3].sum(),
        x.T[-3, -1],
    ]
    found = ow.evaluate(results, {x: data, at: data.size - 3})
    assert found == [7, data.size - 3, 7, 7, 7, 2**16 + 8, 7]
    assert ow.evaluate(flat + 1, {x: data})[-4:].tolist() == [1, 8, 1, 1]


FLAT = """
x, w = ow.input("x", ("batch", 8)), ow.Variable(np.ones((8, 8), "f"))
def make():
    loss = ow.tanh(x @ w).mean()
    return ow.compile([x], loss, {{w: w - 0.01 * ow.gradients(loss, w)}})
step, data = make(), np.ones((1500, 8), "f")
def run(numbers):
    for n in numbers:
        {}
    gc.collect()
    return resident()
print(run(range(1, {})), run(range({}, {})))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("work", "warm", "count"),
    [("step(data)", 1000, 1_000_000), ("step(data[:n])", 400, 1000), ("make()(data)", 50, 1000)],
    ids=["steps", "batch sizes", "functions"],
)
def test_memory_stays_flat(work, warm, count):
    before, after = map(float, output(FLAT.format(work, warm, warm, warm + count)))
    assert after - before < 8


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_chain_of_100_000_ops(tmp_path):
    script = """
x = y = ow.input("x", (2,), "float64")
for _ in range(33_334):
    y = ow.sin(y) * 0.5 + x
step = ow.compile([x], [y, ow.gradients(y, x)])
y, slope = step([0.3, 1])
ow.save(step, sys.argv[1])
loaded = ow.load(sys.argv[1])
print(np.allclose(y, np.sin(y) / 2 + [0.3, 1]))
print(np.allclose(slope, 1 / (1 - np.cos(y) / 2)), len(ow.walk(loaded.outputs)) == len(ow.walk(step.outputs)))
del step, loaded
gc.collect()
"""
    assert finish(start(script, tmp_path / "chain.safetensors"), 900) == ["True"] * 3
