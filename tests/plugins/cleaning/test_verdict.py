import re

import pandas as pd
import pytest
from scipy.stats import binomtest

from bistable.plugins.cleaning.verdict import METHODS, Contest, judge


def comparison(tested, repeats=1, **rivals):
    rows = [
        (name, repeat, 0.8 - (gained - lost) / tested, tested, gained, lost)
        for name, (gained, lost) in ({"scores": (0, 0)} | rivals).items()
        for repeat in range(repeats)
    ]
    return pd.DataFrame(rows, columns=["method", "repeat", "accuracy", "tested", "gained", "lost"])


def named_baselines(verdict):
    return [name for name, words in METHODS.items() if words in verdict.reason]


def test_a_contest_has_the_p_value_of_the_sign_test():
    for gained in range(1, 25):
        for lost in range(25):
            expected = binomtest(gained, gained + lost).pvalue
            assert Contest(100, 50, gained, lost).p == pytest.approx(expected)


def test_many_baselines_do_not_win_by_their_number():
    others = dict.fromkeys(["trusted_loss", "reweighting", "unweighted"], (3, 3))
    table = comparison(100, pooled=(20, 0), cross_fit=(0, 6), **others)  # p = 0.03
    assert not named_baselines(judge(table, "test", flagged=9))


@pytest.mark.parametrize(
    ("tested", "counts", "answer"),
    [
        (100, (12, 1), "yes"),
        (100, (1, 12), "no"),
        (100, (4, 0), "cannot tell"),
        (20, (0, 0), "cannot tell"),
        (10_000, (30, 28), "no"),
    ],
)
@pytest.mark.parametrize("repeats", [1, 5])
def test_the_answer_rests_on_the_samples_and_not_on_the_repeats(tested, counts, answer, repeats):
    verdict = judge(comparison(tested, repeats, pooled=counts), "test", flagged=9)
    assert verdict.answer == answer and "±" not in str(verdict)


def test_unchecked_labels_decide_nothing_and_no_flags_are_no_help():
    table = comparison(100, pooled=(30, 0))
    assert judge(table, "given", flagged=9).answer == "cannot tell"
    assert judge(table, "given", flagged=0).answer == "no"


def test_a_winning_baseline_is_named():
    table = comparison(100, pooled=(20, 0), cross_fit=(1, 3), trusted_only=(0, 10), oracle=(0, 15))
    verdict = judge(table, "test", flagged=9)
    assert verdict.answer == "yes"
    assert re.findall(r"\d[\d.]*\d%?", verdict.reason) == [
        *("100", "80", "80.0%", "60", "60.0%", "90", "90.0%")
    ]
    assert named_baselines(verdict) == ["trusted_only"]
