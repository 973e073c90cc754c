"""The table of hyper-cleaning, from stored jobs with chosen numbers."""

import numpy as np
import pytest
import yaml

from bistable.plugins.papers.hyper_cleaning import PUBLISHED, hyper_cleaning, sections
from bistable.report.sweep import Sweep
from tests.plugins.papers.jobs import points_in, write_job
from tests.support import ROOT

SETTING = {key.replace(".", "__"): value for key, value in PUBLISHED.setting.items()}
PBGD = {"solver": "pbgd", "inner__batch_size": None, "outer__lr": 0.1}
ERRORS = np.array([0.09, 0.10, 0.11])


def write_pair(folder, errors_of_baseline, **changes):
    columns = {"test_error": ERRORS, "weight_f1": 0.92, "swap_gap": 0.125}
    write_job(folder / "pbgd", "hyper_cleaning", columns, **SETTING | PBGD | changes)
    baseline = SETTING | {"solver": "baseline (val_only)"}
    write_job(folder / "alone", "hyper_cleaning", {"test_error": errors_of_baseline}, **baseline)
    return Sweep(folder, warn=lambda _: None)


def test_the_table_and_the_figure_are_in_percent_beside_the_published_numbers(tmp_path):
    sweep = write_pair(tmp_path, ERRORS - 0.02)
    pbgd, alone = sections(sweep)[0].tables["published"].to_numpy().tolist()
    assert pbgd == ["PBGD", 10, "90.0 ± 2.5", "90.10", "92", "91.72", "0.125"]
    assert alone == ["validation-only baseline", 10, "92.0 ± 2.5", "–", "–", "–", "–"]
    points = [x for ax in hyper_cleaning(sweep).axes for x, _ in points_in(ax)]
    assert points == pytest.approx([90.10, 91.72])


@pytest.mark.parametrize(("shift", "is_real"), [(0.0, False), (0.005, True), (-0.005, True)])
def test_pbgd_is_compared_with_the_validation_set_alone_by_repeat(tmp_path, shift, is_real):
    sweep = write_pair(tmp_path, ERRORS + shift + [-0.001, 0, 0.001])
    [finding] = sections(sweep)[0].findings
    assert (finding.kind, finding.numbers["is_real"]) == ("validation_alone", is_real)
    assert finding.numbers["lead_of_pbgd"].mean == pytest.approx(100 * shift, abs=1e-9)


def test_another_step_size_has_no_published_numbers(tmp_path):
    [section] = sections(write_pair(tmp_path, ERRORS, outer__lr=100.0))
    assert not [title for title in section.tables["published"] if "published" in title]
    assert section.findings[-1].numbers["changes"] == ["outer.lr=100.0"]


def test_the_experiments_cases_have_the_published_settings():
    experiment = yaml.safe_load((ROOT / "conf/experiment/hyper_cleaning.yaml").read_text())
    cases = [
        dict(word.split("=") for word in case.split())
        for case in experiment["hydra"]["sweeper"]["cases"]
    ]
    for row in PUBLISHED.rows:
        [case] = [case for case in cases if case["solver"] == row.job["solver"]]
        for key in case.keys() - {"solver", "K"}:
            wanted = {**PUBLISHED.setting, **row.setting}[key]
            assert yaml.safe_load(case[key]) in (wanted if isinstance(wanted, tuple) else [wanted])
