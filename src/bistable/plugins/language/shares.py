"""Measuring the share of each source in the mixture that `SourceWeights` learns."""

from typing import Any

import torch
from torch import Tensor

from bistable.measurements.rows import Refitted
from bistable.measurements.subject import Output
from bistable.plugins.language import SHARE


def shares(solver: Any) -> dict[str, Tensor | Refitted]:
    """Return the column share_NAME for each source.

    With folds, the replicas that each leave one fold out show how much a share depends on the
    validation rows, and so widen its interval.
    """
    learned = _shares_in(solver, solver.original())
    folds = [_shares_in(solver, solver.output_of("folds", i)) for i in range(solver.data.folds)]
    columns: dict[str, Tensor | Refitted] = {}
    for name, share in learned.items():
        if folds:
            by_fold = torch.stack([fold[name] for fold in folds], dim=1)
            columns[f"{SHARE}_{name}"] = Refitted(share, by_fold)
        else:
            columns[f"{SHARE}_{name}"] = share
    return columns


def _shares_in(solver: Any, output: Output) -> dict[str, Tensor]:
    """Return each source's share under the x of `output`, by the source's name."""
    return dict(solver.problem.learned(output["x"], output["y"]).get(SHARE, {}))
