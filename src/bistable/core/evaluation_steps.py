"""The steps after which a run is evaluated. They do not depend on the run's length."""

# Steps between two evaluations, unless a run has folds or names another number.
DEFAULT_EVAL_EVERY = 100
# A step that misses a multiple by less than this has reached it, as step 100 has 3 · (100/3).
ROUNDING = 1e-6


def is_due(k: int, every: float | None) -> bool:
    """Return whether a run that evaluates every `every` steps is evaluated after step `k`.

    If `every` is None, evaluations are dense at first: after each step up to 16, then eight times
    for each doubling of k, and at most 128 steps apart. If it is no whole number, as an epoch's
    steps may not be, an evaluation follows the step that completes each multiple of it.
    """
    if not every:
        doublings = max(k.bit_length() - 4, 0)
        every = min(2**doublings, 128)
    return (k + ROUNDING) % every < 1
