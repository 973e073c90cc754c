"""The rate table of Zhang et al. (2024), in natural logarithms, since 2^K overflows.

Each entry is an upper bound up to an unknown factor and the unknown constants C1 to C6, under
conditions on the step sizes that the table does not give. So the entries are only drawn for their
shape, and are never checked against a run.
"""

import math
from dataclasses import dataclass

from bistable.plugins.theory.assumptions import known

STATEMENTS = {"ssgd": ("Theorem 2", "Proposition 1"), "tsgd": ("Theorem 3", "Proposition 2")}


@dataclass(frozen=True)
class Exponents:
    """The table's unknown constants, which all appear in exponents."""

    C1: float = 1.0
    C2: float = 1.0
    C3: float = 1.0
    C4: float = 1.0
    C5: float = 1.0
    C6: float = 1.0


def log_rate(
    statement: str,
    regime: str,
    norm: str,
    K: float,
    T: float,
    m1: float,
    c: Exponents | None = None,
) -> float:
    """Return the logarithm of one entry of the table.

    Args:
        statement: One of the names in `STATEMENTS`.
        regime: `SC` (strongly convex), `C` (convex) or `NC` (non-convex).
        norm: The kind of stability, `l1` or `l2`.
        K: The number of outer steps.
        T: The number of inner steps.
        m1: The size of the validation set.
        c: The unknown constants. None sets them all to 1.
    """
    c = c or Exponents()
    # These are the logarithms of K, T and 2^K, and then of log K and log T.
    k, t, doubling = math.log(K), math.log(T), K * math.log(2)
    log_k, log_t = (math.log(value) if value > 0 else -math.inf for value in (k, t))
    # Each pair is (l1, l2), without the factors that all entries share: 1/m1, and (m1 + K)/m1².
    table = {
        ("Theorem 2", "SC"): (k, k),
        ("Theorem 2", "C"): (c.C4 * k + log_k, (2 * c.C4 - 1) * k + 2 * log_k),
        ("Theorem 3", "SC"): (k + c.C5 * t, k + 2 * c.C5 * t),
        ("Theorem 3", "C"): (
            doubling / 2 + c.C6 * t + log_t - k,
            doubling + 2 * c.C6 * t + 2 * log_t - 2 * k,
        ),
        ("Theorem 3", "NC"): (
            doubling / 2 + c.C2 * T ** (1 + c.C3) * k + t,
            doubling + 2 * c.C2 * T ** (1 + c.C3) * k + 2 * t,
        ),
        ("Proposition 1", "SC"): (0.0, -k / 2),
        ("Proposition 1", "C"): (0.0, -k / 2),
        ("Proposition 1", "NC"): (c.C1 * k, 2 * c.C1 * k),
        ("Proposition 2", "SC"): (k, k),
        ("Proposition 2", "C"): (doubling / 2 - k, doubling - 2 * k),
        ("Proposition 2", "NC"): (
            doubling / 2 + c.C2 * T**c.C3 * k + t,
            doubling + c.C2 * T**c.C3 * k + 2 * t,
        ),
    }
    l1, l2 = known(table.get((statement, regime)), f"an entry for {statement} in regime {regime}")
    return float({"l1": l1 - math.log(m1), "l2": l2 + math.log((m1 + K) / m1**2)}[norm])
