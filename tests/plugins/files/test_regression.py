import numpy as np
import pytest

from bistable.core.errors import Caution, InputError
from bistable.plugins.files.arrays import read_arrays
from bistable.plugins.files.table.reader import read_table


@pytest.fixture
def read(tmp_path):
    def read(targets, **options):
        rows = [f"{i % 3};{target}" for i, target in enumerate(targets)]
        (tmp_path / "t.csv").write_text("\n".join(["x;price", *rows]), encoding="utf-8")
        return read_table(tmp_path / "t.csv", label="price", **{"holdout": 0, **options})

    return read


def in_users_units(samples):
    target = samples.encoding["target"]
    return samples.targets * target["scale"] + target["mean"]


def test_targets_are_read_as_the_inputs_are(read):
    samples = read(["0,75 €", "", "1.200,25 €", "-3 €"], task="regression")
    assert (list(samples.classes), samples.targets.dtype) == ([], np.float32)
    assert in_users_units(samples) == pytest.approx([0.75, 1200.25, -3], abs=1e-3)
    assert samples.ids == ["train:1", "train:3", "train:4"]


def test_only_training_rows_set_the_scale(tmp_path):
    np.savez(tmp_path / "t.npz", X=np.eye(4), y=[1, 3, 50.5, np.nan], ok=[0, 0, 1, 0])
    samples = read_arrays(tmp_path / "t.npz", trusted="ok", task="regression")
    assert samples.targets.tolist() == [-1, 1, 48.5]


@pytest.mark.parametrize("cell", ["high", "inf"])
def test_a_target_that_is_no_number(read, cell):
    with pytest.raises(InputError, match=f"row 2: the target '{cell}'"):
        read([1, cell, 3], task="regression")


def test_measurements_are_not_taken_for_classes(read):
    with pytest.raises(InputError, match=r"data\.task=regression"):
        read([0.75, 1.25, 0.5, 2])
    stars = [0.75, 1.25] * 10
    with pytest.raises(InputError, match=r"data\.task=regression"):
        read(stars)
    assert read(stars, earlier_rules=True).classes == ["0.75", "1.25"]
    samples = read(stars, task="classification")
    assert samples.classes == ["0.75", "1.25"]
    assert not any(isinstance(note, Caution) for note in samples.notes)
