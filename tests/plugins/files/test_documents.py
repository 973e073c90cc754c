"""`data.document` keeps the rows of one patient together, wherever rows are dealt or counted."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import bistable as package
from bistable import InputError, Replicas, Split
from bistable.data.samples import Role
from bistable.measurements.rows import Mean, SharedRows
from bistable.plugins.files.arrays import read_arrays
from bistable.plugins.files.folder import read_folder
from bistable.plugins.files.memory import from_memory
from bistable.plugins.files.new_data import encode
from bistable.plugins.files.table.reader import read_table
from tests.support import QUIET


def visits(name, patients, each, seed=0, width=8):
    """A table whose patients differ far more than their visits do. Only x0 tells the label."""
    rng = np.random.default_rng([seed, *name.encode()])
    own = rng.normal(size=(patients, width))
    ill = rng.random(patients) < 1 / (1 + np.exp(-own[:, 0]))
    rows = own.repeat(each, 0) + 0.1 * rng.normal(size=(patients * each, width))
    table = pd.DataFrame(rows).add_prefix("x").assign(ill=ill.repeat(each).astype(int))
    return table.assign(patient=[f"{name}{row // each}" for row in table.index])


def read(folder, train, val=None, **keys):
    train.to_csv(folder / "train.csv", index=False)
    if val is not None:
        val.to_csv(folder / "val.csv", index=False)
    paths = folder / "train.csv", None if val is None else folder / "val.csv"
    return read_table(*paths, **{"label": "ill", "document": "patient"} | keys)


def patients_of(samples, train, val=None):
    """Each sample's patient, found by its place in the files."""
    places = [name.split(":") for name in samples.ids]
    tables = {"train": train, "val": val}
    return np.array([tables[file]["patient"].iloc[int(row) - 1] for file, row in places])


TRAIN, VAL = visits("t", 40, 3), visits("v", 30, 4)


def test_a_patient_is_in_one_fold_and_is_no_input(tmp_path):
    samples = read(tmp_path, TRAIN, VAL)
    data, patients = (
        Replicas(samples, Split(), repeats=3, folds=5),
        patients_of(samples, TRAIN, VAL),
    )
    for rows, folds in zip(data.sets["val"].rows, data.dealt.of, strict=True):
        assert pd.Series(folds).groupby(patients[rows]).nunique().eq(1).all()
        assert np.bincount(folds).tolist() == [24] * 5
    new, _ = encode(samples.encoding, VAL.drop(columns=["patient", "ill"]))
    np.testing.assert_allclose(new, samples.inputs[120:], atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"swap": True, "neighbours": 2}, {"single_level": True}])
@pytest.mark.parametrize("val", [VAL, None])
def test_no_patient_is_in_two_sets(tmp_path, val, options):
    train = visits("t", 150, 3)
    samples = read(tmp_path, train, val)
    data, patients = (
        Replicas(samples, Split(), repeats=4, **options),
        patients_of(samples, train, val),
    )
    assert data.size("test") and np.sum(samples.roles == Role.TRUSTED) == (
        90 if val is None else 120
    )
    for repeat in range(4):
        sets = [set(patients[each.rows[repeat]]) for each in data.sets.values()]
        assert sum(map(len, sets)) == len(set().union(*sets))


def test_an_interval_counts_patients_and_not_visits(tmp_path):
    samples = read(tmp_path, TRAIN, VAL)
    data = Replicas(samples, Split(), folds=5)
    _, patient = np.unique(patients_of(samples, TRAIN, VAL)[data.sets["val"].rows], False, True)
    scores = np.random.default_rng(0).normal(size=30)
    mean = Mean.over("val", torch.tensor(scores[patient.ravel()])[None])
    error = SharedRows(data).errors({"loss": mean}, np.array([True]))["loss"]
    assert (error.rows, error.variance) == (30, pytest.approx(scores.var(ddof=1) / 30))


def test_equal_rows_of_categories_do_not_tie_all_patients_together(tmp_path):
    train, val = (t.filter(["x0", "x1"]).gt(0).join(t[["ill", "patient"]]) for t in (TRAIN, VAL))
    data = Replicas(read(tmp_path, train, val), Split(), folds=5)
    assert np.bincount(data.dealt.of[0]).tolist() == [24] * 5


def test_a_copy_ties_two_patients_and_an_empty_cell_ties_none(tmp_path):
    val = pd.concat([VAL, VAL[:1].assign(patient="v1")], ignore_index=True)
    val.loc[8:11, "patient"] = ["", "", "NA", "NA"]
    documents = read(tmp_path, TRAIN, val).fields["document"][120:]
    assert len(set(documents[[*range(8), 120]])) == 1
    assert len(set(documents)) == 30 - 1 + 3


def test_a_patient_in_two_sets_stops_the_run(tmp_path):
    val = VAL.replace({"patient": {"v3": "T7"}})
    with pytest.raises(InputError, match=r"share 1 name.*'t7'.*data\.allow=documents"):
        read(tmp_path, TRAIN, val)
    assert len(set(read(tmp_path, TRAIN, val, allow="documents").fields["document"])) == 70

    marked = TRAIN.assign(checked=TRAIN.index % 3 == 0)
    with pytest.raises(InputError, match="share 40 names"):
        read(tmp_path, marked, trusted="checked")
    samples = read(tmp_path, marked, trusted="checked", allow="documents")
    assert len(set(samples.fields["document"])) == 40


@pytest.mark.parametrize(
    ("val", "keys", "message"),
    [
        (VAL.drop(columns="patient"), {}, r"val\.csv has no column 'patient'"),
        (VAL, {"document": "ill"}, r"another use, as data\.label"),
        (VAL, {"document": "patients"}, "Did you mean 'patient'"),
    ],
)
def test_a_column_that_cannot_name_documents(tmp_path, val, keys, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, TRAIN, val, **keys)


def test_a_column_that_is_empty_throughout_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"data\.document.*no effect"):
        read(tmp_path, TRAIN.assign(patient=""))


@pytest.mark.parametrize(("key", "width"), [("id", 8), ("drop", 8), ("categorical", 48)])
def test_the_column_may_have_another_use(tmp_path, key, width):
    samples = read(tmp_path, TRAIN, holdout=0, **{key: "patient"})
    assert (samples.inputs.shape[1], len(set(samples.fields["document"]))) == (width, 40)


def test_arrays_and_data_in_memory_give_the_documents_of_a_table(tmp_path):
    expected = read(tmp_path, TRAIN, VAL).fields["document"]
    X, V = (table.filter(like="x") for table in (TRAIN, VAL))
    for name, inputs, table in ("train", X, TRAIN), ("val", V, VAL):
        np.savez(tmp_path / name, X=inputs, y=table["ill"], patient=table["patient"].to_numpy(str))
    files = tmp_path / "train.npz", tmp_path / "val.npz"
    names = [*TRAIN["patient"], *VAL["patient"]]
    frames = [table.drop(columns="ill") for table in (TRAIN, VAL)]
    for samples in (
        read_arrays(*files, document="patient"),
        from_memory(X.to_numpy(), TRAIN["ill"], (V.to_numpy(), VAL["ill"]), names),
        from_memory(frames[0], TRAIN["ill"], (frames[1], VAL["ill"]), "patient"),
    ):
        np.testing.assert_array_equal(samples.fields["document"], expected)
    with pytest.raises(InputError, match=r"'patient'.* id\b"):
        read_arrays(*files)
    with pytest.raises(InputError, match="120 trusted rows"):
        from_memory(X, TRAIN["ill"], (V, VAL["ill"]), TRAIN["patient"])


def test_each_sub_folder_of_a_class_is_a_document(tmp_path):
    rng = np.random.default_rng(0)
    names = [f"{'ab'[p % 2]}/p{p}/{i}.png" for p in range(12) for i in range(3)]
    for name in [*names, "a/p1/old/9.png", "a/alone.png", "a/other.png"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(4, 4, 3), dtype=np.uint8)).save(tmp_path / name)
    samples = read_folder(tmp_path, document="folder", size=4)
    found = pd.DataFrame({"role": samples.roles, "document": samples.fields["document"]})
    by_folder = found.groupby(np.array([name.split("/")[2] for name in samples.ids]))
    assert by_folder.nunique().eq(1).all(axis=None) and found["document"].nunique() == 14
    with pytest.raises(InputError, match=r"data\.document=folder.*data\.allow=grouped"):
        read_folder(tmp_path, size=4)
    with pytest.raises(InputError, match=r"'patient'.*data\.document=folder"):
        read_folder(tmp_path, document="patient")


@pytest.mark.slow
def test_the_held_out_loss_is_that_of_new_patients(bistable):
    visits("t", 400, 2, width=20).to_csv("train.csv", index=False)
    visits("v", 20, 20, width=20).to_csv("val.csv", index=False)
    new = visits("new", 2000, 1, width=20)
    job = [*QUIET, "data=table", "data.train=train.csv", "data.val=val.csv", "data.label=ill"]
    claimed, true = {}, {}
    for name, key in ("together", "data.document=patient"), ("apart", "data.allow=grouped"):
        bistable(*job, "repeats=1", "data.drop=[patient]", key, f"hydra.run.dir={name}")
        claimed[name] = pd.read_csv(f"{name}/metrics.csv")["heldout_loss"].iloc[-1]
        found = package.predict(name, new, at="last")
        right = found["prediction"].astype(int) == new["ill"]
        true[name] = -np.log(np.where(right, found["probability"], 1 - found["probability"])).mean()
    assert claimed["apart"] < 0.7 * true["apart"]
    assert claimed["together"] == pytest.approx(true["together"], rel=0.3)
