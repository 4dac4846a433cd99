import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from processes import finish, output, start

import opweave as ow

TANH = "print(ow.evaluate(ow.tanh(np.ones((300, 300)) @ np.eye(300)).mean()).round(6))"


def test_eight_threads_on_shared_and_own_functions(rng):
    x, total = ow.input("x", ("rows", 200)), ow.Variable(np.zeros(200))
    w = rng.normal(size=(200, 200))
    shared = ow.compile([x], ow.tanh(x @ w), {total: total + x.sum(0)})

    def work(number):
        own, data = (
            ow.compile([x], x @ w * number, {total: total + 1}),
            np.full((300 + number % 2, 200), number),
        )
        for _ in range(20):
            np.testing.assert_allclose(shared(data), np.tanh(data @ w), rtol=1e-9)
            np.testing.assert_allclose(own(data), data @ w * number, rtol=1e-9)
        return 20 * (number * len(data) + 1)

    with ThreadPoolExecutor(8) as pool:
        wanted = sum(pool.map(work, range(8)))
    assert (total.numpy() == wanted).all()


def test_training_goes_on_while_a_probe_is_planned():
    @ow.composite
    def training_meanwhile(x):
        if x.shape[0] == 2:  # only once it is fed
            pool.submit(step, [1, 1]).result(timeout=20)
        return x * int(x.shape[0])

    x, w = ow.input("x", ("n",)), ow.Variable(1.0)
    step, pool = ow.compile([x], x * w, {w: w + 1}), ThreadPoolExecutor(1)
    found = step.probe(training_meanwhile(x * w), [1, 2])
    assert w.numpy() > 1
    assert found.tolist() == [2 * w.numpy(), 4 * w.numpy()]


def test_a_spawned_child_works_after_the_parent_has_run():
    assert ow.evaluate(ow.ones((999, 999)).sum()) == 999**2
    script = "__import__('opweave').evaluate(__import__('opweave').arange(2000.0).sum())"
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(eval, script).result() == 1999000


def test_a_child_forked_while_other_threads_compile_and_run():
    script = """
w = ow.Variable(np.ones((400, 400)))
step = ow.compile([], w.sum(), {w: w @ w / 400})
step()
def run():
    while True:
        step()
def build():
    for n in range(2, 999):
        ow.evaluate(ow.sin(np.ones((2,) * (n % 7) + (n,))).max(-1))
for job in (run, build):
    threading.Thread(target=job, daemon=True).start()
for n in range(6):
    time.sleep(0.13)
    if not os.fork():
        signal.alarm(60)
        os._exit(int(step() != 160000 or ow.evaluate(ow.cos(np.zeros(3)).sum()) != 3))
    print(os.wait()[1], flush=True)
os._exit(0)
"""
    assert output(script) == ["0"] * 6


def test_four_processes_fill_one_empty_cache(tmp_path):
    started = [start(TANH, OPWEAVE_CACHE_DIR=str(tmp_path)) for _ in range(4)]
    assert list(map(finish, started)) == [["0.761594"]] * 4
    assert output(TANH + "; print('numba' in sys.modules)", OPWEAVE_CACHE_DIR=str(tmp_path)) == [
        "0.761594",
        "False",
    ]


@pytest.mark.parametrize(
    "trouble",
    [
        "signal.signal(signal.SIGXFSZ, signal.SIG_IGN); resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))",
        "os.environ['OPWEAVE_CACHE_DIR'] = '/proc/self/cache'",
    ],
    ids=["full", "read-only"],
)
def test_a_cache_that_cannot_be_written_costs_only_time(trouble, tmp_path):
    assert output(f"{trouble}\n{TANH}", OPWEAVE_CACHE_DIR=str(tmp_path)) == ["0.761594"]
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_the_cache_is_bounded(tmp_path):
    script = """
from opweave.scalar import cache
cache.MAX_BYTES = 100_000
for n in range(500):
    cache.write(str(n), bytes(1000))
print(cache.read("499") == bytes(1000))
"""
    assert output(script, OPWEAVE_CACHE_DIR=str(tmp_path)) == ["True"]
    assert (
        sum(path.stat().st_size for path in (tmp_path / "code").iterdir()) <= 100_000 * 9 / 8 + 2000
    )  # it is trimmed after each eighth
