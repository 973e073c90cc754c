"""Running the measurements of one evaluation, and checking the columns that they return."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch

from bistable.core.errors import InputError
from bistable.measurements.rows import Mean, Refitted
from bistable.measurements.subject import Subject
from bistable.measurements.table import KEYS

#: A function of a solver. It returns columns with one value for each repeat, or for each group.
Measurement = Callable[[Any], Mapping[str, Any]]


def measure(
    solver: Subject, measurements: Iterable[Measurement]
) -> tuple[dict[str, np.ndarray], dict[str, Mean | Refitted]]:
    """Call each measurement, and return two dictionaries by column.

    The first has every column's values, shaped (repeats,) and averaged over each repeat's orders.
    The second has the columns that came as a `Mean` or a `Refitted`, for `SharedRows.errors`.
    """
    data = solver.data
    columns: dict[str, np.ndarray] = {}
    means: dict[str, Mean | Refitted] = {}
    for measurement in measurements:
        function = getattr(measurement, "func", measurement)
        source = f"The measurement {getattr(function, '__name__', type(function).__name__)}"
        with torch.no_grad(), data.unrecorded():
            results = measurement(solver)
        if not isinstance(results, Mapping):
            raise InputError(f'{source} must return a dictionary, as in {{"name": values}}.')
        for name, result in results.items():
            if isinstance(result, Mean | Refitted):
                means[name], result = result, result.value
            values = torch.as_tensor(result, dtype=torch.float64).detach().cpu()
            if name in columns or name in (*KEYS, "job", "K", "T", "seed"):
                raise InputError(f"{source} returns {name!r}, which is taken. Rename that column.")
            if values.shape not in ((data.repeats,), (len(data.groups),)):
                raise InputError(
                    f"{source} returns {name!r} in the shape {tuple(values.shape)}, and must have "
                    f"one value for each repeat, ({len(data.groups)},). solver.original() has the "
                    "output without twins and neighbours."
                )
            columns[name] = values.reshape(data.repeats, -1).mean(dim=1).numpy()
    return columns, means
