"""From what measurements return to the columns of one evaluation."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch

from bistable.core.errors import InputError
from bistable.measurements.rows import Mean, Refitted
from bistable.measurements.subject import Subject
from bistable.measurements.table import KEYS

#: A function of a solver. It returns columns with one value for each repeat, or for each order.
Measurement = Callable[[Any], Mapping[str, Any]]


def measure(
    solver: Subject, measurements: Iterable[Measurement]
) -> tuple[dict[str, np.ndarray], dict[str, Mean | Refitted]]:
    """Each column with a value for each repeat, the mean over its orders; and those over rows."""
    data, columns, means = solver.data, dict[str, np.ndarray](), dict[str, Mean | Refitted]()
    for measurement in measurements:
        function = getattr(measurement, "func", measurement)
        source = f"The measurement {getattr(function, '__name__', type(function).__name__)}"
        with torch.no_grad(), data.unrecorded():
            found = measurement(solver)
        if not isinstance(found, Mapping):
            raise InputError(f'{source} must return a dictionary, as in {{"name": values}}.')
        for name, given in found.items():
            if isinstance(given, Mean | Refitted):
                means[name], given = given, given.value
            values = torch.as_tensor(given, dtype=torch.float64).detach().cpu()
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
