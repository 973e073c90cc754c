"""Folders from strangers, damaged ones, and file systems that behave otherwise."""

import errno
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock, Timeout

from bistable import InputError, load_model, load_run, predict, run
from bistable.runs import files
from bistable.runs.repair import restore_metrics
from bistable.runs.summary import Summary
from tests.support import ROOT, TINY, mentions, metrics_by_job, solver_for, summary_of

RUN = [*TINY, "T=1", "K=4", "eval_every=2", "hydra.run.dir=out"]


def edit_summary(folder, change):
    summary = summary_of(folder)
    change(summary)
    Path(folder, "summary.json").write_text(json.dumps(summary))


@pytest.mark.slow
def test_a_report_writes_through_no_link(bistable, report):
    bistable(*RUN)
    edit_summary("out", lambda summary: summary.update(status="running"))
    Path("mine.txt").write_text("precious")
    Path("out/.lock").unlink(missing_ok=True)
    for name in (".results.csv.partial", ".report.html.partial", "results.csv", ".lock"):
        Path("out", name).symlink_to(Path("mine.txt").absolute())
    assert report("out").code == 0
    assert Path("mine.txt").read_text() == "precious"
    assert "val_loss" in Path("out/results.csv").read_text()


@pytest.mark.slow
def test_a_report_does_not_import_from_the_folder(bistable, report, monkeypatch):
    bistable(*RUN)
    monkeypatch.chdir("out")
    assert report(".").code == 0
    assert str(Path.cwd()) not in sys.path


def zero_4_kb(path):
    content = bytearray(Path(path).read_bytes())
    content[len(content) // 2 : len(content) // 2 + 4096] = bytes(4096)
    Path(path).write_bytes(content)


def test_zeros_in_a_checkpoint_are_noticed(bistable):
    bistable(*RUN)
    edit_summary("out", lambda summary: summary.update(status="interrupted"))
    zero_4_kb("out/checkpoints/last.ckpt")
    assert mentions(bistable(*RUN, fails=True).err, "last.ckpt", "damaged", "checksum")
    with pytest.raises(InputError, match="damaged"):
        load_model("out")


@pytest.mark.slow
def test_a_longer_job_does_not_start_from_a_damaged_one(bistable):
    sweep = ["-m", *TINY, "T=1"]
    bistable(*sweep, "K=1,2", "hydra.sweep.dir=out")
    zero_4_kb("out/K=2/checkpoints/last.ckpt")
    assert mentions(bistable(*sweep, "K=1,2,3", "hydra.sweep.dir=out").err, "K=2", "damaged")
    bistable(*sweep, "K=1,2,3", "hydra.sweep.dir=whole")
    assert metrics_by_job("out") == metrics_by_job("whole")


@pytest.mark.parametrize("kept", [0, 0.5, 0.999])
def test_shortened_metrics_are_restored(bistable, kept):
    bistable(*RUN)
    path = Path("out/metrics.csv")
    whole = path.read_bytes()
    path.write_bytes(short := whole[: int(kept * len(whole))])
    assert mentions(bistable(*RUN).err, "metrics.csv", "checkpoint")
    assert path.read_bytes() == whole
    path.write_bytes(short)
    with pytest.warns(match="checkpoint"):
        assert load_run("out")["k"].max() == 4
    assert path.read_bytes() == short
    Path("out/checkpoints/last.ckpt").unlink()
    with pytest.raises(InputError, match=r"metrics\.csv is damaged"):
        load_run("out")


def test_the_first_releases_metrics_are_restored_to_the_byte(tmp_path):
    folder = shutil.copytree(ROOT / "tests/fixtures/released/cleaning", tmp_path / "old")
    whole = (folder / "metrics.csv").read_bytes()
    (folder / "metrics.csv").unlink()
    restore_metrics(folder, Summary.read(folder), warn=print)
    assert (folder / "metrics.csv").read_bytes() == whole


def refusing(error):
    def acquire(*_, **__):
        raise error

    return acquire


@pytest.mark.slow
@pytest.mark.parametrize("mode", [["hydra.run.dir=out"], ["-m", "seed=0,1", "hydra.sweep.dir=out"]])
def test_without_locks_there_is_one_warning_and_a_run(bistable, monkeypatch, mode):
    bistable(*TINY, "T=1", "K=1")  # the compiler's cache has locks of its own
    monkeypatch.setattr(FileLock, "acquire", refusing(OSError(errno.ENOLCK, "No locks available")))
    assert bistable(*mode, *TINY, "T=1", "K=1").err.count("no locks") == 1


def test_a_stale_lock_is_named(bistable, monkeypatch):
    monkeypatch.setattr(FileLock, "acquire", refusing(Timeout("out/.lock")))
    assert f"delete {Path('out/.lock').absolute()}" in bistable(*RUN, fails=True).err


def test_replacing_a_file_waits_for_its_reader(tmp_path, monkeypatch):
    refusals, replace = [PermissionError(errno.EACCES, "Access is denied")] * 3, Path.replace
    monkeypatch.setattr(files.time, "sleep", lambda _: None)
    monkeypatch.setattr(
        Path, "replace", lambda *paths: refusing(refusals.pop())() if refusals else replace(*paths)
    )
    files.write_text(tmp_path / "file", "first")
    refusals += [PermissionError(errno.EACCES, "Access is denied")] * 100
    with pytest.raises(InputError, match="Access is denied"):
        files.write_text(tmp_path / "file", "second")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["first"]


@pytest.mark.parametrize("mode", [["hydra.run.dir=out"], ["-m", "hydra.sweep.dir=out"]])
def test_a_launch_removes_what_a_killed_process_has_left(bistable, mode):
    bistable(*mode, *TINY, "T=1", "K=1")
    [job] = (path.parent for path in Path("out").rglob("metrics.csv"))
    homes = job, job / "checkpoints", Path("out")
    for home, name in zip(homes, ["metrics.csv", "last.ckpt", "report.html"], strict=True):
        (home / f".{name}.0123abcd.partial").write_text("half")
    bistable("--resume", "out")
    assert not list(Path("out").rglob("*.partial"))


def test_a_repeat_may_be_a_whole_float(bistable):
    bistable(*RUN)
    inputs = torch.rand(3, 1, 28, 28, generator=torch.Generator().manual_seed(0)).numpy()
    assert predict("out", inputs, repeat=1.0).equals(predict("out", inputs, repeat=1))
    for wrong in (0.5, "1", -1, 2, [1]):
        with pytest.raises(InputError, match="0 to 1"):
            predict("out", inputs, repeat=wrong)


def test_two_writers_of_one_file_do_not_meet(tmp_path):
    with files.replacing(tmp_path / "file") as outer:
        outer.write(b"outer")
        files.write_text(tmp_path / "file", "inner")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["outer"]


def test_predict_takes_an_array_if_the_run_read_no_files(tmp_path):
    run(solver_for(), tmp_path, K=1)
    assert predict(tmp_path, np.zeros((3, 6)))["id"].tolist() == ["1", "2", "3"]
    with pytest.raises(InputError, match="NumPy array"):
        predict(tmp_path, "new.csv")
