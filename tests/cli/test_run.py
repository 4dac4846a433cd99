"""`opweave run`, compared with what `python` does for the same script."""

import re
import sys

import pytest

import opweave as ow
from opweave.cli.wording import duration

NOTHING_COMPILED = "opweave: the script compiled no function.\n"

SCRIPTS = {
    "identity": "import sys; print(__name__, __file__, __spec__, __package__, sys.argv, sys.path[0])",
    "status": "raise SystemExit(7)",
    "message": "raise SystemExit('no [red]data')",
    "bare exit": "import sys; sys.exit()",
    "exception": "def fail():\n    raise KeyError('[bold]')\nprint('before')\nfail()",
    "missing file": "open('absent.csv')",
    "syntax error": "def (",
    "own hook": "import sys; sys.excepthook = lambda *error: print('hooked'); 1 / 0",
    "pickle": "import pickle\nclass A: pass\nprint(type(pickle.loads(pickle.dumps(A()))))",
    "annotations": "def f(x: int): pass\nprint(f.__annotations__)",
    "byte order mark": "\ufeffprint('ok')",
    "sibling": "import sibling; print(sibling.VALUE)",
    "closed stdout": "import sys; sys.stdout.close()",
    "spawn": """
        import multiprocessing
        def square(x):
            return x * x
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.map(square, [2, 3]))
    """,
}

TRAINING = """
    import numpy as np
    import opweave as ow

    def main():
        x, w = ow.input("x", ("batch", 4)), ow.Variable(np.ones((4, 3), "float32"))
        with ow.scope("[/hidden]"):
            y = ow.tanh(x @ w)
        step = ow.compile([x], y, name="[bold]step :smile:")
        ow.compile([x], x + 1, name="idle")
        for _ in range(25):
            step(np.ones((5, 4), "float32"))

    main()
"""


@pytest.mark.parametrize("case", SCRIPTS)
def test_a_script_behaves_as_under_python(case, script, python, opweave):
    script("VALUE = 5", "folder/sibling.py")
    path = script(SCRIPTS[case], "folder/main.py")
    expected, found = python(path), opweave("run", path)
    assert (found.returncode, found.stdout) == (expected.returncode, expected.stdout)
    assert found.stderr == expected.stderr + NOTHING_COMPILED


@pytest.mark.parametrize("args", [["--help"], ["-x", "--epochs=3", "a b"], ["--", "--version", "--"]])
def test_everything_after_the_script_is_its_own(args, script, opweave):
    assert opweave("run", script("import sys; print(sys.argv[1:])"), *args).stdout == f"{args}\n"


def test_the_profile_names_functions_kernels_and_lines(script, opweave):
    result = opweave("run", script(TRAINING))
    assert (result.returncode, result.stdout) == (0, "")
    assert re.search(r"\[bold\]step :smile:: 25 calls in .+, median .+, compiled in .+", result.stderr)
    assert re.search(r"\d+% .* matmul.* \[/hidden\] script\.py:8", result.stderr)
    assert "idle: never called" in result.stderr


@pytest.mark.parametrize(("ending", "status"), [("1 / 0", 1), ("raise KeyboardInterrupt", 130)])
def test_the_profile_follows_a_failure(ending, status, script, opweave):
    result = opweave("run", script(f"{TRAINING}    {ending}\n"))
    assert result.returncode == status
    assert result.stderr.index("Traceback") < result.stderr.index("25 calls")


def test_a_busy_function_stands_out_among_very_many(script, opweave):
    result = opweave(
        "run", script(f"{TRAINING}    x = ow.input('x', ())\n    for _ in range(600): ow.compile([x], x)")
    )
    assert "25 calls" in result.stderr
    assert "592 more functions" in result.stderr


@pytest.mark.parametrize(("path", "reason"), [("[red]absent.py", "No such file"), (".", "Is a directory")])
def test_a_script_that_cannot_be_read(path, reason, opweave):
    result = opweave("run", path)
    assert result.returncode == 2
    assert result.stderr.startswith(f"error: cannot run {path}: {reason}")


def test_run_script_leaves_the_process_as_it_was(script, tmp_path):
    before = sys.modules["__main__"], list(sys.argv), list(sys.path)
    path = tmp_path / script("import sys; sys.path.append('x'); sys.exit(int(sys.argv.pop()))")
    assert ow.run_script(path, ["3"]) == 3
    assert (sys.modules["__main__"], sys.argv, sys.path) == before


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (0, "0.00 us"),
        (3.21e-5, "32.1 us"),
        (0.25, "250 ms"),
        (1.5, "1.50 s"),
        (4000, "4000 s"),
        (0.9999, "1.00 s"),
    ],
)
def test_durations(seconds, text):
    assert duration(seconds) == text


@pytest.mark.slow
def test_check_numerics_stops_a_script_and_a_saved_function(opweave, script):
    source = "import opweave as ow\nx = ow.input('x', (), default=-1.0)\nf = ow.compile([x], ow.sqrt(x))\n"
    name = script(source + "ow.save(f, 'f.safetensors')\nf()\nprint('survived')")
    for done in (opweave("run", "--check-numerics", target) for target in (name, "f.safetensors")):
        assert (done.returncode, done.stdout) == (1, "")
        assert "sqrt gives nan: sqrt(-1), at script.py:3" in done.stderr
