"""Distances to answers that are known independently of the training run."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from bistable.core.params import Params, added, cloned, dot


def hypergradient_error(solver: Any, exact: Callable[..., Params]) -> dict[str, Tensor]:
    """Return the relative error ‖estimate − exact‖ / ‖exact‖ of the solver's hypergradient.

    The estimate uses the next step's inner loop and the whole validation set.

    Args:
        solver: A solver that has a `hypergradient` estimator.
        exact: Returns the true hypergradient from x, the training set, the validation set and the
            inner weight decay.
    """
    train, val = (solver.data.draw(name, None, range(1)) for name in ("train", "val"))
    y, steps = solver.inner_loop(solver.k)
    estimator = deepcopy(solver.hypergradient)  # measuring must not move its state, if it has any
    with torch.enable_grad():
        _, estimate = estimator(solver.problem, solver.x, cloned(y), steps, val)
    truth = exact(solver.x, train, val, steps.weight_decay)
    error = added(estimate, truth, -1)
    relative = (dot(error, error) / dot(truth, truth)).sqrt()
    return {"hypergradient_error": solver.data.kinds.of("original", relative)[:, 0]}


def excess_loss(solver: Any) -> dict[str, Tensor]:
    """Return how far the regularized risk of the solver's output is above its minimum."""
    risk = solver.risk(solver.original()["w"], solver.data.look_up("train"))
    return {"excess_loss": risk - solver.least_risk}
