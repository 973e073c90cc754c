"""The CIFAR readers, on small made-up files of the official format. Nothing is downloaded."""

import pickle
from pathlib import Path
from urllib.error import URLError

import numpy as np
import pytest
import torch
from torchvision.datasets import cifar as official
from torchvision.transforms import functional

from bistable import (
    InputError,
    Replicas,
    Reweighting,
    Role,
    Split,
    Sweep,
    Unrolled,
    cifar10,
    cifar100,
    predict,
    run,
)
from bistable.plugins.fastpath.lowrank import LowRank
from tests.support import estimate_with, mlp, solver_for, summary_of

NAMES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
MEAN, STD = [0.4914, 0.4822, 0.4465], [0.2470, 0.2435, 0.2616]


def save(root, dataset=official.CIFAR10, names=NAMES, per_file=20):
    """Write the files, and return all images and labels. The test file's come last."""
    folder, rng = Path(root, dataset.base_folder), np.random.default_rng(0)
    folder.mkdir(parents=True)
    files = [name for name, _ in dataset.train_list + dataset.test_list]
    images = rng.integers(256, size=(len(files), per_file, 3, 32, 32), dtype=np.uint8)
    labels = np.arange(per_file) % len(names)
    key = "labels" if dataset is official.CIFAR10 else "fine_labels"
    for name, part in zip(files, images, strict=True):
        content = {"data": part.reshape(per_file, -1), key: labels.tolist()}
        (folder / name).write_bytes(pickle.dumps(content))
    (folder / dataset.meta["filename"]).write_bytes(pickle.dumps({dataset.meta["key"]: names}))
    return np.concatenate(images), np.tile(labels, len(files))


@pytest.fixture(autouse=True)
def no_download(monkeypatch):
    def fail(*_, **__):
        raise URLError("no route")

    monkeypatch.setattr(official, "download_and_extract_archive", fail)


@pytest.fixture
def any_checksum(monkeypatch):
    monkeypatch.setattr(official, "check_integrity", lambda path, md5: Path(path).is_file())


@pytest.fixture
def small(tmp_path, any_checksum):
    save(tmp_path)
    return cifar10(tmp_path)


@pytest.mark.parametrize(
    ("read", "dataset", "names"),
    [(cifar10, official.CIFAR10, NAMES), (cifar100, official.CIFAR100, list("abcde"))],
)
def test_the_files_are_held_as_bytes(tmp_path, any_checksum, read, dataset, names):
    images, labels = save(tmp_path, dataset, names)
    samples = read(tmp_path)
    assert samples.inputs.dtype == np.uint8 and (samples.inputs == images).all()
    assert (samples.targets == labels).all() and list(samples.classes) == names
    assert np.flatnonzero(samples.roles == Role.TEST).tolist() == list(range(len(labels)))[-20:]


@pytest.mark.parametrize("balanced", [False, True])
def test_each_repeat_validates_on_other_training_images(small, balanced):
    data = Replicas(small, Split(n_val=10, balanced=balanced), repeats=2, swap=True)
    assert (np.sort(data.sets["test"].rows) == np.arange(100, 120)).all()
    others = np.hstack([data.sets[name].rows for name in ("train", "val", "ghost")])
    assert (np.sort(others) == np.arange(100)).all()
    assert set(data.sets["val"].rows[0]) != set(data.sets["val"].rows[1])


@pytest.mark.parametrize("max_norm", [None, 3.0])
def test_batches_are_normalised_as_torchvision_does(small, max_norm):
    data = Replicas(small, Split(max_norm=max_norm))
    batch = data.look_up("test")
    expected = functional.normalize(torch.tensor(small.inputs[batch.rows[0]]) / 255, MEAN, STD)
    if max_norm:
        expected *= max_norm / expected.flatten(1).norm(dim=1)[:, None, None, None]
    torch.testing.assert_close(batch.inputs[0], expected)
    assert data.pool.inputs.dtype == (torch.float32 if max_norm else torch.uint8)


def test_the_kernel_sees_normalised_images(small, monkeypatch):
    monkeypatch.setattr(LowRank, "takes_kernel", lambda *_: True)
    solver = solver_for(Replicas(small, Split(), dtype=torch.float64), Reweighting(mlp(3)), T=2)
    torch.testing.assert_close(estimate_with(LowRank(), solver), estimate_with(Unrolled(), solver))


def test_predict_normalises_new_images(small, tmp_path):
    solver = solver_for(Replicas(small, Split()), Reweighting(mlp()), T=1)
    with pytest.warns(match="too few"):
        run(solver, tmp_path / "out", K=1)
    batch = solver.data.look_up("test")
    expected = solver.problem.classifier.network(solver.y, batch)[0].softmax(1).max(1)
    table = predict(tmp_path / "out", small.inputs[batch.rows[0]])
    assert table["probability"].to_numpy() == pytest.approx(expected.values.numpy(), rel=1e-4)
    assert table["prediction"].tolist() == [NAMES[c] for c in expected.indices]
    assert predict(tmp_path / "out", {"inputs": small.inputs[batch.rows[0]]}).equals(table)


def test_the_fields_asymmetric_noise_goes_by_name(small):
    pairs = [("truck", "automobile"), ("bird", "airplane"), ("deer", "horse")]
    pairs += [("cat", "dog"), ("dog", "cat")]
    data = Replicas(small, Split(noise=1, noise_kind="pairs", pairs=pairs))
    train, test = data.sets["train"], data.sets["test"]
    flipped = np.array([0, 1, 0, 5, 7, 3, 6, 7, 8, 1])
    assert (train.targets == flipped[small.targets[train.rows]]).all()
    assert (test.targets == small.targets[test.rows]).all()


def test_files_with_other_checksums_are_not_opened(tmp_path):
    save(tmp_path)
    with pytest.raises(InputError, match=r"cifar-10-batches-py is damaged.*Delete"):
        cifar10(tmp_path)


def test_a_failed_download_names_cause_and_cure(tmp_path):
    with pytest.raises(InputError, match=r"download failed.*no route.*Unpack .*cifar-100-python"):
        cifar100(tmp_path)
    assert not list(tmp_path.glob("[!.]*"))


def test_downloaded_files_are_kept(tmp_path, any_checksum, monkeypatch):
    downloads = []

    def unpack(url, root, **_):
        downloads.append(save(root))

    monkeypatch.setattr(official, "download_and_extract_archive", unpack)
    first, second = cifar10(tmp_path), cifar10(tmp_path)
    [(images, _)] = downloads
    assert (first.inputs == images).all() and (second.inputs == images).all()
    assert [path.name for path in tmp_path.glob("[!.]*")] == ["cifar-10-batches-py"]


@pytest.mark.slow
def test_the_long_tail_experiment_runs(bistable, any_checksum):
    save("root", per_file=420)
    short = "K=4 repeats=1 model.width=2 inner.batch_size=8 outer.batch_size=8 data.root=root"
    short += " data.n_val=100 data.n_test=100 logger=none hydra.sweep.dir=out"
    bistable("-m", "experiment=cifar10_long_tail", *short.split())
    results = Sweep("out").results()
    assert set(results["status"]) == {"finished"} and Path("out/curves.png").exists()
    jobs = set()
    for path in Path("out").glob("*/summary.json"):
        summary = summary_of(path.parent)
        ratio = summary["config"]["data"]["imbalance"]
        jobs.add((summary["choices"]["solver"], ratio))
        assert summary["data"]["sizes"]["train"] == sum(
            int(200 / ratio ** (c / 9)) for c in range(10)
        )
    assert jobs == {(solver, ratio) for solver in ("tsgd", "baseline") for ratio in (200, 100, 50)}
