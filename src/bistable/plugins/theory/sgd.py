"""Stability and convergence on one level, after Rik Sarkar's lecture *Stability and SGD*.

The regulariser is λ‖w‖², which is 2λ-strongly convex.
"""

import math
from collections.abc import Sequence

from bistable.measurements.constants import Constants
from bistable.plugins.theory.assumptions import assume, known


def tikhonov(loss: Constants, lam: float, m: int) -> float:
    """The exact minimiser's replace-one stability is at most 2ρ²/(λm)."""
    rho = _rho(loss)
    assume(lam > 0, "a Tikhonov term")
    return 2 * rho**2 / (lam * m)


def sgd_stability(loss: Constants, steps: Sequence[float], m: int, lam: float = 0.0) -> float:
    """Uniform stability is at most (2ρ²/m) Σ αₜ (Hardt, Recht and Singer, 2016).

    A regulariser adds to β but not to ρ, since both runs take the same step on it.
    """
    rho, beta = _rho(loss), known(loss.smooth, "a smooth loss") + 2 * lam
    assume(max(steps) <= 2 / beta, f"steps of at most 2/β = {2 / beta:.3g}")
    return 2 * rho**2 / m * sum(steps)


def convex_rate(loss: Constants, distance: float, T: int) -> float:
    """At η = B/(ρ√T), the averaged iterate's excess loss is at most Bρ/√T."""
    return distance * _rho(loss) / math.sqrt(T)


def strongly_convex_rate(loss: Constants, modulus: float, T: int) -> float:
    """If μ-strongly convex, at ηₜ = 1/(μt) that excess is at most ρ²(1 + log T)/(2μT).

    ρ must include the regulariser, which is Lipschitz on a bounded set only.
    """
    rho = _rho(loss)
    assume(modulus > 0, "a strongly convex loss")
    return rho**2 * (1 + math.log(T)) / (2 * modulus * T)


def _rho(loss: Constants) -> float:
    assume(loss.convex, "a convex loss")
    return known(loss.lipschitz, "a Lipschitz loss")
