"""The rules that all of a user's sources share."""

import numpy as np
import pytest

from bistable.core.errors import Caution, InputError
from bistable.data.samples import Role
from bistable.plugins.files.joining import JoinedRows, Part
from bistable.plugins.files.reading import start
from tests.support import mentions


def pooled(labels, val=None, seed=0, holdout=0.2, **columns):
    parts = [Part("a.csv", Role.TRAIN, labels, **columns)]
    if val is not None:
        parts.append(Part("b.csv", Role.TRUSTED, val))
    reading = start(holdout=holdout, seed=seed)
    inputs = [np.arange(len(part.labels))[:, None] + part.role / 2 for part in parts]
    samples = JoinedRows(parts, {}, reading).samples(inputs)
    return samples, " ".join("Warning: " * isinstance(n, Caution) + n for n in samples.notes)


def test_spellings_merge_under_the_commonest():
    pool, notes = pooled(["CAT", "Cat", "Cat", "big  dog", "None"], ["cat ", "Big dog", "None"])
    assert pool.classes == ["big dog", "Cat", "None"]
    assert pool.targets.tolist() == [1, 1, 1, 0, 2, 1, 0, 2]
    assert "'Cat' and 'CAT' and 'cat '" in notes


def test_numbers_merge_and_sort_by_value():
    pool, _ = pooled(["10", "2.0", "1", "1.000e+00"], ["2", "1,0", "10"])
    assert pool.classes == ["1", "2", "10"]
    assert pool.targets.tolist() == [2, 1, 0, 0, 1, 0, 2]


def test_unlabelled_rows_are_left_out_and_the_others_keep_their_place():
    pool, notes = pooled(["a", "", "NaN", "b"], ["a", "b"])
    assert pool.ids == ["train:1", "train:4", "val:1", "val:2"]
    assert mentions(notes, "Warning: a.csv", "2 rows", "('', 'NaN')", "row 2, 3.")


def test_the_holdout_is_stratified_seeded_and_called_unclean():
    labels = ["a"] * 50 + ["b"] * 10 + ["c"] * 2 + ["d"]
    pool, notes = pooled(labels)
    assert np.bincount(pool.targets[pool.roles == Role.TRUSTED]).tolist() == [10, 2, 1]
    assert (np.diff(pool.inputs[pool.roles == Role.TRAIN, 0]) > 0).all()
    assert "not clean" in notes
    assert pool.ids == pooled(labels)[0].ids != pooled(labels, seed=1)[0].ids


def test_a_class_that_the_trusted_set_lacks():
    _, notes = pooled(["tulip", "rose", "rosse"], ["tulip", "rose"])
    assert mentions(notes, "Warning", "trusted", "b.csv", "'rosse'")
    assert "Did you mean 'rose'?" in notes


def test_duplicate_and_blank_ids():
    pool, notes = pooled(list("abab"), list("ab"), ids=["7", "7", "7#2", ""])
    assert pool.ids[:4] == ["7", "7#3", "7#2", "train:4"]
    assert mentions(notes, "Warning", "1 duplicate", "'7#3'")


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (["a", "A"], {}, "one class only, 'a'"),
        (["", ""], {}, "no labelled rows"),
        ([f"{i}000" for i in range(30)], {}, "look like ids or measurements.*task=regression"),
        (["a", "b"], {}, "no rows for the trusted set"),
        (["a", "b"], {"marks": ["1", "x"]}, "no rows for the training set"),
        (["a", "b"], {"marks": ["1", "maybe"]}, "row 2: data.trusted holds 'maybe'"),
        (["a", "b"], {"holdout": 20}, r"data\.holdout=20 is not allowed"),
    ],
)
def test_unusable_labels(labels, options, message):
    with pytest.raises(InputError, match=message):
        pooled(labels, **options)
