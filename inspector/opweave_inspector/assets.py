"""The page's own files, for the server and for an exported page."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class Asset(NamedTuple):
    text: str
    media_type: str


@cache
def assets() -> dict[str, Asset]:
    """Return the page's files by their addresses, such as `web/main.js`."""
    files = sorted(Path(__file__).with_name("web").iterdir())
    return {
        f"web/{file.name}": Asset(file.read_text("utf-8"), _MEDIA_TYPES[file.suffix])
        for file in files
        if file.suffix in _MEDIA_TYPES
    }


def modules() -> list[str]:
    return [address for address in assets() if address.endswith(".js")]
