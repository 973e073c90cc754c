"""Stochastic gradient descent on one level."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, validate_call
from torch import Tensor

from bistable.core.counts import prepaid
from bistable.core.errors import InputError
from bistable.core.params import Params, cloned, detached, gradient, leaves, trainable
from bistable.core.settings import STRICT, Level
from bistable.data.batch import Batch
from bistable.data.replicas import Replicas
from bistable.hypergradients.base import total
from bistable.measurements import closed_forms
from bistable.measurements.columns import Measurement
from bistable.models.runners.compiled import CompiledStep, require_compiler
from bistable.problems.classification import Classification
from bistable.solvers.base import Optimizer
from bistable.solvers.single_level import SingleLevelSolver


class SGD(SingleLevelSolver):
    """w ← Π(w − η (∇ℓ(w; z) + 2λw)), or the same step by another optimizer.

    Args:
        inner: The steps. Its weight decay is a Tikhonov term too, with λ half as large.
        tikhonov: λ.
        radius: Π projects onto the ball of this radius.
        average: Output the mean of the points at which gradients were taken, not the last point.
        rate: Take the step sizes of a convergence theorem in place of `inner`'s: B/(ρ√K) for
            `convex`, and 1/(2λt) for `strongly_convex`.
        K: The length of the run, which `convex` needs to know.
        excess_loss: Have evaluations measure the risk above its minimum; a `rate` implies it.
    """

    unsaved = ("mean", "least_risk", "_compiled")
    _compiled: CompiledStep | None = None

    @validate_call(config=STRICT)
    def __init__(
        self,
        problem: Classification,
        data: Replicas,
        *,
        inner: Level,
        optimizer: Optimizer = torch.optim.SGD,
        tikhonov: NonNegativeFloat = 0.0,
        radius: PositiveFloat | None = None,
        average: bool = False,
        rate: Literal["convex", "strongly_convex"] | None = None,
        K: PositiveInt | None = None,
        excess_loss: bool = False,
    ) -> None:
        super().__init__(problem, data, tikhonov + inner.weight_decay / 2, radius)
        self.rate, self.K, self.depends_on_horizon = rate, K, rate == "convex"
        self.excess_loss = excess_loss or rate is not None
        if excess_loss:
            self.smoothness_of_risk("solver.excess_loss=true")
        self.mean = cloned(trainable(self.w)) if average else None
        self._starts_at_zero = not any(value.any() for value in self.w.values())
        self.level = replace(self._level(inner, K), weight_decay=2 * self.tikhonov)
        self.make_optimizer(optimizer, trainable(self.w), self.level)

    def _level(self, inner: Level, K: int | None) -> Level:
        if self.rate is None:
            return inner
        self.smoothness_of_risk(f"solver.rate={self.rate}")
        if self.rate == "strongly_convex":
            if self.tikhonov == 0:
                raise InputError("solver.rate=strongly_convex needs solver.tikhonov above 0.")
            return replace(inner, lr=1 / (2 * self.tikhonov), schedule="inverse")
        if self.distance is None or self.lipschitz is None or K is None:
            raise InputError("solver.rate=convex takes its B from solver.radius. Set it, and K.")
        return replace(inner, lr=self.distance / self.lipschitz / math.sqrt(K), schedule="constant")

    def training_step(self, k: int) -> None:
        for name, mean in (self.mean or {}).items():
            mean.lerp_(self.w[name], 1 / (k + 1))
        z = self.data.draw("train", self.level.batch_size, range(k, k + 1))
        with prepaid(gradients=1):
            if self._compiled is None:
                found = self._slope({}, self.w | leaves(trainable(self.w)), z)
            else:
                self._compiled.check_owner()
                found = self._compiled({}, self.w, z, 0.0)
        slope = trainable(found)
        self.w |= detached({name: found[name] for name in found.keys() - slope.keys()})
        self.step_along(slope, self.level.step_size(k + 1))
        if self.radius is not None:
            for name, value in self.project(trainable(self.w)).items():
                self.w[name].copy_(value)

    def _slope(self, _: Params, w: Params, z: Batch, *__: Any) -> Params:
        """The gradient for each parameter, and the new value of each buffer."""
        w = dict(w)
        loss = total(self.problem.loss(w, z, train=True))
        return w | gradient(loss, trainable(w))[0]

    def compile(self) -> None:
        require_compiler(self.data.pool.device)
        self.problem.network.engine.prepare_to_compile({})  # the optimizer holds w as it is
        self._compiled = CompiledStep(self._slope, self.problem)

    def variables(self) -> dict[str, Params]:
        return {"w": self.w} | ({"mean": self.mean} if self.mean else {})

    def output(self) -> dict[str, Params]:
        return {"w": self.w | (self.mean or {})}

    def measurements(self) -> list[Measurement]:
        return super().measurements() + ([closed_forms.excess_loss] if self.excess_loss else [])

    @property
    def perturbed_batch_size(self) -> int | None:
        return self.level.batch_size

    @property
    def plain(self) -> bool:
        """Whether the steps are those that the theory is about: no momentum, no Adam."""
        return type(self.optimizer) is torch.optim.SGD and not self.optimizer.defaults["momentum"]

    @property
    def distance(self) -> float | None:
        """B: how far from the start a point of the ball can lie."""
        return self.radius and self.radius * (1 if self._starts_at_zero else 2)

    @property
    def lipschitz(self) -> float | None:
        """ρ of the regularized loss on the ball."""
        constants = self.constants()
        if constants is None or constants.lipschitz is None or self.radius is None:
            return None
        return constants.lipschitz + 2 * self.tikhonov * self.radius

    @cached_property
    def least_risk(self) -> Tensor:
        """min L_S with the regulariser, for each group's own training set."""
        zero = {name: torch.zeros_like(value) for name, value in self.original()["w"].items()}
        whole = self.data.look_up("train")
        return self.risk(self.minimise(zero, whole), whole)
