import math
from functools import partial

import pytest
from scipy.optimize import minimize_scalar

from bistable.measurements.constants import Constants
from bistable.plugins.theory import theorem1
from bistable.plugins.theory.assumptions import Refusal
from bistable.plugins.theory.rates import Exponents, log_rate

F = Constants(lipschitz=3, smooth=2, holder=(0.5, 1.5), convex=True, non_negative=True)


def test_theorem_one_at_a_given_gamma():
    assert theorem1.part_one(F, 0.1) == pytest.approx(0.3)
    assert theorem1.part_two(F, 0.04, 0.5, gamma=4) == pytest.approx(2 / 4 * 0.5 + 6 * 0.04 / 2)
    c = 3 ** (1 / 3) * 1.5 ** (2 / 3)
    assert theorem1.part_three(F, 0.04, [1, 8], gamma=4) == pytest.approx(c**2 / 8 * 2.5 + 0.08)


@pytest.mark.parametrize(
    "part",
    [partial(theorem1.part_two, F, 0.04, 0.5), partial(theorem1.part_three, F, 0.04, [1, 8])],
)
def test_the_best_gamma_is_the_minimum(part):
    assert part() == pytest.approx(minimize_scalar(part, bounds=(0.01, 100)).fun)


def test_rate_table_as_printed():
    K, T, m, ln = 6, 3, 50, math.log
    c = Exponents(0.3, 0.4, 0.5, 0.6, 0.7, 0.8)
    root, n = math.sqrt(2) ** K, (m + K) / m**2
    printed = {
        ("Theorem 2", "SC"): (K / m, n * K),
        ("Theorem 2", "C"): (K**0.6 * ln(K) / m, n * K**0.2 * ln(K) ** 2),
        ("Theorem 3", "SC"): (K * T**0.7 / m, n * K * T**1.4),
        ("Theorem 3", "C"): (
            root * T**0.8 * ln(T) / (m * K),
            n * 2**K * T**1.6 * ln(T) ** 2 / K**2,
        ),
        ("Theorem 3", "NC"): (
            root * K ** (0.4 * T**1.5) * T / m,
            n * 2**K * K ** (0.8 * T**1.5) * T**2,
        ),
        ("Proposition 1", "SC"): (1 / m, n / K**0.5),
        ("Proposition 1", "C"): (1 / m, n / K**0.5),
        ("Proposition 1", "NC"): (K**0.3 / m, n * K**0.6),
        ("Proposition 2", "SC"): (K / m, n * K),
        ("Proposition 2", "C"): (root / (m * K), n * 2**K / K**2),
        ("Proposition 2", "NC"): (
            root * K ** (0.4 * T**0.5) * T / m,
            n * 2**K * K ** (0.4 * T**0.5) * T**2,
        ),
    }
    for entry, values in printed.items():
        assert [
            math.exp(log_rate(*entry, norm, K, T, m, c)) for norm in ("l1", "l2")
        ] == pytest.approx(values)


def test_rate_table_does_not_overflow_and_has_one_hole():
    assert 3000 < log_rate("Theorem 3", "NC", "l2", 5000, 32, 2000) < math.inf
    with pytest.raises(Refusal):
        log_rate("Theorem 2", "NC", "l1", 10, 1, 10)
