import json
import os
import runpy
import signal
import subprocess
import sys
import time
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import opweave as ow
from opweave.files.tensors import read_tensors, write_tensors

HERE = Path(__file__).parent
GAN = runpy.run_path(str(HERE / "gan.py"))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "módel 1.safetensors"


def reloaded(function, path):
    ow.save(function, path)
    return ow.load(path)


def edit(path, change):
    arrays, metadata = read_tensors(path)
    write_tensors(path, arrays, {"opweave": change(metadata["opweave"])})


def bits(functions):
    return [[v.numpy().tobytes() for v in function.variables] for function in functions.values()]


def test_training_goes_on_in_a_new_process_with_the_same_bits(path):
    functions = GAN["build"]()
    GAN["train"](functions, 2)
    ow.save(functions, path)
    before = bits(functions)
    GAN["train"](functions, 3)
    subprocess.run([sys.executable, HERE / "gan.py", path, "3"], check=True)
    assert bits(ow.load(path)) == bits(functions) != before


def test_a_file_of_format_1_still_opens():
    """It is `gan.build()` after two epochs, and the figures are those of two more, when it was written."""
    functions = ow.load(HERE / "format_1.safetensors")
    assert set(functions["critic"].variables) & set(functions["generator"].variables)
    losses = [means["loss"] for means in GAN["train"](functions, 2)]
    assert losses == pytest.approx([-0.0267387, -0.2440485], abs=1e-5)


def test_inputs_nesting_and_names_survive(path):
    point = namedtuple("point", "x y")
    with ow.scope('a "b"/\n'):
        x = ow.input("x", ("n", None), "float64")
        shift = ow.input("shift", None, "int32", default=[1, 2])
        w = ow.Variable(np.array([1 + 2j, 3j]), "w")
        hidden = (x / x.shape[1] ** 0.5).named("hidden")
    outputs = {
        "p": point(hidden, [w * shift, None]),
        3: (ow.constant(np.arange(40.0)), ow.constant(np.float16("nan"))),
    }
    function = ow.compile([x], outputs, {w: w * 2}, name="f")
    loaded, data = reloaded(function, path), np.ones((3, 4))
    assert repr(loaded) == repr(function)
    assert list(loaded.named_variables()) == ['a "b"/\n/w']
    for options in ({}, {"shift": 5}):
        np.testing.assert_equal(loaded(data, **options), function(data, **options))
    assert loaded(data)["p"].x.tolist() == loaded.probe("hidden", data).tolist() == [[0.5] * 4] * 3
    assert str(loaded.outputs[0].info.source) == str(hidden.info.source)
    assert str(HERE).encode() not in path.read_bytes()


def test_variables_with_one_name_stay_apart(path):
    variables = [
        ow.Variable(n, name) for n, name in enumerate(["w", "w", "w#2", None, None, "#0", "__metadata__"])
    ]
    loaded = reloaded(ow.compile([], [*variables, ow.constant(np.arange(9))]), path)()
    assert [int(value) for value in loaded[:-1]] == list(range(7))


def test_a_loaded_graph_can_be_differentiated(path):
    x = ow.input("x", ("n", 3), "float64")
    w = ow.Variable(np.eye(3))
    loaded = reloaded(ow.compile([x], ow.nn.softmax(x @ w)[:, 0]), path)
    found = ow.compile(loaded.inputs, ow.gradients(loaded.outputs, loaded.variables))([[0, 0, 0], [3, 3, 3]])
    np.testing.assert_allclose(found[0], [[2 / 3, -1 / 3, -1 / 3]] * 3)


def test_custom_gradients_and_composites_need_nothing(path, recwarn):
    @ow.custom_gradient
    def reversed_slope(x):
        return x * x, lambda dy: -dy

    x = ow.input("x", ())
    y = ow.composite(lambda x: x + 1)(reversed_slope(x))
    loaded = reloaded(ow.compile([x], [y, ow.gradients(y, x)]), path)
    assert loaded(3) == [10, -1]
    assert not recwarn
    with pytest.raises(ow.GradientError, match="rule of reversed_slope, which is not in the file"):
        ow.gradients(loaded.outputs[0], loaded.inputs)


def test_an_op_of_a_script_is_announced_and_asked_for(path):
    def declare(version=1):
        return ow.elementwise(lambda x, *, by=2.0: x * by, name="grown", version=version)

    x, first = ow.input("x", ()), declare()
    with pytest.warns(UserWarning, match=r"no installed plugin publishes \(grown\)"):
        assert reloaded(ow.compile([x], first(x, by=3.0)), path)(2) == 6
    done = subprocess.run(
        [sys.executable, "-m", "opweave", "run", path], capture_output=True, text=True, check=False
    )
    assert "needs the op grown, which no plugin publishes" in done.stderr
    second = declare(2)
    with pytest.raises(ow.PluginError, match="version 1 of the op grown, but version 2 is installed"):
        ow.load(path)
    second.upgrade(1)(lambda by: {"by": by + 1})
    assert ow.load(path)(2) == 8
    with pytest.raises(ValueError, match="two different ops that are both named grown"):
        ow.save(ow.compile([x], first(second(x))), path)


def test_a_missing_plugin_is_named_and_the_graph_still_opens(path):
    x = ow.input("x", ("n", 2))
    ow.save(ow.compile([x], ow.tanh(x).sum(0)), path)
    edit(path, lambda text: text.replace('"math.tanh"', '"acme.wiggle"').replace("opweave 0", "acme-ops 0"))
    with pytest.raises(ow.PluginError, match=r"acme.wiggle: install the plugin 'acme' \(from acme-ops 0"):
        ow.load(path)
    function = ow.load(path, strict=False)
    assert [str(t.shape) for t in ow.walk(function.outputs)] == ["(n, 2)", "(n, 2)", "(2,)"]
    with pytest.raises(ow.PluginError, match=r"acme\.wiggle"):
        function(np.ones((1, 2)))


def test_what_a_file_cannot_hold_is_refused_and_the_old_file_stays(path):
    path.write_text("old")
    x = ow.input("x", ("n",))
    with pytest.raises(TypeError, match=r"<lambda>, which lacks @ow.size_function, at test_models.py"):
        ow.save(ow.compile([x], x / ow.size_from(lambda n: n, x.shape[0])), path)
    with pytest.raises(TypeError, match=r"ow\.save_weights"):
        ow.save(ow.train.Dense(2), path)
    with pytest.raises(ow.FileError, match=r"would open .*model\.onnx as onnx"):
        ow.save(ow.compile([x], x), path.with_name("model.onnx"))
    with pytest.raises(ow.FileError, match="reserves the name"):
        ow.save(ow.compile([], ow.Variable([1.0, 2.0], "w (complex128)")), path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_cut_and_foreign_files_get_clear_errors(path):
    ow.save(ow.compile([], ow.Variable(np.ones(50))), path)
    whole = path.read_bytes()
    for damaged in (
        b"",
        whole[:7],
        whole[:100],
        whole[:-1],
        whole + b"x",
        b"\x80\x04K\x01.",
        b"PK\x03\x04" * 9,
    ):
        path.write_bytes(damaged)
        with pytest.raises(ow.FileError, match="cut short, damaged, or no safetensors file"):
            ow.load(path)
    safetensors.numpy.save_file({"w": np.ones(3)}, path)
    with pytest.raises(ow.FileError, match="no opweave function"):
        ow.load(path)
    path.write_bytes(whole)
    edit(path, lambda text: json.dumps({**json.loads(text), "format": 2}))
    with pytest.raises(ow.FileError, match="has format 2, and this opweave reads 1"):
        ow.load(path)
    with pytest.raises(FileNotFoundError, match="nowhere"):
        ow.load(path.parent / "nowhere")


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ('"alpha":0.25', '"beta":0.25', r"node 1 \(leaky_relu\): it has no attribute 'beta'"),
        ('"inputs":[0],"attrs"', '"inputs":[],"attrs"', r"node 1 \(leaky_relu\): it has other tensor"),
        ('"keepdims":false', '"keepdims":"no"', r"node 2 \(sum\): keepdims must be a bool"),
    ],
)
def test_a_node_that_makes_no_sense_is_named_at_loading(path, old, new, reason):
    x = ow.input("x", (2,))
    ow.save(ow.compile([x], ow.nn.leaky_relu(x, 0.25).sum()), path)
    edit(path, lambda text: text.replace(old, new))
    with pytest.raises(ow.FileError, match=reason):
        ow.load(path)


def test_operands_of_another_dtype_are_cast_as_in_a_call(path):
    x, rows = ow.input("x", (2, 2)), ow.input("rows", (3,), "int64")
    ow.save(ow.compile([x, rows], ow.take(x @ np.eye(2, dtype="f"), rows, 0)), path)
    edit(path, lambda text: text.replace('"spec":["int64"', '"spec":["int8"'))
    assert ow.load(path)([[1, 2], [3, 4]], [1, 0, 1]).tolist() == [[3, 4], [1, 2], [3, 4]]


def test_what_only_a_call_finds_names_the_op(path):
    x = ow.input("x", ("n",))
    ow.save(ow.compile([x], ow.broadcast_to(x, (77, x.shape[0])).sum()), path)
    edit(path, lambda text: text.replace("[77,", f"[{2**62},"))
    with pytest.raises(ow.ShapeError, match=r"more elements than an index .*, at test_models\.py"):
        ow.load(path)([1, 2])
    choose = ow.composite(lambda x, *, mode: {"a": x}[mode] if x.ndim else x, name="choose")
    choose.shape(lambda x, mode: x.spec)
    y = choose(ow.input("x", None), "b")
    with pytest.raises(ow.ShapeError, match=r"choose: KeyError\('b'\) .*, at test_models\.py"):
        ow.evaluate(y, {"x": [1.0]})


def test_a_kill_during_a_save_leaves_a_whole_file(path):
    script = """
import sys, numpy as np, opweave as ow
w = ow.Variable(np.zeros(4_000_000, "f"))
while True:
    ow.save(ow.compile([], [w.min(), w.max()]), sys.argv[1])
    print(flush=True)
    w.assign(w.numpy() + 1)
"""
    with subprocess.Popen([sys.executable, "-c", script, path], stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        while True:  # until it is caught in the middle
            child.send_signal(signal.SIGSTOP)
            os.waitpid(child.pid, os.WUNTRACED)
            if len(list(path.parent.iterdir())) > 1:
                break
            child.send_signal(signal.SIGCONT)
            time.sleep(0.001)
        child.kill()
    low, high = ow.load(path)()
    assert low == high


def test_a_save_keeps_a_link_and_the_permissions(path):
    link, function = path.with_name("latest"), ow.compile([], ow.Variable(2))
    path.touch(0o640)
    link.symlink_to(path)
    assert reloaded(function, link)() == 2
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o640
    with pytest.raises(FileNotFoundError, match="absent/model"):
        ow.save(function, path.parent / "absent" / "model")
