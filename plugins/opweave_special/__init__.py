"""Special functions, under SciPy's names."""

__all__: list[str] = []
