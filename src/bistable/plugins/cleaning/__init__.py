"""Finding wrong labels, and training a final model without them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import BaseModel

from bistable.core.errors import InputError
from bistable.core.plugin import Plugin
from bistable.core.settings import STRICT, Fraction

if TYPE_CHECKING:
    from bistable.report.section import Section
    from bistable.report.sweep import Sweep
    from bistable.report.verdicts import Verdicts
    from bistable.runs.summary import Summary
    from bistable.training.job import Job


class CleaningPlugin(Plugin):
    """Ends a run that has the section `clean` with its suspects, a model and the baselines."""

    class Settings(BaseModel):
        """The section `clean`, which conf/experiment/clean.yaml describes."""

        model_config = STRICT
        method: Literal["scores", "weights"]
        threshold: Fraction
        refit: dict[str, Any]

    result_files = ("suspects.csv", "noise.csv", "comparison.csv")

    def check_config(self, config: Mapping[str, Any]) -> None:
        if self.settings(config) and config["folds"]:
            raise InputError("Cleaning holds labels out in its own way. Set folds=0.")
        if self.settings(config) and config["data"]["augment"]:
            raise InputError("Cleaning trains on the images as they are. Set data.augment=false.")

    def idle_keys(self, config: Mapping[str, Any]) -> dict[str, str]:
        if not self.settings(config):
            return {"logger.share_samples": " without experiment=clean, whose suspects it shares."}
        if self.uses_all_samples(config) and config["data"].get("holdout"):
            reason = "cleaning by scores needs no stand-in for trusted rows"
            return {"data.holdout": f", since {reason}. Remove it."}
        return {}

    def uses_all_samples(self, config: Mapping[str, Any]) -> bool:
        settings = self.settings(config)
        return settings is not None and settings.method == "scores"

    def callbacks(self, job: Job) -> list[Any]:
        if not (settings := self.settings(job.config)):
            return []
        from bistable.plugins.cleaning.callback import Clean

        return [Clean(job, dict(settings))]

    # Reports.

    figures: ClassVar[Mapping[str, str]] = {"clean": "bistable.plugins.cleaning.figures.clean"}

    def sections(self, sweep: Sweep, verdicts: Verdicts) -> list[Section]:
        if not any(run.summary.entry("cleaning", dict) for run in sweep.runs):
            return []
        from bistable.plugins.cleaning.report import sections

        return sections(sweep)

    def headline(self, summary: Summary) -> str | None:
        entry = summary.entry("cleaning", dict)
        return f"{entry['flagged']} of {entry['samples']} labels flagged" if entry else None

    def report_title(self, sweep: Sweep) -> str | None:
        if not all(run.summary.config.get(self.name) for run in sweep.runs):
            return None
        from bistable.plugins.cleaning.report import title

        return title(sweep)
