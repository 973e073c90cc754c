"""Telling a solver's schedules how long the run is, and counting its steps in epochs."""

import math
from functools import cached_property

from pytorch_lightning import Trainer

from bistable.core.constructors import arguments_of
from bistable.core.errors import Caution, InputError
from bistable.core.settings import Level
from bistable.solvers.steps import Stepping


class Scheduling(Stepping):
    """The part of `Solver` that fits each `Level` among its attributes to the length of the run."""

    single_level: bool
    _cautions: list[str]
    #: Whether every step uses equally many samples, so that one trial step shows how many steps a
    #: `budget` buys. Otherwise one replica first spends the whole budget in a trial. If it is None,
    #: that is assumed of the built-in solvers alone.
    draws_evenly: bool | None = None
    #: The number K of steps in the run, once training has begun. It is None if there is no limit.
    run_length: int | None = None
    #: Whether `set_run_length` has overruled the trainer's `max_steps`.
    _length_is_set = False
    #: The K for which the steps so far were sized, if their sizes depended on it.
    _scheduled_for: int | None = None
    unsaved: tuple[str, ...] = ("run_length", "_length_is_set", "_scheduled_for", "steps_per_epoch")

    @cached_property
    def steps_per_epoch(self) -> float:
        """The number of steps k in one pass over the training set, or NaN if that is unknown.

        Only the batches on which the model takes its T steps count, and no further ones that a
        solver draws for its hypergradient.
        """
        inner = getattr(self, "inner", None) or arguments_of(self).get("inner")
        if not isinstance(inner, Level):
            return math.nan
        size, T = self.data.size("train"), 1 if self.single_level else getattr(self, "T", 1)
        return size / ((inner.batch_size or size) * T)

    def set_run_length(self, K: int | None) -> None:
        """Let the schedules run over K steps, whatever the `max_steps` of the trainer.

        It is needed only to train in stages, with a trainer for each, or without any `max_steps`.

        Args:
            K: The number of steps in the whole run. None leaves it to the trainer again.
        """
        self._length_is_set = K is not None
        self._fit_schedules_to(K)

    @property
    def schedule_depends_on_K(self) -> bool:
        """Whether the schedule or the warm-up of any level depends on the length of the run."""
        return any(level.depends_on_length for level in self._levels().values())

    def _levels(self) -> dict[str, Level]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Level)}

    def _length_of(self, level: str, K: int) -> int:
        """Return how many steps the level in the attribute of this name takes in K steps."""
        return K

    def _take_length_from(self, trainer: Trainer) -> None:
        if not self._length_is_set:
            self._fit_schedules_to(trainer.max_steps if trainer.max_steps >= 0 else None)

    def _fit_schedules_to(self, K: int | None) -> None:
        """Replace each level by a copy that knows its length, since solvers may share a level."""
        self.run_length = K
        for name, level in self._levels().items():
            fitted = level.over(None if K is None else self._length_of(name, max(K, 1)))
            setattr(self, name, fitted)
            has_milestones = (level.milestones, level.gamma) != (Level.milestones, Level.gamma)
            unused = Caution(f"{self.name} ignores milestones and gamma without schedule=step.")
            if has_milestones and level.schedule != "step" and unused not in self._cautions:
                self._cautions.append(unused)

    def _check_schedules(self) -> None:
        """Raise InputError if a schedule cannot be used, or began for a run of another length."""
        for level in self._levels().values():
            level.step_size(1)
        if not self.schedule_depends_on_K:
            self._scheduled_for = None
            return
        if self.k and self._scheduled_for not in (None, self.run_length):
            raise InputError(
                f"The first {self.k} steps were sized for a run of {self._scheduled_for} steps, so "
                f"they are not the start of one of {self.run_length}. Keep max_steps="
                f"{self._scheduled_for}, or train a new solver. To train in stages, call "
                "solver.set_run_length(K) before each."
            )
        self._scheduled_for = self.run_length
