"""Linear algebra on stacks of matrices, under NumPy's and SciPy's names."""

__all__: list[str] = []
