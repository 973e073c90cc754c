"""What SSGD, TSGD and UD share: an estimator that takes their inner steps."""

from abc import abstractmethod
from functools import partial
from typing import Any

from pydantic import InstanceOf, validate_call

from bistable.core.counts import prepaid
from bistable.core.errors import Caution, InputError
from bistable.core.params import Params
from bistable.distributed.limits import named
from bistable.distributed.sharding import Sharding
from bistable.hypergradients.auto import Auto
from bistable.hypergradients.base import Hypergradient, InnerSteps
from bistable.hypergradients.unrolled import Unrolled
from bistable.measurements.closed_forms import hypergradient_error
from bistable.measurements.columns import Measurement
from bistable.models.network import networks_of
from bistable.solvers.bilevel import BilevelSolver

# An estimator is first tried on a batch of this size.
TRIAL_SAMPLES = 3


class EstimatingSolver(BilevelSolver):
    """`hypergradient=None` takes the fast path where it applies, and otherwise `Unrolled`."""

    to_save_memory = "lower T, or set hypergradient=unrolled hypergradient.segment=8"

    @validate_call
    def __init__(
        self,
        *args: Any,
        hypergradient: InstanceOf[Hypergradient] | None = None,
        **kwargs: Any,
    ) -> None:
        self.second_order = hypergradient is None or hypergradient.second_order
        self.hypergradient = hypergradient or Auto()  # for `Problem.join`
        super().__init__(*args, **kwargs)
        asked = self.hypergradient
        self._asked = hypergradient is not None and type(hypergradient) is not Auto
        self.hypergradient = (asked.under_moments() if self.moments else asked).suited_to(
            self.problem
        )
        if asked.unrolls and asked.second_order:
            for network in networks_of(self.problem):
                network.check_path(self.y)
        if self._f_contains_x:
            return
        zero = "The outer gradient would be zero: f does not contain x in this problem, and"
        if not self.hypergradient.through_y:
            raise InputError(
                f"{zero} hypergradient={self.hypergradient.name} ignores how y depends on x. "
                "Use hypergradient=auto, or problem=features."
            )
        if self.inner.lr == 0:
            raise InputError(f"{zero} with inner.lr=0 y never depends on x. Raise inner.lr.")

    def _check_losses(self) -> None:
        """Try the estimator too, since its choice decides which derivatives models must have."""
        super()._check_losses()
        asked, batch = self.hypergradient, self.data.draw("train", TRIAL_SAMPLES, range(1))
        with prepaid():
            self.hypergradient = asked.tried_on(self.problem, self.x, self.y, batch)
        if self.hypergradient is not asked:
            self.second_order = self.hypergradient.second_order
            self._cautions += [
                f"hypergradient={asked.name} does not apply to this problem and model, so "
                f"{self.hypergradient.name} computes the same value."
            ]

    @property
    def implicit(self) -> bool:  # type: ignore[override]
        return self.hypergradient.implicit

    def accept(self, sharding: Sharding) -> None:
        if not sharding.plain and self.hypergradient.name == "lowrank":
            if self._asked:
                raise InputError(
                    f"hypergradient=lowrank does not go with {named(sharding)}. Use "
                    "hypergradient=auto; but on one process, in float32, lowrank is faster."
                )
            self.hypergradient = Unrolled()
            slower = (
                f"With {named(sharding)} there is no fast path, so this job is slower than without."
            )
            self._cautions += [Caution(slower)]
        super().accept(sharding)

    @abstractmethod
    def inner_loop(self, k: int) -> tuple[Params, InnerSteps]:
        """Where the inner loop of outer step k starts, and its steps."""

    def compile(self) -> None:
        if self.hypergradient.name != "lowrank":  # which is compiled already, and by hand
            super().compile()

    def measurements(self) -> list[Measurement]:
        exact = getattr(self.problem, "exact_hypergradient", None)
        return super().measurements() + (
            [partial(hypergradient_error, exact=exact)] if exact else []
        )

    def notes(self) -> list[str]:
        name = self.hypergradient.name
        kind = "the exact fast path" if name == "lowrank" else "autograd"
        return super().notes() + ([] if self._asked else [f"Hypergradient: {name} ({kind})."])
