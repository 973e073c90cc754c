"""A launch that is refused, and any reading, leave a folder's files as they were."""

from pathlib import Path

import numpy as np
import pytest

from bistable import Sweep, load_model, load_run
from bistable.runs.files import exclusive
from tests.support import summary_of

MINE = """
from torch import nn
class Net(nn.Linear):
    def __init__(self): super().__init__(3, 2)
"""
BASE = ["logger=none", "report=false", "data=arrays", "data.train=train.npz", "data.val=val.npz"]
BASE += ["model._target_=mine.Net", "T=1", "K=2", "repeats=2", "folds=2"]
LAUNCHES = {
    "run": [*BASE, "hydra.run.dir=out"],
    "sweep": ["-m", *BASE, "seed=0,1", "hydra.sweep.dir=out"],
    "tuned": ["-m", *BASE, "inner.lr=0.1,0.2", "tune=[inner.lr]", "hydra.sweep.dir=out"],
    "search": ["-m", *BASE, "seed=0,1", "hydra/sweeper=basic", "hydra.sweep.dir=out"],
}


def save(seed):
    rng = np.random.default_rng(seed)
    for name in ("train", "val"):
        np.savez(f"{name}.npz", X=rng.normal(size=(30, 3)), y=np.arange(30) % 2)


def files(times=False):
    found = (path for path in Path("out").rglob("*") if path.is_file() and path.name != ".lock")
    return {path: (path.read_bytes(), times and path.stat().st_mtime_ns) for path in found}


@pytest.mark.slow
@pytest.mark.parametrize("kind", LAUNCHES)
def test_no_kind_of_refusal_changes_a_file(bistable, module, kind):
    save(0)
    module("mine", MINE)
    launch, resume = LAUNCHES[kind], ["--resume", "out"]
    bistable(*launch)
    before = files()

    def assert_refused(arguments, cause):
        assert cause in bistable(*arguments, fails=True).err
        assert files() == before

    Path("train.npz").rename("moved.npz")
    for arguments in launch, resume:
        assert_refused(arguments, "train.npz")
    assert_refused([*resume, "K=3"], "another config" if kind == "run" else "train.npz")
    save(1)
    assert_refused(launch, "other data")
    save(0)
    module("mine", MINE + "# edited")
    assert_refused(resume, "other code")
    module("mine", MINE)

    with exclusive(Path("out")):
        assert_refused(resume, "in use")
    assert_refused([*resume, "K=0"], "K=0 is not allowed")
    assert_refused([*resume, "Kk=1"], "Kk is not a key")
    assert_refused(["-m", "hydra.sweep.dir=out"], "--resume out")
    assert_refused(["hydra.run.dir=out"], "--resume")
    if kind != "search":  # whose trials with another value are new ones
        assert_refused([*launch, "outer.lr=3"], "another config")
    if kind != "run":
        assert_refused(["-m", "K=3", "threads=1", "hydra.sweep.dir=out"], "leaves out")
        assert_refused([*resume, "data.n_train=999"], "the split needs")
    if kind == "search":
        assert_refused(LAUNCHES["sweep"], "hydra/sweeper=basic")
    if kind == "tuned":
        assert_refused([each for each in launch if "tune" not in each], "holds a tuned sweep")
    assert load_run("out")["k"].max() == 2


def test_reading_writes_nothing_even_where_it_could_repair(bistable, report, module):
    save(0)
    module("mine", MINE)
    bistable(*LAUNCHES["run"])
    whole = Sweep("out").results()
    Path("out/rows.npz").rename("rows.npz")
    Path("out/metrics.csv").write_text("")
    before = files(times=True)
    with pytest.warns(match="checkpoint"):
        assert Sweep("out").results().equals(whole)
        assert report("out", "--out", "elsewhere").code == 0
    load_model("out")
    assert files(times=True) == before
    bistable("--resume", "out")
    assert Path("out/rows.npz").read_bytes() == Path("rows.npz").read_bytes()
    assert summary_of("out")["status"] == "finished"
