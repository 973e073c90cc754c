"""The callback that ends a run with its suspects, a final model and the baselines."""

from typing import Any

import pandas as pd
from pytorch_lightning import Callback, Trainer

from bistable.callbacks.recorder import Recorder
from bistable.cleaning.comparison import clean, require_weights
from bistable.cleaning.refit import Refit
from bistable.cleaning.suspects import previews, suspects
from bistable.metrics import healthy, latest
from bistable.models.restore import tensors_of
from bistable.runs import checkpoint
from bistable.runs.files import FINAL_MODEL, write_table
from bistable.runs.stopping import STOP
from bistable.runs.summary import Cleaning


class Clean(Callback):
    """Suspects and model are the first sound repeat's. The comparison has all of them."""

    def __init__(self, recorder: Recorder, threshold: float, refit: Refit) -> None:
        self.recorder, self.threshold, self.refit = recorder, threshold, refit

    def setup(self, trainer: Trainer, solver: Any, stage: str) -> None:
        require_weights(solver)

    def on_fit_end(self, trainer: Trainer, solver: Any) -> None:
        recorder, folder, summary = self.recorder, self.recorder.folder, self.recorder.summary
        recorder.bring_up_to_date()
        if recorder.evaluation.all_diverged:
            return
        summary.stage = "training the final model and the baselines"
        recorder.write_summary()
        repeats = healthy(latest(recorder.evaluation.metrics))["repeat"]
        outcomes = [clean(solver, r, self.threshold, self.refit, STOP.check) for r in repeats]
        table = suspects(outcomes[0], solver.data.samples)
        write_table(folder / "suspects.csv", table)
        write_table(folder / "comparison.csv", pd.concat([each.comparison for each in outcomes]))
        checkpoint.save(folder / FINAL_MODEL, {"w": tensors_of(outcomes[0].model.cpu())})
        top = previews(table, solver.data.samples)
        summary.cleaning = Cleaning(flagged=table["flagged"].sum(), samples=len(table), top=top)
        summary.stage = None
