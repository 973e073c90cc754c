"""Published numbers stand only beside the jobs that have their setting."""

import pytest

from bistable.plugins.papers import figure2
from bistable.plugins.papers.published import Published, Row
from bistable.report.sweep import Sweep
from tests.plugins.papers.jobs import points_in, write_job
from tests.stored_runs import findings_of, write_run

PUBLISHED = Published(
    "From a paper.",
    {"inner.lr": 0.01, "sampling": ("uniform", "epochs")},
    [
        Row({"T": 1}, {"val_loss": 0.9}, k=1),
        Row({"T": 1}, {"val_loss": 0.5}, k=5),
        Row({"T": 1}, {"val_loss": 0.4}, k=20),
        Row({"T": 2}, {"val_loss": 0.3, "test_error": 0.1}, setting={"K": 10}),
    ],
)


def test_each_number_stands_beside_its_job_at_its_step(tmp_path):
    for T, K in (1, 6), (1, 10), (2, 10), (3, 10):
        losses = {"val_loss": [[9], [8], [10 * T + K], [100 * T + K]]}
        write_run(tmp_path / f"{T},{K}", losses, steps=[0, 1, 5, K], T=T, K=K)
    section = PUBLISHED.section(Sweep(tmp_path), also=["test_loss"])
    assert section.tables["published"].to_dict("list") == {
        "job": ["T = 1", "T = 1", "T = 2", "T = 2"],
        "k": [5, 5, 10, 10],
        "numbers": ["published", "ours", "published", "ours"],
        "val_loss": [0.5, "20", 0.3, "210"],
        "test_loss": ["–", "1", "–", "1"],
        "test_error": ["–", "–", 0.1, "–"],
    }
    assert not section.findings


@pytest.mark.parametrize(
    ("settings", "changes"),
    [
        ({"inner__lr": 0.01, "sampling": "epochs", "seed": 3, "repeats": 2, "threads": 1}, None),
        ({"inner__lr": 0.1}, ["inner.lr=0.1"]),
        ({"inner__weight_decay": 0.1}, ["inner.weight_decay=0.1"]),  # the setting does not list it
        ({"T": 2, "K": 20}, ["K=20"]),
        ({"K": 4}, []),
        ({"T": 3}, []),
    ],
)
def test_a_job_with_another_setting_is_left_out_and_the_report_says_so(tmp_path, settings, changes):
    write_run(tmp_path / "job", **settings)
    section = PUBLISHED.section(Sweep(tmp_path))
    expected = [] if changes is None else [("not_comparable", changes)]
    assert [(each.kind, each.numbers["changes"]) for each in section.findings] == expected
    assert section.tables["published"].empty == (changes is not None)


def test_figure2_draws_the_authors_points_for_the_jobs_that_compare(tmp_path):
    for size, lr in (125, 0.01), (500, 0.01), (2000, 0.1):
        settings = {"solver": "ssgd", "data__n_val": size, "inner__lr": lr, "K": 2000}
        write_job(tmp_path / str(size), "figure2", {"gap": 0}, **settings)
    [finding] = findings_of(tmp_path, "not_comparable")
    assert finding.numbers["changes"] == ["inner.lr=0.1"]
    figure = figure2.figure2_authors(Sweep(tmp_path))
    assert points_in(figure.axes[0]) == [(1000, 1.520), (2000, 1.224)]
