"""Writing a mean with its interval. A list of folders needs this, so it must not import NumPy."""

import math

#: Values that differ by less than this fraction of their size are equal up to float32's rounding.
ROUNDING = 5e-7


def is_interval(mean: float, interval: float) -> bool:
    """Return whether the interval is finite, and more than the rounding of the mean."""
    return ROUNDING * abs(mean) < interval < math.inf


def rounded(mean: float, interval: float) -> str:
    """Return "mean ± interval", rounded to the interval's second significant digit."""
    if math.isnan(mean):
        return "–"
    if not is_interval(mean, interval):
        return f"{mean:z.4g}"
    digits = max(0, 1 - math.floor(math.log10(interval)))
    if digits > 7 or abs(mean) > 1e5:
        return f"{mean:.2e} ± {interval:.1e}"
    return f"{mean:z.{digits}f} ± {interval:.{digits}f}"
