import random
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from pytorch_lightning import Trainer
from scipy.sparse import csr_matrix
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

from bistable import InputError, Replicas, Reweighting, Samples, Split, predict
from tests.support import BARE, QUIET, blobs, mlp, replicas, solver_for, summary_of, train

BLOBS = blobs(n=120)
PLAIN = TensorDataset(torch.tensor(BLOBS.inputs), torch.tensor(BLOBS.targets))
COPIES = {"repeats": 2, "swap": True, "neighbours": 2}


class Made(Dataset):
    def __init__(self, item):
        self.item = item

    def __len__(self):
        return 120

    def __getitem__(self, i):
        return self.item(i)


def jitter(i):
    noise = torch.randn(6).numpy() + np.random.normal(size=6) + random.random()
    return BLOBS.inputs[i] + 0.1 * noise, BLOBS.targets[i]


def on_disk(folder, array):
    np.save(folder / "x.npy", array)
    return np.load(folder / "x.npy", mmap_mode="r")


@pytest.mark.parametrize("model", [mlp(5), mlp(5, 4, dropout=0.2)])
@pytest.mark.slow
def test_a_dataset_and_a_memory_map_give_the_results_of_the_array(tmp_path, model):
    mapped = Samples(on_disk(tmp_path, BLOBS.inputs), BLOBS.targets, BLOBS.classes)
    wrapped = Samples(PLAIN, BLOBS.targets.tolist(), BLOBS.classes)
    sets = [replicas(source, **COPIES) for source in (BLOBS, PLAIN, mapped, wrapped)]
    expected, *others = (train(solver_for(data, Reweighting(model), T=2), 4) for data in sets)
    for metrics in others:
        pd.testing.assert_frame_equal(metrics, expected, rtol=1e-9)
    assert sets[2].fingerprint() == sets[0].fingerprint()
    assert sets[2].pool.largest_norm == sets[0].pool.largest_norm


@pytest.mark.slow
def test_a_memory_map_is_never_copied(tmp_path):
    inputs = on_disk(tmp_path, np.ones((32000, 1000), np.float32))
    tracemalloc.start()
    data = replicas(Samples(inputs, np.arange(32000) % 2, ["a", "b"]), dtype=torch.float32)
    data.fingerprint(), data.draw("train", 8, range(2)).inputs
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < inputs.nbytes / 10


def test_transforms_are_new_in_each_step_and_shared_by_copies():
    data, before = replicas(Made(jitter), **COPIES), torch.get_rng_state()

    def noise(batch):
        return batch.inputs - torch.tensor(BLOBS.inputs[batch.rows])

    both = data.draw("val", None, range(2))
    first, second = noise(both).unflatten(0, (2, 4)).split(20, dim=2)
    torch.testing.assert_close(first, first[:, :1].expand_as(first))
    assert (first[0] != first[1]).all() and (first != second).all()
    assert data.draw("val", None, range(1, 2)).inputs.equal(both[20:].inputs)
    assert both[20:].inputs.equal(both.inputs[:, 20:])
    assert data.look_up("val")[3:5].inputs.equal(data.look_up("val", np.array([[3, 4]] * 2)).inputs)
    assert torch.get_rng_state().equal(before)


@pytest.mark.slow
def test_a_job_on_a_random_dataset_continues_exactly(bistable, module):
    module(
        "mine",
        """
        import torch

        class Set(torch.utils.data.Dataset):
            def __init__(self, size, noise=1):
                self.size, self.noise = size, noise
            def __len__(self):
                return self.size
            def __getitem__(self, i):
                inputs = torch.arange(i, i + 4).sin() + self.noise * torch.randn(4)
                return inputs + i % 2, ["cat", "dog"][i % 2]
        """,
    )
    job = "data=dataset data.source._target_=mine.Set +data.source.size=100 T=2 eval_every=3"
    job += " +data.plain._target_=mine.Set +data.plain.size=100 +data.plain.noise=0"
    job = [*QUIET, *job.split(), "repeats=2", "model=linear"]
    bistable("-m", *job, "K=3,6", "hydra.sweep.dir=parts")
    bistable(*job, "K=6", "hydra.run.dir=whole")
    [continued] = Path("parts").glob("*K=6*")
    assert summary_of(continued)["continued_from"]
    assert (continued / "metrics.csv").read_text() == Path("whole/metrics.csv").read_text()
    data = summary_of("whole")["data"]
    assert data["classes"] == ["cat", "dog"]
    assert data["sizes"] == {"train": 70, "val": 10, "test": 10, "ghost": 10, "spare": 0}


def test_images_become_pixels_and_float_targets_stay_floats():
    source = Made(lambda i: (Image.new("RGB", (3, 2), (255, 0, 51)), 0.75 + i % 2 / 2))
    batch = replicas(source, noise=0).look_up("val")
    assert batch.inputs.shape == (1, 20, 3, 2, 3)
    assert batch.inputs[0, 0, :, 0, 0].tolist() == [1, 0, 0.2]
    assert set(batch.targets.flatten().tolist()) == {0.75, 1.25}


WORDS = """
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(48, 8), nn.Linear(8, 3)
    def forward(self, ids):
        return self.head(self.words(ids).mean(1))
"""


@pytest.mark.slow
def test_token_ids_reach_an_embedding(bistable, module):
    module("words", WORDS)
    labels = np.arange(240) % 3
    ids = np.random.default_rng(0).integers(16, size=(240, 6)) + 16 * labels[:, None]
    np.savez("t.npz", X=ids, y=labels)
    job = "data=arrays data.train=t.npz model._target_=words.Net K=20 T=4 inner.lr=1 repeats=2"
    refusal = bistable(*QUIET, *job.split(), "hydra.run.dir=no", fails=True)
    assert "data.standardise=false" in " ".join(refusal.err.split()).split("as an id")[1]
    bistable(*QUIET, *job.split(), "data.standardise=false", "hydra.run.dir=out")
    assert (predict("out", ids)["prediction"].astype(int) == labels).mean() > 0.9


class Stream(IterableDataset):
    def __iter__(self):
        return iter(PLAIN)


OWN = np.random.default_rng(0)
X, Y = BLOBS.inputs, BLOBS.targets


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (DataLoader(PLAIN), r"the loader's \.dataset"),
        (Stream(), "__len__ and __getitem__"),
        ((X, Y), r"a tuple\. Give bistable\.Samples"),
        (X, r"a ndarray\. Give bistable\.Samples"),
        (Samples(X, np.array(["a", "b"] * 60), ["a", "b"]), "the first is 'a'"),
        (Samples(X, Y / 2 + 0.75, ["a", "b", "c"]), "leave out the classes for a regression"),
        (Samples(X, Y + 1, ["a", "b", "c"]), "one is 3"),
        (Samples(X, Y, 3), "a list of names"),
        (Samples(X, np.eye(3)[Y], ["a", "b", "c"]), "one-hot"),
        (Samples(X, Y[:-1], ["a", "b", "c"]), "120 inputs"),
        (Samples(X, np.full(120, np.nan)), "missing"),
        (Samples(csr_matrix(X), Y, ["a", "b", "c"]), "toarray"),
        (Samples(["text"] * 120, Y, ["a", "b", "c"]), "array of numbers"),
        (Made(lambda i: X[i]), "must be a dictionary, or a tuple"),
        (Made(lambda i: {"text": "words", "y": 0}), "needs an entry with numbers"),
        (Samples(X, Y, ["a", "b", "c"], fields={"group": Y[1:]}), "each of the 120 samples"),
        (Made(lambda i: ("text", 0)), "token ids"),
        (Made(lambda i: (np.zeros(1 + (i == 77)), 0)), r"Made\[77\] has inputs of shape"),
        (Made(lambda i: (OWN.normal(size=3), 0)), "even under one seed"),
        (Made(lambda i: (X[i], random.randrange(9))), "another target"),
    ],
)
def test_data_of_the_wrong_kind_get_a_message(source, message):
    with pytest.raises(InputError, match=message):
        Replicas(source, Split())


def test_a_loader_passed_to_fit_gets_a_message():
    with pytest.raises(InputError, match="without a loader"):
        Trainer(max_steps=1, enable_checkpointing=False, **BARE).fit(
            solver_for(), DataLoader(PLAIN)
        )
