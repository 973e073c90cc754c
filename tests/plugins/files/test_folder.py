import os

import numpy as np
import pytest
from PIL import ExifTags, Image

from bistable.core.errors import Caution, InputError
from bistable.plugins.files.folder import read_folder
from bistable.plugins.files.new_data import encode

GREY = {"kind": "folder", "size": 2, "channels": 1}


@pytest.fixture
def root(tmp_path):
    names = ["train/cat/1.png", "train/dog/old/2.PNG", "val/Cat/1.png", "val/dog/2.png"]
    for red, name in enumerate(names):
        (tmp_path / name).parent.mkdir(parents=True)
        Image.new("RGB", (9, 6), (red, 100, 200)).save(tmp_path / name)
    return tmp_path


def test_folders_are_classes(root):
    (root / "train/cat/._1.png").write_text("hidden")
    (root / "train/.cache").mkdir()
    (root / "train/cat/loop").symlink_to(root / "train")
    samples = read_folder(root / "train", root / "val", size=4)
    assert (samples.inputs.shape, samples.inputs.dtype) == ((4, 3, 4, 4), np.uint8)
    assert samples.inputs[:, :, 0, 0].tolist() == [[red, 100, 200] for red in range(4)]
    assert (samples.classes, samples.targets.tolist()) == (["cat", "dog"], [0, 1, 0, 1])
    assert samples.ids[:3] == ["train/cat/1.png", "train/dog/old/2.PNG", "val/Cat/1.png"]
    assert not any(isinstance(note, Caution) for note in samples.notes)

    inputs, ids = encode(samples.encoding, root / "train")
    np.testing.assert_array_equal(inputs, samples.inputs[:2])
    assert ids == samples.ids[:2]


def test_an_unreadable_image_is_a_warning(root):
    (root / "train/cat/0.jpg").write_text("no image")
    samples = read_folder(root / "train", root / "val")
    assert samples.inputs[:, 0, 0, 0].tolist() == [0, 1, 2, 3]
    assert any(isinstance(note, Caution) and "0.jpg" in note for note in samples.notes)
    with pytest.raises(InputError, match=r"0\.jpg"):
        encode(GREY, root / "train/cat/0.jpg")


@pytest.mark.parametrize(
    ("image", "grey"),
    [
        (Image.fromarray(np.full((2, 2), 100 * 257, np.uint16)), 100),
        (Image.new("RGBA", (2, 2), (0, 0, 0, 0)), 255),
        (Image.new("LA", (2, 2), (30, 255)), 30),
        (Image.new("1", (2, 2), 1), 255),
    ],
)
def test_kinds_of_pixels(tmp_path, image, grey):
    image.save(tmp_path / "a.png")
    inputs, ids = encode(GREY, tmp_path / "a.png")
    assert (inputs.ravel().tolist(), ids) == ([grey] * 4, ["a.png"])


def test_photos_are_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # a quarter turn clockwise
    Image.fromarray(np.array([[1, 2], [3, 4]], np.uint8)).save(tmp_path / "a.png", exif=exif)
    assert encode(GREY, tmp_path / "a.png")[0][0, 0].tolist() == [[3, 1], [4, 2]]


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("train/cat", {}, "no images in sub-folders"),
        ("train/cat/1.png", {}, "needs a folder"),
        ("trian", {}, "Did you mean 'train'"),
        ("train", {"channels": 2}, r"data\.channels"),
        ("train", {"size": 100_000}, r"Lower data\.size"),
    ],
)
def test_unusable_folders(root, path, options, message):
    with pytest.raises(InputError, match=message):
        read_folder(root / path, **options)


def test_sets_are_not_taken_for_classes(root):
    with pytest.raises(InputError, match=r"'train', 'val'.*data\.allow=sets"):
        read_folder(root)
    assert read_folder(root, allow="sets", holdout=0).classes == ["train", "val"]


def test_many_unreadable_images_are_refused(root):
    for name in "a.heic", "b.jpg":
        (root / "train/cat" / name).write_text("no image")
    with pytest.raises(InputError, match=r"2 unreadable images.*data\.allow=images"):
        read_folder(root / "train", root / "val")


def test_no_name_steers_the_terminal(root):
    (root / "train/cat/\x1b[2J.txt").write_text("")
    (root / "train/dog").rename(root / "train/d\x1b]0;og\x07")
    notes = " ".join(read_folder(root / "train", holdout=0).notes)
    assert notes.isprintable()
    assert r"cat/\x1b[2J.txt" in notes


def test_names_that_are_not_utf8_are_spelled_out(root):
    (root / "train/cat/1.png").rename(root / "train/cat" / os.fsdecode(b"caf\xe9.png"))
    (root / "train/cat" / os.fsdecode(b"\xff.jpg")).write_text("no image")
    samples = read_folder(root / "train", root / "val")
    assert samples.ids[0] == r"train/cat/caf\xe9.png"
    assert rb"\xff.jpg" in " ".join(samples.notes).encode()


@pytest.mark.parametrize(
    ("values", "span"),
    [(np.uint16([0, 4095]), "0 to 0.0625"), (np.float32([-900, 40]), "-900 to 40")],
)
def test_deep_images_outside_their_types_range_are_refused(tmp_path, values, span):
    Image.fromarray(np.tile(values, (2, 1))).save(tmp_path / "scan.tif")
    with pytest.raises(InputError, match=f"span {span} times white.*allow=depth"):
        encode(GREY | {"allow": []}, tmp_path / "scan.tif")
    with pytest.warns(UserWarning, match="times white"):  # as an earlier release stored it
        encode(GREY, tmp_path / "scan.tif")


def test_folders_that_merge_into_one_class_are_named(root):
    (root / "train/cat ").mkdir()
    Image.new("RGB", (9, 6)).save(root / "train/cat /3.png")
    assert "'cat' and 'cat ' and 'Cat'" in " ".join(read_folder(root / "train", root / "val").notes)
    assert read_folder(root / "train", holdout=0, verbatim=True).classes == ["cat", "cat ", "dog"]
