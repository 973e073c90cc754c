"""How well the learned weights tell wrong labels from right ones."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bistable.measurements.subject import Subject

BINS = 40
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
    from sklearn.metrics import roc_auc_score  # slow to import, and not every job needs it

    defined = 0 < wrong.sum() < len(wrong) and np.isfinite(suspicion).all()
    return float(roc_auc_score(wrong, suspicion)) if defined else math.nan


def separation(solver: Subject) -> dict[str, Tensor]:
    """Return each group's `auroc` for finding the wrong labels by their low weights."""
    values = [auroc(-w, wrong) for w, wrong in zip(*weights_and_truth(solver), strict=True)]
    return {"auroc": torch.tensor(values, dtype=torch.float64)}


def histograms(solver: Subject) -> dict[str, list[float]]:
    """Return the `edges` of the weights' bins, and the counts of `right` and `wrong` labels."""
    weights, wrong = weights_and_truth(solver)
    edges = np.histogram_bin_edges(weights[np.isfinite(weights)], BINS)
    right_counts, wrong_counts = (np.histogram(weights[w], edges)[0] for w in (~wrong, wrong))
    return {"edges": edges.tolist(), "right": right_counts.tolist(), "wrong": wrong_counts.tolist()}
