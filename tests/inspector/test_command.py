import signal
import socket
import subprocess
import sys

import numpy as np
import pytest

import opweave as ow

COMMAND = [sys.executable, "-c", "from opweave.cli.main import main; main()", "inspect", "--no-browser"]
SCRIPT = """
import sys, time
import opweave as ow

x = ow.input("x", ("batch",))
step = ow.compile([x], x * 2)
print("ran with", sys.argv[1:], flush=True)
"""


@pytest.fixture
def start(tmp_path):
    processes = []

    def start(ending, *args):
        script = tmp_path / "train.py"
        script.write_text(SCRIPT + ending)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        processes.append(subprocess.Popen([*COMMAND, script, *args], text=True, **pipes))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


@pytest.mark.parametrize(
    ("ending", "stop", "status"), [("", signal.SIGINT, 0), ("raise ValueError('oops')", signal.SIGTERM, 1)]
)
def test_it_serves_after_the_script_ends_or_fails(start, connect, ending, stop, status):
    process = start(ending, "--epochs", "3", "--port", "0")
    client = connect(process.stdout.readline().split()[-1])
    assert process.stdout.readline() == "ran with ['--epochs', '3']\n"
    assert "Still serving" in process.stdout.readline()
    assert client.get("/api/functions/1/view").json()["panes"][0]["ops"] == 1
    process.send_signal(stop)
    output, errors = process.communicate(timeout=60)
    assert (process.returncode, output) == (status, "")  # a worker that ran the script again would print
    assert errors.endswith("ValueError: oops\n") if status else errors == ""


def test_ctrl_c_stops_a_running_script_and_the_server(start):
    process = start("while True: time.sleep(0.05)")
    assert "http://127.0.0.1:" in process.stdout.readline()
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=60) == ("", "")
    assert process.returncode == 0


def test_a_busy_port_is_one_line(start):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        process = start("", "--port", str(taken.getsockname()[1]))
        output, errors = process.communicate(timeout=60)
    assert (process.returncode, output, errors.count("\n")) == (2, "", 1)
    assert "it is in use" in errors


def test_a_missing_script_is_one_line(tmp_path):
    done = subprocess.run([*COMMAND, "absent.py"], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (2, "error: cannot run absent.py: there is no such file\n")


def test_a_script_that_fails_on_a_shape_is_served_and_exported_up_to_the_conflict(start, connect, tmp_path):
    ending = "ow.input('a', (2, 3)) @ ow.input('b', (4, 5))"
    process = start(ending)
    client = connect(process.stdout.readline().split()[-1])
    process.stdout.readline()
    assert "failed with status 1" in process.stdout.readline()
    assert client.get("/api/functions/2/problem").json()["source"]["lines"][-1] == [8, ending]
    assert start(ending, "--export", tmp_path / "graph.dot").wait(60) == 1
    assert "matmul\\n(conflict)" in (tmp_path / "graph.dot").read_text()


def test_a_saved_function_is_exported_with_its_times(model, tmp_path):
    ow.save(model.step, tmp_path / "model.safetensors")
    np.save(tmp_path / "x.npy", model.batch)
    arguments = ["model.safetensors", "--export", "trace.json", "--input", "x.npy"]
    done = subprocess.run([*COMMAND, *arguments], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (0, "Wrote trace.json\n", "")
    assert "matmul + relu" in (tmp_path / "trace.json").read_text()


def test_an_onnx_file_is_served_with_its_times_and_a_bad_input_is_one_line(model, connect, tmp_path):
    ow.onnx.export(ow.compile(model.step.inputs, model.step.outputs), tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", model.batch)
    command = [*COMMAND, "model.onnx", "--input"]
    with subprocess.Popen([*command, "x=x.npy"], cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            client = connect(process.stdout.readline().split()[-1])
            assert process.stdout.readline() == "Serving; Ctrl-C stops.\n"
            (pane,) = client.get("/api/functions/1/view").json()["panes"]
            live = client.get("/api/functions/1/live").json()
        finally:
            process.terminate()
    assert [frame["title"] for frame in pane["frames"]] == ["hidden", "head"]
    assert live["calls"] == 5
    assert live["heat"][next(box["id"] for box in pane["boxes"] if box["title"] == "matmul")] > 0
    done = subprocess.run([*command, "absent.npy"], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (2, "error: absent.npy: No such file or directory\n")


@pytest.mark.parametrize(
    ("target", "reason"), [("graph.png", "must end in"), ("absent/graph.svg", "no folder")]
)
def test_a_bad_export_is_refused_before_the_script_runs(start, target, reason):
    process = start("", "--export", target)
    output, errors = process.communicate(timeout=60)
    assert (process.returncode, output, errors.count("\n")) == (2, "", 1)
    assert reason in errors


def test_an_unknown_option_for_a_model_is_named(model, tmp_path):
    ow.save(model.step, tmp_path / "model.safetensors")
    arguments = ["model.safetensors", "--export", "graph.dot", "--inptu", "x.npy"]
    done = subprocess.run([*COMMAND, *arguments], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert "No such option: --inptu" in done.stderr
    assert not (tmp_path / "graph.dot").exists()
