"""LAPACK runs on one thread, leaves the user's setting alone, and is found again by cached code."""

import pytest
from processes import output

SCRIPT = """
from opweave_linalg import lapack
potrf, threads = lapack.lapack("potrf"), lapack._get_threads
hold, release = lapack.hold_threads, lapack.release_threads

@ow.op
def factored(a, *, side):
    return a.spec, ow.Spec((a.shape[0], 2), "int64")

@factored.cpu
def _(a, out, seen, *, side, part):
    hold()
    for i in ow.share(part, len(a)):
        for j in range(a[i].size):
            out[i].flat[j] = a[i].flat[j]
        seen[i, 0], seen[i, 1] = potrf(side, a.shape[1], out[i], a.shape[1]), threads()
    release()

get, put = lapack._thread_controls()
put(3)
for dtype in sys.argv[1]:
    a = np.stack([np.eye(40) + 1] * 15 + [-np.eye(40)]).astype(dtype)
    out, seen = ow.evaluate(factored(a, side="U"))
    assert np.allclose(np.tril(out[0]), np.linalg.cholesky(a[0]), rtol=1e-4)
    assert seen.tolist() == [[0, 1]] * 15 + [[1, 1]]
print(get(), "numba" in sys.modules)
"""


@pytest.mark.slow
def test_a_second_process_runs_cached_kernels_on_one_library_thread():
    assert output(SCRIPT, "fdFD", OPWEAVE_THREADS="2")[0] == "3"
    assert output(SCRIPT, "fdFD", OPWEAVE_THREADS="2") == ["3", "False"]
