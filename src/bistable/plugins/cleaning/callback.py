"""The callback that ends a run with its suspects, a final model and the baselines."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import torch
from pytorch_lightning import Callback, Trainer

from bistable import Job
from bistable.measurements.table import healthy, latest
from bistable.plugins.cleaning import classes
from bistable.plugins.cleaning.comparison import basis, has_own_model
from bistable.plugins.cleaning.entry import CleaningEntry
from bistable.plugins.cleaning.recipe import make_cleaner
from bistable.plugins.cleaning.suspects import histograms, previews, suspects

# W&B gets at most this many rows of suspects.csv.
UPLOADED_SUSPECTS = 1000


class Clean(Callback):
    """Writes the suspects, the final model and its comparison with the baselines.

    The suspects and the model are those of the first repeat that has not diverged. The comparison
    has every such repeat. But without test samples or planted noise, further repeats would only
    cross-validate the same labels again, so the first then stands for all.

    Args:
        job: The job whose folder gets the results.
        settings: The config's section `clean`.
    """

    def __init__(self, job: Job, settings: Mapping[str, Any]) -> None:
        assert job.new_solver is not None, "only a config can ask for cleaning"
        self.job = job
        self.cleaner = make_cleaner(settings, job.new_solver, lambda: job.solver)

    def setup(self, trainer: Trainer, solver: Any, stage: str) -> None:
        self.cleaner.check(solver)
        # A plain MLP's steps are so small that more threads gain little.
        if self.job.config["threads"] is None and not has_own_model(solver):
            torch.set_num_threads(1)
            self.job.summary.threads = 1

    def on_fit_end(self, trainer: Trainer, solver: Any) -> None:
        job, data, cleaner = self.job, solver.data, self.cleaner
        if job.evaluation.all_diverged:
            return
        names, by_scores = job.summary.data.classes, cleaner.method == "scores"
        first, *others = healthy(latest(job.evaluation.metrics))["repeat"]

        job.announce("judging the labels")
        trial = cleaner.trial(solver, first)
        table = suspects(trial, data.samples)
        job.write_table("suspects.csv", table)
        if by_scores:
            noise = classes.noise(trial, names).reset_index(allow_duplicates=True)
            job.write_table("noise.csv", noise)
        job.write_model(trial.final)

        job.announce("training the baselines")
        parts = [cleaner.compare(trial, data, first)]
        if data.size("test") or data.split.noise:
            parts += [cleaner.compare(cleaner.trial(solver, r), data, r) for r in others]
        comparison = pd.concat(parts, ignore_index=True)
        job.write_table("comparison.csv", comparison)
        job.announce(None)

        entry = CleaningEntry(
            flagged=table["flagged"].sum(),
            samples=len(table),
            top=previews(table, data.samples),
            basis=basis(data),
            by_class=classes.by_class(trial, names).to_dict("records"),
            scores=histograms(trial) if by_scores else None,
            warnings=classes.warnings(trial, names),
        )
        job.add_to_summary("cleaning", entry.model_dump(exclude_none=True))
        job.wandb_tables["comparison"] = comparison
        if job.config["logger"].get("share_samples"):
            job.wandb_tables["suspects"] = table.head(UPLOADED_SUSPECTS)
