"""Only some classes, balanced sets, and a long tail."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import TensorDataset

from bistable import InputError, Replicas, Role, Samples, Split, Sweep, load_model, predict
from bistable.data.datasets.synthetic import logistic, regression
from bistable.migrations.summaries import migrate_summary
from bistable.runs.identity import differences
from tests.stored_runs import write_run
from tests.support import QUIET, ROOT, blobs, summary_of

ANIMALS = replace(blobs(n=600, classes=4), classes=("ant", "bee", "cat", "dog"))
WITH_ROLES = replace(ANIMALS, roles=np.repeat(list(Role), [300, 200, 100]))
NO_TEST_FILE = replace(ANIMALS, roles=np.repeat([Role.TRAIN, Role.TRUSTED], 300))


def benchmark(train_counts, test_counts):
    """Samples with so many of each class, and an official test set."""
    parts = [np.repeat(np.arange(len(counts)), counts) for counts in (train_counts, test_counts)]
    labels, roles = np.concatenate(parts), np.repeat([Role.TRAIN, Role.TEST], list(map(len, parts)))
    classes = list(map(str, range(len(train_counts))))
    return Samples(np.zeros((len(labels), 1)), labels, classes, roles, benchmark=True)


def counts(data, name):
    """The size of each class, which must be the same in all repeats."""
    targets = data.sets[name].targets
    [sizes] = {tuple(np.bincount(each, minlength=data.num_classes)) for each in targets}
    return list(sizes)


def assert_disjoint(data, of_row=None):
    for repeat in range(data.repeats):
        sets = [each.rows[repeat] for each in data.sets.values()]
        assert len(np.unique(np.concatenate(sets))) == sum(map(len, sets))
        if of_row is not None:
            units = [np.unique(of_row[rows]) for rows in sets]
            assert len(np.unique(np.concatenate(units))) == sum(map(len, units))


@pytest.mark.parametrize("source", [ANIMALS, WITH_ROLES], ids=["pooled", "roles"])
@pytest.mark.parametrize("classes", [["dog", "bee"], [3, 1]])
def test_only_the_named_classes_are_used_in_that_order(source, classes):
    data = Replicas(source, Split(classes=classes), swap=True)
    assert data.num_outputs == 2 and data.samples.classes == ["dog", "bee"]
    assert sum(map(data.size, data.sets)) >= np.isin(source.targets, [1, 3]).sum() - 1
    for each in data.sets.values():
        assert (source.targets[each.rows] == np.array([3, 1])[each.targets]).all()


def test_a_dataset_and_its_noise_keep_to_the_named_classes():
    dataset = TensorDataset(torch.tensor(ANIMALS.inputs), torch.tensor(ANIMALS.targets))
    data = Replicas(dataset, Split(classes=[2, 0], noise=1, noise_kind="other"))
    batch = data.look_up("train")
    assert np.allclose(batch.inputs[0], ANIMALS.inputs[batch.rows[0]])
    assert (ANIMALS.targets[batch.rows] == np.array([0, 2])[batch.targets]).all()
    assert data.wrong_labels().all()


@pytest.mark.parametrize(
    "source",
    [ANIMALS, WITH_ROLES, NO_TEST_FILE, logistic()],
    ids=["pooled", "roles", "two", "fresh"],
)
def test_the_validation_set_of_every_copy_is_balanced_and_so_is_the_test_set(source):
    split = Split(n_train=50, n_val=12, n_test=20, balanced=True)
    data = Replicas(source, split, repeats=3, swap=True, neighbours=5)
    classes = data.num_classes
    assert counts(data, "test") == [20 // classes] * classes
    batch = data.draw("val", None, range(1))
    assert len(np.unique(batch.rows, axis=0)) == 3 * 7
    for labels in data.samples.targets[batch.rows]:
        assert np.bincount(labels).tolist() == [12 // classes] * classes
    assert_disjoint(data)
    alone = Replicas(source, split, swap=True, neighbours=5)
    assert all((alone.sets[name].rows[0] == data.sets[name].rows[0]).all() for name in data.sets)


def test_without_sizes_the_rarest_class_decides():
    data = Replicas(WITH_ROLES, Split(balanced=True), folds=2)
    for name, role in ("val", Role.TRUSTED), ("test", Role.TEST):
        assert (
            counts(data, name) == [np.bincount(ANIMALS.targets[WITH_ROLES.roles == role]).min()] * 4
        )
    assert data.size("train") == 300
    assert Replicas(NO_TEST_FILE, Split(balanced=True), folds=2).size("test") == 0


def test_balanced_sets_leave_the_training_set_its_rare_class():
    data = Replicas(
        benchmark([9000, 1000], [1, 1]), Split(n_train=1000, n_val=200, balanced=True), repeats=4
    )
    assert data.sets["train"].targets.mean() == pytest.approx(900 / 9800, abs=0.015)


@pytest.mark.parametrize("of_one_class", [True, False])
def test_balanced_sets_keep_documents_apart(of_one_class):
    documents = np.arange(600) // 3
    if of_one_class:
        documents = 4 * documents + ANIMALS.targets
    source = replace(ANIMALS, fields={"document": documents})
    split = Split(n_train=100, n_val=24, n_test=24, balanced=True, imbalance=2)
    data = Replicas(source, split, repeats=5, swap=True, neighbours=2)
    assert counts(data, "val") == counts(data, "ghost") == [6] * 4
    assert_disjoint(data, documents)


@pytest.mark.parametrize("of_one_class", [False, True])
@pytest.mark.parametrize(("balanced", "imbalance"), [(True, 1), (True, 4), (False, 4)])
def test_the_default_training_set_fits_in_every_repeat_beside_documents(
    of_one_class, balanced, imbalance
):
    source = blobs(n=2000, classes=4)
    documents = np.arange(2000) // 10
    if of_one_class:
        documents = 4 * (np.arange(2000) // 60) + source.targets
    source = replace(source, fields={"document": documents})
    split = Split(balanced=balanced, imbalance=imbalance)
    data = Replicas(source, split, repeats=30, swap=True)
    assert_disjoint(data, documents)
    assert data.size("train") == Replicas(source, split, seed=1, swap=True).size("train") > 300


def test_the_setting_of_ren_et_al():
    mnist = benchmark([5923, 6742, 5958, 6131, 5842, 5421, 5918, 6265, 5851, 5949], [980] * 10)
    sizes = {"n_train": 5000, "n_val": 10, "n_test": 500}
    split = Split(classes=[9, 4], imbalance=199, balanced=True, **sizes)
    for source in (mnist, replace(mnist, roles=None)):
        data = Replicas(source, split, repeats=3, swap=True)
        assert [counts(data, name) for name in ("train", "val", "test")] == [
            [4975, 25],
            [5, 5],
            [250, 250],
        ]
        assert (mnist.targets[data.sets["train"].rows] == 9).mean() == 0.995


@pytest.mark.parametrize(("classes", "ratio"), [(10, 200), (10, 100), (10, 50), (100, 100)])
def test_long_tailed_cifar_has_the_sizes_of_cui_et_al(classes, ratio):
    cifar = benchmark([50_000 // classes] * classes, [10_000 // classes] * classes)
    data = Replicas(cifar, Split(n_val=1000, balanced=True, imbalance=ratio), repeats=2)
    first = 49_000 // classes
    expected = [int(first / ratio ** (c / (classes - 1))) for c in range(classes)]
    assert counts(data, "train") == expected
    assert counts(data, "val") == [1000 // classes] * classes and data.size("test") == 10_000
    assert_disjoint(data)
    # The order is random, since an evaluation may score only the first samples.
    start, end = np.array_split(data.sets["train"].targets[0], 2)
    assert start.mean() == pytest.approx(end.mean(), rel=0.1)


@pytest.mark.parametrize(
    "source", [ANIMALS, WITH_ROLES, logistic()], ids=["pooled", "roles", "fresh"]
)
def test_n_train_counts_the_samples_after_thinning(source):
    data = Replicas(source, Split(n_train=90, n_val=40, n_test=40, imbalance=8), repeats=3)
    assert counts(data, "train") == ([80, 10] if data.num_classes == 2 else [48, 24, 12, 6])
    assert_disjoint(data)


def test_the_largest_long_tail_has_one_size_in_all_repeats():
    many, one = (Replicas(ANIMALS, Split(imbalance=8), repeats=n) for n in (50, 1))
    assert counts(many, "train") == counts(one, "train")
    assert counts(one, "train")[0] > 0.6 * np.sum(ANIMALS.targets == 0)


@pytest.mark.parametrize("source", [ANIMALS, WITH_ROLES], ids=["pooled", "roles"])
@pytest.mark.parametrize(
    ("key", "options", "step"),
    [
        ("n_train", {"imbalance": 3}, 1),
        ("n_train", {"imbalance": 3, "balanced": True}, 1),
        ("n_val", {"balanced": True, "n_train": 1}, 4),
    ],
)
def test_too_few_of_a_class_names_the_largest_size_that_fits(source, key, options, step):
    def data(size):
        return Replicas(source, Split(**{key: size}, **options), repeats=2, swap=True)

    with pytest.raises(InputError, match=r"class '\w+'") as refusal:
        data(4000)
    largest = int(re.search(r"largest.*?(\d+)", str(refusal.value))[1])
    assert data(largest).size(key.removeprefix("n_")) == largest
    with pytest.raises(InputError, match="largest"):
        data(largest + step)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (ANIMALS, {"classes": ["ant", "bees"]}, "names 'bees'.*Did you mean"),
        (ANIMALS, {"classes": [0, 4]}, "names '4'"),
        (replace(ANIMALS, classes=tuple("1234")), {"classes": [0, 2]}, "names '0'"),
        (ANIMALS, {"classes": ["ant", 0]}, "each only once"),
        (ANIMALS, {"classes": []}, "at least two classes"),
        (ANIMALS, {"balanced": True, "n_val": 10}, "multiple of the 4 classes.*n_val=12"),
        (ANIMALS, {"imbalance": 27, "n_train": 39}, "none of the class 'dog'.*n_train to 40"),
        (ANIMALS, {"imbalance": 1000}, "the last class would have none"),
        (replace(ANIMALS, roles=np.zeros(600)), {"balanced": True}, "No rows are trusted"),
        (regression(), {"balanced": True}, "no classes. Set data.balanced=false"),
        (logistic(), {"classes": [1, 0]}, "draws fresh ones"),
    ],
)
def test_bad_settings_are_refused(source, options, message):
    with pytest.raises(InputError, match=message):
        Replicas(source, Split(**options))


def test_a_single_level_refuses_a_test_set_of_another_distribution():
    with pytest.raises(InputError, match="one distribution"):
        Replicas(ANIMALS, Split(balanced=True), single_level=True)


@pytest.mark.parametrize("ratio", [1.0, 10.0])
def test_a_stored_run_goes_on_thinning_after_the_split(ratio):
    stored = summary_of(ROOT / "tests/fixtures/format3/table")
    stored["config"]["data"]["imbalance"] = ratio
    config = migrate_summary(stored)["config"]
    assert config["data"]["thin_after_split"]  # also at 1, for the jobs that --resume adds
    today = config | {"data": config["data"] | {"thin_after_split": False}}
    assert bool(differences(config, today)) == (ratio > 1)


def test_jobs_on_other_classes_are_not_taken_for_changed_data(tmp_path):
    for number, classes in enumerate([[0, 1], [4, 9]]):
        summary = {"fingerprint": str(number)}
        write_run(tmp_path / str(number), summary=summary, data__classes=classes)
    warnings = []
    assert Sweep(tmp_path, warn=warnings.append).keys == ["data.classes"] and not warnings


@pytest.mark.parametrize(
    "more", ["folds=2", pytest.param("experiment=clean", marks=pytest.mark.slow)]
)
def test_a_model_of_two_of_a_tables_classes_predicts_their_names(bistable, more):
    table = pd.DataFrame(ANIMALS.inputs).add_prefix("x")
    table["label"] = np.array(ANIMALS.classes)[ANIMALS.targets]
    table[:400].to_csv("train.csv", index=False)
    table[400:].to_csv("val.csv", index=False)
    job = "data=table data.train=train.csv data.val=val.csv data.label=label data.classes=[dog,bee]"
    job += " data.balanced=true data.imbalance=2 K=5 T=8 inner.lr=0.3 repeats=2 model.hidden=[4]"
    bistable(*job.split(), more, *QUIET, "hydra.run.dir=out")
    assert load_model("out").head.out_features == 2
    rows = table[table["label"].isin(["dog", "bee"])]
    assert (predict("out", rows)["prediction"].to_numpy() == rows["label"]).mean() > 0.9
