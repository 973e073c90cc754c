"""What the single-level solvers share: one variable w, and the regularized risk."""

import math

import torch
from torch import Tensor

from bistable.core.counts import count_losses
from bistable.core.errors import InputError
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
    """Minimises L_S(w) + λ‖w‖² over the ball of the given radius, with λ = `tikhonov`."""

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
        """The nearest point of the ball."""
        if self.radius is None:
            return w
        return scaled(w, (self.radius / dot(w, w).sqrt()).clamp(max=1))

    def risk(self, w: Params, batch: Batch) -> Tensor:
        return self.problem.loss(w, batch).mean(dim=1) + self.tikhonov * dot(w, w)

    def smoothness_of_risk(self, wanted_by: str) -> float:
        """β of the regularized risk, which must be convex and have a minimiser."""
        constants = self.constants()
        if constants is None or constants.smooth is None:
            raise InputError(f"{wanted_by} needs a convex loss. Use model=linear.")
        if self.tikhonov == 0 and self.radius is None:
            raise InputError(
                f"{wanted_by} needs a minimum that is attained. "
                "Set solver.tikhonov above 0, or give a solver.radius."
            )
        return constants.smooth + 2 * self.tikhonov

    def minimise(self, w: Params, batch: Batch) -> Params:
        """The minimiser of the risk on a batch, as exact as the number type allows.

        Projected gradient descent with Nesterov's momentum, which each replica restarts when it
        points uphill (O'Donoghue and Candès, 2015).
        """
        lr = 1 / self.smoothness_of_risk("Exact minimisation")
        ahead, age = w, torch.zeros_like(dot(w, w))
        tolerance = math.pow(torch.finfo(age.dtype).eps, 0.75)
        for _ in range(MAX_ITERATIONS):
            with torch.enable_grad(), in_full_precision():
                point = leaves(ahead)
                [slope] = gradient(total(self.problem.loss(point, batch)), point)
            new = self.project(added(scaled(ahead, 1 - 2 * lr * self.tikhonov), slope, -lr))
            step, move = added(new, ahead, -1), added(new, w, -1)
            if (dot(step, step) <= tolerance**2 * (1 + dot(new, new))).all():
                return new
            age = torch.where(dot(step, move) < 0, 0, age + 1)
            w, ahead = new, added(new, move, age / (age + 3))
        raise InputError(
            f"Exact minimisation did not converge in {MAX_ITERATIONS} iterations. "
            "Raise solver.tikhonov, or shrink the inputs with data.max_norm=1."
        )

    def variables(self) -> dict[str, Params]:
        return {"w": self.w}

    def score(self, output: dict[str, Params], batch: Batch) -> dict[str, Tensor]:
        return self.problem.score(output["w"], batch)

    def constants(self) -> Constants | None:
        return self.problem.constants(self.data)
