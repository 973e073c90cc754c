"""A user's images, in one folder for each class."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from bistable.data.samples import Samples
from bistable.errors import Caution, InputError
from bistable.ingest import embedding
from bistable.ingest.joining import Part, join
from bistable.ingest.limits import PathLike, check_bytes, check_shape, locate
from bistable.ingest.phrases import counted, listing
from bistable.ingest.scaling import standardise, statistics
from bistable.ingest.sets import KEYS, locate_sets

_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".ppm", ".pgm", ".bmp", ".gif", ".tif", ".tiff"}
_SUFFIXES |= {".webp", ".avif"}
_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini"}
EMBEDDED = 128  # the fewest pixels at which a pretrained model is shown an image


def read_folder(
    train: PathLike | None,
    val: PathLike | None = None,
    test: PathLike | None = None,
    size: int = 32,
    channels: int = 3,
    holdout: float = 0.2,
    seed: int = 0,
    embed: PathLike | None = None,
    root: PathLike | None = None,
) -> Samples:
    """Read the training, trusted (`val`) and test folders. docs/data-files.md has the rules.

    Every image is scaled and cropped to `size` × `size`, in grey (1) or colour (3 `channels`).
    With `embed`, the inputs are that timm model's features, which are kept under `root`.
    """
    if type(size) is not int or size < 1:
        raise InputError(f"data.size must be a whole number of pixels, like 32, not {size!r}.")
    if type(channels) is not int or channels not in (1, 3):
        raise InputError(f"data.channels must be 1 (grey) or 3 (colour), not {channels!r}.")
    size, cache = max(size, EMBEDDED) if embed else size, root
    notes = [f"Images were scaled, and cropped around their centre, to {size} × {size} pixels."]
    parts, inputs = [], []
    for role, root in locate_sets(train, val, test, folder=True).items():
        files = _image_files(root, notes)
        loose = [file.name for file in files if file.parent == root]
        if len(loose) == len(files):
            raise InputError(
                f"{root} has no images in sub-folders. data.{KEYS[role]} needs one for each "
                f"class, like {root / 'cat' / '1.png'}."
            )
        if loose:
            notes.append(Caution(f"{root}: left out images in no class folder: {listing(loose)}."))
        images, files = _load([f for f in files if f.parent != root], root, size, channels, notes)
        labels = [file.relative_to(root).parts[0] for file in files]
        folders = [path.name for path in root.iterdir() if path.is_dir() and _visible(path.name)]
        if empty := sorted(set(folders) - set(labels)):
            notes.append(Caution(f"{root}: ignored folders without images: {listing(empty)}."))
        parts.append(Part(str(root), role, labels, _ids(files, root)))
        inputs.append(images)
    encoding: dict[str, Any] = {"kind": "folder", "size": size, "channels": channels}
    pool = join(parts, holdout, seed, notes)
    if not embed:
        return pool.samples(inputs, encoding, notes)
    model = embedding.model_name(embed)
    features = [embedding.embed(model, images, cache) for images in inputs]
    mean, scale = statistics(features[0][pool.train_rows])
    encoding |= {"model": model, "mean": mean.tolist(), "scale": scale.tolist()}
    notes.append(f"The inputs are features from {embed}.")
    samples = pool.samples([standardise(each, mean, scale) for each in features], encoding, notes)
    return replace(samples, pictures=np.concatenate(inputs)[pool.order])


def encode_folder(
    encoding: dict[str, Any], data: PathLike, notes: list[str]
) -> tuple[np.ndarray, list[str]]:
    """The inputs and ids of one image file, or of all images below a folder."""
    if not isinstance(data, PathLike):
        raise InputError("The model was trained on images: give it the path of one or of a folder.")
    path = locate(data, "the path", folder=None)
    files = _image_files(path, notes) if path.is_dir() else [path]
    images, files = _load(files, path, encoding["size"], encoding["channels"], notes)
    if "model" in encoding:
        features = embedding.embed(encoding["model"], images, None)
        images = standardise(features, encoding["mean"], encoding["scale"])
    return images, _ids(files, path) if path.is_dir() else [path.name]


def _ids(files: Sequence[Path], root: Path) -> list[str]:
    """Paths that start with the folder's name, as the sets often use the same file names."""
    top = Path(root.resolve().name if root.name in ("", "..") else root.name)
    return [(top / file.relative_to(root)).as_posix() for file in files]


def _visible(name: str) -> bool:
    return not name.startswith(".") and name.casefold() not in _CLUTTER


def _image_files(root: Path, notes: list[str]) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be listed ({error.strerror}). Allow reading it.")

    files: list[Path] = []
    for folder, below, names in os.walk(root, onerror=refuse, followlinks=True):
        here = Path(folder)
        above = {path.resolve() for path in (here, *here.parents)}  # a link to these is a loop
        below[:] = [n for n in below if _visible(n) and (here / n).resolve() not in above]
        files += [here / name for name in names if _visible(name)]
        check_shape(root, len(files))
    files.sort()
    if others := [file.relative_to(root) for file in files if file.suffix.lower() not in _SUFFIXES]:
        notes.append(Caution(f"{root}: ignored files of other types: {listing(others, 5)}."))
    return [file for file in files if file.suffix.lower() in _SUFFIXES]


def _load(
    files: Sequence[Path], root: Path, size: int, channels: int, notes: list[str]
) -> tuple[np.ndarray, list[Path]]:
    """The images that can be read, and their files."""
    from torchvision.transforms import functional

    check_bytes(root, len(files) * channels * size**2, "Lower data.size, or use fewer images.")
    images = np.empty((len(files), channels, size, size), dtype=np.uint8)
    kept: list[Path] = []
    failed = []
    for file in files:
        try:
            image = _open(file, size).convert("L" if channels == 1 else "RGB")
        except Exception as error:  # Pillow's decoders fail in many ways
            unknown = isinstance(error, Image.UnidentifiedImageError)
            failed.append(f"{file} ({'not an image' if unknown else error})")
            continue
        square = functional.center_crop(image, [min(image.size)] * 2)
        images[len(kept)] = functional.pil_to_tensor(functional.resize(square, [size] * 2)).numpy()
        kept.append(file)
    if not kept:
        raise InputError(
            f"{root} has no image that can be read: {listing(failed, 3) or 'none was found'}. "
            "Save the images as PNG or JPEG."
        )
    if failed:
        notes.append(
            Caution(f"left out {counted(len(failed), 'unreadable image')}: {listing(failed, 50)}.")
        )
    return images[: len(kept)], kept


def _open(file: Path, size: int) -> Image.Image:
    """An image as a viewer shows it: upright, in 8 bits, and on white where it is transparent."""
    with warnings.catch_warnings(action="ignore"), Image.open(file) as opened:
        opened.draft(None, (4 * size, 4 * size))  # JPEG decodes much faster at a smaller scale
        image = ImageOps.exif_transpose(opened)
    if image.mode.startswith("I") or image.mode == "F":  # Pillow would clip these at 255
        values = np.nan_to_num(np.asarray(image, dtype=np.float32))
        white = 1 if image.mode == "F" else 65535
        scaled = values.clip(0) / max(white, values.max()) * 255
        return Image.fromarray(scaled.round().astype(np.uint8))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image
