"""Other people's experiments: their published numbers, and the figures that set ours beside them.

Each experiment has a module, with a function `sections(sweep)` and any figures. To add one, give it
a line in `EXPERIMENTS`, and each of its figures a line in `PapersPlugin.figures`.
"""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING, ClassVar

from bistable.core.plugin import Plugin

if TYPE_CHECKING:
    from bistable.report.section import Section
    from bistable.report.sweep import Sweep
    from bistable.report.verdicts import Verdicts

#: For each option of the config group `experiment`, the module that reports on its jobs.
EXPERIMENTS = {
    "authors_split": "authors_split",
    "figure2": "figure2",
    "imbalance": "imbalance",
    "learning_rates": "learning_rates",
    "ud_overfitting": "ud_overfitting",
    "hyper_cleaning": "hyper_cleaning",
}


class PapersPlugin(Plugin):
    """Adds what a paper has found to the report of an experiment that reproduces it."""

    figures: ClassVar[Mapping[str, str]] = {
        "authors_split": f"{__name__}.authors_split.authors_split",
        "figure2_authors": f"{__name__}.figure2.figure2_authors",
        "imbalance": f"{__name__}.imbalance.imbalance",
        "learning_rates": f"{__name__}.learning_rates.learning_rates",
        "ud_overfitting": f"{__name__}.ud_overfitting.ud_overfitting",
        "hyper_cleaning": f"{__name__}.hyper_cleaning.hyper_cleaning",
    }

    def sections(self, sweep: Sweep, verdicts: Verdicts) -> list[Section]:
        sections = []
        for experiment, module in EXPERIMENTS.items():
            if (jobs := sweep.where("experiment", experiment).having("val_loss")).runs:
                sections += import_module(f"{__name__}.{module}").sections(jobs)
        return sections

    def extra_figures(self, sweep: Sweep) -> list[str]:
        if "figure2" not in sweep.values("experiment"):
            return []
        from bistable.plugins.papers.figure2 import PUBLISHED

        return ["figure2_authors"] if PUBLISHED.pairs(sweep) else []
