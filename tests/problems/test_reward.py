"""Reward learning, against exact soft value iteration."""

import numpy as np
import pytest
import torch
from scipy.special import log_softmax, softmax

from bistable import (
    TSGD,
    ConjugateGradient,
    InputError,
    Level,
    Replicas,
    Reward,
    Split,
    load_run,
    load_variables,
)
from bistable.data.datasets.gridworld import Gridworld, gridworld
from tests.support import QUIET, replicas

UNSHARDED = {"inner": Level(lr=1.0, batch_size=None), "outer": Level(lr=1.0, batch_size=None)}


def test_the_world_moves_and_pays_as_it_says():
    world = Gridworld(size=2, slip=0.2, discount=0.5)
    assert world.reward.tolist() == [0, 0, -1, 1]
    np.testing.assert_allclose(
        world.transitions[0, 3], [0.1, 0.85, 0.05, 0]
    )  # right, from a corner
    still = Gridworld(size=2, slip=0, discount=0.5)
    right = np.tile([0, 0, 0, 1], (4, 1))  # the cells are worth 0, 0, −1 + 1 and 2
    assert still.value(right) == pytest.approx(0.5)
    inputs, actions = world.draw(40_000, np.random.default_rng(0), world.expert)
    seen = inputs[:, 0].reshape(-1, 4).T @ np.eye(4)[actions]
    np.testing.assert_allclose(seen / seen.sum(axis=1, keepdims=True), world.expert, atol=0.02)


def test_the_hypergradient_is_that_of_exact_soft_value_iteration():
    world, split = Gridworld(size=3), Split(n_train=400, n_val=30, n_test=5)
    data = Replicas(gridworld(size=3), split, dtype=torch.float64)
    solver, reward = TSGD(Reward(), data, T=2, **UNSHARDED), np.random.default_rng(0).normal(size=9)
    x, y = (
        {"reward": torch.tensor(reward).view(1, 3, 3)},
        {"Q": torch.tensor(world.soft_q(reward))[None]},
    )
    steps, shown = solver.inner_steps(0, taken=0), solver.outer_batch(0)
    assert solver.problem.inner_loss(x, y, steps.batch).max() < 1e-20
    _, found = ConjugateGradient(200, damping=0.0)(solver.problem, x, y, steps, shown)

    def f(reward):
        states = shown.inputs[0, :, 0].flatten(1).argmax(dim=1)
        return -log_softmax(world.soft_q(reward), axis=1)[states, shown.targets[0]].mean()

    expected = [(f(reward + step) - f(reward - step)) / 2e-5 for step in 1e-5 * np.eye(9)]
    np.testing.assert_allclose(found["reward"].flatten(), expected, atol=1e-7)


def test_other_data_are_refused():
    with pytest.raises(InputError, match="data=gridworld"):
        TSGD(Reward(), replicas(), T=2, **UNSHARDED)


@pytest.mark.slow
def test_the_learned_policy_gets_most_of_the_experts_gain(bistable):
    bistable("problem=reward", "data=gridworld", "swap=false", *QUIET, "hydra.run.dir=out")
    shares = load_run("out").groupby("k")["return_share"].mean()
    assert shares.iloc[0] == pytest.approx(0, abs=1e-6) and shares.iloc[-1] >= 0.9
    world, rewards = Gridworld(), (load_variables("out", repeat=r)["x"]["reward"] for r in range(5))
    planned = [softmax(world.soft_q(r.flatten().double().numpy()), axis=1) for r in rewards]
    assert np.mean([world.share(policy) for policy in planned]) >= 0.9
