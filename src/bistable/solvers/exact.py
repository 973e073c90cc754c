"""Regularized loss minimisation, which the Tikhonov bound is about."""

from pydantic import NonNegativeFloat, PositiveFloat, validate_call

from bistable.core.settings import STRICT
from bistable.data.replicas import Replicas
from bistable.problems.classification import Classification
from bistable.solvers.single_level import SingleLevelSolver


class Exact(SingleLevelSolver):
    """Finds A(S) = argmin L_S(w) + λ‖w‖² in its first step. Later steps do nothing.

    Args:
        problem: The model and its loss, which must be convex.
        data: Replicas that were built with `single_level=True`.
        tikhonov: λ.
        radius: Restricts w to the ball of this radius. None leaves it free.
    """

    @validate_call(config=STRICT)
    def __init__(
        self,
        problem: Classification,
        data: Replicas,
        *,
        tikhonov: NonNegativeFloat = 0.01,
        radius: PositiveFloat | None = None,
    ) -> None:
        super().__init__(problem, data, tikhonov, radius)
        self.smoothness_of_risk("solver=exact")

    def training_step(self, k: int) -> None:
        if k == 0:
            self.w = self.minimise(self.w, self.data.draw("train", None, range(1)))
        self.finish_step()

    @property
    def perturbed_batch_size(self) -> None:
        return None
