"""Third parties' plugins, whole and broken."""

import re
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "plugins" / "example"
OP = "import opweave as ow\n@ow.elementwise\ndef twice(x):\n    return 2 * x\n"
USE = """
import opweave as ow
print(ow.evaluate(ow.good.twice(ow.sum([1.0, 2.0]))))
ow.bad
"""


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import nowhere", "No module named 'nowhere'"),
        ("raise SystemExit(3)", "SystemExit: 3"),
        (OP + "twice.gradient(lambda dy: dy)", "the gradient of twice must take (dy, y, x)"),
        ("OPWEAVE_API = 2", "written for version 2 of the plugin API"),
        (OP + "ow.nn.relu.gradient(lambda dy, y, x: dy)", "cannot replace the gradient of relu"),
    ],
)
def test_a_broken_plugin_is_named_and_stops_nothing_else(install, opweave, python, source, message):
    install("good-ops", "opweave.plugins", "good = good_ops", OP)
    install("bad-ops", "opweave.plugins", "bad = bad_ops", source)
    install("bad-rules", "opweave.extensions", "bad = bad_rules", source)
    used, listed = python("-c", USE), opweave("plugins", "--strict")
    assert (used.stdout, listed.returncode) == ("6.0\n", 1)
    for report in (used.stderr, listed.stderr):
        for distribution in ("bad-ops", "bad-rules"):
            assert re.search(f"'bad' from {distribution} 1.0 failed to load: .*{re.escape(message)}", report)


def test_names_that_are_taken(install, opweave, python):
    for distribution, name in (("a", "nn"), ("b", "sum"), ("c", "twin"), ("d", "twin")):
        install(distribution, "opweave.plugins", f"{name} = module_{distribution}", OP)
    used = python("-c", "import opweave as ow; print(ow.evaluate(ow.nn.relu(ow.sum([1, 2])))); ow.twin")
    assert used.stdout == "3\n"
    assert "'twin' from c 1.0 has a name that d 1.0 has too" in used.stderr
    report = opweave("plugins").stderr
    assert "'nn' from a 1.0 has a name that opweave" in report
    assert "'sum' from b 1.0 has a name that opweave" in report


def test_a_plugin_adds_a_kernel_to_anothers_op(install, python):
    install(
        "one",
        "opweave.plugins",
        "one = one",
        "import opweave as ow\n@ow.op\ndef twice(x):\n    return x.spec",
    )
    install(
        "two",
        "opweave.extensions",
        "two = two",
        "import one\n@one.twice.cpu\ndef _(x, out):\n    out[:] = 2 * x",
    )
    assert python("-c", "import opweave as ow; print(ow.evaluate(ow.one.twice([4])))").stdout == "[8]\n"


def test_importing_opweave_looks_at_no_plugin(python):
    assert python("-c", "import sys, opweave; print('importlib.metadata' in sys.modules)").stdout == "False\n"


def test_a_new_plugin_passes_its_checks_until_it_is_broken(install, opweave, tmp_path):
    assert opweave("new-plugin", "my-ops").returncode == 0
    source = (tmp_path / "my-ops/src/my_ops_ops/__init__.py").read_text()
    install("right", "opweave.plugins", "right = right", source)
    install("wrong", "opweave.plugins", "wrong = wrong", source.replace("1 - t * t", "1 - t"))
    done = opweave("check", "right.mish")
    assert (done.returncode, done.stdout) == (0, "ok     right.mish\n1 passed, 0 failed\n")
    done = opweave("check", "wrong", "right.nothing")
    assert done.returncode == 1
    assert re.search(
        r"mish fails the check of first derivative.*\n.*\n  x = array\(\[\[-?\d\.\d?\]\]\)", done.stdout
    )
    assert "has no op named 'nothing'" in done.stderr


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("nn", "belongs to opweave"),
        ("sum", "belongs to opweave"),
        ("a b", "cannot follow"),
        ("site", "is not empty"),
    ],
)
def test_a_new_plugin_needs_a_free_name_and_folder(opweave, site, name, message):
    (site / "mine").touch()
    done = opweave("new-plugin", name)
    assert done.returncode == 2
    assert message in done.stderr
    assert [path.name for path in site.parent.rglob("*")] == ["site", "mine"]


def test_a_new_plugin_goes_to_the_home_folder(opweave, tmp_path):
    opweave("new-plugin", "acme", "--folder=~/ops", HOME=str(tmp_path / "home"))
    assert (tmp_path / "home/ops/pyproject.toml").exists()


def test_an_op_that_needs_a_missing_extra_is_skipped(opweave, site):
    (site / "onnx.py").write_text("raise ImportError")
    done = opweave("check", "onnx.when_fed")
    assert done.returncode == 0
    assert re.fullmatch(r"skip +onnx.when_fed: .*\[onnx\].*\n0 passed, 0 failed, 1 skipped\n", done.stdout)


@pytest.fixture
def example(install, site):
    (site / "example_ops").symlink_to(EXAMPLE / "example_ops")
    install("example-ops", "opweave.plugins", "example = example_ops", "")
    install("example-rules", "opweave.extensions", "example = example_ops.rewrites", "")


@pytest.mark.slow
@pytest.mark.usefixtures("example")
def test_the_example_plugin(opweave):
    done = opweave("check", "example")
    assert "6 passed, 0 failed" in done.stdout, done.stdout + done.stderr


FUSES = """
import numpy as np, opweave as ow
def kernels(x, outputs, updates=None):
    function = ow.compile([x], outputs, updates)
    results = function(np.ones(x.shape, "f"))
    return [set(kernel.label.split(" + ")) for kernel, _ in function.timings().kernels], results
def step(activation, batch, width):
    x = ow.input("x", (batch, 8))
    model = ow.train.Sequential(*(ow.train.Dense(width, activation) for _ in range(2)), ow.train.Dense(1))
    loss = ow.mean(model(x) ** 2)
    return kernels(x, loss, ow.train.SGD().updates(loss, model.variables))[0]

# Counts compare only on work too small to share: a dearer op is shared sooner, which adds a kernel.
assert len(step(ow.example.mish, 4, 6)) == len(step(ow.nn.gelu, 4, 6))
found = step(ow.example.mish, 64, 48)
for op, product in [("mish", "matmul"), ("sigmoid", "matmul_gradient_a")]:  # the second is in mish's gradient
    assert {product in ops for ops in found if op in ops} == {True}, found

x = ow.input("x", (64, 32))
found, value = kernels(x, ow.example.log_sum_exp(ow.example.log_sum_exp(x, 1)))
assert len(found) == len(kernels(x, ow.example.log_sum_exp(x))[0])
assert np.isclose(value, 1 + np.log(64 * 32))
"""


@pytest.mark.usefixtures("example")
@pytest.mark.parametrize(("level", "cpus"), [("avx512", 64), ("avx2", 2), ("sse4", 1)])
def test_the_example_plugin_fuses_like_the_built_in_ones(python, level, cpus):
    done = python("-c", FUSES, OPWEAVE_CPU=level, OPWEAVE_TEST_MODES=f"cpus={cpus}")
    assert done.returncode == 0, done.stderr
