"""Small made-up data sets, on each of which the flags must keep up with logistic regression."""

from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.preprocessing import scale

from bistable.plugins.cleaning.comparison import f1
from bistable.plugins.cleaning.recipe import try_out
from bistable.plugins.files.memory import from_memory

COUNT = 80
# The F1 of the flags may be this far below that of logistic regression.
SLACK = 0.1
# Of clean labels, this share may be flagged if the classes lie so many deviations apart.
FALSE_FLAGS, SEPARABLE = 0.01, 6


@dataclass(frozen=True)
class Kind:
    """`separation` is the distance of the two nearest centres, in standard deviations."""

    rows: int
    features: int
    classes: int
    separation: float
    imbalance: int
    noise: float
    to_next_class: bool
    skewed: bool
    copies: str
    outliers: int
    trusted: int


def kind(rng: np.random.Generator) -> Kind:
    """Classes that overlap get a row for each feature, and none loses over 20% to one label.

    Beyond that, a few hundred labels hardly show that the inputs predict them at all.
    """
    rows, separation = round(100 * 30 ** rng.random()), rng.choice([2.5, 4, 6, 12])
    classes = rng.choice([c for c in (2, 2, 3, 4, 6, 10, 25) if rows >= 30 * c])
    widths = [d for d in (2, 5, 10, 30, 100, 300) if separation >= SEPARABLE or rows >= classes * d]
    to_next_class = classes == 2 or rng.random() < 0.25
    return Kind(
        rows=rows,
        features=rng.choice(widths),
        classes=classes,
        separation=separation,
        imbalance=rng.choice([1, 1, 3, 8]),
        noise=rng.choice([0, 0.05, 0.1, 0.2] if to_next_class else [0, 0.05, 0.1, 0.2, 0.3]),
        to_next_class=to_next_class,
        skewed=rng.random() < 0.25,
        copies=rng.choice(["none", "none", "none", "exact", "near"]),
        outliers=rng.choice([0, 0, 1, 3]),
        trusted=rng.choice([0, 0, 0, 50]),
    )


def draw(kind: Kind, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Inputs, true classes and given labels. The trusted rows come last."""
    count, shares = kind.rows + kind.trusted, np.geomspace(kind.imbalance, 1, kind.classes)
    truth = rng.choice(kind.classes, count, p=shares / shares.sum())
    centres = rng.normal(size=(kind.classes, kind.features))
    distances = np.linalg.norm(centres[:, None] - centres, axis=2)
    centres *= kind.separation / distances[distances > 0].min()
    shape = count, kind.features
    X = centres[truth] + (rng.gamma(4, 0.5, shape) if kind.skewed else rng.normal(size=shape))
    wrong = (rng.random(count) < kind.noise) & (np.arange(count) < kind.rows)
    shift = 1 if kind.to_next_class else rng.integers(1, kind.classes, count)
    return X, truth, (truth + wrong * shift) % kind.classes


def spoil(kind: Kind, X: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The inputs with their outliers and copies, and the row that each was made from."""
    X, origin = X.copy(), np.arange(len(X))
    X[: kind.outliers] = rng.choice([99999, -9999], (kind.outliers, 1))
    if kind.copies != "none":
        origin = np.concatenate([origin, rng.integers(kind.rows, size=min(kind.rows, 500))])
    jitter = rng.normal(0, 0.05 * (kind.copies == "near"), (len(origin), kind.features))
    return X[origin] + jitter, origin


def disputed(X: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """By five-fold logistic regression, with the penalty that predicts the labels best."""
    X, folds = scale(X), KFold(5, shuffle=True, random_state=0)
    models = (LogisticRegression(C=C / X.shape[1]) for C in (1, 10, 100))
    chances = [cross_val_predict(m, X, labels, cv=folds, method="predict_proba") for m in models]
    best = min(chances, key=lambda each: log_loss(labels, each))
    return np.asarray(np.unique(labels)[best.argmax(axis=1)] != labels)


def measure(seed: int) -> dict[str, object]:
    """Logistic regression has it easier: it is spared the copies and the outliers."""
    rng = np.random.default_rng(seed)
    X, truth, labels = draw(drawn := kind(rng), rng)
    spoiled, origin = spoil(drawn, X, rng)
    trusted = origin >= drawn.rows if drawn.trusted else None
    samples = from_memory(spoiled, labels[origin], trusted, holdout=0)
    *_, trial = try_out(samples, seed)
    rows = origin[[int(samples.ids[row]) for row in trial.train.rows]]
    wrong, flagged = (labels != truth)[rows], trial.ranking.flagged
    found = {
        "seed": seed,
        **asdict(drawn),
        "flagged": flagged.mean(),
        "blind": trial.cross_fit.blind,
    }
    if wrong.any():
        ours, theirs = f1(flagged, wrong), f1(disputed(X, labels)[rows], wrong)
        return found | {"F1": ours, "logistic": theirs, "passed": ours >= theirs - SLACK}
    return found | {"passed": drawn.separation < SEPARABLE or flagged.mean() <= FALSE_FLAGS}


def report(seeds: range) -> bool:
    """Print the outcome. True if all passed but those that cleaning says it cannot judge."""
    table = pd.DataFrame([measure(seed) for seed in seeds])
    noisy, clean = table.dropna(subset="F1"), table[table["F1"].isna()]
    separable = clean.query(f"separation >= {SEPARABLE}")
    print(
        f"\n{table['passed'].sum()} of {len(table)} small data sets pass.",
        f"On the {len(noisy)} with wrong labels, the mean F1 is {noisy['F1'].mean():.3f} against "
        f"{noisy['logistic'].mean():.3f} of logistic regression, and the least lead is "
        f"{(noisy['F1'] - noisy['logistic']).min():+.3f}.",
        f"On the {len(separable)} with clean labels and separable classes, at most "
        f"{separable['flagged'].max():.1%} is flagged; on all {len(clean)} with clean labels, "
        f"{clean['flagged'].max():.1%}.",
        sep="\n",
    )
    if not table["passed"].all():
        print(table[~table["passed"]].round(3).to_string(index=False))
    return bool((table["passed"] | table["blind"]).all())
