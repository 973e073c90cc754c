"""The share of each source, for a problem whose `learned` has a table of that title."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from bistable.measurements.rows import Refitted
from bistable.measurements.subject import Output, Subject
from bistable.measurements.table import SHARE


def shares(solver: Subject) -> dict[str, Tensor | Refitted]:
    """With folds, their copies tell how far each share depends on the validation rows."""
    own = table_of(solver, solver.original())
    folds = [table_of(solver, solver.output_of("folds", i)) for i in range(solver.data.folds)]
    return {
        f"{SHARE}_{name}": Refitted(value, torch.stack([f[name] for f in folds], dim=1))
        if folds
        else value
        for name, value in own.items()
    }


@torch.no_grad()
def table_of(solver: Any, output: Output) -> Mapping[str, Tensor]:
    """Empty if the problem learns no shares of the data's groups."""
    names = solver.data.samples.groups
    found = solver.problem.learned(output["x"], output["y"]).get(SHARE) if len(names) else None
    return found if isinstance(found, Mapping) and list(found) == list(names) else {}
