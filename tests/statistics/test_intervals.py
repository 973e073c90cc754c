import math

import numpy as np
import pytest
from scipy import stats

from bistable.statistics.intervals import (
    Estimate,
    estimate,
    estimates,
    holds,
    holm,
    log_slope,
    ratio,
)


def test_interval_is_students():
    values = [1.0, 2.5, 2.0, 4.0, 0.5]
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    result = estimate([*values, math.nan])
    assert (result.mean - result.interval, result.mean + result.interval) == pytest.approx(
        (low, high)
    )
    assert str(result) == "2.0 ± 1.7"
    assert str(estimate([2.5])) == "2.5"


def test_slope_interval_covers_the_true_slope():
    rng, x = np.random.default_rng(0), np.array([1, 4, 16])
    fits = [log_slope(x, x**-0.5 * rng.gamma(8, size=(10, 3))) for _ in range(200)]
    assert 0.9 < np.mean([abs(fit.mean + 0.5) < fit.interval for fit in fits]) < 0.99


def test_estimates_of_many_rows_equal_those_of_each():
    table = np.array([[1, 2.5, 4], [1, math.nan, 3], [math.nan, 2, math.nan], [math.nan] * 3])
    one_by_one = [(e.mean, e.interval, e.n) for e in map(estimate, table)]
    np.testing.assert_allclose(np.transpose(estimates(table)), one_by_one)


def test_ratio_interval_covers_the_true_ratio():
    rng = np.random.default_rng(0)
    shared, own = rng.gamma(4, size=(400, 1, 20)), rng.gamma(16, size=(400, 2, 20))
    fits = [ratio(1.5 * above, below) for above, below in shared * own]
    assert 0.91 < np.mean([abs(fit.mean - 1.5) < fit.interval for fit in fits]) < 0.98
    assert math.isnan(ratio(np.ones(3), np.array([-1, 1, 0.1])).mean)


def test_holm_steps_down_and_stops_at_the_first_that_fails():
    assert holm([0.04, 0.012, 0.016, 0.024]) == [[True] * 4]
    assert holm([0.04, 0.012, 0.03, math.nan, 0.026]) == [[False, True, False, False, False]]
    assert holm([], [math.nan]) == [[], [False]]


def test_families_share_the_level_and_a_decided_one_passes_its_share_on():
    assert holm([0.024], [0.9] * 100)[0] == [True]
    assert holm([0.026], [0.9] * 100)[0] == [False]
    assert holm([0.049], [1e-9] * 100)[0] == [True]


def test_a_bound_needs_the_whole_interval_on_one_side():
    assert [holds(Estimate(2, 1, 5), bound) for bound in (0.9, 1.1, 2.9, 3.1)] == [
        *(False, None, None, True)
    ]
    assert holds(Estimate(5, 11, 2), 1) is None


@pytest.mark.parametrize("values", [[2], [2, 2], [2, 2 + 1e-12, 2]])
def test_one_value_or_equal_values_have_no_interval_and_no_verdict(values):
    value = estimate(values)
    assert (str(value), value.excludes_zero, holds(value, 3)) == ("2", False, None)


def test_p_value_is_the_t_tests():
    values = [1.0, 2.5, 2.0, 4.0, 0.5]
    assert estimate(values).p_value(0.7) == pytest.approx(stats.ttest_1samp(values, 0.7).pvalue)
