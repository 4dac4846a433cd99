"""Text to learn from."""

from pathlib import Path
from pydoc_data.topics import topics


def read_text(path: Path | None) -> str:
    """A UTF-8 file, or else the language reference that comes with Python."""
    return path.read_text("utf-8-sig") if path else "\n".join(topics.values())
