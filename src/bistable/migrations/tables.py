"""Adding the columns that earlier releases did not write to a run's tables of results."""

import numpy as np
import pandas as pd


def migrate_comparison(table: pd.DataFrame, test_samples: int) -> pd.DataFrame:
    """Return a cleaning run's `comparison.csv` with the columns `tested`, `gained` and `lost`.

    The first release counted no samples. Its methods are taken to disagree on as many samples as
    their accuracies allow, which makes a sign test least likely to tell them apart.
    """
    if "tested" in table:
        return table
    accuracy = table["accuracy"]
    of_first_method = table.groupby("repeat")["accuracy"].transform("first")
    gained = np.minimum(of_first_method, 1 - accuracy)
    lost = np.minimum(accuracy, 1 - of_first_method)
    return table.assign(tested=test_samples, gained=test_samples * gained, lost=test_samples * lost)


def migrate_bounds(table: pd.DataFrame, repeats: int) -> pd.DataFrame:
    """Return `bounds.csv` with all of today's columns. `repeats` counts those not diverged."""
    defaults = {"repeats": repeats, "freedom": np.nan, "paired_interval": 0.0}
    return table.assign(**{name: value for name, value in defaults.items() if name not in table})
