"""A gridworld with a goal and pits, and an expert who follows the soft-optimal policy in it."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field, validate_call
from scipy.special import logsumexp, softmax

from bistable.core.settings import STRICT, Decay, Fraction
from bistable.data.samples import Population

MOVES = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}


class Gridworld:
    """A square gridworld. An instance is also a measurement for `problem=reward`.

    The last cell pays 1 at each step, and every second cell of the anti-diagonal costs 1. A move
    into a wall leaves the agent where it is.

    Args:
        size: The number of cells along each side.
        slip: The probability that a move goes in a random direction.
        discount: The discount factor.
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
        without_slip = np.eye(size**2)[[row * size + column for row, column in reached]].swapaxes(
            0, 1
        )
        #: P(s′ | s, a), shaped (states, actions, states).
        self.transitions = (1 - slip) * without_slip + slip * without_slip.mean(
            axis=1, keepdims=True
        )
        self.reward = -1.0 * ((cells.sum(axis=0) == size - 1) & (cells[0] % 2 == 1))
        self.reward[-1] = 1
        self.expert = softmax(self.soft_q(self.reward), axis=1)

    def soft_q(self, reward: np.ndarray) -> np.ndarray:
        """Return the soft Q-values, (states, actions), by value iteration to float64's precision.

        Args:
            reward: The reward of each state.
        """
        q = np.zeros(self.transitions.shape[:2])
        # The error shrinks by `discount` in each iteration, and exp(−37) is about 1e-16.
        for _ in range(1 + int(-37 / np.log(self.discount or 1e-16))):
            q = reward[:, None] + self.discount * self.transitions @ logsumexp(q, axis=1)
        return q

    def value(self, policy: np.ndarray) -> float:
        """Return a policy's expected discounted true reward, starting from a random cell.

        Args:
            policy: The probability of each action, shaped (states, actions).
        """
        moves = np.einsum("sa,sat->st", policy, self.transitions)
        return float(
            np.linalg.solve(np.eye(len(moves)) - self.discount * moves, self.reward).mean()
        )

    def share(self, policy: np.ndarray) -> float:
        """Return a policy's value on a scale where the random policy has 0 and the expert 1.

        Args:
            policy: The probability of each action, shaped (states, actions).
        """
        random = self.value(np.full_like(policy, 1 / len(MOVES)))
        return (self.value(policy) - random) / (self.value(self.expert) - random)

    def draw(self, n: int, rng: np.random.Generator, policy: np.ndarray) -> tuple[Any, Any]:
        """Return the inputs and the actions of a policy in `n` random cells.

        The inputs, (n, 2, size, size), hold the cell as a one-hot map, and the distribution of the
        next cell. Each sample uses one row of random numbers, so a small set is a prefix of a large
        one.

        Args:
            n: The number of samples.
            rng: The source of randomness.
            policy: The probability of each action, shaped (states, actions).
        """
        for_state, for_action = rng.random((n, 2)).T
        states = (for_state * self.size**2).astype(int)
        actions = (for_action[:, None] > policy[states, :-1].cumsum(axis=1)).sum(axis=1)
        inputs = np.stack([np.eye(self.size**2)[states], self.transitions[states, actions]], axis=1)
        return inputs.reshape(n, 2, self.size, self.size), actions

    def __call__(self, solver: Any) -> dict[str, list[float]]:
        """Return `return_share`, which is the `share` of each policy that `solver` has learned."""
        policies = solver.original()["y"]["Q"].double().softmax(dim=2).cpu().numpy()
        return {"return_share": list(map(self.share, policies))}


def gridworld(size: int = 5, slip: float = 0.1, discount: float = 0.9) -> Population:
    """Return a population of random cells, labelled with the expert's actions.

    The training set has random actions instead.

    Args:
        size: The number of cells along each side.
        slip: The probability that a move goes in a random direction.
        discount: The discount factor.
    """
    world = Gridworld(size=size, slip=slip, discount=discount)
    random = np.full_like(world.expert, 1 / len(MOVES))
    return Population(
        lambda n, rng: world.draw(n, rng, world.expert),
        tuple(MOVES),
        lambda n, rng: world.draw(n, rng, random),
    )
