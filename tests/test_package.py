import inspect
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import zipfile
from operator import attrgetter
from pathlib import Path

import pandas as pd
import pytest
import torch

import bistable as package
from tests.support import QUIET, ROOT, SMALL


@pytest.mark.slow
def test_the_python_page_runs(bistable):
    sys.path.insert(0, str(Path.cwd()))
    names = {}
    for kind, code in re.findall(
        r"```(\w+)\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S
    ):
        if kind == "bash":
            bistable(*shlex.split(code)[1:], *QUIET)
        elif file := re.match(r"# (\w+\.py)", code):
            Path(file[1]).write_text(code)
        elif kind == "python":
            exec(code, names)
    for metrics in (names["metrics"], names["evaluation"].metrics):
        losses = metrics.groupby("k")["val_loss"].mean()
        assert losses[20] < losses[0]
    assert names["swept"].results()["T"].tolist() == [1, 2]
    assert list(pd.read_csv("runs/results.csv"))[:3] == ["job", "T", "status"]
    assert (names["logits"].shape, names["weights"].shape) == ((1, 10), (6, 500))


def test_the_readmes_solver_finds_wrong_labels(bistable):
    section = (ROOT / "README.md").read_text().split("## Add a solver")[1]
    code, command = re.findall(r"```\w+\n(.*?)```", section, re.S)[:2]
    Path("mine.py").write_text(code)
    bistable(*shlex.split(command)[1:], *QUIET, "repeats=1", "hydra.run.dir=out")
    assert package.load_run("out")["auroc"].iloc[-1] > 0.6


def test_every_public_name_exists_and_is_documented():
    assert [name for name in package.__all__ if not getattr(package, name).__doc__] == []


def test_the_extension_points_have_their_signatures():
    page = (ROOT / "docs/extension-points.md").read_text()
    listed = re.findall(r"`(?!self|super|training_step)([\w.]+)\((.*?)\)`", page)
    for path, arguments in listed:
        parameters = inspect.signature(attrgetter(path)(package)).parameters
        assert re.findall(r"\w+", arguments) == [p for p in parameters if p != "self"], path
    methods = (name for name, value in vars(package.Problem).items() if callable(value))
    hooks = {f"Problem.{name}" for name in methods if not name.startswith("__")}
    assert hooks <= {path for path, _ in listed}


def test_links_in_the_docs_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for link in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name}: {link}"


def test_the_page_of_keys_is_current():
    page = runpy.run_path(ROOT / "scripts/write_keys.py")["page"]()
    assert (ROOT / "docs/keys.md").read_text(encoding="utf-8") == page, "run `make keys`"


def test_every_page_is_in_the_sites_navigation():
    listed = set(re.findall(r"[\w-]+\.md", (ROOT / "mkdocs.yml").read_text()))
    assert {page.name for page in (ROOT / "docs").glob("*.md")} <= listed


@pytest.mark.slow
def test_the_overfitting_page_leads_to_the_better_model(bistable):
    page = (ROOT / "docs/overfitting.md").read_text()
    commands, said, code = re.findall(r"```\w+\n(.*?)```", page, re.S)[:3]
    runpy.run_path(ROOT / "examples/digits.py")
    printed = bistable(*shlex.split(commands.splitlines()[-1])[1:]).out
    for verdict in "overfitted? Yes", "the held-out loss rises.", "without it? Yes":
        assert verdict in said and verdict in printed
    exec(code, names := {})
    truth = pd.read_csv("new.csv")["target"]
    errors = [(names[at]["prediction"].astype(int) != truth).mean() for at in ("best", "last")]
    assert errors == pytest.approx([0.15, 0.20], abs=0.02)


@pytest.mark.slow
def test_the_page_on_deep_networks_beats_plain_training(bistable, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    page = (ROOT / "docs/deep-networks.md").read_text()
    command = re.search(r"```bash\nbistable (.*?)```", page, re.S)[1].replace("\\", "")
    bistable(*command.replace("repeats=3", "repeats=1 swap=false logger=none").split())
    errors = pd.read_csv("outputs/deep/results.csv", index_col="solver")["test_error"]
    assert errors["tsgd"] < errors["baseline (uniform)"] - 0.04
    model = package.load_model("outputs/deep/solver=tsgd")
    assert model(torch.zeros(1, 1, 28, 28)).shape == (1, 10)


@pytest.mark.slow
def test_the_readmes_cleaning_command_finds_what_it_says(bistable):
    readme = (ROOT / "README.md").read_text()
    shutil.copytree(ROOT / "examples", "examples")
    command = re.search(r"bistable (experiment=clean.*?)```", readme, re.S)[1].replace("\\\n", "")
    assert "out/report.html" in bistable(*shlex.split(command), "hydra.run.dir=out").out
    suspects = pd.read_csv("out/suspects.csv")
    wrong = suspects["id"][suspects["flagged"]] % 8 == 0  # as scripts/build_example.py plants them
    said = re.search(r"flags (\d+) of their 75\s+wrong labels, and (\d+) of", readme).groups()
    assert [wrong.sum(), (~wrong).sum()] == pytest.approx(list(map(int, said)), abs=3)


@pytest.mark.slow
def test_the_wheel_runs_a_sweep_outside_the_checkout(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
    )
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    script = "from bistable.cli import main; print(main.CONF); main.main()"
    sweep = ["experiment=figure1", *SMALL, "K=2", "T=1,2", "hydra.sweep.dir=out"]
    env = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    done = subprocess.run(
        [sys.executable, "-c", script, *sweep],
        cwd=tmp_path,
        env=env,
        capture_output=True,
        text=True,
    )
    assert done.stdout.startswith(str(tmp_path / "site/bistable/conf")), done.stderr
    assert (tmp_path / "out/figure1.png").exists()


@pytest.mark.slow
@pytest.mark.parametrize("script", ["benchmark", "table_benchmark"])
def test_a_benchmark_finds_all_that_it_imports(script):
    command = [sys.executable, ROOT / "scripts" / script, "--help"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "usage" in done.stdout, done.stderr
