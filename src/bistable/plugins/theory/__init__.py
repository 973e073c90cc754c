"""The theory of stability and generalization, held against what a run has measured."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import BaseModel, PositiveFloat

from bistable.core.plugin import Plugin
from bistable.core.settings import STRICT

if TYPE_CHECKING:
    from bistable.report.section import Section
    from bistable.report.sweep import Sweep
    from bistable.report.verdicts import Question, Verdicts
    from bistable.training.job import Job


class TheoryPlugin(Plugin):
    """Checks the bounds at the end of a run that has `bounds.check=true`."""

    class Settings(BaseModel):
        """The section `bounds`, which conf/config.yaml describes."""

        model_config = STRICT
        check: bool
        gamma: PositiveFloat | None

    result_files = ("bounds.csv",)

    def idle_keys(self, config: Mapping[str, Any]) -> dict[str, str]:
        settings = self.settings(config)
        if settings and settings.check:
            return {}
        return {"bounds.gamma": " without bounds.check=true. Add that."}

    def callbacks(self, job: Job) -> list[Any]:
        settings = self.settings(job.config)
        if not (settings and settings.check):
            return []
        from bistable.plugins.theory.callback import CheckBounds

        return [CheckBounds(job, settings.gamma)]

    # Reports.

    figures: ClassVar[Mapping[str, str]] = {
        name: f"bistable.plugins.theory.figures.{name}"
        for name in (
            *("stability", "regimes", "theorem1"),
            *("tikhonov", "sgd_stability", "sgd_convergence"),
        )
    }

    def questions(self, sweep: Sweep) -> list[Question]:
        if not _has_bounds(sweep):
            return []
        from bistable.plugins.theory.report import questions

        return questions(sweep)

    def sections(self, sweep: Sweep, verdicts: Verdicts) -> list[Section]:
        if not _has_bounds(sweep):
            return []
        from bistable.plugins.theory.report import sections

        return sections(sweep, verdicts, verdicts.asked_by[self.name])


def _has_bounds(sweep: Sweep) -> bool:
    """Return whether any job has checked a bound, or found that one does not apply."""
    return any(
        (job.path / "bounds.csv").exists() or job.summary.entry("refused_bounds", dict)
        for run in sweep.runs
        for job in run.parts
    )
