"""A live picture of compiled functions: both passes side by side, with shapes, timings and values.

A picture takes one road: `view.written` -> `view.outline` -> `view.folding` -> `view.boxes` -> `layout`.
`subject` adds what `measures` finds, for the `server` and the `exports`.
"""

from opweave_inspector.exports.files import export, notebook
from opweave_inspector.inspector import Inspector, inspect

__all__ = ["Inspector", "export", "inspect", "notebook"]
