"""Reading a user's images from a folder that has one sub-folder for each class."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from bistable.core.errors import InputError
from bistable.data.doubts import few
from bistable.data.grouping import Column
from bistable.data.samples import Samples
from bistable.data.scaling import fit_scale, standardise
from bistable.plugins.files.embedding import embed, model_name
from bistable.plugins.files.joining import JoinedRows, Part
from bistable.plugins.files.keys import refuse_idle, start_reader
from bistable.plugins.files.limits import (
    OptionalPath,
    PathLike,
    check_bytes,
    check_shape,
    locate,
    locate_sets,
)
from bistable.plugins.files.phrases import counted, listing, printable, quoted
from bistable.plugins.files.reading import Reading

_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".ppm", ".pgm", ".bmp", ".gif", ".tif", ".tiff"}
# Pillow cannot read HEIC or HEIF. They are listed so that such files count as unreadable images.
_SUFFIXES |= {".webp", ".avif", ".heic", ".heif"}
_SYSTEM_FILES = {"__macosx", "thumbs.db", "desktop.ini"}
_SET_NAMES = {
    "train",
    "training",
    "val",
    "valid",
    "validation",
    "dev",
    "trusted",
    "test",
    "testing",
}
# A pretrained model gets images whose sides have at least this many pixels.
MIN_EMBED_SIZE = 128


def read_folder(
    train: OptionalPath, val: OptionalPath = None, test: OptionalPath = None, **keys: Any
) -> Samples:
    """Return the samples in a user's folders of images. Each has a sub-folder for each class.

    Args:
        train: The training folder, whose labels may be wrong.
        val: The folder whose labels are trusted.
        test: The folder for the final scores.
        **keys: The other keys of `data`, which conf/data/folder.yaml describes.
    """
    paths = locate_sets(train, val, test, folder=True)
    reading = replace(start_reader("folder", keys, paths), task="classification")
    _check_keys(reading)
    size = max(reading.size, MIN_EMBED_SIZE) if reading.embed else reading.size
    encoding: dict[str, Any] = {"kind": "folder", "size": size, "channels": reading.channels}
    reading.note(f"Images were scaled, and cropped around their centre, to {size} × {size} pixels.")
    parts, inputs, sub_folders = [], [], []
    for role, root in paths.items():
        images, files, labels = _read_set(root, encoding, reading)
        part = Part(printable(str(root)), role, [*map(printable, labels)], _ids(files, root))
        documents = [_sub_folder(file.relative_to(root)) for file in files]
        parts.append(part._replace(documents=documents) if reading.document else part)
        inputs.append(images)
        sub_folders += documents
    if reading.document and not any(sub_folders):
        cure = "Give each document a sub-folder of its class, as in cat/tom/1.png."
        refuse_idle(reading, "document", "no image lies in a sub-folder of its class", cure)
    columns = [Column("the sub-folder of a class", np.array(sub_folders, object), is_id=True)]
    joined = JoinedRows(parts, encoding, reading)
    if not reading.embed:
        return joined.samples(inputs, columns=columns)
    encoding["model"] = model_name(reading.embed)
    features = [embed(encoding["model"], images, reading.root) for images in inputs]
    encoding |= fit_scale(features[0][joined.train_rows])
    reading.note(f"The inputs are features of {reading.embed}.")
    features = [standardise(each, encoding) for each in features]
    return joined.samples(features, same=inputs, pictures=np.concatenate(inputs), columns=columns)


def _read_set(
    root: Path, encoding: dict[str, Any], reading: Reading
) -> tuple[np.ndarray, list[Path], list[str]]:
    """Return the images of one set, with the file and the label of each."""
    files = _image_files(root, reading)
    loose = [file.name for file in files if file.parent == root]
    if len(loose) == len(files):
        raise InputError(
            f"{root} has no images in sub-folders. Give each class one, as in cat/1.png."
        )
    images, files = _load([f for f in files if f.parent != root], root, encoding, reading)
    labels = [file.relative_to(root).parts[0] for file in files]
    folders = {path.name for path in root.iterdir() if path.is_dir() and visible(path.name)}
    if left_out := sorted(folders - set(labels)) + loose:
        reading.warn(f"{root}: left out empty folders, and images in none: {quoted(left_out)}.")
    named_like_sets = sorted(name for name in set(labels) if name.casefold() in _SET_NAMES)
    if len(named_like_sets) > 1:
        reading.doubt("sets", f"{root}: the folders {quoted(named_like_sets)} count as classes")
    return images, files, labels


def _check_keys(reading: Reading) -> None:
    """Raise InputError for an invalid `data.document`, or a `data.size` without effect."""
    if reading.document not in (None, "folder"):
        raise InputError(
            f"Images have no column {reading.document!r}. Set data.document=folder, which takes "
            "each sub-folder of a class as one document."
        )
    if reading.embed and reading.size < MIN_EMBED_SIZE and reading.size != Reading().size:
        reason = f"a pretrained model is shown at least {MIN_EMBED_SIZE} pixels"
        refuse_idle(reading, "size", reason, "Remove it, or raise it.")


def _sub_folder(image: Path) -> str:
    """Return `tom` for cat/tom/1.png and for cat/tom/old/1.png, and "" for cat/1.png."""
    return printable(image.parts[1]) if len(image.parts) > 2 else ""


def encode_folder(encoding: dict[str, Any], data: Any, reading: Reading) -> tuple[np.ndarray, Any]:
    """Return the inputs and the ids of one image file, or of all images below a folder."""
    if not isinstance(data, PathLike):
        raise InputError("The model was trained on images: give it the path of one or of a folder.")
    path = locate(data, "the path", folder=None)
    files = _image_files(path, reading) if path.is_dir() else [path]
    images, files = _load(files, path, encoding, reading)
    if "model" in encoding:
        images = standardise(embed(encoding["model"], images, None), encoding)
    return images, _ids(files, path)


def _ids(files: Sequence[Path], root: Path) -> list[str]:
    """Return each file's path from the name of `root` on, as sets often use the same file names."""
    top = Path(root.resolve().name if root.name in ("", "..") else root.name)
    return [printable((top / file.relative_to(root)).as_posix()) for file in files]


def visible(name: str) -> bool:
    """Return whether a file or folder is neither hidden nor made by the operating system."""
    return not name.startswith(".") and name.casefold() not in _SYSTEM_FILES


def files_below(root: Path) -> list[Path]:
    """Return the visible files at any depth below `root`, sorted. Links are followed."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be listed ({error.strerror}). Allow reading it.")

    files: list[Path] = []
    for folder, below, names in os.walk(root, onerror=refuse, followlinks=True):
        here = Path(folder)
        # A link to one of these folders would be a loop.
        above = {path.resolve() for path in (here, *here.parents)}
        below[:] = [n for n in below if visible(n) and (here / n).resolve() not in above]
        files += [here / name for name in names if visible(name)]
        check_shape(root, len(files))
    return sorted(files)


def _image_files(root: Path, reading: Reading) -> list[Path]:
    """Return the files below `root` that have an image's suffix, and warn of the others."""
    files = files_below(root)
    if others := [file.relative_to(root) for file in files if file.suffix.lower() not in _SUFFIXES]:
        reading.warn(f"{root}: ignored files of other types: {listing(others, 5)}.")
    return [file for file in files if file.suffix.lower() in _SUFFIXES]


def _load(
    files: Sequence[Path], root: Path, encoding: dict[str, Any], reading: Reading
) -> tuple[np.ndarray, list[Path]]:
    """Return the readable images as uint8 (n, channels, size, size), and the file of each."""
    from torchvision.transforms import functional

    size, channels = encoding["size"], encoding["channels"]
    check_bytes(root, len(files) * channels * size**2, "Lower data.size, or use fewer images.")
    images = np.empty((len(files), channels, size, size), dtype=np.uint8)
    kept, failed, ranges = list[Path](), [], []
    for file in files:
        try:
            image, extremes = _open(file, size)
            image = image.convert("L" if channels == 1 else "RGB")
        except Exception as error:  # Pillow's decoders fail in many ways
            unknown = isinstance(error, Image.UnidentifiedImageError)
            failed.append(f"{file} ({'not an image' if unknown else error})")
            continue
        square = functional.center_crop(image, [min(image.size)] * 2)
        images[len(kept)] = functional.pil_to_tensor(functional.resize(square, [size] * 2)).numpy()
        kept.append(file)
        ranges += extremes
    if not kept:
        raise InputError(
            f"{root} has no image that can be read: {listing(failed, 3) or 'none was found'}. "
            "Save the images as PNG or JPEG."
        )
    if failed:
        finding = f"left out {counted(len(failed), 'unreadable image')}: {listing(failed, 50)}"
        reading.doubt("images", finding, rare=few(len(failed), len(files)))
    if ranges:
        _check_depth(ranges, root, reading)
    return images[: len(kept)], kept


def _check_depth(ranges: list[float], root: Path, reading: Reading) -> None:
    """Raise a doubt if the images of more than 8 bits exceed black or white, or are very dark.

    `ranges` has each such image's least and greatest value in turn, as fractions of white.
    """
    least, greatest, maxima = min(ranges), max(ranges), ranges[1::2]
    if least < -0.05 or greatest > 1.05 or np.median(maxima) <= 1 / 8:
        reading.doubt(
            "depth",
            f"{root}: the images of more than 8 bits span {least:.3g} to {greatest:.3g} times "
            "white, and lose their contrast or their brightness",
        )


def _open(file: Path, size: int) -> tuple[Image.Image, list[float]]:
    """Return an image as a viewer shows it: upright, in 8 bits, and on a white background.

    The second result has the least and the greatest value of an image of more than 8 bits, as
    fractions of white. For any other image it is empty.
    """
    with warnings.catch_warnings(action="ignore"), Image.open(file) as opened:
        opened.draft(None, (4 * size, 4 * size))  # JPEG decodes much faster at a smaller scale
        image = ImageOps.exif_transpose(opened)
    if image.mode.startswith("I") or image.mode == "F":  # Pillow would clip these at 255
        values = np.nan_to_num(np.asarray(image, dtype=np.float32))
        white = 1 if image.mode == "F" else 65535
        scaled = (values.clip(0) / max(white, values.max()) * 255).round().astype(np.uint8)
        return Image.fromarray(scaled), [values.min() / white, values.max() / white]
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image, []
