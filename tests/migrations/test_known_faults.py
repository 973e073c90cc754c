"""A folder whose results an earlier release got wrong says so once, wherever it is shown."""

from pathlib import Path

import pandas as pd
import pytest

from bistable import Sweep, load_run
from bistable.tracking.run import WandbRun
from bistable.tracking.settings import WandbSettings
from tests.stored_runs import noisy, write_run

FAULT = "Release 0.2 took a wrong step here, so run it again."
FAULTY = {"known_faults": [FAULT], "warnings": [FAULT]}


@pytest.fixture
def folder(tmp_path):
    for T in 1, 2, 3:
        write_run(tmp_path / f"T={T}", noisy(T), FAULTY if T < 3 else None, T=T)
    return tmp_path


def test_the_terminal_and_each_file_say_it_once(report, folder):
    outcome = report(folder)
    page, tex = (Path(name).read_text() for name in ("report.html", "results.tex"))
    for text in outcome.out + outcome.err, page, tex:
        assert text.count(FAULT) == 1 and "T=1; T=2." in text
    assert page.index(FAULT) < page.index('<ul class="findings">')
    assert tex.count("& known fault &") == 2
    assert pd.read_csv("results.csv")["known_faults"].fillna("").tolist() == [FAULT, FAULT, ""]


@pytest.mark.parametrize("opening", [Sweep, load_run])
@pytest.mark.parametrize("name", [".", "T=1"])
def test_python_warns_once(folder, opening, name):
    with pytest.warns(UserWarning, match=FAULT) as caught:
        opening(folder / name)
    assert len(caught) == 1


def test_a_pooled_job_has_the_faults_of_all_its_seeds(tmp_path):
    for seed in 0, 1:
        write_run(tmp_path / str(seed), noisy(seed), FAULTY if seed else None, seed=seed)
    with pytest.warns(UserWarning, match=FAULT):
        assert Sweep(tmp_path, pool=True).results()["known_faults"].tolist() == [FAULT]


def test_wandb_has_it_in_the_answer_of_a_run_without_folds(folder):
    class Record:
        notes, summary = None, {}

    mirror = WandbRun(WandbSettings(), pytest.fail)
    mirror.run = Record()
    mirror.log_answer(Sweep(folder / "T=1", warn=lambda _: None).runs[0])
    assert mirror.run.summary == {"answer": FAULT}
