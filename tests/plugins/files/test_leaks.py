"""No column gives the label away, and no set another's rows."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from bistable import Replicas, Split
from bistable.core.errors import Caution, InputError
from bistable.data.samples import Role
from bistable.plugins.files.arrays import read_arrays
from bistable.plugins.files.folder import read_folder
from bistable.plugins.files.memory import from_memory
from bistable.plugins.files.table.reader import read_table
from tests.support import mentions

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
    with pytest.raises(InputError, match=r"'code'.*label.*data\.drop"):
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
    assert any(mentions(n, "12 rows", "training") for n in samples.notes if type(n) is Caution)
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
    with pytest.raises(InputError, match=r"400 rows.*training.*its own"):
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
    assert any(mentions(note, "40 rows", "data.allow=copies") for note in samples.notes)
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


def oversampled(rare, times):
    """300 rows of class 0 and some of class 1 many times over, shuffled and then split."""
    rng = np.random.default_rng(0)
    rows = rng.permutation(np.r_[np.arange(300), np.arange(300, 300 + rare).repeat(times)])
    inputs, labels = rng.normal(size=(300 + rare, 6))[rows], (rows >= 300).astype(int)
    return inputs[60:], labels[60:], (inputs[:60], labels[:60])


def test_an_oversampled_row_is_in_one_set_and_counts_as_one():
    samples = from_memory(*oversampled(30, 20))
    train, val = (set(samples.inputs[samples.roles == role, 0]) for role in (0, 1))
    assert not train & val and len(train | val) == distinct_rows(samples) == 330
    assert sizes(from_memory(*oversampled(30, 20), earlier_rules=True))[0] == 840


def test_a_class_that_the_training_set_would_lose_stops_the_run():
    with pytest.raises(InputError, match=r"class '1'.*oversampled"):
        from_memory(*oversampled(3, 100))
    assert sizes(from_memory(*oversampled(3, 100), allow="all"))[0] == 540


@pytest.mark.parametrize(
    ("row", "labels"), [(np.zeros(4), np.zeros(30, int)), (X[0] + 1, np.arange(30) % 3)]
)
def test_a_blank_row_or_one_of_many_labels_stays_in_both_sets(row, labels):
    inputs, labels = np.r_[X, np.tile(row, (30, 1))], np.r_[Y, labels]
    assert sizes(from_memory(inputs, labels, np.arange(90) % 10 == 0)) == [81, 9, 0]


FINE = np.random.default_rng(1).normal(size=(400, 8)) * 10.0 ** (np.arange(8) % 3)
ROUNDINGS = {
    "decimals": lambda values: values.round(4),
    "one decimal": lambda values: values.round(1),
    "digits": lambda values: np.char.mod("%.3g", values).astype(float),
    "half precision": lambda values: values.astype(np.float16).astype(float),
}


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])
@pytest.mark.parametrize("rounded", ["train", "val"])
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_a_rounded_row_replaces_its_copy(rounding, rounded, form):
    sets = {"train": FINE[:300], "val": FINE[260:]}
    sets[rounded] = ROUNDINGS[rounding](sets[rounded])
    given = form(sets["train"]), np.arange(300) % 2, (form(sets["val"]), np.arange(140) % 2)
    assert from_memory(*given).ids[:-140] == [str(row) for row in range(260)]
    assert sizes(from_memory(*given, earlier_rules=True))[0] == 300


def test_a_single_rounded_copy_among_exact_rows_is_found():
    val = np.r_[FINE[7:8].round(2), FINE[301:]]
    samples = from_memory(FINE[:300], np.arange(300) % 2, (val, np.arange(100) % 2))
    assert sizes(samples)[0] == 299 and "7" not in samples.ids


@pytest.mark.parametrize("decimals", [0, 1, 2, 4])
@pytest.mark.parametrize("width", [1, 2, 4])
def test_other_rows_with_fewer_digits_are_no_copies(width, decimals):
    inputs = np.random.default_rng(width).normal(size=(900, width))
    trusted = inputs[600:].round(decimals), np.arange(300) % 2
    assert sizes(from_memory(inputs[:600], np.arange(600) % 2, trusted))[0] == 600


def test_a_small_training_set_loses_no_rows_to_chance():
    for seed in range(30):
        inputs = np.random.default_rng(seed).integers(20, size=(340, 2))
        trusted = inputs[40:], np.arange(300) % 2
        assert sizes(from_memory(inputs[:40], np.arange(40) % 2, trusted))[0] == 40
