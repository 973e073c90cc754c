"""The interface of a hypergradient estimator, and the inner steps on y that it takes."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bistable.core.constructors import RecordsArguments
from bistable.core.counts import prepaid
from bistable.core.params import (
    Params,
    added,
    clipped,
    detached,
    gradient,
    leaves,
    stepped,
    trainable,
)
from bistable.data.batch import Batch
from bistable.hypergradients.fast_paths import fast_paths_of
from bistable.hypergradients.moments import Moments, split_state
from bistable.models.batch_norm import constant_statistics
from bistable.models.runners.compiled import CompiledStep, Step
from bistable.problems.base import Problem


@dataclass(frozen=True)
class InnerSteps:
    """Consecutive steps on y. Iterating gives each step's batch and step size.

    A slice, such as `steps[-4:]`, is an `InnerSteps` again.

    Args:
        batch: The batches of all steps, concatenated along the axis of samples.
        lrs: The step size of each step.
        batch_size: The number of samples in one step.
        weight_decay: The inner weight decay.
        moments: The optimizer and its state under momentum, Adam or clipping. None is plain SGD.
        taken: How many steps y has taken before these.
        compiled: With `compile=true`, the cache of compiled steps, by update rule.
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
        """Return consecutive parts of `size` steps each. The last one may be shorter."""
        return [self[start : start + size] for start in range(0, len(self), size)]

    def state(self, y: Params) -> Params:
        """Return the optimizer's state before these steps, which is empty for plain SGD."""
        return self.moments.after(self.taken, y) if self.moments else {}

    def store_state(self, state: Params) -> None:
        """Record `state` as the optimizer's state after these steps."""
        if self.moments:
            self.moments.states[self.taken + len(self)] = state


def total(losses: Tensor) -> Tensor:
    """Return the mean loss of each replica, summed over the replicas.

    Replicas are independent, so the gradient of this sum gives each the gradient of its own mean.

    Args:
        losses: The losses, shaped (replicas, ...).
    """
    return losses.reshape(len(losses), -1).mean(dim=1).sum()


def descend(
    problem: Problem, x: Params, y: Params, steps: InnerSteps, differentiable: bool = False
) -> Params:
    """Take the inner steps, and return the last y.

    Each step is y ← y − η (∇_y g(x, y) + decay · y), or that step under momentum, Adam or clipping.

    Args:
        problem: The prepared problem, whose `inner_loss` is g.
        x: The outer variables.
        y: The inner variables before the first step.
        steps: The batches and step sizes.
        differentiable: Whether the result keeps the autograd graph of all steps. If so, y must
            come from `leaves`.
    """
    y_and_state = y | steps.state(y)
    closed_form = None if differentiable else fast_paths_of(problem).inner
    with prepaid(gradients=len(steps), products=len(steps) if differentiable else 0):
        if closed_form and closed_form.takes(x, y, {}, steps.batch):
            y, state = split_state(detached(y_and_state))
            for batch, lr in steps:
                slope, _, _ = closed_form(x, y, {}, batch)
                y, state = optimizer_step(y, slope, state, lr, steps)
            y_and_state = y | state
        elif steps.compiled is not None:
            y_and_state = _descend_compiled(problem, x, y_and_state, steps, differentiable)
        elif differentiable:
            for batch, lr in steps:
                y_and_state = _step(problem, steps, x, y_and_state, batch, lr, True)
        else:
            with constant_statistics():
                for batch, lr in steps:
                    y_and_state = _step(problem, steps, x, leaves(y_and_state), batch, lr, False)
    y, state = split_state(y_and_state if differentiable else detached(y_and_state))
    steps.store_state(state)
    return y


def optimizer_step(
    w: Params, slope: Params, state: Params, lr: Any, steps: InnerSteps
) -> tuple[Params, Params]:
    """Return the trainable parameters `w` after one step, and the optimizer's new state.

    `slope` is their gradient without weight decay. `steps` gives the optimizer and the decay.
    """
    decay = steps.weight_decay
    if steps.moments is None:
        return stepped(w, slope, lr, decay), state
    slope = clipped(slope, steps.moments.level.clip)
    if decay and not steps.moments.level.decoupled:
        slope, decay = added(slope, w, decay), 0.0
    direction, state = steps.moments.direction(slope, state)
    return stepped(w, direction, lr, decay), state


def _step(
    problem: Problem,
    steps: InnerSteps,
    x: Params,
    y_and_state: Params,
    batch: Batch,
    lr: Any,
    create_graph: bool,
) -> Params:
    """Take one step by autograd, and return y and the optimizer's state in one dictionary."""
    y, state = split_state(y_and_state)
    loss = total(problem.inner_loss(x, y, batch))
    [slope] = gradient(loss, trainable(y), create_graph=create_graph)
    w, state = optimizer_step(trainable(y), slope, state, lr, steps)
    return y | w | state


def _descend_compiled(
    problem: Problem, x: Params, y_and_state: Params, steps: InnerSteps, differentiable: bool
) -> Params:
    """Take the steps with the compiled `_step`, which is built once for each update rule."""
    rule = steps.moments.level if steps.moments else None
    step = compiled_step(partial(_step, problem, steps), rule, problem, steps)
    with torch.set_grad_enabled(differentiable):
        for batch, lr in steps:
            y_and_state = step(x, y_and_state, batch, lr)
    return y_and_state


def compiled_step(step: Step, rule: Hashable, problem: Problem, steps: InnerSteps) -> CompiledStep:
    """Return the compiled `step`, from the cache if it has one for this rule and weight decay."""
    assert steps.compiled is not None
    key = rule, steps.weight_decay
    if key not in steps.compiled:
        steps.compiled[key] = CompiledStep(step, problem)
    steps.compiled[key].check_owner()
    return steps.compiled[key]


class Hypergradient(RecordsArguments, ABC):
    """An estimator: it takes the inner steps of one outer step, and estimates df/dx.

    In the costs that the estimators state, *a step* is the time of one plain inner step and
    *a graph* the memory of its autograd graph.
    """

    #: The estimator's name in runs and reports. It defaults to the name of the class.
    name: str
    #: Whether it follows the dependence of y on x at all.
    through_y = True
    #: Whether it differentiates the gradient of g again.
    second_order = True
    #: Whether it differentiates through the inner steps themselves, and so through their buffers.
    unrolls = True
    #: Whether it takes y for a minimiser of g and the weight decay.
    implicit = False
    #: Whether it can run on several processes, and in half precision.
    supports_sharding = True
    #: Whether its steps are compiled already, so that `compile=true` has nothing to do.
    precompiled = False
    #: How it computes derivatives, as a run says when it has chosen the estimator itself.
    computed_by = "autograd"

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.name = vars(cls).get("name", cls.__name__)

    def suited_to(self, problem: Problem) -> "Hypergradient":
        """Return the estimator to use for a prepared problem, or raise `InputError`."""
        return self

    def under_moments(self) -> "Hypergradient":
        """Return the estimator to use for inner steps that are not plain, or raise `InputError`.

        It is called before `suited_to`, and only if the steps have momentum, Adam or clipping.
        """
        return self

    def tried_on(self, problem: Problem, x: Params, y: Params, batch: Batch) -> "Hypergradient":
        """Return the estimator to use, after a trial at the start on a few training samples.

        It is called before `suited_to`, and before the problem's models are checked.
        """
        return self

    def steps_in_graph(self, batch_size: int) -> int | None:
        """Return the most inner steps whose graphs it holds at once, if a setting limits them.

        Memory grows more slowly with T beyond that many steps, so the memory check measures there.

        Args:
            batch_size: The number of samples in one inner step.
        """
        return None

    @abstractmethod
    def __call__(
        self, problem: Problem, x: Params, y: Params, inner: InnerSteps, outer: Batch
    ) -> tuple[Params, Params]:
        """Take the inner steps, and return the last y and the hypergradient, shaped like x.

        Args:
            problem: The prepared problem.
            x: The outer variables, with a leading axis of replicas.
            y: The start of the inner loop. The estimator may overwrite its tensors.
            inner: The inner steps.
            outer: The validation batch on which f is taken.
        """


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
        """Return the hypergradient at (x, y). It may use the batches of `inner`, but not step."""
