"""Learning a reward from demonstrations, by maximum entropy (Ziebart et al., 2008)."""

from typing import Any

import torch
from pydantic import validate_call
from torch import Tensor

from bistable.core.errors import InputError
from bistable.core.params import Params
from bistable.core.settings import STRICT, Decay
from bistable.data.batch import Batch
from bistable.data.replicas import Replicas
from bistable.measurements.learned import Learned
from bistable.problems.base import Problem
from bistable.problems.classification import cross_entropy


class Reward(Problem):
    """Learns a reward x for each state, under which the policy of a table y = Q imitates an expert.

    The policy is softmax(Q(s, ·)). A sample's class is an action a. Its input is two distributions
    over the states: a one-hot one for the state s, and P(· | s, a).

    On training samples, g is the square of the soft Bellman residual Q(s, a) − r(s) − discount · Σ
    P(s′ | s, a) log Σ exp Q(s′, ·). The validation samples are the expert's demonstrations, and f
    is the policy's cross-entropy on them.

    Args:
        discount: The discount factor of the Bellman equation.
    """

    search_range = (-0.3, 0.3)

    @validate_call(config=STRICT)
    def __init__(self, discount: Decay = 0.9) -> None:
        self.discount = discount

    def prepare(self, data: Replicas) -> None:
        first = data.look_up("train")[:5].inputs.double()
        paired = data.num_classes and first.ndim > 3 and first.shape[2] == 2
        if not (paired and ((first.flatten(3).sum(dim=3) - 1).abs() < 1e-4).all()):
            raise InputError(
                "problem=reward needs actions as classes, and as each input a state and the "
                "distribution of the next one. Use data=gridworld."
            )

    def join(self, solver: Any) -> None:
        if solver.T == 1 and getattr(getattr(solver, "hypergradient", None), "unrolls", False):
            raise InputError(
                f"In the one inner step of {solver.name}, a reward reaches no other state. Use "
                "solver=tsgd with T=64, or hypergradient=cg."
            )

    def start(self, data: Replicas) -> tuple[Params, Params]:
        """Return a reward of zero, and the Q that solves its Bellman equation."""
        reward, actions = torch.zeros(data.input_shape[1:]), torch.tensor(float(data.num_classes))
        value = self.discount / (1 - self.discount) * float(actions.log())
        return {"reward": reward}, {"Q": torch.full((reward.numel(), data.num_classes), value)}

    def inner_loss(self, x: Params, y: Params, batch: Batch) -> Tensor:
        state, next_state = batch.inputs.flatten(3).unbind(dim=2)
        q = (state @ y["Q"]).gather(2, batch.targets[..., None])
        reward, values = x["reward"].flatten(1)[..., None], y["Q"].logsumexp(dim=2, keepdim=True)
        return (q - state @ reward - self.discount * next_state @ values)[..., 0].square()

    def outer_loss(self, x: Params, y: Params, batch: Batch) -> Tensor:
        return cross_entropy(batch.inputs.flatten(3)[:, :, 0] @ y["Q"], batch.targets)

    def learned(self, x: Params, y: Params) -> dict[str, Learned]:
        """Return the rewards minus their mean, since adding a constant changes no policy."""
        reward = x["reward"].reshape(len(y["Q"]), -1, x["reward"].shape[-1])
        return {"reward by state": reward - reward.mean(dim=(1, 2), keepdim=True)}
