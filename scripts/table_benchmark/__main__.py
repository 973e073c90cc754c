"""Compare the model that a default run keeps with logistic or ridge regression. It prints Markdown.

python scripts/table_benchmark [FOLDER] [--only letter iris] [--paper] [--set data.noise=0.4 ...]

Without --only, it takes the held-out tables. tables.py says where they come from.
The kept model is clearly worse if the 95% interval of its paired difference from the linear model
of the same training rows lies above zero. The exit status is then 1.
"""

import argparse
import contextlib
import io
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import GridSearchCV, KFold
from tables import DEVELOPMENT, HELD_OUT

import bistable
from bistable.plugins.files.new_data import encode
from bistable.runs.summary import Summary

TABLES = DEVELOPMENT | HELD_OUT
# The settings that a table's run has where the defaults for tables do not apply.
PAPER = [
    "T=32",
    "inner.lr=0.01",
    "inner.batch_size=8",
    "outer.lr=100",
    "outer.batch_size=8",
    "model.init_scale=1",
]
COLUMNS = (
    *("Table", "Rows", "Inputs", "Classes", "Test rows", "Kept model", "Linear", "Difference"),
    *("From linear on all rows", "best_k", "AUROC", "CPU seconds"),
)


def train(sets: list[pd.DataFrame], keys: list[str], folder: Path) -> Path:
    """Run on the training and trusted rows, and return the run's folder."""
    keys = ["data=table", "data.label=label", "data.allow=all", "report=false", *keys]
    for name, rows in zip(("train", "val"), sets, strict=True):
        rows.to_csv(folder / f"{name}.csv", index=False)
        keys.append(f"data.{name}={folder / name}.csv")
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        bistable.sweep([*keys, "threads=1", "logger=none"], folder / "sweep")
    return next(folder.glob("sweep/*/summary.json")).parent


def linear_model(classifies: bool) -> GridSearchCV | RidgeCV:
    """Return a linear model that chooses its penalty by cross-validation."""
    if not classifies:
        return RidgeCV(np.logspace(-3, 5, 17))
    folds = KFold(5, shuffle=True, random_state=0)
    return GridSearchCV(LogisticRegression(max_iter=300), {"C": np.logspace(-3, 2, 6)}, cv=folds)


def losses(predicted: np.ndarray, labels: pd.Series, classifies: bool) -> np.ndarray:
    """Return each row's error, or its squared error as a share of the labels' variance."""
    if classifies:
        return (np.asarray(predicted, str) != labels.to_numpy(str)).astype(float)
    return np.square(predicted - labels.to_numpy()) / labels.var()


def paired(ours: np.ndarray, theirs: np.ndarray) -> tuple[float, float]:
    """Return the mean difference, and half the width of its 95% interval."""
    return (ours - theirs).mean(), stats.t.ppf(0.975, len(ours) - 1) * stats.sem(ours - theirs)


def compare(name: str, data: Path, keys: list[str], folder: Path) -> bool:
    """Print a table's row, and return whether its kept model is clearly worse."""
    training, trusted, test = TABLES[name].split(data)
    start = time.process_time()
    run = train([training, trusted], [*TABLES[name].keys, *keys], folder)
    seconds = time.process_time() - start
    read = Summary.read(run).data
    classifies = bool(read.classes)
    predicted = bistable.predict(run, test)["prediction"].to_numpy()
    ours = losses(predicted, test["label"], classifies)
    linear, model = [], linear_model(classifies)
    for rows in (training, pd.concat([training, trusted])):
        inputs, new = (encode(read.encoding, each, run)[0] for each in (rows, test))
        model.fit(inputs, rows["label"])
        linear.append(losses(model.predict(new), test["label"], classifies))
        model = getattr(model, "best_estimator_", model)  # the slow search is made only once
    differences = [paired(ours, each) for each in linear]
    metrics = pd.read_csv(run / "metrics.csv")
    best = metrics.loc[metrics.groupby("repeat")["heldout_loss"].idxmin()]
    cells = [name, TABLES[name].rows, inputs.shape[1], len(read.classes) or "", len(test)]
    cells += [f"{ours.mean():.3f}", f"{linear[0].mean():.3f}"]
    cells += [f"{mean:+.3f} ± {half:.3f}" for mean, half in differences]
    cells += [best["k"].iloc[0], f"{best['auroc'].mean():.3f}" if "auroc" in best else ""]
    print("|", " | ".join(map(str, cells)), f"| {seconds:.1f} |", flush=True)
    return differences[0][0] > differences[0][1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=Path())
    parser.add_argument("--only", nargs="+", choices=list(TABLES), default=list(HELD_OUT))
    parser.add_argument("--paper", action="store_true", help="take the paper's inner steps")
    parser.add_argument("--set", nargs="+", default=[], help="further keys for every run")
    options = parser.parse_args()
    keys = [*PAPER, *options.set] if options.paper else options.set
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:  # so that no table's time includes the imports
        train(TABLES["wine"].split(Path())[:2], [*keys, "K=1"], Path(folder))
    print("|", " | ".join(COLUMNS), "|\n| --- |" + " --: |" * (len(COLUMNS) - 1))
    worse = False
    for name in options.only:
        try:
            with tempfile.TemporaryDirectory() as folder:
                worse |= compare(name, options.folder, keys, Path(folder))
        except FileNotFoundError as error:
            print(f"| {name} | left out, since this is missing: {error} |")
    sys.exit(int(worse))


if __name__ == "__main__":
    main()
