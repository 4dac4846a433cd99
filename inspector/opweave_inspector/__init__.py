"""A live picture of compiled functions: both passes side by side, with shapes and timings.

Data takes one road: `view.graph` -> `view.folding` -> `view.boxes` -> `layout` -> `server` -> the page.
"""

from opweave_inspector.inspector import Inspector, inspect

__all__ = ["Inspector", "inspect"]
