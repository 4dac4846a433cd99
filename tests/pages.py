"""The README and the manual, and what they tell a reader to run."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


def commands(page):
    """Those of its shell blocks that need no checkout, and those in its text that name a file."""
    lines = re.findall(r"^(?:opweave|mpiexec|pip install -e) .*", blocks(page, "sh"), re.MULTILINE)
    lines += re.findall(r"`(opweave (?:run|inspect) \w+\.\w+[^`]*)`", page.read_text("utf-8"))
    return [shlex.split(line, comments=True) for line in lines]


PEERS = {"jax.md": "jax", "pytorch.md": "torch"}  # what the examples of a page import
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if blocks(page, "python") or commands(page)
]
