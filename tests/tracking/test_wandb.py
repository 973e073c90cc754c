import json
import math
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import wandb

from bistable import Sweep, load_variables
from bistable.report import overfitting_text
from bistable.tracking.sweep import send
from bistable.training.callbacks.recorder import Recorder
from tests.stored_runs import findings_of, write_run
from tests.support import SMALL, TINY, summary_of

SHORT = [*SMALL, "T=1", "K=2", "report=false", "hydra.run.dir=out"]


@pytest.fixture(autouse=True)
def fresh_session():
    """W&B reads its variables once."""
    wandb.teardown()
    yield
    wandb.teardown()


def records(folder):
    """Of each offline piece of a run, oldest first."""
    wandb.teardown()
    pieces = []
    for path in sorted(Path(folder).glob("wandb/offline-*/*.wandb")):
        command = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", path]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        pieces += [json.loads(line) for line in lines.splitlines()]
    return pieces


def panels(pieces):
    """The keys of numbers that get a panel: those that are logged, and not defined as hidden."""
    defined = {each["metric"]["name"]: each["metric"] for each in pieces if "metric" in each}
    numbers = {key for row in history(pieces) for key in row if key[0] != "_" and "." not in key}
    shown = {key for key in numbers if not defined[key]["options"].get("hidden")}
    # `wandb leet` draws whatever has an axis, hidden or not.
    assert shown == {key for key in numbers if defined[key]["step_metric"] in numbers}
    return shown


def summary_in(pieces):
    updates = [each["summary"].get("update", {}) for each in pieces if "summary" in each]
    return {key: value for update in updates for key, value in update.items() if key[0] != "_"}


def history(pieces):
    return [record["history"]["item"] for record in pieces if "history" in record]


@pytest.mark.slow
def test_a_two_by_two_sweep_leaves_four_runs_and_a_summary(bistable):
    bistable("-m", *SMALL, "T=1,2", "K=2,4", "eval_every=2", "hydra.sweep.dir=out")
    runs = []
    for folder in Path("out").glob("T=*"):
        pieces, summary = records(folder), summary_of(folder)
        runs.append(next(record["run"] for record in pieces if "run" in record))
        assert runs[-1]["display_name"] == folder.name
        rows = history(pieces)
        assert [row["k"] for row in rows] == list(range(0, summary["K"] + 1, 2))
        for name in ("gap", "swap_gap", "train_val_gap"):
            result = summary["results"][name]
            assert rows[-1][name] == result["mean"]
            assert rows[-1][f"within/high/{name}"] == result["mean"] + result["interval"]
        assert sum(rows[-1]["weights/right.values"] + rows[-1]["weights/wrong.values"]) == 2 * 60
    assert len({run["run_id"] for run in runs}) == 4
    assert len({run["run_group"] for run in runs}) == 1
    [logged] = history(records("out"))
    assert (logged["figure1._type"], logged["results.nrows"]) == ("image-file", 4)
    assert logged["comparisons.nrows"] == len(pd.read_csv("out/comparisons.csv"))
    assert (logged["repeats.nrows"], logged["learned_weights.nrows"]) == (4 * 2, 4 * 40)
    assert logged["verdicts.nrows"] > 2 and logged["verdicts_claims.nrows"] == 4
    [claim, *_] = findings_of("out", "claim")
    assert claim.text in runs_in("out")[-1]["notes"]


@pytest.mark.slow
def test_the_axes_and_the_steps_are_those_of_the_whole_run(bistable):
    job = [*SMALL, "T=3", "eval_every=1", "outer.schedule=inverse", "problem=weight_decay"]
    job += [
        "optimizer=sgd",
        "outer.lr=2",
        "inner.lr=0.1",
        "inner.batch_size=5",
        "outer.batch_size=7",
    ]
    bistable("-m", *job, "K=1,2", "dtype=float64", "hydra.sweep.dir=out")
    start, first, second = history(records("out/K=2"))
    assert [(row["KT"], row["samples"]) for row in (start, first, second)] == [
        (0, 0),
        (3, 22),
        (6, 44),
    ]
    assert first["seconds"] == history(records("out/K=1"))[-1]["seconds"] < second["seconds"]
    assert [(row["inner_lr"], row["outer_lr"]) for row in (first, second)] == [(0.1, 2), (0.1, 1)]
    moves = [
        [load_variables(f"out/K={K}", repeat=r)["x"] for K in (1, 2)] for r in range(2)
    ]  # at a step size of 1, the move is the hypergradient
    lengths = [math.hypot(*(float(a[n] - b[n]) for n in a)) for a, b in moves]
    assert second["hypergradient_norm"] == pytest.approx(sum(lengths) / 2, rel=1e-6)
    assert history(records("out"))[0]["learned_values.nrows"] == 2 * 2 * 2


@pytest.mark.slow
def test_a_resumed_run_keeps_its_id_and_logs_each_step_once(bistable, monkeypatch):
    run, save = (
        [*SMALL, "T=1", "K=6", "eval_every=2", "report=false", "hydra.run.dir=out"],
        Recorder.save,
    )
    with monkeypatch.context() as patch:
        patch.setattr(Recorder, "save", lambda self: save(self) if self.solver.k < 4 else 1 / 0)
        bistable(*run, fails=True)
    bistable(*run)
    pieces = records("out")
    assert {r["run"]["run_id"] for r in pieces if "run" in r} == {summary_of("out")["wandb"]["id"]}
    assert [(row["k"], row["_step"]) for row in history(pieces)] == [(k, k) for k in (0, 2, 4, 6)]
    assert all(run["resume"] for run in runs_in("out"))


@pytest.mark.slow
def test_training_outlives_wandb_with_one_warning(bistable, monkeypatch):
    monkeypatch.setattr(wandb, "init", lambda **_: 1 / 0)
    outcome = bistable("-m", *SMALL, "T=1,2", "K=2", "report=false", "hydra.sweep.dir=out")
    assert outcome.err.count("division by zero") == 1
    assert summary_of("out/T=2")["status"] == "finished"


@pytest.mark.parametrize("share", [False, True])
@pytest.mark.slow
def test_users_ids_go_to_wandb_only_on_request(bistable, share):
    rows = [f"secret{i},{i % 7},{'ab'[i % 2]}" for i in range(40)]
    Path("rows.csv").write_text("\n".join(["name,size,kind", *rows]))
    data = "data=table data.train=rows.csv data.label=kind data.id=name model=linear"
    bistable(
        "experiment=clean",
        *data.split(),
        "K=2",
        "repeats=1",
        "report=false",
        f"logger.share_samples={share}",
        "hydra.run.dir=out",
    )
    wandb.teardown()
    sent = b"".join(path.read_bytes() for path in Path("out/wandb").rglob("*") if path.is_file())
    assert (b"secret1" in sent) == share


def runs_in(folder):
    return [record["run"] for record in records(folder) if "run" in record]


@pytest.mark.slow
def test_an_offline_launch_says_so_once_with_the_command_that_uploads(bistable):
    outcome = bistable("-m", *SMALL, "T=1,2", "K=2", "report=false", "hydra.sweep.dir='a b'")
    [line] = [line for line in outcome.err.splitlines() if "W&B is offline" in line]
    paths = line.split("wandb sync ")[1]
    listed = subprocess.run(f"ls {paths}", shell=True, capture_output=True, text=True, check=True)
    assert listed.stdout.count("offline-run-") == 2


@pytest.mark.slow
def test_the_sources_have_valid_keys_and_panels_of_their_own(bistable):
    names = {"Web": "ab", "web": "cd", "C++": "ef", "Common Crawl": "gh"}
    Path("texts").mkdir()
    for name, letters in names.items():
        Path(f"texts/{name}.txt").write_text("\n".join(f"{i} {letters * 20}" for i in range(20)))
    Path("val.txt").write_text("\n".join(f"{'abba ' * 9}{i}" for i in range(40)))
    data = "data=corpus data.train=texts data.val=val.txt"
    job = "problem=source_weights K=1 repeats=1 folds=0 report=false hydra.run.dir=out"
    bistable(*data.split(), *job.split())
    pieces, results = records("out"), summary_of("out")["results"]
    [renamed] = [each["config"]["update"]["metric_names"] for each in pieces if "config" in each]
    shares = {key for key in panels(pieces) if not key.startswith("Main/")}
    assert {renamed.get(key, key) for key in shares} == {f"share_{name}" for name in names}
    assert all(key.isidentifier() for key in shares) and len(set(map(str.lower, shares))) == 4
    for key in shares:
        assert history(pieces)[-1][key] == results[renamed.get(key, key)]["mean"]


@pytest.mark.slow
def test_wandbs_variables_count_and_an_agent_merges_no_jobs(bistable, monkeypatch, tmp_path):
    variables = {"PROJECT": "mine", "ENTITY": "team", "DIR": str(tmp_path / "elsewhere")}
    for name, value in (variables | {"SWEEP_ID": "search", "RUN_ID": "agents"}).items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    bistable("-m", *SMALL, "T=1,2", "K=2", "hydra.sweep.dir=out")
    runs = runs_in("elsewhere")
    assert {(run["project"], run["entity"]) for run in runs} == {("mine", "team")}
    ids = {summary_of(f"out/T={T}")["wandb"]["id"] for T in (1, 2)}
    assert {run["run_id"] for run in runs} == ids | {"agents"}
    assert not list(Path("out").rglob("*.wandb"))


@pytest.mark.slow
def test_any_folder_can_be_sent_later(bistable, report):
    bistable("-m", *TINY, "T=1,2", "K=4", "eval_every=2", "hydra.sweep.dir=out")
    outcome = report("out", "--send")
    [folder] = Path("out").glob("wandb-*")
    assert outcome.code == 0 and f"wandb sync {folder.absolute()}/wandb" in outcome.out
    assert {run["display_name"] for run in runs_in(folder)} == {"T=1", "T=2", "summary"}
    rows = [row for row in history(records(folder)) if "val_loss" in row]
    assert sorted(row["k"] for row in rows) == [0, 0, 2, 2, 4, 4]
    assert all({"seconds", "KT", "hypergradient_norm"} <= row.keys() for row in rows if row["k"])
    means = {summary_of(f"out/T={T}")["results"]["val_loss"]["mean"] for T in (1, 2)}
    assert sorted(row["val_loss"] for row in rows if row["k"] == 4) == pytest.approx(sorted(means))


def test_without_a_test_set_the_held_out_error_is_on_the_first_screen(tmp_path):
    empty = dict.fromkeys(("test_loss", "test_error", "gap"), math.nan)
    write_run(tmp_path / "run", empty | {"heldout_error": 0.2, "mine": 1})
    send(tmp_path / "run", tmp_path, files=[])
    [folder] = tmp_path.glob("wandb-*")
    assert panels(records(folder)) == {"Main/val_loss", "Main/heldout_error", "mine"}


def test_a_run_has_eight_panels_and_its_results_and_answer_in_its_summary(bistable):
    bistable(*SHORT, "folds=2")
    pieces, [run] = records("out"), Sweep("out").runs
    first = ("train_loss", "val_loss", "heldout_loss", "test_loss", "test_error")
    gaps = ("swap_gap", "fold_gap", "train_val_gap")
    assert panels(pieces) == {f"Main/{name}" for name in (*first, *gaps)}

    axes = {"k", "KT", "epoch", "seconds", "samples", "gradients", "products"}
    released = {"hypergradient_norm", "inner_lr", "outer_lr", "Main/gap", "weights/wrong.values"}
    ends = {"within/low/fold_gap", "within/high/fold_gap"}
    assert axes | released | ends | set(run.results) <= history(pieces)[-1].keys()

    summary = summary_in(pieces)
    answer = {"overfitted", "overfitted_by", "overfitted_by_interval", "stop_k", "best_k"}
    assert summary.keys() == {*run.results, *axes, *answer, "answer", "diverged", "status"}
    assert summary["best_k"] == summary_of("out")["best_k"]
    row = Sweep("out").results().iloc[0]
    for key in ("stop_k", "overfitted", "overfitted_by", "val_loss", "status"):
        assert summary[key] == pytest.approx(row[key])
    notes = [each["run"].get("notes") for each in pieces if "run" in each][-1]
    findings = list(overfitting_text.findings(run))
    assert findings and all(each.text in notes for each in findings)
