"""Image classifiers at their published widths, with random weights and no dropout."""

from typing import Any

from benchmarks.pytorch.workload import Problem, Workload

_CLASSES = 1000


def _classifier(family: str, batch: int, side: int, **options: Any) -> Problem:
    import torch
    import transformers

    config = getattr(transformers, f"{family}Config")(num_labels=_CLASSES, **options)
    config.problem_type = (
        "single_label_classification"  # or the first call sets it, and all is compiled again
    )
    model = getattr(transformers, f"{family}ForImageClassification")(config)
    images = torch.randn(batch, 3, side, side)
    # Without running statistics of its own, a random network's values would vanish in inference.
    torch.optim.swa_utils.update_bn([torch.randn(2, 3, 96, 96)], model)
    return Problem(model, {"pixel_values": images}, torch.randint(_CLASSES, (batch,)))


def resnet18(batch: int, side: int) -> Problem:
    return _classifier(
        "ResNet", batch, side, layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512]
    )


def mobilenet_v2(batch: int, side: int) -> Problem:
    return _classifier("MobileNetV2", batch, side, classifier_dropout_prob=0.0)


def convnext(batch: int, side: int) -> Problem:
    """The tiny model."""
    return _classifier("ConvNext", batch, side, layer_scale_init_value=0.1)


WORKLOADS = {
    "resnet18": Workload(resnet18, {"batch": 8, "side": 224}, has_relus=True),
    "mobilenet_v2": Workload(mobilenet_v2, {"batch": 8, "side": 224}, has_relus=True),
    "convnext": Workload(convnext, {"batch": 4, "side": 224}),
}
