"""What the second release stored opens and continues. `whole/` has what it computed itself."""

import json
import shlex
import shutil
from importlib.metadata import version
from pathlib import Path

import pandas as pd
import pytest
import torch

from bistable import (
    TSGD,
    InputError,
    Level,
    Replicas,
    Split,
    WeightDecay,
    load_model,
    load_run,
    load_variables,
    predict,
    run,
)
from bistable.runs.summary import Summary
from tests.stored_runs import findings_of, shows, without_class_metrics
from tests.support import ROOT, mlp, summary_of

pytestmark = pytest.mark.filterwarnings("ignore:These results")

STORED = ROOT / "tests/fixtures/format2"


@pytest.fixture(autouse=True)
def stored(bistable, module, monkeypatch, tmp_path):
    """The folders, and the user's code and tables, in the working folder."""
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    module("released_code", (STORED / "released_code.py").read_text())
    monkeypatch.syspath_prepend(tmp_path)


def assert_as_released(folder):
    for path in Path("whole", folder).iterdir():
        actual, expected = pd.read_csv(Path(folder, path.name)), pd.read_csv(path)
        pd.testing.assert_frame_equal(without_class_metrics(actual), expected, rtol=1e-3, atol=2e-6)


def command_of(path):
    return shlex.split(json.loads(Path(path).read_text())["command"])[1:]


@pytest.mark.parametrize(
    "name", ["saba", "weight_net", "inner_adam", "frozen", "few_shot", "table"]
)
def test_an_interrupted_run_opens_and_continues(bistable, name):
    before, said = Path(name, "metrics.csv").read_text(), summary_of(name)["warnings"]
    assert load_run(name)["k"].tolist() == [0, 0, 2, 2]
    x = torch.load(f"{name}/checkpoints/last.ckpt", weights_only=True)["x"]
    second = {key: value[len(value) // 2] for key, value in x.items()}
    torch.testing.assert_close(load_variables(name, repeat=1)["x"], second)
    assert list(load_model(name).parameters())
    bistable("--resume", name)
    assert Path(name, "metrics.csv").read_text().startswith(before)
    assert len(summary_of(name)["warnings"]) <= len(said)
    assert_as_released(name)


def test_a_wrong_result_of_that_release_says_so_and_keeps_its_version(bistable, report):
    """F2SA followed a wrong gradient on the weight network."""
    stored = summary_of("weight_net")
    assert Summary.read(Path("saba")).known_faults == []
    stored["config"]["solver"] = {"_target_": "bistable.solvers.f2sa.F2SA"}
    stored["overrides"] = [each for each in stored["overrides"] if not each.startswith("solver")]
    shutil.copytree("weight_net", "f2sa")
    Path("f2sa/summary.json").write_text(json.dumps(stored))
    assert "F2SA" in str(Summary.read(Path("f2sa")).known_faults)
    assert "F2SA" not in str(Summary.read(Path("weight_net")).known_faults)
    with pytest.warns(match=r"F2SA.*problem\.integral=false"):
        load_model("f2sa")

    assert Summary.read(Path("table")).known_faults
    bistable("--resume", "table")
    continued = summary_of("table")
    assert continued["known_faults"] and continued["began_in_format"] == 2
    assert continued["versions"]["bistable"] == "0.2.0"
    assert [each["bistable"] for each in continued["continued_with"]] == [version("bistable")]


def test_a_model_has_its_frozen_weights_and_running_statistics():
    logits = load_model("frozen", repeat=1)(torch.eye(10)).detach().numpy()
    assert logits == pytest.approx(pd.read_csv("whole/logits.csv").to_numpy(), abs=1e-6)


def test_a_run_from_python_continues():
    from released_code import solver

    run(solver(), "python", K=6, eval_every=2)
    assert_as_released("python")


def test_a_run_from_python_keeps_a_default_that_has_changed():
    """Its penalties are above today's ceiling."""
    from released_code import clusters

    def solver(**options):
        data = Replicas(clusters(), Split(n_train=20, n_val=10, n_test=10), repeats=2)
        problem = WeightDecay(mlp(), start_at=1.0, **options)
        return TSGD(problem, data, T=2, inner=Level(lr=0.2), outer=Level(lr=2))

    with pytest.raises(InputError, match="ceiling"):
        run(solver(ceiling=0.1), "python_decay", K=6, eval_every=2)
    for _ in range(2):
        run(solver(), "python_decay", K=6, eval_every=2)
    assert_as_released("python_decay")


@pytest.mark.slow
@pytest.mark.parametrize("by", ["its command", "--resume"])
def test_a_sweep_reports_and_continues(bistable, report, by):
    table = report("sweep").out
    assert "pending" in table and "interrupted" in table
    finished = Path("sweep/solver=amigo,K=2/metrics.csv").read_bytes()
    if by == "--resume":
        bistable("--resume", "sweep")
    else:
        bistable(*command_of("sweep/sweep.json"), "hydra.sweep.dir=sweep")
    assert Path("sweep/solver=amigo,K=2/metrics.csv").read_bytes() == finished
    assert len(list(Path("sweep").glob("*/metrics.csv"))) == 4
    for job in Path("whole/sweep").iterdir():
        assert_as_released(f"sweep/{job.name}")


@pytest.mark.slow
def test_a_cleaning_run_reports_predicts_and_is_kept(bistable, report):
    [flagged] = findings_of("cleaning", "flagged", "terminal")
    stored = summary_of("cleaning")["cleaning"]
    assert flagged.numbers == {"flagged": stored["flagged"], "samples": 70}
    assert shows(report("cleaning").out, flagged)
    expected = pd.read_csv("whole/predictions.csv")
    pd.testing.assert_frame_equal(predict("cleaning", "trusted.csv"), expected, check_dtype=False)
    bistable(*command_of("cleaning/summary.json"), "hydra.run.dir=cleaning")
    for name in ("suspects.csv", "comparison.csv", "noise.csv", "model.pt"):
        assert Path("cleaning", name).read_bytes() == (STORED / "cleaning" / name).read_bytes()


@pytest.mark.slow
def test_f2sa_keeps_its_constant_outer_step(bistable):
    """The earlier release's folder is one of today's without `tied`."""
    sweep = ["-m", *command_of("saba/summary.json"), "solver=f2sa", "T=1"]
    sweep = [word for word in sweep if word not in ("K=6", "solver=saba")]
    bistable(*sweep, "K=1,3", "solver.tied=false", "hydra.sweep.dir=constant")
    shutil.copytree("constant/K=1", "old")
    stored = summary_of("old") | {"format": 2, "defaults": None, "status": "interrupted", "K": 3}
    stored["config"]["K"], stored["overrides"] = 3, [*sweep[1:], "K=3"]
    del stored["config"]["solver"]["tied"]
    Path("old/summary.json").write_text(json.dumps(stored))
    assert "solver.tied=False" in bistable(*stored["overrides"], "hydra.run.dir=old").err
    pd.testing.assert_frame_equal(load_run("old"), load_run("constant/K=3"))
