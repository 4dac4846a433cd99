"""What the math plugin adds to the compiler. Loaded at the first compile."""

from opweave_math import algebra, bodies, sparse

__all__ = ["algebra", "bodies", "sparse"]
