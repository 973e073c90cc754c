"""Run folders with chosen numbers in them, written without training."""

import json
from copy import deepcopy
from functools import cache

import numpy as np
import pandas as pd

from bistable.migrations.summaries import migrate_summary
from bistable.report.contents import Report
from bistable.report.sweep import Sweep
from tests.support import ROOT, summary_of


@cache
def _template():
    return migrate_summary(summary_of(ROOT / "tests/fixtures/format1")) | {"format": 2}


def write_run(folder, columns=None, summary=None, steps=None, **settings):
    """Each of the `columns` is broadcast to (steps, repeats). Dots in keys are written as __."""
    stored = deepcopy(_template())
    stored["config"]["eval_every"] = 1000  # so that no rows seem to be missing
    settings = {key.replace("__", "."): value for key, value in settings.items()}
    for key, value in ({"repeats": 3, "K": 10, "T": 1, "seed": 0} | settings).items():
        *sections, name = key.split(".")
        if key in stored["choices"]:
            stored["choices"][key] = value
            continue
        node = stored["config"]
        for section in sections:
            node = node[section]
        node[name] = value
    K, repeats = stored["config"]["K"], stored["config"]["repeats"]
    steps = steps or [0, K // 2, K]
    overrides = [f"{key}={value}" for key, value in settings.items()]
    stored |= {"status": "finished", "K": K, "k": steps[-1], "overrides": overrides}
    folder.mkdir(parents=True)
    (folder / "summary.json").write_text(json.dumps(stored | (summary or {})))
    rows = {"k": np.array(steps)[:, None], "repeat": range(repeats)}
    rows |= {"val_loss": 1, "test_loss": 1, "diverged": 0} | (columns or {})
    flat = {name: np.broadcast_to(v, (len(steps), repeats)).ravel() for name, v in rows.items()}
    pd.DataFrame(flat).to_csv(folder / "metrics.csv", index=False)


def findings_of(folder, kind, outlet="page"):
    """The findings of this kind with which the page of the folder's report opens."""
    findings = Report(Sweep(folder, warn=lambda _: None)).findings(outlet)
    return [each for each in findings if each.kind == kind]


def shows(output, finding):
    """Whether a command has printed a finding, wherever it has broken the lines."""
    return " ".join(finding.text.split()) in " ".join(output.split())


def noisy(seed, steps=3, repeats=3):
    """The columns of a run with twins."""
    rng = np.random.default_rng(seed)
    names = ("train_loss", "val_loss", "test_loss", "train_val_gap", "gap", "swap_gap")
    columns = {name: rng.uniform(0.5, 1.5, (steps, repeats)) for name in names}
    return columns | {"gap": columns["gap"] - 1.2, "test_error": columns["val_loss"] / 2}


def write_bounds(folder, **holds):
    rows = [
        (name, 2.0, 0.1, 3.0 if good else 1.0, good, "exact", "swap_gap")
        for name, good in holds.items()
    ]
    columns = ["name", "measured", "interval", "bound", "holds", "constants", "metric"]
    pd.DataFrame(rows, columns=columns).to_csv(folder / "bounds.csv", index=False)


def without_class_metrics(table):
    """Drop the columns that format 4 added, which the pending jobs of an old sweep get."""
    added = table.columns.str.fullmatch(r"\w+_balanced_error|weight_(precision|recall|f1)")
    return table.loc[:, ~added]
