"""How well the learned weights tell wrong labels from right ones."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bistable.measurements.subject import Subject

BINS = 40
# A sample with at least this weight counts as kept.
KEPT_FROM = 0.5
# Samples weighted at a time.
CHUNK = 2000


@torch.no_grad()
def has_weights(solver: Subject) -> bool:
    """Return whether the solver gives its training samples weights."""
    return solver.sample_weights(solver.original(), solver.data.look_up("train")[:2]) is not None


@torch.no_grad()
def weights_and_truth(solver: Subject) -> tuple[np.ndarray, np.ndarray]:
    """Return each training sample's weight, and whether its label was made wrong on purpose.

    Both are shaped (groups, samples).
    """
    output, batches = solver.original(), solver.data.look_up("train").split(CHUNK)
    parts: list[Any] = [solver.sample_weights(output, batch) for batch in batches]
    wrong = solver.data.wrong_labels().repeat(solver.data.orders, axis=0)
    return torch.cat(parts, dim=1).cpu().double().numpy(), wrong


def auroc(suspicion: np.ndarray, wrong: np.ndarray) -> float:
    """Return the chance that a wrong label is more suspect than a right one. Ties count half.

    The result is NaN if all labels are right, all are wrong, or a suspicion is not finite.
    """
    if not (0 < wrong.sum() < len(wrong) and np.isfinite(suspicion).all()):
        return math.nan
    # The area under the ROC curve. scikit-learn's function takes a second to import.
    _, level = np.unique(-suspicion, return_inverse=True)
    counts = np.stack([np.bincount(level, weights=kind) for kind in (wrong == 0, wrong != 0)])
    is_corner = np.count_nonzero(np.diff(counts, append=-1), axis=0) > 0
    is_corner[0] = True
    curve = np.pad(counts.cumsum(axis=1)[:, is_corner], ((0, 0), (1, 0)))
    false_rate, true_rate = curve / curve[:, -1:]
    return float(np.sum(np.diff(false_rate) * (true_rate[1:] + true_rate[:-1]) / 2))


def separation(solver: Subject) -> dict[str, Tensor]:
    """Return how well each group's weights find the planted noise.

    `auroc` is for finding the wrong labels by their low weights. The precision, recall and F1 are
    those of Shen and Chen (2023): a weight of at least a half predicts that a label was not
    redrawn. A redrawn label counts as such even if it happens to be right.
    """
    weights, wrong = weights_and_truth(solver)
    intact = ~solver.data.sets["train"].redrawn.repeat(solver.data.orders, axis=0)
    kept = weights >= KEPT_FROM
    hits = (kept & intact).sum(axis=1).astype(float)
    hits[~np.isfinite(weights).all(axis=1)] = math.nan
    predicted, actual = kept.sum(axis=1), intact.sum(axis=1)
    columns = {
        "auroc": np.array([auroc(-w, mask) for w, mask in zip(weights, wrong, strict=True)]),
        # As in scikit-learn, 0/0 is 0.
        "weight_precision": hits / np.maximum(predicted, 1),
        "weight_recall": hits / np.maximum(actual, 1),
        "weight_f1": 2 * hits / np.maximum(predicted + actual, 1),
    }
    return {name: torch.from_numpy(values) for name, values in columns.items()}


def histograms(solver: Subject) -> dict[str, list[float]]:
    """Return the `edges` of the weights' bins, and the counts of `right` and `wrong` labels."""
    weights, wrong = weights_and_truth(solver)
    edges = np.histogram_bin_edges(weights[np.isfinite(weights)], BINS)
    right_counts, wrong_counts = (np.histogram(weights[w], edges)[0] for w in (~wrong, wrong))
    return {"edges": edges.tolist(), "right": right_counts.tolist(), "wrong": wrong_counts.tolist()}
