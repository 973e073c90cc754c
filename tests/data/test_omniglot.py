import hashlib
import shutil
from pathlib import Path

import numpy as np
import pytest
import torchvision
from PIL import Image, ImageDraw

from bistable import InputError
from bistable.data.datasets.omniglot import omniglot


def draw(folder, name, alphabets, packed=True):
    """Five characters in each alphabet: a black bar on white, at a height of its own."""
    for alphabet in alphabets:
        for character in range(5):
            place = folder / name / alphabet / f"character{character:02}"
            place.mkdir(parents=True)
            for drawing in range(2):
                image = Image.new("1", (105, 105), 1)
                bar = [0, 15 * character, 60 + 15 * drawing, 15 * character + 14]
                ImageDraw.Draw(image).rectangle(bar, fill=0)
                image.save(place / f"{drawing}.png")
    if packed:
        shutil.make_archive(str(folder / name), "zip", folder, name)
        shutil.rmtree(folder / name)


@pytest.mark.parametrize(("place", "packed"), [("omniglot-py", False), (".", True)])
def test_the_small_sets_count_an_alphabet_once_and_hold_out_a_fifth(tmp_path, place, packed):
    draw(tmp_path / place, "images_background_small1", ["A", "B"], packed)
    draw(tmp_path / place, "images_background_small2", ["B", "C"], packed)
    samples = omniglot(tmp_path, size=7)
    assert np.bincount(samples.targets).tolist() == [2] * (12 * 4 + 3)
    assert [samples.classes[c] for c in samples.novel] == [f"{a}/character04" for a in "ABC"]
    assert sum("character04" in name for name in samples.classes) == 3
    upright, turned = (
        samples.inputs[samples.targets == samples.classes.index(name)][0, 0]
        for name in ("B/character02", "B/character02 turned 90°")
    )
    assert (upright > 128).nonzero()[0].tolist() == [2] * 4
    assert (np.rot90(upright) == turned).all()


@pytest.fixture
def served(tmp_path, monkeypatch):
    """torchvision gets its two archives from a folder, in place of the network."""
    folder = tmp_path / "served"
    draw(folder, "images_background", ["A"])
    draw(folder, "images_evaluation", ["Z"])
    sums = {path.stem: hashlib.md5(path.read_bytes()).hexdigest() for path in folder.iterdir()}

    def fetch(url, root, filename, md5):
        Path(root).mkdir(exist_ok=True)
        shutil.unpack_archive(shutil.copy(folder / filename, root), root)

    monkeypatch.setattr(torchvision.datasets.Omniglot, "zips_md5", sums)
    monkeypatch.setattr(torchvision.datasets.omniglot, "download_and_extract_archive", fetch)
    return folder


def test_it_downloads_once_and_the_evaluation_alphabets_are_novel(tmp_path, served):
    first = omniglot(tmp_path / "root", rotations=False)
    shutil.rmtree(served)
    assert (omniglot(tmp_path / "root", rotations=False).inputs == first.inputs).all()
    assert [name[0] for name in first.classes] == list("AAAAAZZZZZ")
    assert list(first.novel) == [5, 6, 7, 8, 9]


def test_a_failed_download_leaves_nothing(tmp_path, served):
    (served / "images_evaluation.zip").unlink()
    with pytest.raises(InputError, match=r"download failed.*data.root"):
        omniglot(tmp_path / "root")
    assert not list((tmp_path / "root/omniglot-py").iterdir())


def test_a_damaged_archive_is_named(tmp_path):
    (tmp_path / "images_background.zip").write_text("<html>")
    with pytest.raises(InputError, match=r"images_background\.zip is damaged"):
        omniglot(tmp_path)
