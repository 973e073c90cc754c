"""A theoretical statement about a run, and the evidence from which its bound is computed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd
from torch import Tensor

from bistable.core.params import Params
from bistable.data.batch import Batch
from bistable.measurements.constants import Constants
from bistable.plugins.theory.assumptions import assume
from bistable.plugins.theory.estimates import estimate_constants

# Validation samples of each repeat on which constants are estimated.
PROBES = 16


@dataclass(frozen=True)
class Statement:
    """The claim that the mean of a column of metrics is at most a bound.

    Args:
        metric: The name of the column.
        bound: A number, or a value for each repeat if the bound is itself measured, so that its
            noise counts too.
        exact: False if the bound rests on estimated constants.
        absolute: Whether the bound is on the absolute value of the mean.
    """

    metric: str
    bound: float | pd.Series
    exact: bool = True
    absolute: bool = False


@dataclass(frozen=True)
class Evidence:
    """A finished run, from which a `Statement` is computed.

    Args:
        solver: The trained solver.
        final: The last row of metrics of each repeat that has not diverged.
        gamma: γ in Theorem 1. None takes the γ that gives the tightest bound.
    """

    solver: Any
    final: pd.DataFrame
    gamma: float | None = None

    def assume(self, condition: bool, what: str) -> None:
        """Check an assumption. If it fails, the statement is reported as one that does not apply.

        Args:
            condition: Whether the assumption holds.
            what: The assumption in words, to follow "it needs".
        """
        assume(condition, what)

    @property
    def gap(self) -> str:
        """The column with the best estimate of the generalization gap."""
        return "swap_gap" if "swap_gap" in self.final else "replace_one_gap"

    @cached_property
    def constants(self) -> Constants:
        """The constants of the loss: those that the solver knows, or estimates at its output."""
        if constants := self.solver.constants():
            return constants
        data, output = self.solver.data, self.solver.original()
        # The first group of each repeat that has not diverged.
        kept = self.final["repeat"].to_numpy() * data.orders

        def loss(point: Params, sample: Batch) -> Tensor:
            parts = {part: {n: point[f"{n} in {part}"] for n in output[part]} for part in output}
            return self.solver.score(parts, sample)["loss"][kept]

        # x and y are joined into one dictionary, since the constants hold jointly in both.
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
    """Marks a statement as one that cannot be checked without neighbours."""

    state: Claim

    def __call__(self, evidence: Evidence) -> Statement:
        assume(evidence.solver.data.neighbours > 0, "stability.neighbours")
        return self.state(evidence)
