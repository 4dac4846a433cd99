"""Pooling and resizing as layers, for `Sequential`."""

from fractions import Fraction
from typing import Any

import opweave as ow
from opweave_train import arguments
from opweave_train.layer import Layer


class _Pool(Layer):
    def __init__(self, window: Any = 2, strides: Any = None, padding: Any = "VALID", **options: Any) -> None:
        super().__init__(**options)
        self.arguments = window, strides, padding


class MaxPool1D(_Pool):
    """`ow.nn.max_pool1d`, by default over windows that do not overlap."""

    def forward(self, x: ow.Tensor, *, training: Any) -> ow.Tensor:
        return ow.nn.max_pool1d(x, *self.arguments)


class MaxPool2D(_Pool):
    """`ow.nn.max_pool2d`, by default over windows that do not overlap."""

    def forward(self, x: ow.Tensor, *, training: Any) -> ow.Tensor:
        return ow.nn.max_pool2d(x, *self.arguments)


class MaxPool3D(_Pool):
    """`ow.nn.max_pool3d`, by default over windows that do not overlap."""

    def forward(self, x: ow.Tensor, *, training: Any) -> ow.Tensor:
        return ow.nn.max_pool3d(x, *self.arguments)


class AvgPool1D(_Pool):
    """`ow.nn.avg_pool1d`, by default over windows that do not overlap."""

    def forward(self, x: ow.Tensor, *, training: Any) -> ow.Tensor:
        return ow.nn.avg_pool1d(x, *self.arguments)


class AvgPool2D(_Pool):
    """`ow.nn.avg_pool2d`, by default over windows that do not overlap."""

    def forward(self, x: ow.Tensor, *, training: Any) -> ow.Tensor:
        return ow.nn.avg_pool2d(x, *self.arguments)


class AvgPool3D(_Pool):
    """`ow.nn.avg_pool3d`, by default over windows that do not overlap."""

    def forward(self, x: ow.Tensor, *, training: Any) -> ow.Tensor:
        return ow.nn.avg_pool3d(x, *self.arguments)


class Resize(Layer):
    """`ow.nn.resize` to `size`, or else by `factor`, rounding down. Each is a number or one for each axis."""

    def __init__(
        self,
        size: Any = None,
        method: str = "linear",
        *,
        factor: Any = None,
        antialias: bool = False,
        align_corners: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if (size is None) == (factor is None):
            raise ValueError(f"{self._title}: give either size or factor")
        self.size, self.factor, self.arguments = size, factor, (method, antialias, align_corners)

    def forward(self, x: ow.Tensor, *, training: Any) -> ow.Tensor:
        return ow.nn.resize(
            x, self._scaled(x.shape[1:-1]) if self.size is None else self.size, *self.arguments
        )

    def _scaled(self, lengths: tuple[Any, ...]) -> list[Any]:
        factors = self.factor if isinstance(self.factor, tuple | list) else (self.factor,) * len(lengths)
        if len(factors) != len(lengths):
            raise ow.ShapeError(f"{self._title}: {len(factors)} factors do not suit the image axes {lengths}")
        # As fractions, since a symbolic size has only integer arithmetic.
        ratios = (Fraction(arguments.positive(self._title, "factor", f)).limit_denominator() for f in factors)
        return [n * ratio.numerator // ratio.denominator for n, ratio in zip(lengths, ratios, strict=True)]
