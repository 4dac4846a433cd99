"""Image classifiers match eager mode in outputs, gradients and statistics, with nothing left to PyTorch."""

import copy

import pytest

import opweave as ow
from benchmarks.pytorch.catalogue import WORKLOADS

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")
pytestmark = pytest.mark.slow


def observed(model, images, labels):
    """The results of the forward pass, and the gradients."""
    output = model(pixel_values=images, labels=labels)
    output.loss.backward()
    return [output.logits, output.loss, *model.buffers()], [weight.grad for weight in model.parameters()]


def norm(x):
    return float(torch.linalg.vector_norm(x.detach().double()))


# In float32, rounding may put an input of a ReLU on the other side of 0, which changes all earlier gradients.
@pytest.mark.parametrize(("dtype", "tolerances"), [("float32", (1e-4, 2e-2)), ("float64", (1e-10, 1e-9))])
@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v2"])
def test_a_training_step(name, dtype, tolerances):
    torch._dynamo.reset()
    torch.manual_seed(0)
    problem, dtype = WORKLOADS[name].builder(3, 72), getattr(torch, dtype)
    model, batch = problem.model.train().to(dtype), (problem.inputs["pixel_values"].to(dtype), problem.labels)
    with ow.torch.fallbacks() as left:
        found = observed(torch.compile(copy.deepcopy(model), backend="opweave"), *batch)
    assert not left, list(map(str, left))
    for ours, eager, tolerance in zip(found, observed(model, *batch), tolerances, strict=True):
        noise = torch.finfo(dtype).eps * 10 * max(map(norm, eager))  # all there is of what is 0 on paper
        for actual, wanted in zip(ours, eager, strict=True):
            assert norm(actual - wanted) <= tolerance * norm(wanted) + noise
