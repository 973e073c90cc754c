"""The interface of an estimator, and the inner steps that it owns."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bistable.data.batch import Batch
from bistable.models.compiled import CompiledStep
from bistable.models.params import Params, added, detached, gradient, leaves, scaled, trainable
from bistable.problems.base import Problem


@dataclass(frozen=True)
class InnerSteps:
    """Consecutive SGD steps on y: their batches end to end, and a step size for each."""

    batch: Batch
    lrs: Sequence[float]
    batch_size: int
    weight_decay: float = 0.0

    def __len__(self) -> int:
        return len(self.lrs)

    def __getitem__(self, steps: slice) -> "InnerSteps":
        start, stop, _ = steps.indices(len(self))
        batch = self.batch[start * self.batch_size : stop * self.batch_size]
        return InnerSteps(batch, self.lrs[steps], self.batch_size, self.weight_decay)

    def __iter__(self) -> Iterator[tuple[Batch, float]]:
        return zip(self.batch.split(self.batch_size), self.lrs, strict=True)

    def split(self, size: int) -> list["InnerSteps"]:
        return [self[start : start + size] for start in range(0, len(self), size)]


def total(losses: Tensor) -> Tensor:
    """The mean over samples, summed over replicas: each then gets the gradient of its own mean."""
    return losses.mean(dim=1).sum()


def descend(
    problem: Problem, x: Params, y: Params, steps: InnerSteps, differentiable: bool = False
) -> Params:
    """y ← y − η (∇_y g(x, y) + decay · y), for each step.

    If `differentiable`, y must come from `leaves`, and the result keeps the graph of all steps.
    """
    if problem.compiled_steps is not None:
        return _descend_compiled(problem, x, y, steps, differentiable)
    for batch, lr in steps:
        y = y if differentiable else leaves(y)
        y = _step(problem, steps.weight_decay, x, y, batch, lr, differentiable)
    return y if differentiable else detached(y)


def _step(
    problem: Problem, decay: float, x: Params, y: Params, batch: Batch, lr: Any, graph: bool
) -> Params:
    y = dict(y)
    loss = total(problem.inner_loss(x, y, batch))
    params = trainable(y)
    [slope] = gradient(loss, params, create_graph=graph)
    if decay:
        params = scaled(params, 1 - lr * decay)
    return y | added(params, slope, -lr)


def _descend_compiled(
    problem: Problem, x: Params, y: Params, steps: InnerSteps, differentiable: bool
) -> Params:
    known, decay = problem.compiled_steps, steps.weight_decay
    assert known is not None
    if decay not in known:
        known[decay] = CompiledStep(partial(_step, problem, decay), problem)
    known[decay].check_owner()
    with torch.set_grad_enabled(differentiable):
        for batch, lr in steps:
            y = known[decay](x, y, batch, lr)
    return y


class Hypergradient(ABC):
    """Takes the inner steps of one outer step, and estimates the gradient of f for x.

    In the costs that the estimators state, *a step* is the time of one plain inner step and
    *a graph* the memory of its autograd graph.
    """

    #: What runs call it: the name of the class, unless that sets another.
    name: str
    #: Whether it follows the dependence of y on x at all.
    through_y = True
    #: Whether it differentiates the gradient of g again.
    second_order = True

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.name = vars(cls).get("name", cls.__name__)

    def suited_to(self, problem: Problem) -> "Hypergradient":
        """The estimator to use for a prepared problem. Raises `InputError` if there is none."""
        return self

    @abstractmethod
    def __call__(
        self, problem: Problem, x: Params, y: Params, inner: InnerSteps, outer: Batch
    ) -> tuple[Params, Params]:
        """The last inner iterate and the gradient for x. It may overwrite y."""


class AtPoint(Hypergradient):
    """An estimator that needs only a point (x, y), and not the path that led there."""

    def __call__(
        self, problem: Problem, x: Params, y: Params, inner: InnerSteps, outer: Batch
    ) -> tuple[Params, Params]:
        y = descend(problem, detached(x), y, inner)
        return y, self.at(problem, x, y, inner, outer)

    @abstractmethod
    def at(self, problem: Problem, x: Params, y: Params, inner: InnerSteps, outer: Batch) -> Params:
        """The gradient for x. It takes no inner step, but may use the batches of `inner`."""
