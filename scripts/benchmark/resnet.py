"""One outer step at T = 1 on ResNet-20, in plain training steps, beside Betty and higher."""

import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from racing import table
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import bistable as bs
from bistable.core.memory import PeakMemory

BATCH, SAMPLES, LR = 32, 1000, 0.1
PLAIN = "a plain PyTorch loop"
Step = Callable[[], Any]


def resnet() -> nn.Module:
    return bs.ResNet((3, 32, 32), 10)


class DefaultLayout(bs.ResNet):
    """The same network without channels last, as users mostly write it."""

    def forward(self, inputs: Tensor) -> Tensor:
        return nn.Sequential.forward(self, inputs)


def batch() -> tuple[Tensor, Tensor, Tensor]:
    """Return images, labels and positions. No step's time depends on their values."""
    images = torch.rand(BATCH, 3, 32, 32)
    return images, torch.randint(10, (BATCH,)), torch.randint(SAMPLES, (BATCH,))


class SampleWeights(nn.Module):
    """The x of `problem=reweighting`, for the other libraries."""

    def __init__(self) -> None:
        super().__init__()
        self.logits = nn.Parameter(torch.zeros(SAMPLES))

    def forward(self, losses: Tensor, positions: Tensor) -> Tensor:
        return self.logits[positions].sigmoid()


class WeightNet(nn.Module):
    """The x of `problem=weight_net`, for the other libraries."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(1, 100), nn.ReLU(), nn.Linear(100, 1), nn.Sigmoid())

    def forward(self, losses: Tensor, positions: Tensor) -> Tensor:
        return self.layers(losses.detach()[:, None])[:, 0]


def inner_loss(model: Any, weights: nn.Module, batch: tuple[Tensor, ...]) -> Tensor:
    images, labels, positions = batch
    losses = cross_entropy(model(images), labels, reduction="none")
    return (weights(losses, positions) * losses).mean()


def outer_loss(model: Any, batch: tuple[Tensor, ...]) -> Tensor:
    model.eval()
    loss = cross_entropy(model(batch[0]), batch[1])
    model.train()
    return loss


def plain(model: nn.Module) -> Step:
    optimizer = torch.optim.SGD(model.parameters(), LR)

    def step() -> None:
        images, labels, _ = batch()
        optimizer.zero_grad()
        cross_entropy(model(images), labels).backward()
        optimizer.step()

    return step


def ours(kind: Any, problem: bs.Problem, **options: Any) -> Step:
    rng = np.random.default_rng(0)
    images = rng.integers(256, size=(2 * SAMPLES, 3, 32, 32), dtype=np.uint8)
    samples = bs.Samples(images, rng.integers(10, size=len(images)), tuple("0123456789"))
    data = bs.Replicas(samples, bs.Split(n_train=SAMPLES, n_val=500, n_test=100, noise=0))
    levels = {name: bs.Level(lr=LR, batch_size=BATCH) for name in ("inner", "outer")}
    solver = kind(problem, data, **levels, **options)
    return lambda: solver.training_step(solver.k)


def higher(model: nn.Module, weights: nn.Module) -> Step:
    """It gives an exact derivative, but holds the running statistics constant."""
    import higher

    inner, outer = (torch.optim.SGD(module.parameters(), LR) for module in (model, weights))

    def step() -> None:
        with higher.innerloop_ctx(model, inner) as (unrolled, optimizer):
            optimizer.step(inner_loss(unrolled, weights, batch()))
            outer.zero_grad()
            outer_loss(unrolled, batch()).backward(inputs=list(weights.parameters()))
        outer.step()
        model.load_state_dict(unrolled.state_dict())

    return step


def betty(model: nn.Module, weights: nn.Module) -> Step:
    """It takes its default, a finite difference."""
    from betty.configs import Config, EngineConfig
    from betty.engine import Engine
    from betty.logging import get_logger
    from betty.problems import ImplicitProblem

    class Level(ImplicitProblem):
        def get_batch(self) -> Any:
            return batch()

        def training_step(self, batch: Any) -> Tensor:
            is_inner = self.name == "inner"
            return inner_loss(model, weights, batch) if is_inner else outer_loss(model, batch)

    get_logger().disabled = True
    inner = Level("inner", Config(unroll_steps=1), model, torch.optim.SGD(model.parameters(), LR))
    outer = Level("outer", Config(), weights, torch.optim.SGD(weights.parameters(), LR))
    links = {"u2l": {outer: [inner]}, "l2u": {inner: [outer]}}
    return Engine([outer, inner], EngineConfig(train_iters=1, strategy="cpu"), links).run


def compare(model: Any, problem: Any, weights: Any, rounds: int) -> dict[str, str]:
    """Return each contender's time and peak memory. They take turns, one step each."""
    field = {
        PLAIN: plain(model()),
        "the default, `forward`": ours(bs.TSGD, problem(model)),
        "`unrolled`": ours(bs.TSGD, problem(model), hypergradient=bs.Unrolled()),
        "`solver=l2rw`": ours(bs.L2RW, problem(model)),
    }
    if find_spec("betty"):
        field["Betty (approximate)"] = betty(model(), weights())
    if find_spec("higher"):
        field["higher"] = higher(model(), weights())

    memory, seconds = {}, {name: list[float]() for name in field}
    for name, step in field.items():
        step()
        with PeakMemory() as measured:
            step()
        memory[name] = measured.peak
    for _ in range(rounds):
        for name, step in field.items():
            began = time.perf_counter()
            step()
            seconds[name].append(time.perf_counter() - began)
    ratios = {
        name: f"{np.median(np.divide(seconds[name], seconds[PLAIN])):.2f}×, "
        f"{memory[name] / memory[PLAIN]:.2f}×"
        for name in field
    }
    return ratios | {
        PLAIN: f"{1e3 * np.median(seconds[PLAIN]):.0f} ms, {memory[PLAIN] / 1e6:.0f} MB"
    }


def report(options: Namespace) -> None:
    default_layout = partial(DefaultLayout, (3, 32, 32), 10)
    settings = {
        "`reweighting`": (resnet, bs.Reweighting, SampleWeights),
        "`weight_net`": (resnet, bs.WeightNet, WeightNet),
        "`reweighting`, channels first": (default_layout, bs.Reweighting, SampleWeights),
    }
    columns = {name: compare(*setting, options.rounds) for name, setting in settings.items()}
    table("Time and peak memory of a step", columns)
