"""Hold a finished run's measurements against the statements that are about its solver."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
from torch import Tensor

from bistable.data.batch import Batch
from bistable.errors import InputError
from bistable.intervals import estimate, holds
from bistable.metrics import healthy, latest
from bistable.models.params import Params
from bistable.problems.base import Constants
from bistable.solvers.base import Solver
from bistable.solvers.exact import Exact
from bistable.solvers.sgd import SGD
from bistable.theory import sgd, theorem1
from bistable.theory.assumptions import Refusal, assume, known
from bistable.theory.estimates import estimate_constants

COLUMNS = ["name", "measured", "interval", "bound", "holds", "constants", "metric"]
# Validation samples of each repeat on which constants are estimated.
PROBES = 16


@dataclass(frozen=True)
class Statement:
    """The mean of the column `metric` is at most `bound`.

    A bound with a value for each repeat is as noisy as the metric, so the two are paired.
    """

    metric: str
    bound: float | pd.Series
    exact: bool = True
    absolute: bool = False


def require_checkable(solver: Solver) -> None:
    """Refuse, before training, a check that would have nothing to go on."""
    if not solver.data.neighbours and not (isinstance(solver, SGD) and solver.rate):
        raise InputError(
            "bounds.check=true needs stability to be measured. Set stability.neighbours."
        )


def check_bounds(
    solver: Solver, metrics: pd.DataFrame, gamma: float | None = None
) -> tuple[pd.DataFrame, dict[str, str]]:
    """The rows of `bounds.csv`, and why each of the other statements does not apply."""
    final = healthy(latest(metrics))
    rows, refused = [], {}
    for name, state in _Statements(solver, final, gamma).about_solver().items():
        try:
            statement = state()
        except Refusal as reason:
            refused[name] = str(reason)
            continue
        values = final[statement.metric]
        values = -values if statement.absolute and values.mean() < 0 else values
        measured = estimate(values)
        rows.append(
            {
                "name": name,
                "measured": measured.mean,
                "interval": measured.interval,
                "bound": np.mean(statement.bound),
                "holds": holds(estimate(values - statement.bound), 0),
                "constants": "exact" if statement.exact else "estimated",
                "metric": statement.metric,
            }
        )
    return pd.DataFrame(rows, columns=COLUMNS), refused


class _Statements:
    def __init__(self, solver: Solver, final: pd.DataFrame, gamma: float | None) -> None:
        self.solver, self.final, self.gamma = solver, final, gamma
        self.gap = "swap_gap" if "swap_gap" in final else "replace_one_gap"
        self.m = solver.data.size(solver.data.perturbed)

    def about_solver(self) -> dict[str, Callable[[], Statement]]:
        if isinstance(self.solver, Exact):
            return {"tikhonov": self.tikhonov}
        if isinstance(self.solver, SGD):
            return {
                "sgd_stability": self.sgd_stability,
                "uniform_stability": self.uniform_stability,
                "convex_rate": self.convex_rate,
                "strongly_convex_rate": self.strongly_convex_rate,
            }
        return {"theorem1_I": self.one, "theorem1_II": self.two, "theorem1_III": self.three}

    def assume_uniform_stability(self) -> None:
        assume("uniform_stability" in self.final, "neighbours, and stability.orders above 1")

    @cached_property
    def f(self) -> Constants:
        if constants := self.solver.constants():
            return constants
        if self.solver.single_level:  # its statements are all about convex losses
            return Constants(exact=False)
        data, output = self.solver.data, self.solver.original()
        kept = self.final["repeat"].to_numpy() * data.orders

        def loss(point: Params, sample: Batch) -> Tensor:
            parts = {part: {n: point[f"{n} in {part}"] for n in output[part]} for part in output}
            return self.solver.score(parts, sample)["loss"][kept]

        point = {
            f"{n} in {part}": v.nan_to_num(0, 0, 0)
            for part in output
            for n, v in output[part].items()
        }
        return estimate_constants(loss, point, data.look_up("val")[:PROBES].split(1))

    def beta(self, column: str) -> pd.Series:
        assume(self.final[column].any(), "a neighbour that has moved away from its original")
        return self.final[column]

    def one(self) -> Statement:
        bound = self.beta("beta_l1").map(partial(theorem1.part_one, self.f))
        return Statement(self.gap, bound, self.f.exact, absolute=True)

    def two(self) -> Statement:
        square, risk = self.beta("beta_l2_sq").mean(), self.final["val_loss"].mean()
        return Statement(
            self.gap, theorem1.part_two(self.f, square, risk, self.gamma), self.f.exact
        )

    def three(self) -> Statement:
        square, risks = self.beta("beta_l2_sq").mean(), self.final["test_loss"].tolist()
        bound = theorem1.part_three(self.f, square, risks, self.gamma)
        return Statement(self.gap, bound, self.f.exact)

    def tikhonov(self) -> Statement:
        assert isinstance(self.solver, Exact)
        return Statement("replace_one_gap", sgd.tikhonov(self.f, self.solver.tikhonov, self.m))

    def uniform_stability(self) -> Statement:
        self.assume_uniform_stability()
        return Statement(self.gap, self.final["uniform_stability"], exact=False)

    def sgd_stability(self) -> Statement:
        solver = self.plain_sgd()
        steps = [solver.level.step_size(t + 1) for t in range(solver.k)]
        bound = sgd.sgd_stability(self.f, steps, self.m, solver.tikhonov)
        self.assume_uniform_stability()
        return Statement("uniform_stability", bound)

    def convex_rate(self) -> Statement:
        solver, loss = self.converging("convex")
        distance = known(solver.distance, "a solver.radius")
        return Statement("excess_loss", sgd.convex_rate(loss, distance, solver.k))

    def strongly_convex_rate(self) -> Statement:
        solver, loss = self.converging("strongly_convex")
        bound = sgd.strongly_convex_rate(loss, 2 * solver.tikhonov, solver.k)
        return Statement("excess_loss", bound)

    def plain_sgd(self) -> SGD:
        assert isinstance(self.solver, SGD)
        assume(self.solver.plain, "plain SGD, without momentum or Adam")
        return self.solver

    def converging(self, rate: str) -> tuple[SGD, Constants]:
        solver = self.plain_sgd()
        assume(solver.rate == rate, f"the step sizes of solver.rate={rate}")
        assume(solver.mean is not None, "the averaged iterate, solver.average=true")
        assume(solver.data.sampling == "uniform", "sampling=uniform")
        return solver, replace(self.f, lipschitz=known(solver.lipschitz, "a solver.radius"))
