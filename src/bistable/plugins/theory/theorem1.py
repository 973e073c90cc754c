"""Theorem 1 of Zhang et al. (2024): on-average argument stability bounds the gap.

β₁ and β₂² are the l1 and the squared l2 stability. Parts II and III hold for every γ > 0, and with
`gamma=None` they take the γ that gives the tightest bound.
"""

import math
from collections.abc import Sequence

from bistable.measurements.constants import Constants
from bistable.plugins.theory.assumptions import assume, known


def part_one(f: Constants, beta_l1: float) -> float:
    """Return the bound in |gap| ≤ L β₁, for an L-Lipschitz outer loss."""
    return known(f.lipschitz, "a Lipschitz outer loss") * beta_l1


def part_two(
    f: Constants, beta_l2_sq: float, empirical_risk: float, gamma: float | None = None
) -> float:
    """Return the bound in gap ≤ (ℓ/γ) E R_D + (ℓ + γ) β₂²/2, for an ℓ-smooth outer loss.

    R_D is the `empirical_risk`, the mean loss on the validation set.
    """
    assume(f.non_negative, "a non-negative outer loss")
    smooth = known(f.smooth, "a smooth outer loss")
    return smooth * beta_l2_sq / 2 + _trade_off(smooth * empirical_risk, beta_l2_sq / 2, gamma)


def part_three(
    f: Constants, beta_l2_sq: float, risks: Sequence[float], gamma: float | None = None
) -> float:
    """Return the bound in gap ≤ c²/(2γ) E[R^(2α/(1+α))] + γ β₂²/2, for an α-Hölder gradient.

    `risks` has the population risk R of each repeat. The paper does not ask for a convex loss, but
    the usual proof needs one, so it is assumed here.
    """
    assume(f.non_negative, "a non-negative outer loss")
    assume(f.convex, "a convex outer loss")
    alpha, tau = known(f.holder, "an outer loss with a Hölder gradient")
    if alpha > 0:
        c = (1 + 1 / alpha) ** (alpha / (1 + alpha)) * tau ** (1 / (1 + alpha))
    else:
        c = known(f.gradient_at_zero, "a bound on the gradient at zero") + tau
    moment = sum(risk ** (2 * alpha / (1 + alpha)) for risk in risks) / len(risks)
    return _trade_off(c**2 / 2 * moment, beta_l2_sq / 2, gamma)


def _trade_off(a: float, b: float, gamma: float | None) -> float:
    """Return a/γ + bγ, or its minimum over γ if `gamma` is None."""
    if gamma is None:
        return 2 * math.sqrt(a * b)
    assume(gamma > 0, "γ > 0")
    return a / gamma + b * gamma
