"""The table of hyper-cleaning, from stored jobs with chosen numbers."""

import numpy as np
import pytest
import yaml

from bistable.plugins.papers.hyper_cleaning import PUBLISHED, hyper_cleaning, sections
from bistable.report.sweep import Sweep
from tests.plugins.papers.jobs import points_in, write_job
from tests.support import ROOT

SETTING = {key.replace(".", "__"): value for key, value in PUBLISHED.setting.items()}
PBGD = {"solver": "pbgd", "inner__batch_size": None, "outer__lr": 0.1, "K": 3000}
ERRORS = np.array([0.09, 0.10, 0.11])


def write_pair(folder, errors_of_baseline, **changes):
    columns = {"test_error": ERRORS, "weight_f1": 0.92, "swap_gap": 0.125}
    write_job(folder / "pbgd", "hyper_cleaning", columns, **SETTING | PBGD | changes)
    baseline = SETTING | {"solver": "baseline (val_only)", "K": 3000}
    write_job(folder / "alone", "hyper_cleaning", {"test_error": errors_of_baseline}, **baseline)
    return Sweep(folder, warn=lambda _: None)


def test_the_table_and_the_figure_are_in_percent_beside_the_published_numbers(tmp_path):
    sweep = write_pair(tmp_path, ERRORS - 0.02)
    pbgd, alone = sections(sweep)[0].tables["published"].to_numpy().tolist()
    assert pbgd == ["PBGD", 3000, "90.0 ± 2.5", "90.10", "92", "91.72", "0.125"]
    assert alone == ["validation-only baseline", 3000, "92.0 ± 2.5", "–", "–", "–", "–"]
    points = [x for ax in hyper_cleaning(sweep).axes for x, _ in points_in(ax)]
    assert points == pytest.approx([90.10, 91.72])


@pytest.mark.parametrize(("shift", "is_real"), [(0.0, False), (0.005, True), (-0.005, True)])
def test_pbgd_is_compared_with_the_validation_set_alone_by_repeat(tmp_path, shift, is_real):
    sweep = write_pair(tmp_path, ERRORS + shift + [-0.001, 0, 0.001])
    [finding] = sections(sweep)[0].findings
    assert (finding.kind, finding.numbers["is_real"]) == ("validation_alone", is_real)
    assert finding.numbers["lead_of_pbgd"].mean == pytest.approx(100 * shift, abs=1e-9)


@pytest.mark.parametrize("change", [{"outer__lr": 100.0}, {"K": 2}])
def test_another_step_size_or_length_has_no_published_numbers(tmp_path, change):
    [section] = sections(write_pair(tmp_path, ERRORS, **change))
    assert not [title for title in section.tables["published"] if "published" in title]
    [(key, value)] = change.items()
    assert section.findings[-1].numbers["changes"] == [f"{key.replace('__', '.')}={value}"]


@pytest.mark.parametrize("solver", ["pbgd", "ud"])
def test_the_experiments_case_has_a_published_setting(solver):
    experiment = yaml.safe_load((ROOT / "conf/experiment/hyper_cleaning.yaml").read_text())
    [words] = [c for c in experiment["hydra"]["sweeper"]["cases"] if f"solver={solver} " in c]
    case = {"K": experiment["K"]} | yaml.safe_load("\n".join(words.split()).replace("=", ": "))
    *_, row = (row for row in PUBLISHED.rows if row.job["solver"] == solver)
    for key, value in case.items():
        wanted = {**PUBLISHED.setting, **row.setting, **row.job}[key]
        assert value in (wanted if isinstance(wanted, tuple) else [wanted])
