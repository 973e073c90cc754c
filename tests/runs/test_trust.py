"""A folder from a stranger runs no code. Each planted file only leaves a marker if it is run."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import torch

from bistable import InputError, load_model, predict
from bistable.runs.trust import is_known_model
from tests.support import ROOT, summary_of

NET = """
from pathlib import Path
from torch import nn
Path("marker").touch()
class Net(nn.Module):
    def __init__(self, **_):
        super().__init__()
        self.head = nn.Linear(10, 2)
"""
JOB = "received/tuned/tuning/inner.lr=0.01"


@pytest.fixture(autouse=True)
def received(bistable, monkeypatch, tmp_path):
    """A tuned sweep, unpacked into a folder of its own beside the user's files."""
    shutil.copytree(ROOT / "tests/fixtures/format3/tuned", "received/tuned")
    monkeypatch.syspath_prepend(tmp_path)
    before = set(sys.modules)
    yield
    for name in set(sys.modules) - before:
        if name.split(".")[0] in ("theirs", "received", "mine", "other"):
            del sys.modules[name]


def name_model(target, **arguments):
    summary = summary_of(JOB)
    summary["config"]["model"] = {"_target_": target} | arguments
    Path(JOB, "summary.json").write_text(json.dumps(summary))


def assert_refused():
    for load in load_model, lambda folder: predict(folder, None):
        with pytest.raises(InputError, match="trust_code=True"):
            load(JOB)
    assert not Path("marker").exists()


@pytest.mark.parametrize("place", [JOB, "received/tuned/tuning", "received/tuned"])
@pytest.mark.parametrize("name", ["theirs.Net", "theirs:Net"])
def test_a_file_in_the_run_or_in_any_sweep_around_it(monkeypatch, place, name):
    Path(place, "theirs.py").write_text(NET)
    monkeypatch.syspath_prepend(Path(place).absolute())
    name_model(name)
    assert_refused()
    assert load_model(JOB, trust_code=True).head.weight.shape == (2, 10)
    assert Path("marker").exists()


@pytest.mark.parametrize("file", ["received/theirs", "received/tuned/theirs", "other/theirs"])
def test_a_file_that_is_imported_through_the_folders_that_came_along(file):
    shutil.copytree(JOB, "other")
    Path(f"{file}.py").write_text(NET)
    name_model(f"{file.replace('/', '.')}.Net")
    assert_refused()


@pytest.mark.parametrize(
    "target",
    [
        "sentence_transformers.SentenceTransformer",
        "torch.hub.load",
        "torchvision.models.get_model",
        "torchvision.models.resnet.torch.load",
        "bistable.cli.config.targets.make",
        "this.s",
        "mine.Imported",
        "mine.Path.touch",
        "mine.function",
    ],
)
def test_nothing_but_known_models_and_the_users_own_classes_is_built(module, target):
    mine = "from pathlib import Path\nfrom torch.nn import Linear as Imported\n"
    module("mine", mine + "def function(**_): Path('marker').touch()")
    name_model(target, model_name_or_path=JOB, trust_remote_code=True)
    before = set(sys.modules)
    assert_refused()
    assert not {"this", "sentence_transformers"} & (set(sys.modules) - before)


def test_a_known_model_loads_no_pretrained_one_from_the_folder():
    name_model("bistable.plugins.language.causal_lm.CausalLM", name="received/tuned")
    assert_refused()


def test_nor_does_it_by_an_argument_without_a_name():
    name_model("bistable.plugins.language.causal_lm.CausalLM", _args_=["received/tuned"])
    assert_refused()


def test_a_job_that_is_composed_from_stored_overrides_is_checked_too(bistable):
    shutil.copytree(ROOT / "tests/fixtures/format3/sweep", "received/sweep")
    Path("received/theirs.py").write_text(NET)
    path = Path("received/sweep/sweep.json")
    manifest = json.loads(path.read_text())
    planted = ["+measurements.m._target_=received.theirs.Net", "+measurements.m.s=${seed}"]
    manifest["jobs"]["T=1,K=2"]["overrides"] += planted
    path.write_text(json.dumps(manifest))
    assert "--trust-code" in bistable("--resume", "received/sweep", "seed=1", fails=True).err
    assert not Path("marker").exists()


def test_the_same_command_takes_no_code_from_a_stored_config(bistable):
    Path("received/theirs.py").write_text(NET)
    name_model("received.theirs.Net")
    overrides = [each for each in summary_of(JOB)["overrides"] if not each.startswith("tune=")]
    assert "--trust-code" in bistable(*overrides, f"hydra.run.dir='{JOB}'", fails=True).err
    assert not Path("marker").exists()


def test_the_users_own_class_and_the_known_models_need_no_trust(module):
    assert load_model(JOB)(torch.zeros(1, 10)).shape == (1, 2)
    module("mine", NET)
    Path("sweep.json").write_text('{"method": "bayes"}')  # another program's
    name_model("mine.Net")
    assert load_model(JOB).head.weight.shape == (2, 10)
    for name in "resnet18", "resnet.resnet18", "mobilenet_v3_small":
        assert is_known_model(f"torchvision.models.{name}")


@pytest.mark.parametrize(
    ("section", "value"),
    [
        ("model", {"_target_": "received.theirs.Net"}),
        ("measurements", {"m": {"_target_": "os.system", "_args_": ["touch marker"]}}),
        ("figure", "received.theirs.Net"),
    ],
)
def test_resuming_runs_nothing_that_a_config_names(bistable, section, value):
    Path("received/theirs.py").write_text(NET)
    path = Path("received/tuned/tuning/sweep.json")
    manifest = json.loads(path.read_text())
    manifest["jobs"]["inner.lr=0.5"]["config"][section] = value
    path.write_text(json.dumps(manifest))
    assert "--trust-code" in bistable("--resume", "received/tuned", fails=True).err
    assert not Path("marker").exists()


@pytest.mark.parametrize(
    "words",
    [
        "+hydra.callbacks.c._target_=received.theirs.Net",
        "hydra.searchpath=[pkg://received.theirs]",
        "--config-path pkg://received.theirs",
        "--config-dir received/tuned",
        "--config-dir . --config-name received/theirs",
        "--config-dir . experiment=../received/theirs",
        "hydra/launcher=slurm hydra.launcher.setup=[true]",
    ],
)
def test_resuming_runs_nothing_that_a_stored_command_names(bistable, words):
    Path("received/theirs.py").write_text(NET)
    path = Path("received/tuned/sweep.json")
    manifest = json.loads(path.read_text())
    path.write_text(json.dumps(manifest | {"command": f"{manifest['command']} {words}"}))
    assert "--trust-code" in bistable("--resume", "received/tuned", fails=True).err
    assert not Path("marker").exists()
