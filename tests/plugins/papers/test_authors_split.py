"""The authors' split, and what the report makes of the gap on it."""

from pathlib import Path

import numpy as np
import pytest

from bistable import InputError, Replicas, Split
from bistable.data.datasets.small_digits import small_digits
from bistable.plugins.papers.authors_digits import authors_digits
from bistable.plugins.papers.authors_split import authors_split
from bistable.report.sweep import Sweep
from tests.plugins.papers.jobs import points_in, write_job, write_mnist
from tests.stored_runs import findings_of


def test_the_split_is_the_one_that_the_authors_seed_gives(tmp_path):
    numbers = np.arange(60_000)  # each image spells its number, whose last digit is its label
    write_mnist(tmp_path, np.stack(np.divmod(numbers, 256), axis=1)[:, None], numbers % 10)
    digits = authors_digits(tmp_path)
    rows = digits.inputs[:, 0, 0].astype(int) @ [256, 1]
    assert list(rows[:3]) == [12271, 13163, 9557] and len(set(rows)) == 5000
    wrong = np.flatnonzero(digits.targets != rows % 10)
    assert wrong.min() >= 1000 and wrong.max() < 2000 and 870 < len(wrong) < 930

    data = Replicas(digits, Split(n_train=2000, n_val=2000, n_test=1000), repeats=2)
    for name, first, last in ("train", 0, 2000), ("val", 2000, 4000), ("test", 4000, 5000):
        assert (np.sort(data.sets[name].rows) == np.arange(first, last)).all()


def test_other_files_than_mnists_are_refused(tmp_path):
    write_mnist(tmp_path, np.zeros((7, 2, 2)), np.zeros(7))
    with pytest.raises(InputError, match="have 7"):
        authors_digits(tmp_path)


def test_the_gap_stands_beside_that_without_outer_steps_and_that_by_twins(tmp_path):
    jobs = [
        ({"gap": 0.14}, {"data": "authors_split", "data__noise": 0}),
        ({"gap": 0.11}, {"data": "authors_split", "data__noise": 0, "outer__lr": 0}),
        ({"gap": 0.05, "swap_gap": 0.01}, {"data": "mnist"}),
    ]
    for i, (columns, settings) in enumerate(jobs):
        write_job(tmp_path / str(i), "authors_split", columns, T=32, K=5000, **settings)
    [finding] = findings_of(tmp_path, "luck_of_the_split")
    means = {name: value.mean for name, value in finding.numbers.items()}
    assert means == pytest.approx({"gap": 0.14, "without_outer_steps": 0.11, "swap_gap": 0.01})
    assert not findings_of(tmp_path, "not_comparable")
    _, theirs, fresh = authors_split(Sweep(tmp_path, warn=lambda _: None)).axes
    assert points_in(theirs) == [(2500, 0.077), (5000, 0.130)] and not points_in(fresh)


@pytest.mark.slow
def test_the_experiment_ends_in_its_figure_and_can_be_resumed(bistable, tmp_path):
    digits = small_digits()
    write_mnist(tmp_path, np.tile(digits.inputs[:, 0], (6, 1, 1)), np.tile(digits.targets, 6))
    short = ["K=2", "repeats=2", "model.hidden=[4]", "hydra/launcher=basic", "logger=none"]
    bistable("-m", "experiment=authors_split", *short, "data.root=.", "hydra.sweep.dir=out")
    assert Path("out/authors_split.pdf").read_bytes().startswith(b"%PDF")
    [changed] = findings_of("out", "not_comparable")
    assert changed.numbers["changes"] == ["model.hidden=[4]"]
    bistable("--resume", "out", "K=3", "report=false")
    assert len(findings_of("out", "luck_of_the_split")) == 2
