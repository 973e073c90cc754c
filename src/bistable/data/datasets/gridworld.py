"""A square of cells with a goal and pits, and an expert who walks it by the soft-optimal policy."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field, validate_call
from scipy.special import logsumexp, softmax

from bistable.core.settings import STRICT, Decay, Fraction
from bistable.data.samples import Population

MOVES = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}


class Gridworld:
    """The last cell pays 1 at each step, and every other cell of the diagonal across costs 1.

    With the chance `slip`, a move goes in a random direction. One into a wall stays put.
    """

    @validate_call(config=STRICT)
    def __init__(
        self,
        size: Annotated[int, Field(ge=2, le=30)] = 5,
        slip: Fraction = 0.1,
        discount: Decay = 0.9,
    ) -> None:
        self.size, self.discount, cells = size, discount, np.indices((size, size)).reshape(2, -1)
        reached = [(cells + np.c_[[*move]]).clip(0, size - 1) for move in MOVES.values()]
        sure = np.eye(size**2)[[row * size + column for row, column in reached]].swapaxes(0, 1)
        #: P(s′ | s, a), shaped (states, actions, states).
        self.transitions = (1 - slip) * sure + slip * sure.mean(axis=1, keepdims=True)
        self.reward = -1.0 * ((cells.sum(axis=0) == size - 1) & (cells[0] % 2 == 1))
        self.reward[-1] = 1
        self.expert = softmax(self.soft_q(self.reward), axis=1)

    def soft_q(self, reward: np.ndarray) -> np.ndarray:
        """By soft value iteration, until what is left of the start is rounding."""
        q = np.zeros(self.transitions.shape[:2])
        for _ in range(1 + int(-37 / np.log(self.discount or 1e-16))):
            q = reward[:, None] + self.discount * self.transitions @ logsumexp(q, axis=1)
        return q

    def value(self, policy: np.ndarray) -> float:
        """The discounted true return, from a random cell."""
        moves = np.einsum("sa,sat->st", policy, self.transitions)
        return float(
            np.linalg.solve(np.eye(len(moves)) - self.discount * moves, self.reward).mean()
        )

    def share(self, policy: np.ndarray) -> float:
        """Of the expert's gain in return over a random policy."""
        random = self.value(np.full_like(policy, 1 / len(MOVES)))
        return (self.value(policy) - random) / (self.value(self.expert) - random)

    def draw(self, n: int, rng: np.random.Generator, policy: np.ndarray) -> tuple[Any, Any]:
        """A sample takes one row of random numbers, so a small set is a prefix of a large one."""
        where, what = rng.random((n, 2)).T
        states = (where * self.size**2).astype(int)
        actions = (what[:, None] > policy[states, :-1].cumsum(axis=1)).sum(axis=1)
        inputs = np.stack([np.eye(self.size**2)[states], self.transitions[states, actions]], axis=1)
        return inputs.reshape(n, 2, self.size, self.size), actions

    def __call__(self, solver: Any) -> dict[str, list[float]]:
        """A measurement of `problem=reward`."""
        policies = solver.original()["y"]["Q"].double().softmax(dim=2).cpu().numpy()
        return {"return_share": list(map(self.share, policies))}


def gridworld(size: int = 5, slip: float = 0.1, discount: float = 0.9) -> Population:
    """Random cells, with the expert's actions; or in the training set, with random ones."""
    world = Gridworld(size=size, slip=slip, discount=discount)
    random = np.full_like(world.expert, 1 / len(MOVES))
    return Population(
        lambda n, rng: world.draw(n, rng, world.expert),
        tuple(MOVES),
        lambda n, rng: world.draw(n, rng, random),
    )
