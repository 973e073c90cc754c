"""Ten times the evaluations or the jobs cost at most twelve times as much."""

import shutil
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest

from bistable import load_run
from bistable.runs import files
from tests.support import QUIET, TINY, summary_of

TOY = [*QUIET, "data=logistic", "model=linear", "T=1", "repeats=3", "data.n_test=20"]
TOY += ["data.n_train=20", "data.n_val=20"]


@pytest.fixture
def spent(monkeypatch):
    """Bytes written to and read from folders, and rows that tables were joined from."""
    counts, replace, read, concat = Counter(), files._replace, Path.read_bytes, pd.concat

    def counted_replace(new, path):
        counts["written"] += new.stat().st_size
        replace(new, path)

    def counted_read(path):
        counts["read"] += path.stat().st_size * (path.suffix == ".json")
        return read(path)

    def counted_concat(tables, **options):
        counts["rows"] += sum(map(len, tables))
        return concat(tables, **options)

    monkeypatch.setattr(files, "_replace", counted_replace)
    monkeypatch.setattr(Path, "read_bytes", counted_read)
    monkeypatch.setattr(pd, "concat", counted_concat)
    monkeypatch.setattr(
        "bistable.cli.progress.Display.poll", lambda _: None
    )  # it goes by the clock

    def measure(launch):
        counts.clear()
        launch()
        return Counter(counts)

    return measure


@pytest.mark.slow
def test_evaluations(bistable, spent):
    few, many = (
        spent(lambda K=K: bistable(*TOY, "eval_every=1", f"K={K}", f"hydra.run.dir={K}"))
        for K in (30, 300)
    )
    assert all(0 < many[cost] <= 12 * few[cost] for cost in ("written", "rows")), (few, many)
    assert load_run("300")["k"].tolist() == sorted(list(range(301)) * 3)


@pytest.mark.parametrize("axis", ["seed=range({})", "K=range(1,{})"])
@pytest.mark.slow
def test_jobs(bistable, spent, axis):
    sweep = ["-m", *TOY, *(["K=1"] if "seed" in axis else [])]
    few, many = (
        spent(lambda n=n: bistable(*sweep, axis.format(n + ("K" in axis)), f"hydra.sweep.dir={n}"))
        for n in (2, 20)
    )
    assert all(0 < many[cost] <= 12 * few[cost] for cost in ("written", "read")), (few, many)


def test_a_run_continues_exactly_from_between_two_saves(bistable, module):
    module(
        "mine", "import os\ndef fuse(s): return {'n': [1 / (s.k != 33 or 'ON' in os.environ)] * 3}"
    )
    run = [*TOY, "eval_every=1", "K=40", "+measurements.m._target_=mine.fuse"]
    bistable(*run, "hydra.run.dir=broken", fails=True)
    assert 26 <= load_run("broken")["k"].max() < 32
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ON", "1")
        bistable(*run, "hydra.run.dir=broken")
        bistable(*run, "hydra.run.dir=whole")
    assert Path("broken/metrics.csv").read_bytes() == Path("whole/metrics.csv").read_bytes()


@pytest.mark.slow
def test_a_sweep_without_the_list_of_finished_jobs_is_still_continued(bistable):
    bistable("-m", *TINY, "T=1", "K=1,2", "hydra.sweep.dir=out")
    shutil.rmtree("out/.finished")
    bistable("-m", *TINY, "T=1", "K=3,4", "hydra.sweep.dir=out")
    assert summary_of("out/K=3")["continued_from"] == "K=2"
