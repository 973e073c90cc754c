"""Distances to answers that are known independently of the training run."""

import torch
from torch import Tensor

from bistable.models.params import added, cloned, dot
from bistable.problems.regimes import StronglyConvex
from bistable.solvers.base import Solver
from bistable.solvers.bilevel import BilevelSolver
from bistable.solvers.sgd import SGD


def has_exact_hypergradient(solver: Solver) -> bool:
    return isinstance(solver, BilevelSolver) and isinstance(solver.problem, StronglyConvex)


def hypergradient_error(solver: Solver) -> dict[str, Tensor]:
    """‖estimate − exact‖ / ‖exact‖ for the next step's inner loop and the whole validation set."""
    assert isinstance(solver, BilevelSolver) and isinstance(solver.problem, StronglyConvex)
    train, val = (solver.data.draw(name, None, range(1)) for name in ("train", "val"))
    y, steps = solver.inner_loop(solver.k)
    with torch.enable_grad():
        _, estimate = solver.hypergradient(solver.problem, solver.x, cloned(y), steps, val)
    exact = solver.problem.exact_hypergradient(solver.x, train, val, steps.weight_decay)
    error = added(estimate, exact, -1)
    relative = (dot(error, error) / dot(exact, exact)).sqrt()
    return {"hypergradient_error": solver.data.by_copy(relative)[:, 0]}


def has_excess_loss(solver: Solver) -> bool:
    return isinstance(solver, SGD) and solver.excess_loss


def excess_loss(solver: Solver) -> dict[str, Tensor]:
    """L_S(output) − min L_S, the regulariser included."""
    assert isinstance(solver, SGD)
    risk = solver.risk(solver.original()["w"], solver.data.look_up("train"))
    return {"excess_loss": risk - solver.least_risk}
