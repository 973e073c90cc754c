"""Unrolled differentiation: Bao et al. (2021), and Algorithm 3 of Zhang et al. (2024)."""

from typing import Any

from bistable.core.params import Params, cloned
from bistable.hypergradients.base import InnerSteps
from bistable.solvers.tsgd import TSGD


class UD(TSGD):
    """TSGD, except that every inner loop starts from the same y⁰, and restarts its schedule.

    The output is the last inner iterate, never y⁰. It takes the arguments of `TSGD`.
    """

    restarts = True
    unsaved = ("y0",)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.y0 = cloned(self.y)

    def inner_loop(self, k: int) -> tuple[Params, InnerSteps]:
        return cloned(self.y0), self.inner_steps(k, taken=0)  # y_k^0 = y^0
