import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"```python\n(.*?)```", re.DOTALL)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if EXAMPLE.search(page.read_text("utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    if page.name == "cuda.md":
        pytest.importorskip("numba_cuda", reason="needs the extra [cuda]")
    monkeypatch.chdir(tmp_path)
    exec(
        compile("\n".join(EXAMPLE.findall(page.read_text("utf-8"))), page.name, "exec"),
        {"__name__": "example"},
    )
