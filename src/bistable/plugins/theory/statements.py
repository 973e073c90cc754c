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
