"""PBGD: Shen and Chen (2023), Algorithm 2, with the penalty on the value function."""

from dataclasses import replace
from typing import Any

from pydantic import NonNegativeInt, PositiveFloat, validate_call

from bistable.core.errors import InputError
from bistable.core.params import added, cloned, trainable
from bistable.core.settings import STRICT
from bistable.hypergradients.base import descend
from bistable.solvers.bilevel import BilevelSolver


class PBGD(BilevelSolver):
    """Takes T steps of z on g, then one step of (x, y) on f(x, y) + γ (g(x, y) − g(x, z)).

    Each outer step starts from the previous step's z. y steps along ∇_y f, so it sees the
    validation set directly. Inner momentum, Adam and clipping apply to the steps on z. The inner
    schedule runs over the K · T steps of z, and also over the K steps of y.

    Time: T + 2 gradients on training batches, and one on a validation batch. Memory: one graph, and
    z, which is as large as y.

    It takes the arguments of `BilevelSolver`, and three more.

    Args:
        penalty: The final value of γ.
        ramp: The number of outer steps in which γ rises linearly from 0 to `penalty`.
        auxiliary_lr: The size of the steps on z, before the inner schedule. None takes `inner.lr`.
    """

    second_order = False
    y_meets_val = True

    @validate_call(config=STRICT)
    def __init__(
        self,
        *args: Any,
        penalty: PositiveFloat = 4.0,
        ramp: NonNegativeInt = 100,
        auxiliary_lr: PositiveFloat | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        if auxiliary_lr and not self.inner.lr:
            raise InputError(
                "solver.auxiliary_lr follows the inner schedule. Raise inner.lr from 0."
            )
        self.penalty, self.ramp, self.auxiliary_lr = penalty, ramp, auxiliary_lr
        self.z = cloned(self.y)

    def training_step(self, k: int) -> None:
        x, y, steps = self.x, self.y, self.inner_steps(k, taken=k * self.T, extra=1)
        if self.auxiliary_lr:
            steps = replace(steps, lrs=[lr * self.auxiliary_lr / self.inner.lr for lr in steps.lrs])
        self.z, zeta = descend(self.problem, x, self.z, steps[:-1]), steps[-1:].batch
        g_x_at_y, g_y = self.g.gradient(x, y, zeta)
        g_x_at_z, _ = self.g.gradient(x, self.z, zeta)
        f_x, f_y = self.f.gradient(x, y, self.outer_batch(k))

        gamma = self.penalty * (k / self.ramp if k < self.ramp else 1)
        alpha = self.inner.step_size(k + 1, self.run_length) / max(gamma, 1)
        beta = self.outer.step_size(k + 1) / max(gamma, 1)
        y |= added(trainable(y), added(f_y, g_y, gamma), -alpha)
        self.step_along(added(f_x, added(g_x_at_y, g_x_at_z, -1), gamma), beta)
