"""Lightning's private names, which `solvers/steps.py` alone may use."""

import re
from operator import attrgetter
from types import SimpleNamespace

import pytest
from pytorch_lightning import LightningModule, Trainer

from tests.support import BARE, ROOT

OF_A_TRAINER = [
    "callbacks",
    "fit_loop._data_source.instance",
    "fit_loop.epoch_loop.manual_optimization.optim_step_progress.total.completed",
]


@pytest.mark.parametrize("name", OF_A_TRAINER)
def test_the_trainer_still_has(name):
    owner, _, last = f"trainer.{name}".rpartition(".")
    assert hasattr(attrgetter(owner)(SimpleNamespace(trainer=Trainer(**BARE))), last)


def test_a_module_still_has_its_trainer():
    assert LightningModule()._trainer is None


def test_they_stand_in_one_file():
    private = re.compile(r"fit_loop|\._trainer\b|\"_trainer\"|trainer\.callbacks\b")
    files = [path for path in (ROOT / "src").rglob("*.py") if private.search(path.read_text())]
    assert [path.name for path in files] == ["steps.py"]
