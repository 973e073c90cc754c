"""What SSGD, TSGD and UD share: an estimator that takes their inner steps."""

from abc import abstractmethod
from contextlib import suppress
from functools import partial
from typing import Any

from pydantic import InstanceOf, validate_call

from bistable.core.counts import prepaid
from bistable.core.errors import Caution, InputError
from bistable.core.params import Params
from bistable.distributed.limits import named
from bistable.distributed.sharding import Sharding
from bistable.hypergradients.auto import Auto, ForwardForOneStep
from bistable.hypergradients.base import Hypergradient, InnerSteps
from bistable.hypergradients.forward import Forward, is_faster_for_one_step
from bistable.hypergradients.unrolled import Unrolled
from bistable.measurements.closed_forms import hypergradient_error
from bistable.measurements.columns import Measurement
from bistable.models.network import networks_of
from bistable.solvers.bilevel import BilevelSolver
from bistable.solvers.side_effects import SideEffects

# An estimator is first tried on a batch of this size.
TRIAL_SAMPLES = 3


class EstimatingSolver(BilevelSolver):
    """A bilevel solver that leaves its inner steps and its hypergradient to an estimator.

    Args:
        hypergradient: The estimator. None takes the fastest that has the value of `Unrolled`.
            The other arguments are those of `BilevelSolver`.
    """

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
        #: Whether the user has chosen the estimator, and not left that to `Auto`.
        self._asked = hypergradient is not None and type(hypergradient) is not Auto
        estimator = asked.under_moments() if self.moments else asked
        self.hypergradient = estimator.suited_to(self.problem)
        may_choose = not self._asked and self._is_repeatable
        if may_choose and self.T == 1 and is_faster_for_one_step(self.problem):
            self._take_forward_if_exact()
        if asked.unrolls and asked.second_order:
            for network in networks_of(self.problem):
                network.check_path(self.y)
        if not self._f_contains_x:
            self._require_path_through_y()
        if isinstance(self.hypergradient, Auto) and self._is_repeatable:
            self.hypergradient = self._with_factors(self.hypergradient)

    def _with_factors(self, auto: Auto) -> Auto:
        """Return the estimator after a trial, which decides the layers to keep in factors."""
        with self.data.unrecorded(), prepaid():
            train = self.data.draw("train", self.inner.batch_size, range(1))
            val = self.data.draw("val", TRIAL_SAMPLES, range(1))
            return auto.with_factors(self.problem, self.x, self.y, train, val)

    def _take_forward_if_exact(self) -> None:
        """Use `Forward` for the one inner step, if a trial shows that it has `Unrolled`'s value."""
        # A model that fails on so few samples can still be unrolled.
        with self.data.unrecorded(), prepaid(), suppress(Exception):
            batch = self.data.draw("train", TRIAL_SAMPLES, range(1))
            if isinstance(Forward().tried_on(self.problem, self.x, self.y, batch), Forward):
                self.hypergradient = ForwardForOneStep(self.hypergradient)

    def _require_path_through_y(self) -> None:
        """Raise `InputError` if the hypergradient does not follow the dependence of y on x."""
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
        side_effects = SideEffects(self)
        super()._check_losses()
        #: Whether a loss may be evaluated more often than by `Unrolled`, as `auto`'s other ways do.
        self._is_repeatable = not side_effects.occurred()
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
        """Replace an estimator that cannot be sharded by `Unrolled`, or refuse the user's own."""
        if not sharding.plain and not self.hypergradient.supports_sharding:
            if self._asked:
                name = self.hypergradient.name
                raise InputError(
                    f"hypergradient={name} does not go with {named(sharding)}. Use "
                    f"hypergradient=auto; but on one process, in float32, {name} is faster."
                )
            self.hypergradient = Unrolled()
            slower = (
                f"With {named(sharding)} there is no fast path, so this job is slower than without."
            )
            self._cautions += [Caution(slower)]
        if not sharding.plain and isinstance(self.hypergradient, Auto):
            self.hypergradient = Auto(self.hypergradient.segment)  # without factors
        super().accept(sharding)

    @abstractmethod
    def inner_loop(self, k: int) -> tuple[Params, InnerSteps]:
        """Return the y at which the inner loop of outer step k starts, and its steps."""

    def compile(self) -> None:
        if isinstance(self.hypergradient, ForwardForOneStep):  # which has nothing to compile
            self.hypergradient = self.hypergradient.in_place_of
        if not self.hypergradient.precompiled:
            super().compile()

    def measurements(self) -> list[Measurement]:
        measurements = super().measurements()
        if exact := getattr(self.problem, "exact_hypergradient", None):
            return [*measurements, partial(hypergradient_error, exact=exact)]
        return measurements

    def notes(self) -> list[str]:
        if self._asked:
            return super().notes()
        estimator = self.hypergradient
        return [*super().notes(), f"Hypergradient: {estimator.name} ({estimator.computed_by})."]
