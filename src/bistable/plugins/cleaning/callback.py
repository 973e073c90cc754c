"""The callback that ends a run with its suspects, a final model and the baselines."""

from typing import Any

import pandas as pd
import torch
from pytorch_lightning import Callback, Trainer

from bistable.measurements.table import healthy, latest
from bistable.models.restore import tensors_of
from bistable.plugins.cleaning import classes
from bistable.plugins.cleaning.comparison import Cleaner, basis, has_own_model
from bistable.plugins.cleaning.suspects import histograms, previews, suspects
from bistable.runs import checkpoint
from bistable.runs.files import FINAL_MODEL, write_table
from bistable.runs.summary import Cleaning
from bistable.training.callbacks.recorder import Recorder


class Clean(Callback):
    """Suspects and model are the first sound repeat's. The comparison has all of them.

    But without test samples or planted faults, repeats would only cross-validate the same labels
    again, so the first stands for all.

    Unless the user has `set_threads`, a plain MLP gets one: its steps are so small that more gain
    little, and they wait for each other at every step when other programs hold the cores.
    """

    def __init__(self, recorder: Recorder, cleaner: Cleaner, set_threads: bool) -> None:
        self.recorder, self.cleaner, self.set_threads = recorder, cleaner, set_threads

    def setup(self, trainer: Trainer, solver: Any, stage: str) -> None:
        self.cleaner.check(solver)
        if not (self.set_threads or has_own_model(solver)):
            torch.set_num_threads(1)
            self.recorder.summary.threads = 1

    def on_fit_end(self, trainer: Trainer, solver: Any) -> None:
        recorder, folder, summary = self.recorder, self.recorder.folder, self.recorder.summary
        recorder.bring_up_to_date()
        if recorder.evaluation.all_diverged:
            return
        data, names, cleaner = solver.data, summary.data.classes, self.cleaner
        first, *others = healthy(latest(recorder.evaluation.metrics))["repeat"]

        self._announce("judging the labels")
        trial = cleaner.trial(solver, first)
        table, by_scores = suspects(trial, data.samples), cleaner.method == "scores"
        write_table(folder / "suspects.csv", table)
        if by_scores:
            noise = classes.noise(trial, names).reset_index(allow_duplicates=True)
            write_table(folder / "noise.csv", noise)
        weights = {name: value.cpu() for name, value in tensors_of(trial.final).items()}
        checkpoint.save(folder / FINAL_MODEL, {"w": weights})

        self._announce("training the baselines")
        parts = [cleaner.compare(trial, data, first)]
        if data.size("test") or data.split.noise:
            parts += [cleaner.compare(cleaner.trial(solver, r), data, r) for r in others]
        write_table(folder / "comparison.csv", pd.concat(parts))
        summary.stage, summary.cleaning = (
            None,
            Cleaning(
                flagged=table["flagged"].sum(),
                samples=len(table),
                top=previews(table, data.samples),
                basis=basis(data),
                by_class=classes.by_class(trial, names).to_dict("records"),
                scores=histograms(trial) if by_scores else None,
                warnings=classes.warnings(trial, names),
            ),
        )

    def _announce(self, stage: str) -> None:
        self.recorder.summary.stage = stage
        self.recorder.write_summary()
