"""The files that a cleaning run adds to its folder."""

import pandas as pd

from bistable.cleaning.comparison import clean
from bistable.cleaning.refit import Refit
from bistable.cleaning.suspects import previews, suspects
from bistable.metrics import healthy, latest
from bistable.models.restore import tensors_of
from bistable.runs import checkpoint
from bistable.runs.files import write_table
from bistable.runs.loading import FINAL_MODEL
from bistable.runs.recorder import Recorder
from bistable.runs.stopping import STOP


def write_cleaning(recorder: Recorder, threshold: float, refit: Refit) -> None:
    """Suspects and model are the first sound repeat's. The comparison has all of them."""
    solver, folder = recorder.solver, recorder.folder
    recorder.write_summary(stage="training the final model and the baselines")
    repeats = healthy(latest(recorder.evaluation.metrics))["repeat"]
    outcomes = [clean(solver, repeat, threshold, refit, STOP.check) for repeat in repeats]
    table = suspects(outcomes[0], solver.data.samples)
    comparison = pd.concat([outcome.comparison for outcome in outcomes])
    write_table(folder / "suspects.csv", table)
    write_table(folder / "comparison.csv", comparison)
    checkpoint.save(folder / FINAL_MODEL, {"w": tensors_of(outcomes[0].model.cpu())})
    del recorder.summary["stage"]
    recorder.summary["cleaning"] = {
        "flagged": int(table["flagged"].sum()),
        "samples": len(table),
        "top": previews(table, solver.data.samples),
    }
    shared = {"suspects": table.head(1000)} if recorder.mirror.logger.share_samples else {}
    recorder.mirror.log_files([], {"comparison": comparison} | shared)
