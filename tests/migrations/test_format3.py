"""What the third release stored opens and continues. `whole/` has what it computed itself."""

import json
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest

from bistable import InputError, Sweep, load_model, load_run, run
from tests.support import ROOT, summary_of

STORED = ROOT / "tests/fixtures/format3"


@pytest.fixture(autouse=True)
def stored(bistable, module, monkeypatch, tmp_path):
    """The folders, and the user's code and files, in the working folder."""
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    module("released_code", (STORED / "released_code.py").read_text())
    monkeypatch.syspath_prepend(tmp_path)


def assert_as_released(folder):
    tables = list(Path("whole", folder).rglob("*.csv"))
    assert tables
    for path in tables:
        actual, expected = pd.read_csv(path.relative_to("whole")), pd.read_csv(path)
        pd.testing.assert_frame_equal(actual[expected.columns], expected, rtol=1e-3, atol=2e-6)


@pytest.mark.parametrize("name", ["table", "sources", "sweep", "tuned"])
@pytest.mark.parametrize("by", ["--resume", pytest.param("its command", marks=pytest.mark.slow)])
def test_an_interrupted_folder_continues(bistable, name, by):
    is_sweep = Path(name, "sweep.json").exists()
    if by == "--resume":
        bistable("--resume", name)
    else:
        record = json.loads(Path(name, "sweep.json" if is_sweep else "summary.json").read_text())
        place = "hydra.sweep.dir" if is_sweep else "hydra.run.dir"
        bistable(*shlex.split(record["command"])[1:], f"{place}={name}")
    assert_as_released(name)


@pytest.mark.filterwarnings("ignore:These results")
def test_an_interrupted_folder_opens(report):
    for name in ("table", "sources", "python"):
        assert load_run(name)["k"].tolist() == [0, 0, 2, 2]
    assert list(load_model("table").parameters()) and list(load_model("sources").parameters())
    assert sorted(Sweep("sweep").results()["status"]) == [
        *["finished"] * 2,
        "interrupted",
        "pending",
    ]


def test_a_run_from_python_continues_and_refuses_other_arguments():
    from released_code import solver

    with pytest.raises(InputError, match=r"problem\.scale .*0\.5 .* 2\b"):
        run(solver(factor=2), "python", K=6, eval_every=2)
    with pytest.warns(match=r" inner\.betas\."):
        run(solver(), "python", K=6, eval_every=2)
    assert_as_released("python")
    assert summary_of("python")["config"]["inner"]["betas"] == [0.8, 0.9]
    with pytest.raises(InputError, match=r"problem\.factor .*0\.5 .* 2\b"):
        run(solver(factor=2), "python", K=6, eval_every=2)
