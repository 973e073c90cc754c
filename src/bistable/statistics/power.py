"""How many repeats a t-test would need, if the mean and the spread stayed as they were measured."""

import math

import numpy as np
from scipy.special import stdtrit

from bistable.statistics.intervals import Estimate

#: The chance with which a test should decide, given the repeats that it is said to need.
POWER = 0.8
#: The numbers of repeats that are tried. They are coarse, since a few repeats say no more.
LADDER = np.array(
    [*range(3, 10), 10, 12, 15, 20, 25, 30, 40, 50, 70, 100, 150, 200, 300, 500, 1000]
)


def repeats_needed(measured: Estimate, threshold: float, level: float) -> float:
    """Return about how many repeats in all would tell the mean from `threshold`.

    That is the first number on the `LADDER`, beyond the repeats so far, at which a two-sided t-test
    at `level` has the chance `POWER` to do so. It is infinite if there is none. More repeats leave
    the rows' part of the noise as it is.
    """
    n, of_rows = measured.n, measured.row_fraction
    freedom = measured.freedom or n - 1
    variance = (measured.interval / stdtrit(freedom, 0.975)) ** 2
    repeats = LADDER[n < LADDER]
    of_seeds = (1 - of_rows) * n / repeats
    # Satterthwaite's formula for the degrees of freedom has a term for the seeds and one for the
    # rows. The second stays as it is today.
    rows_term = max(1 / freedom - (1 - of_rows) ** 2 / (n - 1), 0)
    later = (of_seeds + of_rows) ** 2 / (of_seeds**2 / (repeats - 1) + rows_term)
    margin = stdtrit(later, 1 - level / 2) + stdtrit(later, POWER)
    enough = margin * np.sqrt(variance * (of_seeds + of_rows)) <= abs(measured.mean - threshold)
    return int(repeats[enough][0]) if enough.any() else math.inf
