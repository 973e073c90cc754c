"""No column gives the label away, and no set another's rows."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from bistable import Replicas, Split
from bistable.core.errors import Caution, InputError
from bistable.data.samples import Role
from bistable.ingest.arrays import read_arrays
from bistable.ingest.folder import read_folder
from bistable.ingest.memory import from_memory
from bistable.ingest.table.reader import read_table

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(60, 4)), np.arange(60) % 3
FRAME = pd.DataFrame(X, columns=list("abcd"))


def sizes(samples):
    return np.bincount(samples.roles, minlength=3).tolist()


@pytest.mark.parametrize(
    "extra",
    [
        {"code": Y * 10 + 7},
        {"code": np.array(["elm", "oak", "ash"])[Y]},
        {"code": np.where(np.arange(60) < 9, np.nan, Y)},
        {"code": Y == 1, "other": Y == 2},
    ],
)
def test_a_column_that_restates_the_label_is_refused(extra):
    with pytest.raises(InputError, match=r"column 'code'.* restates the label.*data\.drop"):
        from_memory(FRAME.assign(**extra), Y)
    dropped = from_memory(FRAME.assign(**extra), Y, drop=list(extra))
    np.testing.assert_array_equal(dropped.inputs, from_memory(FRAME, Y).inputs)
    assert from_memory(FRAME.assign(**extra), Y, keep=list(extra)).inputs.shape[1] > 4


def test_so_is_an_array_that_holds_its_labels():
    with pytest.raises(InputError, match=r"column 4 restates.*data\.allow=restated"):
        from_memory(np.c_[X, Y], Y)
    assert from_memory(np.c_[X, Y], Y, allow="restated").inputs.shape == (60, 5)


@pytest.mark.parametrize("column", [Y == 0, Y + X[:, 0] / 100, np.r_[1, Y[1:]]])
def test_a_column_that_only_tells_much_is_an_input(column):
    assert from_memory(np.c_[X, column], Y).inputs.shape == (60, 5)


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])
def test_a_checked_row_replaces_its_copies(form):
    twice, labels = np.r_[X, X], np.r_[Y, Y]
    samples = from_memory(form(twice), labels, (form(X[:6]), Y[1:7]))
    assert samples.ids[:108] == [str(row) for row in range(120) if row % 60 >= 6]
    assert samples.targets[108:].tolist() == Y[1:7].tolist()
    assert "12 rows of the training set" in " ".join(n for n in samples.notes if type(n) is Caution)
    assert sizes(from_memory(form(twice), labels, (form(X[:6]), Y[:6]), allow="copies"))[0] == 120


def test_a_marked_row_replaces_its_copy():
    assert sizes(from_memory(np.r_[X, X[:3]], np.r_[Y, Y[:3]], np.arange(63) >= 60)) == [57, 3, 0]


def test_files_of_arrays_in_another_precision(tmp_path):
    for name, inputs in {"train": X, "val": X[:9].astype(np.float32), "test": X[6:12]}.items():
        np.save(tmp_path / f"X_{name}.npy", inputs)
        np.save(tmp_path / f"y_{name}.npy", Y[: len(inputs)])
    samples = read_arrays(*(tmp_path / f"X_{name}.npy" for name in ("train", "val", "test")))
    assert sizes(samples) == [48, 6, 6]
    assert len(np.unique(np.asarray(samples.inputs), axis=0)) == 60


def test_ids_find_a_copy_whose_cells_were_corrected_too(tmp_path):
    table = FRAME.assign(id=[f"t{row}" for row in range(60)], y=Y)
    table.to_csv(tmp_path / "t.csv", index=False)
    table.loc[0, "a"] = 0.5
    table[:6].to_csv(tmp_path / "v.csv", index=False)
    samples = read_table(tmp_path / "t.csv", tmp_path / "v.csv", label="y", id="id")
    assert samples.ids == [*table["id"][6:], *table["id"][:6]]
    assert samples.cells["b"].astype(float).tolist() == [*X[6:, 1], *X[:6, 1]]

    table[:6].assign(b=X[:6, 2]).to_csv(tmp_path / "v.csv", index=False)  # others, numbered anew
    samples = read_table(tmp_path / "t.csv", tmp_path / "v.csv", label="y", id="id")
    assert (sizes(samples), samples.ids[60]) == ([60, 6, 0], "t0#2")


@pytest.mark.parametrize("columns", [3, 8])
def test_rows_that_are_equal_by_chance_stay(columns):
    rng = np.random.default_rng(columns)
    inputs, labels = rng.integers(2, size=(400, columns)), rng.integers(2, size=400)
    assert sizes(from_memory(inputs[:300], labels[:300], (inputs[300:], labels[300:])))[0] == 300
    with pytest.raises(InputError, match=r"400 rows of the training set.*rows of its own"):
        from_memory(inputs, labels, (inputs, labels))


def test_texts_are_copies_if_they_are_the_same():
    texts = pd.DataFrame(
        {"said": [f"{word} {i}" for i in range(20) for word in ("up", "on", "at")]}
    )
    assert sizes(from_memory(texts, Y, (texts[:3], Y[:3]), text="said")) == [57, 3, 0]


def test_a_checked_image_replaces_its_copy(tmp_path):
    pixels = RNG.integers(256, size=(6, 4, 4, 3), dtype=np.uint8)
    names = {f"train/{'ab'[i % 2]}/{i}.png": i for i in range(6)} | {"val/b/x.png": 0}
    for name, number in names.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[number]).save(tmp_path / name)
    samples = read_folder(tmp_path / "train", tmp_path / "val")
    assert set(samples.ids) == set(names) - {"train/a/0.png"}
    assert samples.targets[samples.roles == Role.TRUSTED].tolist() == [1]


def thrice(rows):
    return np.concatenate([rows] * 3)


def distinct_rows(samples):
    return len(np.unique(samples.fields.get("document", samples.ids)))


def test_copies_within_a_set_are_kept_and_count_as_one():
    given = X[:40], Y[:40], (thrice(X[40:]), thrice(Y[40:]))
    samples = from_memory(*given)
    assert (sizes(samples), distinct_rows(samples)) == ([40, 60, 0], 60)
    assert any("40 rows repeating another" in note for note in samples.notes)
    assert not from_memory(*given, allow="copies").fields and not from_memory(X, Y).fields


@pytest.mark.parametrize("options", [{}, {"swap": True, "neighbours": 2}, {"single_level": True}])
@pytest.mark.parametrize("trusted", [np.arange(180) % 60 >= 20, None])
def test_no_set_that_is_held_out_has_a_copy_in_another(trusted, options):
    inputs = RNG.normal(size=(300, 4))[: 300 if trusted is None else 60]
    samples = from_memory(thrice(inputs), np.arange(3 * len(inputs)) % 3, trusted)
    data = Replicas(samples, Split(), repeats=5, **options)
    for repeat in range(5):
        sets = [set(samples.inputs[each.rows[repeat], 0]) for each in data.sets.values()]
        assert sum(map(len, sets)) == len(set().union(*sets))


def test_among_few_possible_inputs_only_an_id_makes_a_copy(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).integers(2, size=(60, 5)), columns=list("abcde"))
    table = table.assign(y=Y, id=[f"t{row}" for row in range(60)])
    pd.concat([table, table[:7]]).to_csv(path := tmp_path / "t.csv", index=False)
    assert distinct_rows(read_table(path, label="y", id="id")) == 60
    assert distinct_rows(read_table(path, label="y", drop="id")) == 67


def test_inputs_that_many_rows_have_are_a_common_case():
    assert not from_memory(np.r_[X, np.zeros((11, 4))], np.arange(71) % 3).fields
