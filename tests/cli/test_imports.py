"""What a launch imports, since imports are most of a short one."""

import subprocess
import sys

import pytest

from tests.support import SMALL

pytestmark = pytest.mark.slow

LISTING = "import atexit, sys; atexit.register(lambda: print('\\n', *sys.modules))\n"
COMMAND = "from bistable.cli.main import main; main()"
UNUSED = {"transformers", "torchvision", "sklearn", "scipy.stats", "torchmetrics.functional"}
LATER = """
import bistable, sys
bistable.TSGD
assert "torchmetrics.functional" not in sys.modules
from pytorch_lightning.core.module import Metric
{statement}
import torch, torchmetrics
assert torchmetrics.Metric is Metric and torchmetrics.utilities.dim_zero_cat
metric = BinaryAccuracy()
assert isinstance(metric, Metric) and metric(torch.tensor([1, 0]), torch.tensor([1, 1])) == 0.5
"""


def imported(script, *arguments, cwd=None):
    command = [sys.executable, "-c", LISTING + script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd, timeout=600)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.splitlines()[-1].split())


@pytest.mark.parametrize("folder", [["hydra.run.dir=out"], ["-m", "T=1,2", "hydra.sweep.dir=out"]])
def test_a_launch_imports_nothing_unused_and_a_second_one_no_pytorch(tmp_path, folder):
    job = [*SMALL, "K=2", *folder]
    first = imported(COMMAND, *job, cwd=tmp_path)
    assert {"pytorch_lightning", "matplotlib"} <= first and not UNUSED & first
    for again in job, ["--resume", "out"]:
        assert not {"torch", "matplotlib"} & imported(COMMAND, *again, cwd=tmp_path)


@pytest.mark.parametrize("names", ["run, sweep, clean", "predict, load_model", "L2RW, Evaluation"])
def test_nor_does_python(names):
    assert not UNUSED & imported(f"from bistable import {names}")


@pytest.mark.parametrize(
    "statement",
    [
        "from torchmetrics.classification import BinaryAccuracy",
        "import torchmetrics; BinaryAccuracy = torchmetrics.classification.BinaryAccuracy",
    ],
)
def test_a_user_still_gets_all_of_torchmetrics(statement):
    assert "torchmetrics.functional" in imported(LATER.format(statement=statement))
