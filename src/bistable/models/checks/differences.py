"""Compare a slope that autograd claims with finite differences of the function.

No one step length suits every network. A long step crosses the kinks of ReLUs and max pools, where
the slope of a loss changes and a gradient jumps, and it feels the curvature of a steep loss. A
short step drowns in rounding. A wrong derivative differs from these faults of the differences in
that it stays the same at every length.
"""

from collections.abc import Callable
from enum import Enum, auto
from itertools import pairwise

# The step lengths, in the order in which they are tried. Most models need only the first.
STEPS = (1e-8, 1e-9, 1e-10, 1e-11, 1e-12, 1e-7, 1e-6)
# A difference confirms a slope if they are this close, as a fraction of the slope's scale.
TOLERANCE = 1e-5
# Differences contradict a slope if it lies this many times farther from them than they lie apart.
MARGIN = 20


class Verdict(Enum):
    """What finite differences say about a claimed slope."""

    RIGHT = auto()
    WRONG = auto()
    UNDECIDED = auto()


def judge_slope(claimed: float, function: Callable[[float], float], scale: float) -> Verdict:
    """Return whether `claimed` is the slope of `function` at 0, which is computed in float64.

    It is right if the central difference at any step length confirms it. It is wrong if none does,
    and the one-sided differences, to both sides and at two successive lengths, agree on another
    slope. A kink, a jump or rounding would make those four differ from each other.

    Args:
        claimed: The slope according to autograd.
        function: The function's value at a given distance along one direction.
        scale: The size of the terms whose sum is `claimed`, which may cancel.
    """
    values = {}
    for step in STEPS:
        before, after = values[step] = function(-step), function(step)
        if abs((after - before) / (2 * step) - claimed) <= TOLERANCE * scale + 1e-8:
            return Verdict.RIGHT

    centre = function(0.0)
    one_sided = [
        [(centre - before) / step, (after - centre) / step]
        for step, (before, after) in sorted(values.items())
    ]
    for shorter, longer in pairwise(one_sided):
        slopes = shorter + longer
        spread = max(slopes) - min(slopes)
        if all(abs(slope - claimed) > MARGIN * spread for slope in slopes):
            return Verdict.WRONG
    return Verdict.UNDECIDED
