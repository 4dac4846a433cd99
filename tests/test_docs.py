"""Each page's examples, as one script. tests/packaging runs them from a wheel, with the page's commands."""

import pytest
from pages import PAGES, blocks


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    if page.name == "cuda.md":
        pytest.importorskip("numba_cuda", reason="needs the extra [cuda]")
    monkeypatch.chdir(tmp_path)
    exec(compile(blocks(page, "python"), page.name, "exec"), {"__name__": "example"})
