"""Hold a finished run's measurements against the statements that its solver declares."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from bistable.core.errors import InputError
from bistable.core.params import Params
from bistable.data.batch import Batch
from bistable.measurements.constants import Constants
from bistable.measurements.subject import Subject
from bistable.measurements.table import RowErrors, healthy, latest
from bistable.plugins.theory.assumptions import Refusal, assume
from bistable.plugins.theory.estimates import estimate_constants
from bistable.statistics.intervals import estimate, holds

COLUMNS = [
    *("name", "measured", "interval", "bound", "holds", "constants", "metric"),
    *("paired_interval", "repeats", "freedom"),
]
# Validation samples of each repeat on which constants are estimated.
PROBES = 16


@dataclass(frozen=True)
class Statement:
    """The mean of the column `metric`, or its size if `absolute`, is at most `bound`.

    A bound that is itself measured has a value for each repeat, so that its noise counts too. It
    is not `exact` if it rests on estimated constants.
    """

    metric: str
    bound: float | pd.Series
    exact: bool = True
    absolute: bool = False


@dataclass(frozen=True)
class Evidence:
    """What a statement is made from. `final` has the last row of metrics of each sound repeat."""

    solver: Any
    final: pd.DataFrame
    gamma: float | None = None

    def assume(self, condition: bool, what: str) -> None:
        """Unless `condition`, report the statement as one that needs `what`."""
        assume(condition, what)

    @property
    def gap(self) -> str:
        """The column with the best estimate of the generalization gap."""
        return "swap_gap" if "swap_gap" in self.final else "replace_one_gap"

    @cached_property
    def constants(self) -> Constants:
        """Those that the solver knows, or else estimates at its output."""
        if constants := self.solver.constants():
            return constants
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


Claim = Callable[[Evidence], Statement]
Statements = dict[str, Claim]


@dataclass(frozen=True)
class AboutStability:
    """A statement that cannot be checked without neighbours."""

    state: Claim

    def __call__(self, evidence: Evidence) -> Statement:
        assume(evidence.solver.data.neighbours > 0, "stability.neighbours")
        return self.state(evidence)


def require_checkable(solver: Subject) -> None:
    """Refuse, before training, a check that would have nothing to go on."""
    statements = solver.statements().values()
    if not statements:
        raise InputError(f"{solver.name} declares no statements to check. Set bounds.check=false.")
    if not solver.data.neighbours and all(isinstance(s, AboutStability) for s in statements):
        raise InputError(
            "bounds.check=true needs stability to be measured. Set stability.neighbours."
        )


def check_bounds(
    solver: Subject,
    metrics: pd.DataFrame,
    gamma: float | None = None,
    row_error: RowErrors | None = None,
) -> tuple[pd.DataFrame, dict[str, str]]:
    """The rows of `bounds.csv`, and why each of the other statements does not apply."""
    evidence = Evidence(solver, healthy(latest(metrics)), gamma)
    rows, refused = [], {}
    for name, state in solver.statements().items():
        try:
            statement = state(evidence)
            assume(statement.metric in evidence.final, f"the column {statement.metric}")
        except Refusal as reason:
            refused[name] = str(reason)
            continue
        values = evidence.final[statement.metric]
        values = -values if statement.absolute and values.mean() < 0 else values
        error = row_error(statement.metric, solver.k) if row_error else None
        measured, paired = estimate(values, error), estimate(values - statement.bound, error)
        widest = replace(measured, interval=max(measured.interval, paired.interval))
        bound = float(np.mean(statement.bound))
        rows.append(
            {
                "name": name,
                "measured": measured.mean,
                "interval": measured.interval,
                "bound": bound,
                "holds": None if measured.lacks else holds(widest, bound),
                "constants": "exact" if statement.exact else "estimated",
                "metric": statement.metric,
                "paired_interval": paired.interval,
                "repeats": measured.n,
                "freedom": measured.freedom or measured.n - 1,
            }
        )
    return pd.DataFrame(rows, columns=COLUMNS), refused
