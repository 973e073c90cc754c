"""Stability and convergence on one level, after Rik Sarkar's lecture *Stability and SGD*.

The loss is ρ-Lipschitz and β-smooth, and m is the size of the training set. The regularizer is
λ‖w‖², which is 2λ-strongly convex. Each function raises Refusal if its assumptions are not met.
"""

import math
from collections.abc import Sequence

from bistable.measurements.constants import Constants
from bistable.plugins.theory.assumptions import assume, known


def tikhonov(loss: Constants, lam: float, m: int) -> float:
    """Return the bound 2ρ²/(λm) on the exact minimiser's replace-one stability."""
    rho = _rho(loss)
    assume(lam > 0, "a Tikhonov term")
    return 2 * rho**2 / (lam * m)


def sgd_stability(loss: Constants, steps: Sequence[float], m: int, lam: float = 0.0) -> float:
    """Return the bound (2ρ²/m) Σ αₜ on uniform stability (Hardt, Recht and Singer, 2016).

    The αₜ are the `steps`. A regularizer adds to β but not to ρ, since both runs take the same step
    on it.
    """
    rho, beta = _rho(loss), known(loss.smooth, "a smooth loss") + 2 * lam
    assume(max(steps) <= 2 / beta, f"steps of at most 2/β = {2 / beta:.3g}")
    return 2 * rho**2 / m * sum(steps)


def convex_rate(loss: Constants, distance: float, T: int) -> float:
    """Return the bound Bρ/√T on the averaged iterate's excess loss, at the step size B/(ρ√T).

    B is the `distance`, a bound on how far the minimiser is from the start.
    """
    return distance * _rho(loss) / math.sqrt(T)


def strongly_convex_rate(loss: Constants, modulus: float, T: int) -> float:
    """Return the bound ρ²(1 + log T)/(2μT) on the averaged iterate's excess loss.

    It holds for a μ-strongly convex loss, at the step sizes 1/(μt). ρ must include the regularizer,
    which is Lipschitz only on a bounded set.
    """
    rho = _rho(loss)
    assume(modulus > 0, "a strongly convex loss")
    return rho**2 * (1 + math.log(T)) / (2 * modulus * T)


def _rho(loss: Constants) -> float:
    """Return the Lipschitz constant ρ, or raise Refusal unless the loss is convex and has one."""
    assume(loss.convex, "a convex loss")
    return known(loss.lipschitz, "a Lipschitz loss")
