"""How well the learned weights tell wrong labels from right ones."""

import math

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bistable.problems.reweighting import Reweighting
from bistable.solvers.base import Solver
from bistable.solvers.bilevel import BilevelSolver

BINS = 40


def reweights(solver: Solver) -> bool:
    return isinstance(solver, BilevelSolver) and isinstance(solver.problem, Reweighting)


def logits_and_truth(solver: Solver) -> tuple[np.ndarray, np.ndarray]:
    """x, and whether each label was planted wrong, both (groups, samples)."""
    wrong = solver.data.wrong_labels().repeat(solver.data.orders, axis=0)
    return solver.original()["x"]["logits"].cpu().double().numpy(), wrong


def auroc(suspicion: np.ndarray, wrong: np.ndarray) -> float:
    """The chance that a wrong label is more suspect than a right one; ties count half."""
    count = int(wrong.sum())
    if count in (0, len(wrong)):
        return math.nan
    ranks = pd.Series(suspicion).rank().to_numpy()
    return float(ranks[wrong].mean() - (count + 1) / 2) / (len(wrong) - count)


def separation(solver: Solver) -> dict[str, Tensor]:
    values = [auroc(-x, wrong) for x, wrong in zip(*logits_and_truth(solver), strict=True)]
    return {"auroc": torch.tensor(values, dtype=torch.float64)}


def histograms(solver: Solver) -> dict[str, list[float]]:
    """The `edges` of bins of σ(x), and the counts of `right` and `wrong` labels in all repeats."""
    logits, wrong = logits_and_truth(solver)
    weights = torch.from_numpy(logits).sigmoid().numpy()
    edges = np.histogram_bin_edges(weights[np.isfinite(weights)], BINS)
    right_counts, wrong_counts = (np.histogram(weights[w], edges)[0] for w in (~wrong, wrong))
    return {"edges": edges.tolist(), "right": right_counts.tolist(), "wrong": wrong_counts.tolist()}
