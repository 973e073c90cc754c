"""A second launch skips its checks and its report only if they could not come out otherwise."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bistable.cli.job import running
from bistable.report import figures
from bistable.runs import unchanged
from tests.support import QUIET, SMALL, TINY, summary_of

OUT = ["K=1", "T=1", "hydra.run.dir=out"]


@pytest.fixture
def builds(monkeypatch):
    """Has an entry for each time that a job has read its data."""
    made, builder = [], running.Builder
    monkeypatch.setattr(running, "Builder", lambda *args: made.append(1) or builder(*args))
    return made


def test_a_changed_table_is_refused_whatever_its_size_and_date(bistable, builds):
    rng, path = np.random.default_rng(0), Path("rows.csv")
    rows = pd.DataFrame({"a": rng.normal(size=80), "b": rng.normal(size=80), "y": ["u", "v"] * 40})
    rows.to_csv(path, index=False)
    job = ["data=table", f"data.train={path}", "data.label=y", "repeats=1", "folds=2", *QUIET, *OUT]
    assert bistable(*job).out == bistable(*job).out and len(builds) == 1

    text, stat = path.read_text(), path.stat()
    path.write_text(text.replace(",u\n", ",v\n", 1))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert "other data" in bistable(*job, fails=True).err
    path.write_text(text + "\n")  # other bytes with the same data are checked once
    bistable(*job)
    bistable(*job)
    assert len(builds) == 3
    path.unlink()
    assert "does not exist" in bistable(*job, fails=True).err


def test_another_installation_makes_the_whole_check(bistable, builds, monkeypatch):
    bistable(*TINY, *OUT)
    bistable(*TINY, *OUT, "threads=1")
    assert len(builds) == 1
    monkeypatch.setattr(unchanged, "_installation", lambda: "another")
    bistable(*TINY, *OUT)
    assert len(builds) == 2


def test_an_edit_of_the_package_or_a_new_library_is_another_installation(monkeypatch, tmp_path):
    monkeypatch.setattr(unchanged, "PACKAGE", tmp_path / "bistable")
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "bistable/data").mkdir(parents=True)
    hashes = []
    for text in "ab":
        (tmp_path / "bistable/data/digits.npz").write_text(text)
        hashes.append(unchanged._installation.__wrapped__())
    (tmp_path / "numpy-9.0.dist-info").mkdir()
    assert len({*hashes, unchanged._installation.__wrapped__()}) == 3


@pytest.mark.parametrize(
    ("source", "more", "is_known"),
    [
        ({"_target_": "bistable.data.datasets.mnist.mnist10k"}, {}, True),
        ({"_target_": "bistable.data.datasets.mnist.mnist10k"}, {"_target_": "mine.Net"}, False),
        ({"_target_": "bistable.data.datasets.mnist.mnist"}, {}, False),
        ({"_target_": "torchvision.datasets.MNIST"}, {}, False),
        ({"_target_": "arrays.read_arrays", "train": "X.npz"}, {}, True),
        ({"_target_": "arrays.read_arrays", "train": "X.npz", "val": "X.npy"}, {}, False),
        ({"_target_": "table.reader.read_table", "train": "X.npz", "embed": "model"}, {}, False),
        ({"_target_": "folder.read_folder", "train": "."}, {}, False),
    ],
)
def test_only_inputs_that_are_all_known_have_a_hash(tmp_path, source, more, is_known):
    (tmp_path / "X.npz").touch()
    (tmp_path / "X.npy").touch()
    if "train" in source:
        source = source | {"_target_": f"bistable.plugins.files.{source['_target_']}"}
    config = {"data": {"source": source}, "model": more, "figure": "curves"}
    assert (unchanged.inputs_hash(config, tmp_path) is not None) == is_known


@pytest.mark.slow
def test_a_report_is_drawn_again_only_if_it_would_differ(bistable, report, monkeypatch):
    drawn = []

    def draw(sweep, request, *_):
        drawn.append(request.x)
        sweep.warn("A font is missing.")
        return {"figure1.png": request.x.encode()}

    monkeypatch.setattr(figures, "draw", draw)
    job = [*SMALL, "logger=none", *OUT]
    first, second = bistable(*job), bistable(*job)
    assert drawn == ["k"] and first.out == second.out and "A font is missing" in second.err
    changes = [
        Path("out/report.html").unlink,
        lambda: report("out", "--x", "samples"),
        lambda: job.append("figure=curves"),
    ]
    for change in changes:
        change()
        drawn.clear()
        bistable(*job)
        assert drawn == ["k"]
    assert summary_of("out")["config"]["figure"] == "curves"
    shutil.move("out", "renamed")  # the page has the folder's name as its title
    bistable("--resume", "renamed")
    assert drawn == ["k", "k"]
    shutil.copytree("renamed", "sent/renamed")  # whoever sends a folder can forge its hashes
    bistable("--resume", "sent/renamed")
    assert drawn == ["k", "k", "k"]
