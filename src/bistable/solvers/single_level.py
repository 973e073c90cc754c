"""The base class of single-level solvers, which minimise a regularized risk over one variable w."""

import math

import torch
from torch import Tensor

from bistable.core.counts import count_losses
from bistable.core.errors import Caution, InputError
from bistable.core.params import Params, added, dot, gradient, leaves, scaled, trainable
from bistable.data.batch import Batch
from bistable.data.replicas import Replicas
from bistable.distributed.sharding import in_full_precision
from bistable.hypergradients.base import total
from bistable.hypergradients.fast_paths import attach_fast_paths
from bistable.measurements.constants import Constants
from bistable.problems.classification import Classification
from bistable.solvers.base import Solver

MAX_ITERATIONS = 20_000


class SingleLevelSolver(Solver):
    """A solver that minimises L_S(w) + λ‖w‖², where L_S is the mean training loss.

    Args:
        problem: The model and its loss.
        data: Replicas that were built with `single_level=True`.
        tikhonov: λ.
        radius: Restricts w to the ball of this radius. None leaves it free.
    """

    single_level = True
    unsaved: tuple[str, ...] = ("w",)  # it is saved as a variable

    def __init__(
        self, problem: Classification, data: Replicas, tikhonov: float, radius: float | None
    ) -> None:
        super().__init__(data)
        if data.perturbed != "train":
            raise InputError("A single-level solver needs Replicas(..., single_level=True).")
        self.problem, self.tikhonov, self.radius = problem, tikhonov, radius
        with self._preparing(problem):
            problem.prepare(data)
        attach_fast_paths(problem)
        count_losses(problem, "loss")
        self._cautions += problem.network.check()
        self.w = self.replicate(self.starts(problem.start))
        self.w |= self.project(trainable(self.w))

    def project(self, w: Params) -> Params:
        """Return the point of the ball that is nearest to `w`."""
        if self.radius is None:
            return w
        return scaled(w, (self.radius / dot(w, w).sqrt()).clamp(max=1))

    def risk(self, w: Params, batch: Batch) -> Tensor:
        """Return the mean loss on `batch` plus λ‖w‖², shaped (replicas,)."""
        return self.problem.loss(w, batch).mean(dim=1) + self.tikhonov * dot(w, w)

    def smoothness_of_risk(self, wanted_by: str) -> float:
        """Return the smoothness constant β of the regularized risk.

        Raise InputError unless the risk is convex and has a minimiser. The message names
        `wanted_by` as the setting that needs this.
        """
        constants = self.constants()
        if self.data.split.augment:
            raise InputError(f"{wanted_by} needs a fixed training set. Set data.augment=false.")
        if constants is None or constants.smooth is None:
            raise InputError(f"{wanted_by} needs a convex loss. Use model=linear.")
        if self.tikhonov == 0 and self.radius is None:
            raise InputError(
                f"{wanted_by} needs a minimum that is attained. "
                "Set solver.tikhonov above 0, or give a solver.radius."
            )
        return constants.smooth + 2 * self.tikhonov

    def minimise(self, w: Params, batch: Batch) -> Params:
        """Return the minimiser of the risk on `batch`, as exactly as the dtype allows.

        This is projected gradient descent from `w` with Nesterov's momentum. Each replica restarts
        its momentum when that points uphill (O'Donoghue and Candès, 2015).
        """
        lr = 1 / self.smoothness_of_risk("Exact minimisation")
        lookahead, since_restart = w, torch.zeros_like(dot(w, w))
        tolerance = math.pow(torch.finfo(since_restart.dtype).eps, 0.75)
        for _ in range(MAX_ITERATIONS):
            with torch.enable_grad(), in_full_precision():
                point = leaves(lookahead)
                [grad] = gradient(total(self.problem.loss(point, batch)), point)
            new = self.project(added(scaled(lookahead, 1 - 2 * lr * self.tikhonov), grad, -lr))
            step, move = added(new, lookahead, -1), added(new, w, -1)
            if (dot(step, step) <= tolerance**2 * (1 + dot(new, new))).all():
                return new
            since_restart = torch.where(dot(step, move) < 0, 0, since_restart + 1)
            w, lookahead = new, added(new, move, since_restart / (since_restart + 3))
        raise InputError(
            f"Exact minimisation did not converge in {MAX_ITERATIONS} iterations. "
            "Raise solver.tikhonov, or shrink the inputs with data.max_norm=1."
        )

    def notes(self) -> list[str]:
        if not self.data.split.noise:
            return super().notes()
        noisy_test_set = Caution(
            f"On a single level, data.noise={self.data.split.noise:g} corrupts the test labels "
            "too, so that the gap compares like with like. The test loss and error therefore count "
            "wrong labels against the model. For plain training that is tested on clean labels, "
            "as the bilevel solvers are, use solver=baseline."
        )
        return [*super().notes(), noisy_test_set]

    def variables(self) -> dict[str, Params]:
        return {"w": self.w}

    def score(self, output: dict[str, Params], batch: Batch) -> dict[str, Tensor]:
        return self.problem.score(output["w"], batch)

    def constants(self) -> Constants | None:
        return self.problem.constants(self.data)
