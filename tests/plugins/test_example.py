"""The plugin in examples/plugin, installed by pip as a user would install it."""

import ast
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from omegaconf import OmegaConf

from bistable import Finding, Replicas, Section, Split, Sweep, load_run, load_variables
from bistable.cli import stored_launch
from bistable.cli.sweep.search import _set_directions
from bistable.core import registry
from bistable.data.datasets.synthetic import regression
from bistable.report.contents import Report
from bistable.tracking.run import WandbRun
from tests.stored_runs import write_run
from tests.support import QUIET, ROOT, TINY, summary_of

EXAMPLE = ROOT / "examples/plugin"
RIDGE = ["problem=ridge", "K=4", "T=2", "repeats=3", "hydra.run.dir=out"]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    target = tmp_path_factory.mktemp("plugin")
    offline = ["--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir", "--no-compile"]
    pip = [sys.executable, "-m", "pip", "install", "-q", "--disable-pip-version-check"]
    subprocess.run([*pip, *offline, "--target", target, EXAMPLE], check=True)
    return target


def forget_plugins():
    for cached in registry._installed, registry._load, stored_launch._packaged_targets:
        cached.cache_clear()
    for name in [name for name in sys.modules if name.startswith("bistable_ridge")]:
        del sys.modules[name]


@pytest.fixture(autouse=True)
def installed(site, command, tmp_path_factory):
    """A copy for each test. Its name makes it a library, and so not the user's trusted code."""
    packages = shutil.copytree(site, tmp_path_factory.mktemp("venv") / "site-packages")
    sys.path.append(str(packages))  # `command` restores the path
    forget_plugins()
    yield packages / "bistable_ridge"
    forget_plugins()


def test_it_imports_only_public_names():
    import bistable

    for path in EXAMPLE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "bistable":
                assert node.module == "bistable"
                assert {each.name for each in node.names} <= set(bistable.__all__)


def test_a_run_has_its_problem_metric_file_and_section(bistable):
    printed = bistable(*RIDGE, "logger=none").out
    assert summary_of("out")["ridge"] == {"converged": 0, "repeats": 3}
    assert pd.read_csv("out/ridge.csv")["converged"].tolist() == [False] * 3
    [finding] = [each for each in Report(Sweep("out")).findings("page") if each.kind == "converged"]
    assert finding.numbers == {"converged": 0, "repeats": 3}
    page = Path("out/report.html").read_text().partition("<script>")[0]
    for shown in printed, page:
        assert finding.text in shown and "distance to the exact y" in shown and "penalty" in shown
    assert "<h2>Learned penalties</h2>" in page and "exact ridge solution" in page
    assert "exact y" in Path("out/results.tex").read_text()


def test_its_results_agree_with_the_closed_form(bistable):
    settings = ["dtype=float64", "K=60", "T=8", "outer.lr=0.02", "ridge.tolerance=0.05"]
    bistable(*RIDGE, *QUIET, *settings, "swap=false")
    split = Split(n_train=30, n_val=50, n_test=1000, noise=0)
    train = Replicas(regression(), split, repeats=3, dtype=torch.float64).look_up("train")
    stored, measured = pd.read_csv("out/ridge.csv"), load_run("out").query("k == 60")
    for repeat, penalty in enumerate(stored["penalty"]):
        # Ridge regression is least squares with a further row for each weight.
        rows = np.vstack([train.inputs[repeat], np.sqrt(30 * penalty) * np.eye(8)])
        exact = np.linalg.lstsq(rows, np.append(train.targets[repeat, :, 0], np.zeros(8)))[0]
        distance = np.linalg.norm(load_variables("out", repeat)["y"]["w"].numpy() - exact)
        assert measured["inner_distance"].iloc[repeat] == pytest.approx(distance, rel=1e-4)
        assert distance < 0.01 < np.linalg.norm(exact) and penalty != pytest.approx(np.exp(-2))
    assert summary_of("out")["ridge"]["converged"] == 3


def test_resuming_needs_no_trust_and_rebuilds_a_deleted_file(bistable):
    bistable(*RIDGE, *QUIET)
    written = Path("out/ridge.csv").read_text()
    Path("out/ridge.csv").unlink()
    assert "ridge.csv" in bistable("--resume", "out").err
    assert Path("out/ridge.csv").read_text() == written


def test_the_help_lists_its_option_without_importing_it(bistable):
    [problems] = [line for line in bistable("--help").out.splitlines() if "  problem: " in line]
    assert problems.endswith(", ridge") and "bistable_ridge" not in sys.modules


@pytest.mark.parametrize("override", ["ridge.tolerance=-1", "+ridge.tolerence=1"])
def test_a_bad_key_in_its_section_gets_one_message(bistable, override):
    [message] = bistable(*RIDGE, *QUIET, override, fails=True).err.strip().splitlines()
    assert override.lstrip("+").partition("=")[0] in message


def test_a_broken_plugin_stops_only_the_jobs_that_use_it(bistable, installed):
    (installed / "__init__.py").write_text("raise RuntimeError('it is broken')")
    bistable(*TINY, "K=1", "T=1", "hydra.run.dir=other")
    [message] = bistable(*RIDGE, *QUIET, fails=True).err.strip().splitlines()
    assert "The plugin ridge" in message and "it is broken" in message


@pytest.mark.slow
def test_another_job_and_its_report_never_import_it(bistable):
    bistable(*TINY, "K=1", "T=1", "report=true", "hydra.run.dir=other")
    assert Path("other/report.html").exists() and "bistable_ridge" not in sys.modules


def test_its_module_and_the_table_of_metrics_are_light(installed):
    script = (
        f"import sys; sys.path.append({str(installed.parent)!r}); import bistable_ridge\n"
        "from bistable.core.registry import plugins\n"
        "from bistable.measurements.metrics import metric_table\n"
        "assert {'inner_distance', 'val_perplexity'} <= {*metric_table(plugins({'ridge': {}}))}\n"
        "assert not {'torch', 'pandas'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_search_knows_the_direction_of_its_metric():
    from hydra_plugins.hydra_optuna_sweeper.config import Direction

    sweeper = {"direction": Direction.maximize}  # an Enum stands for the sweeper's default
    root = {"objective": "inner_distance", "ridge": {}, "hydra": {"sweeper": sweeper}}
    assert _set_directions(OmegaConf.create(root)) == {"inner_distance": "minimize"}


@pytest.mark.slow
def test_a_sweep_sends_its_section_and_its_metric_to_wandb(bistable, monkeypatch):
    sent = {}
    monkeypatch.setattr(WandbRun, "log_files", lambda self, pictures, tables: sent.update(tables))
    bistable("-m", "problem=ridge", "K=2", "T=1,2", "repeats=2", "hydra.sweep.dir=out")
    assert sent["verdicts"]["kind"].tolist().count("converged") == 2
    assert len(sent["penalties"]) == len(sent["penalties_"]) == 2
    row = sent["definitions"].set_index("metric").loc["inner_distance"]
    assert (row["title"], row["direction"]) == ("distance to the exact y", "minimize")
    *_, longer = (row for row in Path("out/results.tex").read_text().splitlines() if "$" in row)
    assert Sweep("out").added_metrics() == ["inner_distance"] and "mathbf" in longer


def test_a_plugins_text_stays_text(report, monkeypatch):
    markup = '"><img src=x onerror=f()>[bold]'
    section = Section(
        markup,
        [Finding(markup, markup, markup, tone) for tone in (markup, "failed", "warning")],
        {markup: pd.DataFrame({markup: [markup], "number": [1 / 3]})},
        [markup],
        {markup: markup},
        [(b"", markup)],
        folded={markup: markup},
    )
    monkeypatch.setattr("bistable_ridge.RidgePlugin.sections", lambda *_: [section])
    write_run(Path("a"), ridge={"tolerance": 1})
    printed, page = report("a").out, Path("a/report.html").read_text()
    assert printed.count(markup) == 9 and "0.3333" in printed
    assert "<img src=x" not in page and page.count("&lt;img src=x") == 16
