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
    """Takes the steps w ← Π(w − η (∇ℓ(w; z) + 2λw)), or those of another optimizer.

    Args:
        problem: The model and its loss ℓ.
        data: Replicas that were built with `single_level=True`.
        inner: The step size, batch size, schedule and clip. Half of its weight decay is added to λ.
        optimizer: Builds the optimizer from parameters, `lr` and `weight_decay`.
        tikhonov: λ, the coefficient of the regularizer λ‖w‖².
        radius: Π projects onto the ball of this radius. None does not project.
        average: Output the mean of the points at which gradients were taken, not the last point.
        rate: Use the step sizes of a convergence theorem in place of those of `inner`: B/(ρ√K) for
            `convex`, and 1/(2λt) for `strongly_convex`. See `distance` and `lipschitz`.
        K: The length of the run, which `rate="convex"` needs to know.
        excess_loss: Also measure how far the risk is above its minimum. A `rate` implies this.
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
        """Return `inner`, with the step sizes of the `rate` if there is one."""
        if self.rate is None:
            return inner
        self.smoothness_of_risk(f"solver.rate={self.rate}")
        inner = replace(inner, warmup=0.0)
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
                results = self._gradient_and_buffers({}, self.w | leaves(trainable(self.w)), z)
            else:
                self._compiled.check_owner()
                results = self._compiled({}, self.w, z, 0.0)
        grad = trainable(results)
        self.w |= detached({name: results[name] for name in results.keys() - grad.keys()})
        self.step_along(grad, self.level.step_size(k + 1))
        if self.radius is not None:
            for name, value in self.project(trainable(self.w)).items():
                self.w[name].copy_(value)

    def _gradient_and_buffers(self, _: Params, w: Params, z: Batch, *__: Any) -> Params:
        """Return the gradient for each parameter, and the new value of each buffer.

        The unused arguments are those that `CompiledStep` passes to a bilevel step.
        """
        w = dict(w)
        loss = total(self.problem.loss(w, z, train=True))
        return w | gradient(loss, trainable(w))[0]

    def compile(self) -> None:
        require_compiler(self.data.pool.device)
        self.problem.network.engine.prepare_to_compile({})  # the optimizer holds w as it is
        self._compiled = CompiledStep(self._gradient_and_buffers, self.problem)

    def variables(self) -> dict[str, Params]:
        return {"w": self.w, "mean": self.mean} if self.mean else {"w": self.w}

    def output(self) -> dict[str, Params]:
        return {"w": self.w | (self.mean or {})}

    def measurements(self) -> list[Measurement]:
        measurements = super().measurements()
        if self.excess_loss:
            measurements.append(closed_forms.excess_loss)
        return measurements

    @property
    def perturbed_batch_size(self) -> int | None:
        return self.level.batch_size

    @property
    def plain(self) -> bool:
        """Whether the steps are those that the theory is about: no momentum, Adam or clipping."""
        if self.level.clip is not None:
            return False
        return type(self.optimizer) is torch.optim.SGD and not self.optimizer.defaults["momentum"]

    @property
    def distance(self) -> float | None:
        """B, a bound on the distance from the start to any point of the ball."""
        return self.radius and self.radius * (1 if self._starts_at_zero else 2)

    @property
    def lipschitz(self) -> float | None:
        """ρ, the Lipschitz constant of the regularized loss on the ball, if it is known."""
        constants = self.constants()
        if constants is None or constants.lipschitz is None or self.radius is None:
            return None
        return constants.lipschitz + 2 * self.tikhonov * self.radius

    @cached_property
    def least_risk(self) -> Tensor:
        """The minimum of the regularized risk on each group's training set, shaped (groups,)."""
        zero = {name: torch.zeros_like(value) for name, value in self.original()["w"].items()}
        whole = self.data.look_up("train")
        return self.risk(self.minimise(zero, whole), whole)
