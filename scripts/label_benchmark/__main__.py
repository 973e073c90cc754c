"""Rank wrong labels beside cleanlab, on the same features. It prints Markdown.

python scripts/label_benchmark FOLDER [--only hausa bank20 small rows classes busy] [--seeds 3]

The last four parts make up their own data, and need no FOLDER.
"""

import argparse
import importlib.util
import sys
import warnings
from pathlib import Path

import cost
import numpy as np
import pandas as pd
import small
from cases import CASES, Case
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from bistable.plugins.cleaning.classes import by_class
from bistable.plugins.cleaning.comparison import f1
from bistable.plugins.cleaning.known import Known
from bistable.plugins.cleaning.recipe import try_out

METHODS = ("scores", "cleanlab", "cross_fit", "trusted_loss", "reweighting")
# Inverse penalties of cleanlab's logistic regression, for inputs of mean square norm 1.
PENALTIES = (0.3, 3, 30)


def cleanlab(case: Case, known: Known, wrong: np.ndarray, seed: int) -> float:
    """It learns from the trusted rows too, and gets the penalty that the answers favour."""
    from cleanlab.rank import get_label_quality_scores

    inputs = case.samples.inputs[known.rows].reshape(len(known), -1).astype(np.float32)
    inputs -= inputs.mean(axis=0)
    inputs /= np.sqrt(np.square(inputs).sum(axis=1).mean())
    folds, found = StratifiedKFold(5, shuffle=True, random_state=seed), []
    for C in PENALTIES:
        model = LogisticRegression(C=C, max_iter=300)
        chances = cross_val_predict(model, inputs, known.labels, cv=folds, method="predict_proba")
        quality = get_label_quality_scores(known.labels, chances)[~known.trusted]
        found.append(roc_auc_score(wrong, -quality))
    return max(found)


def measure(case: Case, seed: int) -> dict[str, float]:
    """The rankings are those of `bistable.clean`, without its comparison of final models."""
    *_, trial = try_out(case.samples, seed)
    wrong = case.wrong[[int(case.samples.ids[row]) for row in trial.train.rows]]
    classes, flagged = by_class(trial, case.samples.classes), trial.ranking.flagged
    found = {
        "rows": len(wrong),
        "trusted": trial.known.trusted.sum(),
        "wrong": wrong.mean(),
        "flagged": flagged.mean(),
        "most of a class": (classes["flagged"] / classes["samples"]).max(),
    }
    if wrong.any():
        found |= {name: roc_auc_score(wrong, -r.rank) for name, r in trial.rankings.items()}
        found["F1"] = f1(flagged, wrong)
        if importlib.util.find_spec("cleanlab"):
            found["cleanlab"] = cleanlab(case, trial.known, wrong, seed)
    return found


def compare(names: list[str], folder: Path, seeds: int) -> None:
    formats = dict.fromkeys(("rows", "trusted"), ".0f") | dict.fromkeys(METHODS, ".3f")
    formats |= dict.fromkeys(("wrong", "flagged", "most of a class"), ".0%") | {"F1": ".2f"}
    print("| Data |", " | ".join(formats), "| range of scores over the seeds |")
    print("| --- |" + " --: |" * (len(formats) + 1))
    for title, make in (CASES[name] for name in names):
        try:
            cases = [make(folder, np.random.default_rng(s)) for s in range(seeds)]
        except FileNotFoundError as error:
            print(f"| {title} | left out, since a file is missing: {error} |")
            continue
        table = pd.DataFrame([measure(case, seed) for seed, case in enumerate(cases)])
        cells = [format(table[n].mean(), f) if n in table else "" for n, f in formats.items()]
        spread = f"{np.ptp(table['scores']):.3f}" if "scores" in table else ""
        print(f"| {title} |", " | ".join(cells), f"| {spread} |", flush=True)


def main() -> None:
    parser, parts = argparse.ArgumentParser(description=__doc__), [*CASES, "small", *cost.PARTS]
    parser.add_argument("folder", type=Path, nargs="?", default=Path())
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if real := [name for name in options.only if name in CASES]:
        compare(real, options.folder, options.seeds)
    passed = "small" not in options.only or small.report(range(small.COUNT))
    for name in options.only:
        if name in cost.PARTS:
            cost.PARTS[name]()
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
