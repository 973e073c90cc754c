"""A second launch gives the results of today's code and data, or is refused."""

import json
import shutil
import sys
import types
from pathlib import Path

import cloudpickle
import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from bistable import (
    InputError,
    Reweighting,
    Samples,
    load_model,
    load_run,
    predict,
    run,
    write_report,
)
from bistable.core.object_code import object_hash, target_hashes
from bistable.core.signals import Interrupted
from bistable.core.user_code import source_hash
from bistable.runs.staleness import edits
from bistable.runs.summary import Summary
from tests.support import QUIET, ROOT, mentions, mlp, replicas, solver_for, summary_of, train

NOTEBOOK = """
from torch import nn
OPTIONS, SLOPE = {{"scale": {scale}}}, {slope}
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(6, 4), nn.Linear(4, 3)
        nn.init.zeros_(self.last.weight)
    def forward(self, u):
        return self.last((SLOPE * self.first(u)).{activation}()) * OPTIONS["scale"]
"""


@pytest.fixture
def notebook(monkeypatch):
    """Runs a cell in a `__main__` without a file, and returns its model."""
    monkeypatch.setitem(sys.modules, "__main__", main := types.ModuleType("__main__"))

    def cell(before="", **changes):
        text = NOTEBOOK.format(**{"activation": "tanh", "scale": 1, "slope": 1} | changes)
        exec(before + text, vars(main))
        return main.Net

    return cell


def launch(model, folder, **options):
    return run(solver_for(problem=Reweighting(model)), folder, K=3, **options)


def layers(activation):
    return nn.Sequential(nn.Linear(6, 4), activation(), nn.Linear(4, 3))


def test_another_activation_in_a_closure_is_refused(tmp_path):
    def model(activation):
        return lambda: layers(activation)

    first = launch(model(nn.Tanh), tmp_path)
    pd.testing.assert_frame_equal(launch(model(nn.Tanh), tmp_path), first)
    with pytest.raises(InputError, match=r"model.*edited.*accept_edits"):
        launch(model(nn.ReLU), tmp_path)
    for options in ({"accept_edits": True}, {}):  # once accepted, it only warns
        with pytest.warns(match=r"k = 3.*other code"):
            pd.testing.assert_frame_equal(launch(model(nn.ReLU), tmp_path, **options), first)


def test_edits_in_a_notebook_are_refused_and_rounding_is_not(tmp_path, notebook):
    launch(notebook(), tmp_path)
    launch(notebook("# another line\nscale = first = 5", scale=1 + 1e-6), tmp_path)
    for change in ({"activation": "relu"}, {"slope": 2}):
        with pytest.raises(InputError, match="edited"):
            launch(notebook(**change), tmp_path)
    with pytest.raises(InputError, match="another loss"):  # no hash sees into a dictionary
        launch(notebook(scale=1.1), tmp_path)


def test_a_class_has_the_hash_of_its_copy_in_a_worker(notebook, monkeypatch):
    model = notebook()
    original, pickled = target_hashes(["__main__.Net"]), cloudpickle.dumps(model)
    monkeypatch.setattr(cloudpickle.cloudpickle, "_DYNAMIC_CLASS_TRACKER_BY_ID", {})
    copied = cloudpickle.loads(pickled)
    assert copied is not model and {"__main__.Net": object_hash(copied)} == original


def test_a_helper_object_counts_also_behind_a_librarys_decorator(notebook):
    def hashed(factor):
        helper = (
            f"import torch\nclass Rate:\n    @torch.no_grad()\n    def at(s): return {factor}\n"
        )
        holder = notebook(helper)()
        holder.rate = sys.modules["__main__"].Rate()
        return object_hash(holder)

    assert hashed(1) == hashed(1) != hashed(2)


def test_a_script_of_the_last_release_is_held_to_the_hash_of_its_file(notebook):
    notebook()
    now = Summary(config={}, code=target_hashes(["__main__.Net"]))
    for stored, found in (source_hash(sys.modules["__main__"]), 0), ("0" * 16, 1):
        assert len(edits(Summary(config={}, code={"__main__.Net": stored}), now)) == found


def test_a_built_module_with_other_initial_weights_is_another_run(tmp_path):
    def built(seed):
        torch.manual_seed(seed)
        return layers(nn.Tanh)

    first = launch(built(0), tmp_path)
    pd.testing.assert_frame_equal(launch(built(0), tmp_path), first)
    with pytest.raises(InputError, match=r"other weights.*accept_edits"):
        launch(built(1), tmp_path)


@pytest.mark.parametrize("error", [Interrupted, ZeroDivisionError])
def test_only_a_crashed_run_goes_on_after_an_edit(tmp_path, error):
    def measurement(stops_at):
        def measure(solver):
            if solver.k == stops_at:
                raise error
            return {}

        return {"measurements": [measure], "eval_every": 1}

    with pytest.raises(error):
        launch(mlp(), tmp_path, **measurement(2))
    if error is Interrupted:
        with pytest.raises(InputError, match=r"measurement.*edited"):
            launch(mlp(), tmp_path, **measurement(None))
    with pytest.warns(match="other code"):
        launch(mlp(), tmp_path, **measurement(None), accept_edits=error is Interrupted)
    assert load_run(tmp_path)["k"].max() == 3


CRASHING = """
import bistable

class Mine(bistable.Reweighting):
    def inner_loss(self, x, y, batch):
        return {inner} * super().inner_loss(x, y, batch)

    def outer_loss(self, x, y, batch):
        return {outer} * super().outer_loss(x, y, batch)

def measure(solver):
    return {{"mine": [1 / (solver.k - {crashes_at})] * 2}}
"""


def test_after_a_crash_an_edit_is_accepted_only_if_the_losses_are_as_they_were(bistable, module):
    toy = [*QUIET, "data=logistic", "model=linear", "T=1", "K=3", "repeats=2", "eval_every=1"]
    toy += ["problem._target_=mine.Mine", "+measurements.m._target_=mine.measure"]
    module("mine", CRASHING.format(inner=1, outer=1, crashes_at=2))
    assert "ZeroDivisionError" in bistable(*toy, "hydra.run.dir=out", fails=True).err
    for losses, changed in ({"inner": 2, "outer": 1}, "inner"), ({"inner": 1, "outer": 2}, "outer"):
        module("mine", CRASHING.format(**losses, crashes_at=9))
        assert f"another {changed} loss" in bistable("--resume", "out", fails=True).err
    module("mine", CRASHING.format(inner=1, outer=1, crashes_at=9))
    assert "other code" in bistable("--resume", "out").err
    assert load_run("out")["k"].max() == 3


def test_a_model_whose_code_was_edited_is_not_loaded(tmp_path, notebook):
    launch(notebook(), tmp_path)
    inputs = np.ones((2, 6))
    trained = predict(tmp_path, inputs)["probability"]
    edited = notebook(activation="relu")
    for load in load_model, lambda folder: predict(folder, inputs):
        with pytest.raises(InputError, match=r"edited.*accept_edits=True"):
            load(tmp_path)
    for consent in {"accept_edits": True}, {"into": edited()}:
        assert not np.allclose(predict(tmp_path, inputs, **consent)["probability"], trained, 0, 0)


def test_the_probe_changes_no_state_of_a_problem(tmp_path):
    class Counting(Reweighting):
        calls = 0

        def inner_loss(self, x, y, batch):
            self.calls += 1
            return super().inner_loss(x, y, batch) / self.calls

    recorded, plain = (solver_for(problem=Counting(mlp())) for _ in range(2))
    run(recorded, tmp_path, K=2)
    train(plain, 2)
    assert len(summary_of(tmp_path)["probe"]) == 3
    torch.testing.assert_close(recorded.variables(), plain.variables(), rtol=0, atol=0)


@pytest.mark.slow
def test_own_settings_are_columns(tmp_path):
    for width in np.array([2, 4]):
        launch(mlp(int(width)), tmp_path / str(width), settings={"width": width, "wide": width > 2})
    write_report(tmp_path)
    assert pd.read_csv(tmp_path / "results.csv")["width"].tolist() == [2, 4]
    assert set(load_run(tmp_path)["wide"]) == {False, True}
    with pytest.raises(InputError, match=r"width \D*2\D+3\b"):
        launch(mlp(2), tmp_path / "2", settings={"width": 3, "wide": False})
    for name in ("seed", "gap"):
        with pytest.raises(InputError, match=f"settings has '{name}'"):
            launch(mlp(2), tmp_path / name, settings={name: 1})


def test_samples_under_other_names_are_other_data(tmp_path):
    def named(classes="ab", first=0):
        inputs, ids = np.linspace(0, 1, 600).reshape(100, 6), range(first, first + 100)
        samples = Samples(inputs, np.arange(100) % 2, list(classes), ids=list(map(str, ids)))
        return run(solver_for(replicas(samples)), tmp_path, K=1)

    named()
    for change, what in ({"classes": "ba"}, "class names"), ({"first": 1}, "ids"):
        with pytest.raises(InputError, match=f"their {what} have changed"):
            named(**change)


STORED = ROOT / "tests/fixtures/format2"


@pytest.fixture
def clean(request, bistable):
    """The arguments of a cleaning run that has finished: just now, or under the last release."""
    arguments = [*summary_of(STORED / "cleaning")["overrides"], "hydra.run.dir=cleaning"]
    for name in ("train.csv", "trusted.csv"):
        shutil.copy(STORED / name, name)
    if request.param == "released":
        shutil.copytree(STORED / "cleaning", "cleaning")
    else:
        arguments += ["+clean.refit.fewest_steps=3", "clean.refit.epochs=1"]
        bistable(*arguments)
    return arguments


@pytest.mark.slow
@pytest.mark.parametrize("clean", ["new", "released"], indirect=True)
def test_other_ids_column_names_and_units_are_refused(bistable, clean):
    for what, change in [
        ("ids", lambda table: table.assign(tag=np.roll(table["tag"], 1))),
        ("column names or units", lambda table: table.rename(columns={"mass": "weight"})),
        ("column names or units", lambda table: table.assign(mass=2 * table["mass"])),
        ("class names", lambda table: table.replace("lime", "lemon")),
    ]:
        for name in ("train.csv", "trusted.csv"):
            change(pd.read_csv(STORED / name)).to_csv(name, index=False)
        assert f"their {what} have changed" in bistable(*clean, fails=True).err


@pytest.mark.slow
@pytest.mark.parametrize("clean", ["released"], indirect=True)
def test_the_last_releases_results_are_rebuilt(bistable, clean):
    Path("cleaning/suspects.csv").write_bytes((STORED / "cleaning/suspects.csv").read_bytes()[:99])
    Path("cleaning/model.pt").unlink()
    with pytest.raises(InputError, match=r"model\.pt is missing.*--resume"):
        load_model("cleaning")
    assert mentions(bistable(*clean).err, "model.pt, suspects.csv", "rebuilt")
    assert len(pd.read_csv("cleaning/suspects.csv")) == 70 and Path("cleaning/model.pt").exists()


@pytest.mark.parametrize("clean", ["new"], indirect=True)
@pytest.mark.slow
def test_deleted_and_cut_results_are_rebuilt(bistable, clean):
    suspects, model = Path("cleaning/suspects.csv"), Path("cleaning/model.pt")
    whole = {path: path.read_bytes() for path in Path("cleaning").glob("*.[cp]*")}
    suspects.write_bytes(b"".join(whole[suspects].splitlines(keepends=True)[:-1]))
    model.write_bytes(whole[model][:-9])
    assert mentions(bistable(*clean).err, "model.pt, suspects.csv", "rebuilt")
    assert {path: path.read_bytes() for path in whole} == whole

    suspects.write_text("my notes\n")
    bistable(*clean)
    [copy] = Path("cleaning").glob("*.bak")
    assert (copy.read_text(), suspects.read_bytes()) == ("my notes\n", whole[suspects])
    suspects.unlink()
    Path("cleaning/checkpoints/last.ckpt").unlink()
    assert mentions(bistable(*clean, fails=True).err, "suspects.csv", "no checkpoint")


@pytest.mark.slow
@pytest.mark.parametrize("left", [b"", bytes(99), b'{"format": 3, "sta', None])
def test_a_lost_summary_comes_back_from_the_checkpoint(bistable, left):
    toy = [*QUIET, "data=logistic", "model=linear", "T=1", "K=2", "repeats=2", "hydra.run.dir=out"]
    bistable(*toy)
    path, metrics = Path("out/summary.json"), Path("out/metrics.csv").read_bytes()
    results = summary_of("out")["results"]
    path.unlink() if left is None else path.write_bytes(left)
    assert load_run("out")["k"].max() == 2
    assert "another config" in bistable(*toy, "seed=1", fails=True).err
    bistable(*toy)
    assert json.loads(path.read_text())["results"] == results
    assert Path("out/metrics.csv").read_bytes() == metrics
