"""The theory of stability and generalization, held against what a run has measured."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, PositiveFloat

from bistable.core.plugin import Plugin
from bistable.core.settings import STRICT

if TYPE_CHECKING:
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
