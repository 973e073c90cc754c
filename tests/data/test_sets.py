import random
from pathlib import Path

import numpy as np
import pytest
import torch
from pytorch_lightning import LightningDataModule
from torch.utils.data import (
    DataLoader,
    Dataset,
    IterableDataset,
    RandomSampler,
    Subset,
    SubsetRandomSampler,
    WeightedRandomSampler,
    random_split,
)

from bistable import InputError, Replicas, Role, Samples, Sets, Split, load_run
from bistable.migrations.known_faults import known_faults
from tests.support import QUIET, blobs, mentions, solver_for, summary_of, train

BLOBS = blobs(n=200)


def jitter(inputs):
    return inputs + torch.randn(6).numpy()


def rarely(inputs):
    return inputs + (random.random() < 0.1)


class Rows(Dataset):
    def __init__(self, start=0, stop=200, transform=np.copy, label=int, **attributes):
        self.rows, self.transform, self.label = range(start, stop), transform, label
        vars(self).update(attributes)

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, i):
        row = self.rows[i]
        return self.transform(BLOBS.inputs[row]), self.label(BLOBS.targets[row])


class Other(Rows):
    """Of another class, so that its transform is not lent to the training set."""


TRAIN, VAL, TEST = Rows(0, 100), Rows(100, 160), Rows(160, 200)


def replicas(source, **options):
    return Replicas(source, Split(), dtype=torch.float64, **options)


def is_plain(batch):
    return np.array_equal(batch.inputs[0], BLOBS.inputs[batch.rows[0]])


class Module(LightningDataModule):
    def prepare_data(self):
        self.prepared = True

    def setup(self, stage):
        assert self.prepared
        self.parts = random_split(Rows(), [100, 60, 40])  # anew in each stage, and without a seed

    def train_dataloader(self):
        return DataLoader(self.parts[0], batch_size=7, shuffle=True, drop_last=True)

    def val_dataloader(self):
        return [DataLoader(self.parts[1])]

    def test_dataloader(self):
        return DataLoader(self.parts[2])


def test_sets_and_loaders_give_the_results_of_arrays_with_roles():
    roles = np.repeat(list(Role), [100, 60, 40])
    arrays = Samples(BLOBS.inputs, BLOBS.targets, BLOBS.classes, roles)
    whole, rows = Rows(), np.split(np.arange(200), [100, 160])
    loaders = [DataLoader(whole, sampler=SubsetRandomSampler(part[::-1])) for part in rows]
    sources = arrays, Sets(TRAIN, VAL, TEST), Sets(*loaders)
    data = [replicas(source, folds=2, control=True) for source in sources]
    expected, *others = (train(solver_for(each), 2) for each in data)
    for metrics in others:
        np.testing.assert_allclose(metrics.astype(float), expected.astype(float), rtol=1e-9)
    assert ["inner.batch_size" in str(each.samples.notes) for each in data] == [False, False, True]


def test_a_datamodule_is_split_alike_in_every_stage_and_launch():
    first, second = replicas(Module()), replicas(Module())
    assert [first.size(name) for name in ("train", "val", "test")] == [100, 60, 40]
    assert len(np.unique(first.samples.inputs[:], axis=0)) == 200
    assert first.fingerprint() == second.fingerprint()


def test_a_missing_set_is_held_out_of_another():
    def sizes(source):
        return [replicas(source).size(name) for name in ("train", "val", "test")]

    assert sizes(LightningDataModule.from_datasets(TRAIN, VAL)) == [100, 45, 15]
    assert sizes(Sets(TRAIN, test=TEST)) == [80, 20, 40]
    assert sizes(Sets(TRAIN)) == [80, 10, 10]


def test_each_set_has_its_own_labels_whatever_its_attribute_says():
    shifted = Rows(0, 100, label=lambda label: (label + 1) % 3, targets=BLOBS.targets[:100])
    data = replicas(Sets(shifted, Subset(Rows(classes=["a", "b", "c"]), range(100, 200))))
    assert data.samples.classes == ["a", "b", "c"]
    assert (data.samples.targets != BLOBS.targets).tolist() == [True] * 100 + [False] * 100


@pytest.mark.parametrize(
    "source",
    [
        Sets(Rows(transform=jitter), plain=Rows()),
        Sets(Rows(0, 100, jitter), Other(100, 200), plain=TRAIN),
        Sets(Subset(Rows(transform=jitter), range(160)), test=TEST),
    ],
)
def test_only_training_batches_are_random(source):
    data = replicas(source)
    assert data.random_scoring is None
    assert all(is_plain(data.look_up(name)) for name in ("train", "val", "test"))
    assert is_plain(data.draw("val", 5, range(2))) and not is_plain(data.draw("train", 5, range(2)))


def test_without_plain_samples_the_training_loss_scores_one_fixed_draw():
    first, second = (replicas(Sets(Rows(0, 100, jitter), Other(100, 200))) for _ in range(2))
    assert mentions(first.samples.notes[-1], "train_loss", "data.plain")
    assert first.random_scoring is None
    assert not is_plain(first.look_up("train"))
    assert first.look_up("train").inputs.equal(second.look_up("train").inputs)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (Rows(transform=jitter), r"Rows has random transforms.*data\.plain"),
        (Rows(transform=rarely), r"data\.plain"),
        (Samples(Rows(transform=rarely), BLOBS.targets, BLOBS.classes), r"data\.plain"),
        (Sets(TRAIN, Rows(100, 160, rarely), TEST), "The val set has random.*fixed ones"),
        (Sets(TRAIN, VAL, Rows(160, 200, rarely)), "The test set has random"),
        (Sets(Rows(0, 100, jitter), test=Other(160, 200)), r"The train set.*data\.plain"),
        (Sets(Rows(transform=jitter), plain=Rows(transform=rarely)), "out of the plain set"),
    ],
)
def test_random_samples_are_not_scored(source, message):
    with pytest.raises(InputError, match=message):
        train(solver_for(replicas(source)), 1)


class Stream(IterableDataset):
    def __iter__(self):
        return iter(TRAIN)


class Hooked(Module):
    def on_after_batch_transfer(self, batch, index):
        return batch


def loader(**options):
    return Sets(DataLoader(TRAIN, **options), VAL)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (loader(sampler=WeightedRandomSampler([1] * 100, 100)), "a WeightedRandomSampler"),
        (loader(sampler=RandomSampler(TRAIN, num_samples=5)), "a RandomSampler"),
        (loader(batch_sampler=[[0, 1]]), "a batch_sampler"),
        (loader(collate_fn=list), "a collate_fn"),
        (loader(batch_size=None), "batch_size=None"),
        (Sets(DataLoader(Stream())), "an IterableDataset"),
        (Sets(TRAIN, [DataLoader(VAL), DataLoader(TEST)]), "val set has 2 loaders"),
        (Sets({"a": DataLoader(VAL), "b": DataLoader(TEST)}), "train set has 2 loaders"),
        (Hooked(), "overrides on_after_batch_transfer"),
        (LightningDataModule(), "no train_dataloader"),
        (Sets(TRAIN, BLOBS.inputs), "val set is a ndarray"),
        (Sets(TRAIN, Rows(0, 0)), "val set is empty"),
        (Sets(TRAIN, VAL, VAL), r"test\[0\].* repeat others"),
        (Sets(TRAIN, Rows(100, 160, label=lambda label: label or -1)), "'-1' counts as a class"),
        (Sets(TRAIN, Rows(100, 160, label=float)), r"val\[0\] is a float"),
        (Sets(TRAIN, Rows(100, 160, np.diff)), r"val\[\d+\] has inputs of shape \(5,\)"),
        (Sets(Rows(0, 9, classes=[*"abc"]), Rows(9, 19, classes=[*"ac"])), "1 means 'c' in the"),
        (Sets(TRAIN, plain=VAL), "plain set has 60 samples"),
        (Sets(TRAIN, plain=Rows(100, 200)), "in the plain set"),
    ],
)
def test_what_would_be_lost_or_wrong_is_refused(source, message):
    with pytest.raises(InputError, match=message):
        replicas(source)


def test_a_solver_from_a_checkpoint_of_an_earlier_release_goes_on():
    solver = solver_for(replicas(Rows(transform=jitter)))
    solver.set_extra_state(solver.get_extra_state() | {"of_earlier_release": True})
    with pytest.warns(UserWarning, match=r"began.*random transforms"):
        train(solver, 1)
    assert solver.k == 1


MINE = """
import torch
from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader, Dataset

class Set(Dataset):
    def __init__(self, size=60, noise=0):
        self.inputs, self.noise = torch.randn(size, 4), noise
    def __len__(self):
        return len(self.inputs)
    def __getitem__(self, i):
        return self.inputs[i] + i % 2 + self.noise * torch.randn(4), i % 2

class Module(LightningDataModule):
    def train_dataloader(self):
        return DataLoader(Set(80, noise=1))
    def val_dataloader(self):
        return DataLoader(Set(40))
"""
JOB = [*QUIET, "model=linear", "K=2", "T=1", "repeats=1"]
AUGMENTED = "data=dataset data.source._target_=mine.Set +data.source.noise=1"
EACH = "data=dataset +data.train._target_=mine.Set +data.val._target_=mine.Set +data.val.size=20"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "sizes"),
    [
        (f"{EACH} +data.test._target_=mine.Set swap=false folds=2 control=true", [60, 20, 60]),
        (f"{AUGMENTED} +data.plain._target_=mine.Set", [42, 6, 6]),
        ("data=datamodule data.source._target_=mine.Module data.workers=1", [80, 15, 10]),
        ("data=datamodule data.source._target_=mine.Module experiment=clean", [80, 40, 0]),
    ],
)
def test_the_command_takes_sets_and_datamodules(bistable, module, keys, sizes):
    module("mine", MINE)
    for _ in range(2):  # the second launch must find the same data
        bistable(*JOB, *keys.split(), "hydra.run.dir=out")
    assert [summary_of("out")["data"]["sizes"][name] for name in ("train", "val", "test")] == sizes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("data=dataset", "No data are named"),
        (f"{EACH} data.source._target_=mine.Set", "data.train would have no effect"),
        (f"{EACH} +data.val.sise=3", "data.val.sise is not an argument"),
        (f"{EACH} data.workers=-1", "must be a whole number"),
        (AUGMENTED, "+data.plain._target_"),
    ],
)
def test_the_command_refuses_before_it_writes(bistable, module, keys, message):
    module("mine", MINE)
    refusal = bistable(*JOB, *keys.split(), "hydra.run.dir=out", fails=True)
    assert message in " ".join(refusal.err.split())
    assert not Path("out/metrics.csv").exists()


@pytest.mark.slow
def test_a_job_under_earlier_rules_scores_random_samples_and_says_so(bistable, module):
    module("mine", MINE)
    bistable(*JOB, *AUGMENTED.split(), "+data.earlier_rules=true", "hydra.run.dir=out")
    with pytest.warns(UserWarning, match=r"0\.4.*random transforms.*data\.plain"):
        load_run("out")


def test_a_stored_config_may_show_the_random_transform():
    def faults(transform, began_in_format):
        node = {"transform": {"_target_": f"torchvision.transforms.{transform}"}}
        return known_faults({"data": {"source": node}}, [], began_in_format)

    assert faults("RandomCrop", 3) and not faults("RandomCrop", 4) and not faults("ToTensor", 3)
