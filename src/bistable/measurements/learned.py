"""What a problem shows of its learned x, as the rows of `learned.csv`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bistable.core.errors import InputError
from bistable.measurements.subject import Subject

#: A table {name: values}, a curve {number: values}, or a picture (replicas, height, width).
Learned = Mapping[str, Tensor] | Mapping[float, Tensor] | Tensor
COLUMNS = ["quantity", "repeat", "name", "at", "row", "value"]


@torch.no_grad()
def learned_table(solver: Subject) -> pd.DataFrame:
    """Return the rows of `learned.csv`, which are empty if the problem shows nothing.

    Each value is placed by its `name` in a table, by `at` on a curve, and by `at` and `row` in a
    picture.
    """
    problem: Any = getattr(solver, "problem", None)
    if not (solver.learns_x and hasattr(problem, "learned")):
        return pd.DataFrame()
    data, output, tables = solver.data, solver.original(), []
    for title, shown in problem.learned(output["x"], output["y"]).items():
        if isinstance(shown, Tensor):
            values, axes = shown, 3
        else:
            values, axes = torch.stack(list(shown.values()), dim=-1), 2
        if values.ndim != axes or len(values) != len(data.groups):
            raise InputError(
                f"learned() returns {title!r} in the shape {tuple(values.shape)}. Return a "
                "dictionary with one value for each replica in each entry, or a picture "
                "(replicas, height, width)."
            )
        by_repeat = values.double().reshape(data.repeats, data.orders, -1).mean(dim=1).cpu().numpy()
        tables += [
            pd.DataFrame({"quantity": title, "repeat": repeat, **_places(shown), "value": means})
            for repeat, means in enumerate(by_repeat)
        ]
    return pd.concat(tables).reindex(columns=COLUMNS) if tables else pd.DataFrame()


def _places(shown: Learned) -> dict[str, object]:
    """Return the columns that say where each value of a table, curve or picture belongs."""
    if isinstance(shown, Tensor):
        row, at = np.indices(shown.shape[1:]).reshape(2, -1)
        return {"row": row, "at": at}
    return {"name" if isinstance(next(iter(shown)), str) else "at": list(shown)}
