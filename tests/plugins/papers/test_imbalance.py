"""The digits of Ren et al.'s experiment, and what its report adds."""

import numpy as np
import pytest

from bistable.data.datasets.small_digits import small_mnist
from tests.plugins.papers.jobs import write_job, write_mnist
from tests.stored_runs import findings_of


def test_the_gaps_are_told_at_the_largest_imbalance(tmp_path):
    for ratio in 9, 199:
        for solver, gap in ("tsgd", 1), ("ud", 2), ("ssgd", np.nan):
            folder, columns = tmp_path / f"{solver}{ratio}", {"swap_gap": gap * ratio}
            write_job(folder, "imbalance", columns, solver=solver, data__imbalance=ratio)
    [finding] = findings_of(tmp_path, "gaps_under_imbalance")
    gaps = {job: gap.mean for job, gap in finding.numbers.items()}
    assert gaps == pytest.approx({"TSGD": 199, "UD": 398})


def test_a_mean_over_survivors_says_so(tmp_path):
    columns = {"swap_gap": 1, "diverged": [[0, 0, 0], [0, 0, 1], [0, 0, 1]]}
    write_job(tmp_path / "a", "imbalance", columns, data__imbalance=9)
    [finding] = findings_of(tmp_path, "gaps_under_imbalance")
    assert "1 of 3 diverged" in finding.text


def test_each_pixel_of_small_mnist_is_the_mean_of_four(tmp_path):
    images = np.zeros((1, 28, 28))
    images[0, 2:4, 4:6] = [[10, 20], [30, 100]]
    write_mnist(tmp_path, images, np.array([4]))
    [[small]] = small_mnist(tmp_path).inputs
    assert small.shape == (14, 14) and small[1, 2] == small.sum() == 40
