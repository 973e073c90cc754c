"""Learning to reweight examples: Ren, Zeng, Yang and Urtasun (2018), Algorithm 1."""

from dataclasses import fields

import torch
from pydantic import PositiveInt, validate_call
from torch import Tensor

from bistable.core.counts import prepaid
from bistable.core.errors import InputError
from bistable.core.params import BUFFER, Params, leaves
from bistable.core.settings import STRICT, Level
from bistable.data.batch import Batch
from bistable.data.replicas import Replicas
from bistable.hypergradients.base import descend
from bistable.hypergradients.forward import Forward, by_forward_mode, by_reverse_mode
from bistable.problems.base import Problem
from bistable.solvers.estimating import TRIAL_SAMPLES
from bistable.solvers.weighting import WeightingSolver

# Entries of x with the sum of each training sample's weights so far, and its number of draws.
TOTAL, DRAWS = f"{BUFFER}total_weight", f"{BUFFER}draws"


class L2RW(WeightingSolver):
    """Weights each sample of a batch by how well its gradient agrees with the validation gradient.

    The weights are found anew for each step, so y sees the validation set directly. Each of the K
    outer steps is T of the paper's steps, each with a validation batch of its own. A control trains
    with equal weights.

    Time: for each of the T steps, two gradients and one forward-mode product. Memory: one graph.

    Args:
        problem: A `ClassifierProblem` whose y is the model. Its x and its inner loss are not used.
        data: The replicas' sets of samples.
        T: The number of steps on y in each outer step.
        inner: The settings of the steps on y.
        outer: Its `batch_size` is that of the validation batches. The rest is not used.
    """

    unsaved = ("_forward_mode", "_notes")

    @validate_call(config=STRICT)
    def __init__(
        self, problem: Problem, data: Replicas, *, T: PositiveInt = 1, inner: Level, outer: Level
    ) -> None:
        super().__init__(problem, data, T=T, inner=inner, outer=outer)
        self._notes = [
            f"{self.name} takes no outer steps, and ignores all `outer` keys but batch_size."
        ]
        self._forward_mode = self._forward_mode_works()
        if not self._forward_mode:
            self._notes += ["Forward mode does not apply to this model, so L2RW uses reverse mode."]
            self._notes += problem.check_model(self.y, second_order=True)
        zeros = self._full(data.size("train"), 0)
        self.x |= {TOTAL: zeros, DRAWS: zeros.clone()}

    def training_step(self, k: int) -> None:
        for t, step in enumerate(self.inner_steps(k, taken=k * self.T).split(1)):
            w = self.weights(step.batch, self.outer_batch(k * self.T + t))
            if self.data.control:
                self.data.kinds.of("control", w).fill_(1)
            if self.moments:
                self.moments.keep_only(step.taken)
            self.y = descend(self.weighted, {"of_batch": w}, self.y, step)
            self.x[TOTAL].scatter_add_(1, step.batch.positions, w)
            self.x[DRAWS].scatter_add_(1, step.batch.positions, torch.ones_like(w))
        self.finish_step()

    def weights(self, train: Batch, val: Batch) -> Tensor:
        """Return the weight of each sample of `train` at the current y, shaped (replicas, samples).

        The paper's weights sum to 1, and multiply a sum of losses. These multiply a mean of losses,
        and so average 1. They are all 0 if no sample agrees with `val`.

        Args:
            train: A training batch.
            val: A validation batch.
        """
        # The paper's trial step has the weights ε = 0, so it leaves y where it is. The derivative
        # of f for εᵢ is then proportional to −⟨∇ℓᵢ, ∇f⟩, the slope of ℓᵢ along −∇f.
        _, f_y = self.f.gradient(self.x, self.y, val)
        epsilon = leaves({"of_batch": self._full(len(train), 0)})
        product = by_forward_mode if self._forward_mode else by_reverse_mode
        with prepaid(products=1):  # this pass leaves the running statistics in y as they are
            agreement = product(self.weighted, epsilon, self.y, f_y, train)["of_batch"]

        w = agreement.clamp(min=0)
        mean = w.mean(dim=1, keepdim=True)
        return w / mean.where(mean > 0, 1)

    def sample_weights(self, output: dict[str, Params], batch: Batch) -> Tensor:
        """Return the mean weight that each sample has been trained with, or 1 before its first."""
        total, draws = (output["x"][name].gather(1, batch.positions) for name in (TOTAL, DRAWS))
        return (total.double() / draws).where(draws > 0, 1)

    def notes(self) -> list[str]:
        return [*super().notes(), *self._notes]

    def ignored(self) -> list[str]:
        unused = [f"outer.{field.name}" for field in fields(Level) if field.name != "batch_size"]
        return [*super().ignored(), *unused]

    def _forward_mode_works(self) -> bool:
        """Return whether the model passes the trial that `hypergradient=forward` makes."""
        x = {"of_batch": self._full(TRIAL_SAMPLES, 1)}
        batch = self.data.draw("train", TRIAL_SAMPLES, range(1))
        try:
            with prepaid():
                chosen = Forward().tried_on(self.weighted, x, self.y, batch)
        except InputError as error:
            raise InputError(
                f"{self.name} needs a forward derivative or a second derivative of the model, and "
                "an operation in it has neither. Write it with PyTorch's plain operations, or use "
                "solver=tsgd hypergradient=finite_difference."
            ) from error
        return isinstance(chosen, Forward)

    def _full(self, samples: int, value: float) -> Tensor:
        """Return a tensor of this value, shaped (replicas, samples)."""
        pool = self.data.pool
        return torch.full((len(self.data), samples), value, dtype=pool.dtype, device=pool.device)
