"""`opweave run MODEL`, in this process."""

import pickle

import numpy as np
import pytest
import safetensors.numpy

import opweave as ow
from opweave.cli.main import main

X = np.arange(6.0).reshape(2, 3)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    x, gain = ow.input("x", ("n", 3)), ow.input("gain", (), default=1)
    ow.save(one := ow.compile([x], x * gain), "one.safetensors")
    ow.save({"one": one, "two": ow.compile([x], {"file": x.sum(), "top": x.max(0)})}, "both")
    np.save("x.npy", X)

    def run(line, *more):
        monkeypatch.setattr("sys.argv", ["opweave", "run", *line.split(), *more])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize(
    ("write", "option"),
    [
        (lambda: None, "x=x.npy"),
        (lambda: None, "x.npy"),
        (lambda: np.save("a=b:c.npy", np.asfortranarray(X).astype(">f8")), "x=a=b:c.npy"),
        (lambda: np.save("n=1.npy", X.astype("u1")), "n=1.npy"),
        (lambda: np.savez("d.npz", X), "x=d.npz"),
        (lambda: np.savez_compressed("d.npz", x=X / 2, gain=2, labels=[1]), "d.npz"),
        (lambda: np.savez("d.npz", x=X + 1, images=X), "x=d.npz:images"),
        (
            lambda: safetensors.numpy.save_file({"x": X.astype("f2"), "y": X}, "d.safetensors"),
            "x=d.safetensors",
        ),
    ],
)
def test_inputs_as_users_save_them(run, write, option):
    write()
    assert run("one.safetensors --output y.npy --input", option) == (0, "output: (2, 3) float32\n")
    np.testing.assert_array_equal(np.load("y.npy"), X)


@pytest.mark.parametrize(
    ("name", "load"), [("y.npz", np.load), ("y.safetensors", safetensors.numpy.load_file)]
)
def test_several_functions_and_results(run, name, load):
    assert run(f"both --function two -i x.npy -o {name}")[0] == 0
    assert {key: value.tolist() for key, value in dict(load(name)).items()} == {"file": 15, "top": [3, 4, 5]}


def test_files_in_the_home_folder(run, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert run("one.safetensors --input=x=~/x.npy --output=~/y.npy")[0] == 0
    np.testing.assert_array_equal(np.load("y.npy"), X)


def test_a_missing_device_is_one_line(run, opweave):
    hidden = {"NUMBA_ENABLE_CUDASIM": "0", "CUDA_VISIBLE_DEVICES": ""}
    done = opweave("run", "one.safetensors", "-i", "x.npy", "--device", "cuda", **hidden)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert done.stderr.startswith("error: the device cuda needs")


def test_without_an_output_the_values_are_printed(run):
    assert run("one.safetensors -i x.npy") == (0, f"output: (2, 3) float32\n{X}\n")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("both -i x.npy", "choose a function with --function: one, two"),
        ("both --function two -i x.npy -o y.npy", "can hold one array, but there are 2"),
        ("one.safetensors", "input 'x' is not fed"),
        ("one.safetensors -i y=x.npy", "no input is named 'y' (inputs: x, gain)"),
        ("one.safetensors -i x=absent.npy", "absent.npy: No such file"),
        ("one.safetensors -i gain=x.npy -i x.npy", "takes shape (), but the feed has shape (2, 3)"),
        ("one.safetensors -i x.npy -i x=x.npy", "fed twice"),
        ("one.safetensors -i x.npy -o y.csv", "must end in one of .npy, .npz, .safetensors"),
        ("one.safetensors -i x.npy -o ./one.safetensors", "would overwrite one.safetensors"),
        ("one.safetensors -i x=x.npy -o x.npy", "would overwrite x.npy"),
        ("one.safetensors -i x=objects.npy", "it holds Python objects"),
        ("one.safetensors -i x=pickled.npy", "is none of .npy, .npz, .safetensors"),
        ("one.safetensors -i x=cut.npz", "cannot read cut.npz"),
        ("one.safetensors -i x=two.npz", "(it has: a, b): write NAME=FILE:KEY"),
        ("absent.safetensors", "absent.safetensors: No such file"),
    ],
)
def test_errors_name_their_cause(run, tmp_path, line, message):
    np.save("objects.npy", np.array([{}]))
    np.savez("two.npz", a=X, b=X)
    (tmp_path / "pickled.npy").write_bytes(pickle.dumps(X))
    (tmp_path / "cut.npz").write_bytes((tmp_path / "two.npz").read_bytes()[:-30])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, output = run(line)
    assert status == 1
    assert message in output
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
