"""A user's images, in one folder for each class."""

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
from bistable.plugins.files.joining import Part, Pool
from bistable.plugins.files.keys import refuse_idle, start_reader
from bistable.plugins.files.limits import (
    Given,
    PathLike,
    check_bytes,
    check_shape,
    locate,
    locate_sets,
)
from bistable.plugins.files.phrases import counted, listing, printable, quoted
from bistable.plugins.files.reading import Reading

_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".ppm", ".pgm", ".bmp", ".gif", ".tif", ".tiff"}
_SUFFIXES |= {".webp", ".avif", ".heic", ".heif"}  # the last two only to tell that they are lost
_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini"}
_SETS = {"train", "training", "val", "valid", "validation", "dev", "trusted", "test", "testing"}
EMBEDDED = 128  # the fewest pixels at which a pretrained model is shown an image


def read_folder(train: Given, val: Given = None, test: Given = None, **keys: Any) -> Samples:
    """Read the training, trusted (`val`) and test folders, by the keys of a `Reading`."""
    paths = locate_sets(train, val, test, folder=True)
    reading = replace(start_reader("folder", keys, paths), task="classification")
    _check_keys(reading)
    size = max(reading.size, EMBEDDED) if reading.embed else reading.size
    encoding: dict[str, Any] = {"kind": "folder", "size": size, "channels": reading.channels}
    reading.note(f"Images were scaled, and cropped around their centre, to {size} × {size} pixels.")
    parts, inputs, sub_folders = [], [], []
    for role, root in paths.items():
        files = _image_files(root, reading)
        loose = [file.name for file in files if file.parent == root]
        if len(loose) == len(files):
            raise InputError(
                f"{root} has no images in sub-folders. Give each class one, as in cat/1.png."
            )
        images, files = _load([f for f in files if f.parent != root], root, encoding, reading)
        labels = [file.relative_to(root).parts[0] for file in files]
        folders = {path.name for path in root.iterdir() if path.is_dir() and visible(path.name)}
        if lost := sorted(folders - set(labels)) + loose:
            reading.warn(f"{root}: left out empty folders, and images in none: {quoted(lost)}.")
        if len(sets := sorted(name for name in set(labels) if name.casefold() in _SETS)) > 1:
            reading.doubt("sets", f"{root}: the folders {quoted(sets)} count as classes")
        part = Part(printable(str(root)), role, [*map(printable, labels)], _ids(files, root))
        below = [_sub_folder(file.relative_to(root)) for file in files]
        parts.append(part._replace(documents=below) if reading.document else part)
        inputs.append(images)
        sub_folders += below
    if reading.document and not any(sub_folders):
        cure = "Give each document a sub-folder of its class, as in cat/tom/1.png."
        refuse_idle(reading, "document", "no image lies in a sub-folder of its class", cure)
    columns = [Column("the sub-folder of a class", np.array(sub_folders, object), is_id=True)]
    pool = Pool(parts, encoding, reading)
    if not reading.embed:
        return pool.samples(inputs, columns=columns)
    encoding["model"] = model_name(reading.embed)
    features = [embed(encoding["model"], images, reading.root) for images in inputs]
    encoding |= fit_scale(features[0][pool.train_rows])
    reading.note(f"The inputs are features of {reading.embed}.")
    features = [standardise(each, encoding) for each in features]
    return pool.samples(features, same=inputs, pictures=np.concatenate(inputs), columns=columns)


def _check_keys(reading: Reading) -> None:
    if reading.document not in (None, "folder"):
        raise InputError(
            f"Images have no column {reading.document!r}. Set data.document=folder, which takes "
            "each sub-folder of a class as one document."
        )
    if reading.embed and reading.size < EMBEDDED and reading.size != Reading().size:
        reason = f"a pretrained model is shown at least {EMBEDDED} pixels"
        refuse_idle(reading, "size", reason, "Remove it, or raise it.")


def _sub_folder(image: Path) -> str:
    """Return `tom` for cat/tom/1.png and for cat/tom/old/1.png, and "" for cat/1.png."""
    return printable(image.parts[1]) if len(image.parts) > 2 else ""


def encode_folder(encoding: dict[str, Any], data: Any, reading: Reading) -> tuple[np.ndarray, Any]:
    """The inputs and ids of one image file, or of all images below a folder."""
    if not isinstance(data, PathLike):
        raise InputError("The model was trained on images: give it the path of one or of a folder.")
    path = locate(data, "the path", folder=None)
    files = _image_files(path, reading) if path.is_dir() else [path]
    images, files = _load(files, path, encoding, reading)
    if "model" in encoding:
        images = standardise(embed(encoding["model"], images, None), encoding)
    return images, _ids(files, path)


def _ids(files: Sequence[Path], root: Path) -> list[str]:
    """Paths that start with the folder's name, as the sets often use the same file names."""
    top = Path(root.resolve().name if root.name in ("", "..") else root.name)
    return [printable((top / file.relative_to(root)).as_posix()) for file in files]


def visible(name: str) -> bool:
    return not name.startswith(".") and name.casefold() not in _CLUTTER


def files_below(root: Path) -> list[Path]:
    """In order, at any depth, and without the hidden ones."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be listed ({error.strerror}). Allow reading it.")

    files: list[Path] = []
    for folder, below, names in os.walk(root, onerror=refuse, followlinks=True):
        here = Path(folder)
        above = {path.resolve() for path in (here, *here.parents)}  # a link to these is a loop
        below[:] = [n for n in below if visible(n) and (here / n).resolve() not in above]
        files += [here / name for name in names if visible(name)]
        check_shape(root, len(files))
    return sorted(files)


def _image_files(root: Path, reading: Reading) -> list[Path]:
    files = files_below(root)
    if others := [file.relative_to(root) for file in files if file.suffix.lower() not in _SUFFIXES]:
        reading.warn(f"{root}: ignored files of other types: {listing(others, 5)}.")
    return [file for file in files if file.suffix.lower() in _SUFFIXES]


def _load(
    files: Sequence[Path], root: Path, encoding: dict[str, Any], reading: Reading
) -> tuple[np.ndarray, list[Path]]:
    """The images that can be read, and their files."""
    from torchvision.transforms import functional

    size, channels = encoding["size"], encoding["channels"]
    check_bytes(root, len(files) * channels * size**2, "Lower data.size, or use fewer images.")
    images = np.empty((len(files), channels, size, size), dtype=np.uint8)
    kept, failed, ends = list[Path](), [], []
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
        ends += extremes
    if not kept:
        raise InputError(
            f"{root} has no image that can be read: {listing(failed, 3) or 'none was found'}. "
            "Save the images as PNG or JPEG."
        )
    if failed:
        found = f"left out {counted(len(failed), 'unreadable image')}: {listing(failed, 50)}"
        reading.doubt("images", found, rare=few(len(failed), len(files)))
    if ends and (min(ends) < -0.05 or max(ends) > 1.05 or np.median(ends[1::2]) <= 1 / 8):
        found = f"{root}: the images of more than 8 bits span {min(ends):.3g} to {max(ends):.3g}"
        reading.doubt("depth", f"{found} times white, and lose their contrast or their brightness")
    return images[: len(kept)], kept


def _open(file: Path, size: int) -> tuple[Image.Image, list[float]]:
    """An image as a viewer shows it: upright, in 8 bits, and on white where it is transparent.

    If it had more bits, its least and greatest value come with it, as shares of white.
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
