"""Discrete Fourier transforms of any length, under NumPy's names."""

__all__: list[str] = []
