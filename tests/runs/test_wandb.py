import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import wandb
from support import SMALL, summary_of

from bistable.callbacks.recorder import Recorder
from bistable.runs.wandb_run import WandbSettings, mode_for


def records(folder):
    """Of each offline piece of a run, oldest first."""
    wandb.teardown()
    pieces = []
    for path in sorted(Path(folder).glob("wandb/offline-*/*.wandb")):
        command = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", path]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        pieces += [json.loads(line) for line in lines.splitlines()]
    return pieces


def history(pieces):
    return [record["history"]["item"] for record in pieces if "history" in record]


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
            assert rows[-1][f"high/{name}"] == result["mean"] + result["interval"]
        assert sum(rows[-1]["weights/right.values"] + rows[-1]["weights/wrong.values"]) == 2 * 60
    assert len({run["run_id"] for run in runs}) == 4
    assert len({run["run_group"] for run in runs}) == 1
    [logged] = history(records("out"))
    assert (logged["figure1._type"], logged["results.nrows"]) == ("image-file", 4)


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
    assert [row["k"] for row in history(pieces)] == [0, 2, 4, 6]


def test_training_outlives_wandb_with_one_warning(bistable, monkeypatch):
    monkeypatch.setattr(wandb, "init", lambda **_: 1 / 0)
    outcome = bistable("-m", *SMALL, "T=1,2", "K=2", "hydra.sweep.dir=out")
    assert outcome.err.count("W&B failed") == 1
    assert summary_of("out/T=2")["status"] == "finished"


@pytest.mark.parametrize("share", [False, True])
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


def test_online_only_with_credentials(monkeypatch, tmp_path):
    netrc = tmp_path / "netrc"
    monkeypatch.setattr(os, "environ", {"NETRC": str(netrc), "HOME": str(tmp_path)})
    assert mode_for(WandbSettings()) == mode_for(WandbSettings(mode="online")) == "offline"
    netrc.write_text("machine api.wandb.ai login user password example")
    assert mode_for(WandbSettings()) is None
    assert mode_for(WandbSettings(mode="offline")) == "offline"
    os.environ["WANDB_MODE"] = "offline"
    assert mode_for(WandbSettings()) == "offline"
