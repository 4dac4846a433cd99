"""Each page's examples, as one script. tests/packaging runs them from a wheel, with the page's commands."""

import re

import processes
import pytest
from pages import PAGES, PEERS, ROOT, blocks


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=[pytest.mark.slow] * (page.name in PEERS), id=page.name) for page in PAGES],
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    if page.name in PEERS:
        pytest.importorskip(PEERS[page.name])
    if page.name == "cuda.md":
        pytest.importorskip("numba_cuda", reason="needs the extra [cuda]")
    monkeypatch.chdir(tmp_path)
    exec(compile(blocks(page, "python"), page.name, "exec"), {"__name__": "example"})


def test_the_architecture_page_shows_what_the_passes_give():
    page = ROOT / "docs" / "architecture.md"
    shown = dict(re.findall(r"```text\n# after (.*?)\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
    assert len(shown) == 7
    script = f"""
print("START")
for name in {list(shown)}:
    print(backend.listing(ir) if isinstance(ir := stages[name], backend.Program | backend.Block) else ir)
"""
    found = processes.output(blocks(page, "python") + script, OPWEAVE_CPU="avx2", OPWEAVE_TEST_MODES="cpus=2")
    assert found[found.index("START") + 1 :] == " ".join(shown.values()).split()
