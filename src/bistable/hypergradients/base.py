"""The interface of an estimator, and the inner steps that it owns."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bistable.core.constructors import RecordsArguments
from bistable.core.counts import prepaid
from bistable.core.params import Params, added, detached, gradient, leaves, stepped, trainable
from bistable.data.batch import Batch
from bistable.hypergradients.moments import Moments, apart
from bistable.models.runners.compiled import CompiledStep
from bistable.plugins.fastpath.linear import ClosedForm
from bistable.problems.base import Problem


@dataclass(frozen=True)
class InnerSteps:
    """Consecutive steps on y: their batches end to end, and a step size for each.

    Under momentum or Adam, `moments` has the optimizer's state, and `taken` counts the steps
    before these. With `compile=true`, `compiled` keeps the compiled step for each rule.
    """

    batch: Batch
    lrs: Sequence[float]
    batch_size: int
    weight_decay: float = 0.0
    moments: Moments | None = None
    taken: int = 0
    compiled: dict[object, CompiledStep] | None = None

    def __len__(self) -> int:
        return len(self.lrs)

    def __getitem__(self, steps: slice) -> "InnerSteps":
        start, stop, _ = steps.indices(len(self))
        batch = self.batch[start * self.batch_size : stop * self.batch_size]
        return replace(self, batch=batch, lrs=self.lrs[steps], taken=self.taken + start)

    def __iter__(self) -> Iterator[tuple[Batch, float]]:
        return zip(self.batch.split(self.batch_size), self.lrs, strict=True)

    def split(self, size: int) -> list["InnerSteps"]:
        return [self[start : start + size] for start in range(0, len(self), size)]

    def state(self, y: Params) -> Params:
        """That of the optimizer before these steps."""
        return self.moments.after(self.taken, y) if self.moments else {}

    def ended_in(self, state: Params) -> None:
        if self.moments:
            self.moments.states[self.taken + len(self)] = state


def total(losses: Tensor) -> Tensor:
    """The mean over samples, summed over replicas: each then gets the gradient of its own mean."""
    return losses.reshape(len(losses), -1).mean(dim=1).sum()


def descend(
    problem: Problem, x: Params, y: Params, steps: InnerSteps, differentiable: bool = False
) -> Params:
    """y ← y − η (∇_y g(x, y) + decay · y) for each step, or that step under momentum or Adam.

    If `differentiable`, y must come from `leaves`, and the result keeps the graph of all steps.
    """
    both = y | steps.state(y)
    closed = None if differentiable else ClosedForm.of(problem, inner=True)
    with prepaid(gradients=len(steps), products=len(steps) * differentiable):
        if closed and closed.takes(x, y, {}, steps.batch):
            y, state = apart(detached(both))
            for batch, lr in steps:
                y, state = moved(y, closed(x, y, {}, batch)[0], state, lr, steps)
            both = y | state
        elif steps.compiled is not None:
            both = _descend_compiled(problem, x, both, steps, differentiable)
        else:
            for batch, lr in steps:
                both = both if differentiable else leaves(both)
                both = _step(problem, steps, x, both, batch, lr, differentiable)
    y, state = apart(both if differentiable else detached(both))
    steps.ended_in(state)
    return y


def moved(
    w: Params, slope: Params, state: Params, lr: Any, rule: InnerSteps
) -> tuple[Params, Params]:
    """The trainable part of y after one step, and the optimizer's new state."""
    decay = rule.weight_decay
    if rule.moments is None:
        return stepped(w, slope, lr, decay), state
    if decay and not rule.moments.level.decoupled:
        slope, decay = added(slope, w, decay), 0.0
    direction, state = rule.moments.direction(slope, state)
    return stepped(w, direction, lr, decay), state


def _step(
    problem: Problem, rule: InnerSteps, x: Params, both: Params, batch: Batch, lr: Any, graph: bool
) -> Params:
    y, state = apart(both)
    loss = total(problem.inner_loss(x, y, batch))
    [slope] = gradient(loss, trainable(y), create_graph=graph)
    w, state = moved(trainable(y), slope, state, lr, rule)
    return y | w | state


def _descend_compiled(
    problem: Problem, x: Params, both: Params, steps: InnerSteps, differentiable: bool
) -> Params:
    known, rule = steps.compiled, (steps.weight_decay, steps.moments and steps.moments.level)
    assert known is not None
    if rule not in known:
        known[rule] = CompiledStep(partial(_step, problem, steps), problem)
    known[rule].check_owner()
    with torch.set_grad_enabled(differentiable):
        for batch, lr in steps:
            both = known[rule](x, both, batch, lr)
    return both


class Hypergradient(RecordsArguments, ABC):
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
    #: Whether it differentiates through the inner steps themselves, and so through their buffers.
    unrolls = True
    #: Whether it takes y for a minimiser of g and the weight decay.
    implicit = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.name = vars(cls).get("name", cls.__name__)

    def suited_to(self, problem: Problem) -> "Hypergradient":
        """The estimator to use for a prepared problem. Raises `InputError` if there is none."""
        return self

    def under_moments(self) -> "Hypergradient":
        """Like `suited_to`, and called before it if the inner steps have momentum or Adam."""
        return self

    def tried_on(self, problem: Problem, x: Params, y: Params, batch: Batch) -> "Hypergradient":
        """Return the estimator to use, after a trial at the start on a few training samples.

        It is called before `suited_to`, and before the problem's models are checked.
        """
        return self

    @abstractmethod
    def __call__(
        self, problem: Problem, x: Params, y: Params, inner: InnerSteps, outer: Batch
    ) -> tuple[Params, Params]:
        """The last inner iterate and the gradient for x. It may overwrite y."""


class AtPoint(Hypergradient):
    """An estimator that needs only a point (x, y), and not the path that led there."""

    unrolls = False

    def __call__(
        self, problem: Problem, x: Params, y: Params, inner: InnerSteps, outer: Batch
    ) -> tuple[Params, Params]:
        y = descend(problem, detached(x), y, inner)
        return y, self.at(problem, x, y, inner, outer)

    @abstractmethod
    def at(self, problem: Problem, x: Params, y: Params, inner: InnerSteps, outer: Batch) -> Params:
        """The gradient for x. It takes no inner step, but may use the batches of `inner`."""
