"""What the derivatives of all regions share."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from opweave.autodiff.cotangents import Cotangent, fit
from opweave.autodiff.forward import tangents_for
from opweave.autodiff.reverse import cotangents_for
from opweave.graph.leaves import as_tensor, constant
from opweave.graph.spec import Spec
from opweave.graph.tensor import Tensor
from opweave.graph.weak import strong
from opweave.kinds.regions import Region, parameter
from opweave.registry import core_ops


def derived_region(
    region: Region, parameters: Iterable[Tensor], outputs: Iterable[Tensor], captured: Iterable[Tensor] = ()
) -> Region:
    """Return a region that computes `outputs` from the inside of `region`, which it runs again."""
    return replace(
        region,
        parameters=tuple(parameters),
        captured=(*region.captured, *captured),
        outputs=tuple(map(strong, outputs)),
        replayed=(*region.replayed, *region.outputs),
    ).closed()


def captured_values(region: Region, known: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Return the values for what `region` captures. Those after the `known` ones stand for themselves."""
    return (*known, *region.captured[len(known) :])


def pulled_back(
    region: Region, seeds: Mapping[int, Cotangent], xs: Sequence[Tensor]
) -> list[Cotangent | None]:
    """Return the gradients of `xs` for those of the outputs at some positions. Only branches leave a mask."""
    ys = [region.outputs[position] for position in seeds]
    upstream = [_fitted(seed, y) for seed, y in zip(seeds.values(), ys, strict=True)]
    found = cotangents_for(ys, upstream, xs, region.boundary)
    return [dx if dx is None or dx.branch else Cotangent(dx.value) for dx in found]


def _fitted(seed: Cotangent, y: Tensor) -> Cotangent:
    """Sizes that are equal need not be known to be."""
    mask = seed.mask if seed.mask is None or seed.mask.shape == () else fit(seed.mask, y)
    return Cotangent(fit(seed.value, y), mask, seed.branch)


def pushed_forward(region: Region, given: Mapping[Tensor, Tensor]) -> list[Tensor | None]:
    return tangents_for(region.outputs, given, region.boundary)


def seed_for(spec: Spec, *, masked: bool) -> Cotangent:
    """Return parameters that take a gradient into a region."""
    return Cotangent(parameter(spec), parameter(Spec(spec.shape, bool)) if masked else None, masked)


def completed(cotangent: Cotangent | None, like: Tensor, *, masked: bool) -> Cotangent:
    """Return a gradient for `like` that exists, and has a mask for each element if and only if `masked`."""
    value = core_ops.zeros_like(like) if cotangent is None else cotangent.value
    if not masked:
        return Cotangent(value)
    mask = constant(cotangent is not None) if cotangent is None or cotangent.mask is None else cotangent.mask
    return Cotangent(value, core_ops.logical_or(mask, core_ops.zeros_like(value, bool)), True)


def or_zeros(tangent: Tensor | None, like: Tensor) -> Tensor:
    return core_ops.zeros_like(like) if tangent is None else as_tensor(fit(tangent, like), like.dtype)


def has_mask(cotangent: Cotangent | None) -> bool:
    return cotangent is not None and cotangent.mask is not None


def tensors_of(cotangents: Iterable[Cotangent]) -> list[Tensor]:
    """Return each gradient's value, and after it its mask if it has one."""
    return [tensor for found in cotangents for tensor in (found.value, found.mask) if tensor is not None]


def regrouped(tensors: Iterator[Tensor], like: Iterable[Cotangent]) -> list[Cotangent]:
    """Undo `tensors_of`, taking as many tensors as it gave."""
    return [Cotangent(next(tensors), next(tensors) if has_mask(f) else None, has_mask(f)) for f in like]


def slice_spec(tensor: Tensor) -> Spec:
    return Spec(tensor.shape and tensor.shape[1:], tensor.dtype)
