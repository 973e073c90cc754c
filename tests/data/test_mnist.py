import gzip
from urllib.error import URLError

import numpy as np
import pytest
import torchvision

from bistable import InputError
from bistable.data.sources import mnist

IMAGES = np.random.default_rng(0).integers(256, size=(5, 28, 28), dtype=np.uint8)
LABELS = np.array([3, 1, 4, 1, 5], np.uint8)


def save(folder, suffix="", pack=bytes):
    folder.mkdir(parents=True, exist_ok=True)
    for stem, array in ((mnist.IMAGES, IMAGES), (mnist.LABELS, LABELS)):
        header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        (folder / f"{stem}{suffix}").write_bytes(pack(header + array.tobytes()))


def test_bundled_digits_are_the_start_of_the_training_file():
    samples = mnist.mnist10k()
    assert samples.inputs.shape == (10_000, 1, 28, 28)
    assert samples.targets[:10].tolist() == [5, 0, 4, 1, 9, 2, 1, 3, 1, 4]
    assert samples.inputs.mean() / 255 == pytest.approx(0.1307, abs=0.001)


@pytest.mark.parametrize("place", ["MNIST/raw", "."])
@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress), (".gz", bytes)])
def test_reads_the_files_packed_or_not(tmp_path, place, suffix, pack):
    save(tmp_path / place, suffix, pack)
    samples = mnist.mnist(tmp_path, channels=3)
    assert (samples.inputs[:, 2] == IMAGES).all()
    assert (samples.targets == LABELS).all()


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b[:-1],
        lambda b: b + b"\0",
        lambda b: b"",
        lambda b: gzip.compress(b)[:-20],
        lambda b: b"<html>",
    ],
)
def test_a_damaged_file_is_named(tmp_path, damage):
    save(tmp_path, pack=damage)
    with pytest.raises(InputError, match="train-images-idx3-ubyte is damaged"):
        mnist.mnist(tmp_path)


def test_missing_files_are_downloaded(tmp_path, monkeypatch):
    def download(root, download):
        save(root / "FashionMNIST" / "raw")

    monkeypatch.setattr(torchvision.datasets, "FashionMNIST", download)
    assert (mnist.fashion_mnist(tmp_path).targets == LABELS).all()


def test_a_failed_download_names_the_cure(tmp_path, monkeypatch):
    def download(root, download):
        raise URLError("no route")

    monkeypatch.setattr(torchvision.datasets, "MNIST", download)
    with pytest.raises(InputError, match=r"download failed.*data=mnist10k"):
        mnist.mnist(tmp_path)
