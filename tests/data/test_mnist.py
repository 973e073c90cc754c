import gzip
import hashlib
import threading

import numpy as np
import pytest
import torchvision

from bistable import InputError, Role
from bistable.data.datasets import mnist
from tests.stand_ins import Quiet, serving

IMAGES = np.random.default_rng(0).integers(256, size=(5, 28, 28), dtype=np.uint8)
LABELS = np.array([3, 1, 4, 1, 5], np.uint8)


def save(folder, suffix="", pack=bytes, part="train", labels=LABELS):
    folder.mkdir(parents=True, exist_ok=True)
    for stem, array in ((mnist.IMAGES, IMAGES), (mnist.LABELS, labels)):
        header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        (folder / f"{part}-{stem}{suffix}").write_bytes(pack(header + array.tobytes()))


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


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """Serves the two files in place of every mirror, with the `fault` that a test sets."""
    save(tmp_path / "served", ".gz", gzip.compress)
    served = {path.name: path.read_bytes() for path in (tmp_path / "served").iterdir()}
    over = threading.Event()

    class Mirror(Quiet):
        fault = None

        def do_HEAD(self):
            self.answer(200, b"")

        def do_GET(self):
            if self.fault == "stalls" and "labels" in self.path:
                self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 99\r\n\r\npart")
                over.wait(60)
            else:
                self.answer(403 if self.fault == "refuses" else 200, served[self.path[1:]])

    with serving(Mirror) as url:
        sums = [(name, hashlib.md5(content).hexdigest()) for name, content in served.items()]
        monkeypatch.setattr(torchvision.datasets.MNIST, "mirrors", [f"{url}/"])
        monkeypatch.setattr(torchvision.datasets.MNIST, "resources", sums)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield Mirror
        over.set()


def test_missing_files_are_downloaded_in_plain_sight(tmp_path, mirror, capsys):
    assert (mnist.mnist(tmp_path).targets == LABELS).all()
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(("fault", "reason"), [("refuses", "403"), ("stalls", "timed out")])
def test_a_failed_download_names_cause_and_cure(tmp_path, mirror, monkeypatch, fault, reason):
    mirror.fault = fault
    monkeypatch.setattr("bistable.data.datasets.download.TIMEOUT", 1)
    with pytest.raises(InputError, match=rf"download failed.*{reason}.*data=mnist10k"):
        mnist.mnist(tmp_path)
    assert not list((tmp_path / "MNIST/raw").glob("[!.]*"))


def test_the_test_file_gives_the_test_samples(tmp_path):
    save(tmp_path)
    save(tmp_path, part="t10k", labels=LABELS + 1)
    samples = mnist.mnist_with_test(tmp_path)
    assert (samples.targets[samples.roles == Role.TEST] == LABELS + 1).all()
    assert (samples.targets[samples.roles != Role.TEST] == LABELS).all()
