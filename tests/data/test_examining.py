"""A Dataset, and Samples made in Python, get the doubts that files get."""

from dataclasses import replace

import numpy as np
import pytest
from torch.utils.data import Dataset, Subset

from bistable import InputError, Replicas, Samples, Split
from bistable.core.errors import Caution
from bistable.data.checking import as_source
from tests.support import QUIET, summary_of

X, Y = np.random.default_rng(0).normal(size=(200, 6)), np.arange(200) % 2


class Made(Dataset):
    """Items of X and Y, in which `change(i)` replaces or adds entries."""

    def __init__(self, change):
        self.change = change

    def __len__(self):
        return 200

    def __getitem__(self, i):
        return {"x": X[i], "label": int(Y[i])} | self.change(i)


def warnings(source):
    return [note for note in source.notes if isinstance(note, Caution)]


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("placeholders", lambda i: {} if i % 5 else {"label": -1}),
        ("placeholders", lambda i: {} if i % 5 else {"label": -100}),
        ("placeholders", lambda i: {"label": ["cat", "dog", ""][i % 3]}),
        ("spellings", lambda i: {"label": ["cat", "dog", "Cat "][i % 3]}),
        ("classes", lambda i: {"label": 1}),
        ("classes", lambda i: {"label": i}),
        ("strays", lambda i: {"x": X[i] * np.nan} if i == 77 else {}),
        ("extremes", lambda i: {"x": X[i] + 99999} if i == 77 else {}),
        ("extremes", lambda i: {"label": -9999.0 if i == 77 else X[i, 0]}),
        ("restated", lambda i: {"x": np.r_[X[i], Y[i]]}),
        ("whole_numbers", lambda i: {"label": float(i % 3)}),
        ("whole_numbers", lambda i: {"label": float(i % 50 + 1)}),
        ("copies", lambda i: {"x": X[i % 100]}),
        ("copies", lambda i: {"x": X[0], "label": int(Y[0])} if i == 77 else {}),
        ("grouped", lambda i: {"patient": f"p{i // 4}"}),
        ("grouped", lambda i: {"user_id": np.int64(i // 4)}),
        ("documents", lambda i: {"document": [i // 4]}),
    ],
)
def test_each_doubt_stops_a_dataset_until_it_is_allowed(kind, change):
    dataset = Made(change)
    with pytest.raises(InputError, match=rf"^Made: .*data\.allow={kind}"):
        Replicas(dataset, Split())
    assert len(warnings(as_source(dataset, "all"))) == 1
    assert not warnings(as_source(dataset, earlier_rules=True))
    dataset.allow = kind
    source = as_source(dataset)
    assert warnings(Replicas(source, Split()).samples) == warnings(source) != []


@pytest.mark.parametrize(
    "change",
    [
        lambda i: {"label": 2 * int(Y[i]) - 1},
        lambda i: {"label": i % 5 - 2},
        lambda i: {"label": float(18 + i % 70)},  # ages
        lambda i: {"x": (X[i] > 0).astype(float)},  # equal by chance
        lambda i: {"x": X[i % 100], "document": i % 100},
        lambda i: {"patient": i // 4, "document": i // 4},
        lambda i: {"id": i, "shop_id": i % 7},
    ],
)
def test_ordinary_datasets_raise_no_doubt(change):
    assert not warnings(as_source(Made(change)))


def test_the_cure_for_a_placeholder_works():
    partly = Made(lambda i: {} if i % 5 else {"label": -1})
    assert as_source(Subset(partly, [i for i in range(200) if i % 5])).classes == ["0", "1"]


CLUMPED = np.r_[X[:100], X[100:120].repeat(5, 0) + X[100:] / 100]
ROLES = np.arange(200) // 100


@pytest.mark.parametrize(
    ("kind", "samples"),
    [
        ("placeholders", Samples(X, np.arange(200) % 3, [-1, 0, 1])),
        ("placeholders", Samples(Made(lambda i: {}), np.arange(200) % 3, [-1, 0, 1])),
        ("strays", Samples(np.where(X > 3, np.inf, X), Y, ["a", "b"])),
        ("copies", Samples(np.r_[X[:100], X[:100]], Y, ["a", "b"], ROLES)),
        ("grouped", Samples(X, Y, ["a", "b"], fields={"subject": np.arange(200) // 4})),
        ("grouped", Samples(CLUMPED, Y, ["a", "b"], ROLES)),
        ("documents", Samples(X, Y, ["a", "b"], ROLES, fields={"document": np.arange(200) // 8})),
    ],
)
def test_samples_get_them_too(kind, samples):
    with pytest.raises(InputError, match=rf"data\.allow={kind}"):
        Replicas(samples, Split())
    assert len(warnings(as_source(replace(samples, allow=[kind])))) == 1


def test_one_copy_stops_a_run_unless_it_stays_within_the_training_set():
    def with_a_copy_at(place):
        rows = np.where(np.arange(200) == place, 0, np.arange(200))
        return Samples(X[rows], Y[rows], ["a", "b"], ROLES)

    assert len(warnings(as_source(with_a_copy_at(50)))) == 1
    with pytest.raises(InputError, match=r"data\.allow=copies"):
        as_source(with_a_copy_at(150))


def test_a_doubt_that_such_data_cannot_have_is_refused():
    with pytest.raises(InputError, match=r"data\.allow.*'sheets'.*Dataset"):
        as_source(Samples(X, Y, ["a", "b"], allow="sheets"))


@pytest.mark.slow
def test_the_command_overrules_with_data_allow(bistable, module):
    module(
        "mine",
        """
        import torch

        def partly():
            inputs = torch.randn(90, 4, generator=torch.Generator().manual_seed(0))
            return torch.utils.data.TensorDataset(inputs, torch.arange(90) % 3 - 1)
        """,
    )
    job = "data=dataset data.source._target_=mine.partly model=linear K=1 T=1 repeats=1"
    refusal = bistable(*QUIET, *job.split(), "hydra.run.dir=no", fails=True)
    assert "data.allow=placeholders" in refusal.err
    bistable(*QUIET, *job.split(), "data.allow=placeholders", "hydra.run.dir=yes")
    assert summary_of("yes")["data"]["classes"] == ["-1", "0", "1"]
