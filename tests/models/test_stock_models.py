"""The checks of a user's model let the stock models of torchvision and timm through."""

from functools import partial

import numpy as np
import pytest
import timm
import torch
from torchvision.models import get_model

from bistable import InputError, Reweighting, Samples, Unrolled, mnist10k
from tests.support import estimate_with, replicas, solver_for

pytestmark = pytest.mark.slow

MODELS = {
    "resnet18": partial(get_model, "resnet18"),
    "densenet121": partial(get_model, "densenet121"),
    "mobilenet_v3_small": partial(get_model, "mobilenet_v3_small"),
    "shufflenet_v2": partial(get_model, "shufflenet_v2_x0_5"),
    "squeezenet": partial(get_model, "squeezenet1_1"),
    "efficientnet_b0": partial(get_model, "efficientnet_b0"),
    "regnety": partial(timm.create_model, "regnety_002"),
    "convnext": partial(timm.create_model, "convnext_atto"),
    "mobilevit": partial(timm.create_model, "mobilevit_xxs"),
    "vit": partial(timm.create_model, "vit_tiny_patch16_224", img_size=32),
}
KINDS = ["normalized", "raw pixels", "noise", "digits"]
COUNT = 100


def images(kind, seed):
    """Colour images of 32 × 32. Smooth fields with flat bright areas stand in for photos."""
    noise = torch.randn(COUNT, 3, 32, 32, generator=torch.Generator().manual_seed(seed))
    if kind == "noise":
        return noise
    if kind == "digits":
        digits = torch.tensor(mnist10k().inputs[:COUNT]).float()
        return torch.nn.functional.pad(digits / digits.max(), [2] * 4).repeat(1, 3, 1, 1)
    fields = torch.nn.functional.interpolate(noise[..., :4, :4], size=32, mode="bicubic")
    pixels = (128 + 80 * fields).clamp(0, 255).round()
    return pixels if kind == "raw pixels" else (pixels - 128) / 64


def solver_of(model, kind, seed, dtype=torch.float32):
    source = Samples(images(kind, seed).numpy(), np.arange(COUNT) % 10, list("0123456789"))
    data = replicas(source, seed=seed, swap=True, dtype=dtype)
    return solver_for(data, Reweighting(model))


# Each model gets two kinds of input, and each case a seed of its own.
@pytest.mark.parametrize("seed", range(2 * len(MODELS)))
def test_a_stock_model_is_neither_refused_nor_doubted(seed):
    model = partial(list(MODELS.values())[seed // 2], num_classes=10)
    solver = solver_of(model, KINDS[(seed + seed // 4) % 4], seed)
    [note] = solver.notes()
    assert note.startswith("Hypergradient: ")
    assert solver.problem.classifier.network.leak is None


@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v3_small", "regnety"])
def test_forward_mode_equals_unrolling_on_a_stock_model(name):
    solver = solver_of(partial(MODELS[name], num_classes=10), "normalized", 0, torch.float64)
    assert solver.hypergradient.name == "forward"
    _, forward = estimate_with(solver.hypergradient, solver)
    _, unrolled = estimate_with(Unrolled(), solver)
    for key, expected in unrolled.items():
        assert (forward[key] - expected).norm() < 1e-8 * expected.norm()


class HalfSlope(torch.autograd.Function):
    forward = staticmethod(lambda _, h: h.clone())
    backward = staticmethod(lambda _, adjoint: adjoint / 2)


def test_a_fault_deep_in_a_stock_model_is_still_found():
    def model():
        net = get_model("shufflenet_v2_x0_5", num_classes=10)
        net.stage3[1].branch2.register_forward_hook(lambda _, __, h: HalfSlope.apply(h))
        return net

    with pytest.raises(InputError, match=r"gradient.*finite differences"):
        solver_of(model, "normalized", 0)
