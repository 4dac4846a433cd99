"""NumPy's routines for differences, interpolation, statistics, searching and polynomials."""

__all__: list[str] = []
