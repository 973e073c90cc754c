"""Omniglot (Lake, Salakhutdinov and Tenenbaum, 2015): handwritten characters of many alphabets."""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path, PurePosixPath
from zipfile import BadZipFile, ZipFile

import numpy as np
from PIL import Image
from pydantic import PositiveInt, validate_call

from bistable.core.errors import InputError
from bistable.data.datasets.download import downloading
from bistable.data.samples import Samples
from bistable.data.tasks import every_so_many

FOLDER, BACKGROUND, EVALUATION = "omniglot-py", "images_background", "images_evaluation"


@validate_call
def omniglot(
    root: Path, size: PositiveInt = 28, rotations: bool = True, channels: PositiveInt = 1
) -> Samples:
    """Return Omniglot as white ink on black, with a class for each character.

    The characters of the evaluation alphabets are the novel classes. If those files are absent,
    every fifth character is.

    Args:
        root: The folder that holds the files, or to which they are downloaded.
        size: The height and width to which the drawings are resized.
        rotations: Whether each character that is not novel makes four classes, by quarter turns.
        channels: How often the grey channel is repeated.
    """
    root = root.expanduser()
    folder = next((f for f in (root / FOLDER, root) if _sets(f, BACKGROUND)), None)
    folder = folder or _download(root)
    known, novel = _characters(folder, BACKGROUND, size), _characters(folder, EVALUATION, size)
    origin = "those of the evaluation alphabets" if novel else "every fifth"
    if not novel:
        names = list(known)
        novel = {names[i]: known[names[i]] for i in every_so_many(len(names))}
    known = {name: drawings for name, drawings in known.items() if name not in novel}
    classes = {
        f"{name} turned {90 * turns}°" if turns else name: np.rot90(drawings, turns, axes=(1, 2))
        for name, drawings in known.items()
        for turns in range(4 if rotations else 1)
    } | novel
    return Samples(
        np.concatenate(list(classes.values()))[:, None].repeat(channels, axis=1),
        np.repeat(np.arange(len(classes)), [len(drawings) for drawings in classes.values()]),
        list(classes),
        novel=range(len(classes) - len(novel), len(classes)),
        notes=[f"Of {len(known) + len(novel)} characters, {len(novel)} are novel: {origin}."],
        examined=True,
    )


def _sets(folder: Path, name: str) -> list[Path]:
    """Return the archives and folders whose names start with `name`. An archive hides its folder.

    Examples are images_background.zip and images_background_small1.
    """
    archives = sorted(folder.glob(f"{name}*.zip"))
    others = [p for p in sorted(folder.glob(f"{name}*")) if p.with_suffix(".zip") not in archives]
    return archives + [path for path in others if path.is_dir()]


def _characters(folder: Path, name: str, size: int) -> dict[str, np.ndarray]:
    """Return each character's drawings, shaped (drawings, size, size), by ALPHABET/CHARACTER.

    The small sets share some alphabets, which count once.
    """
    images: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for path in _sets(folder, name):
        try:
            for entry, content in _drawings(path):
                image = Image.open(BytesIO(content)).convert("L")
                image = image.resize((size, size), Image.Resampling.LANCZOS)
                images["/".join(entry.parts[1:3])][entry.name] = 255 - np.asarray(image)
            if not images:
                raise ValueError("it holds no ALPHABET/CHARACTER/*.png")
        except (OSError, ValueError, EOFError, BadZipFile, zlib.error) as error:
            raise InputError(f"{path} is damaged ({error}). Replace it, or delete it.") from None
    return {c: np.stack([images[c][file] for file in sorted(images[c])]) for c in sorted(images)}


def _drawings(path: Path) -> Iterator[tuple[PurePosixPath, bytes]]:
    """Yield the name SET/ALPHABET/CHARACTER/DRAWING.png and the bytes of each drawing in a set."""
    if path.is_dir():
        for file in path.glob("*/*/[!.]*.png"):
            yield PurePosixPath(*file.parts[-4:]), file.read_bytes()
        return
    with ZipFile(path) as archive:
        for entry in map(PurePosixPath, archive.namelist()):
            if entry.match("images_*/*/*/[!.]*.png") and len(entry.parts) == 4:
                yield entry, archive.read(str(entry))


def _download(root: Path) -> Path:
    """Download both sets, and return their folder.

    The background set is moved in last, so that a job which finds it finds everything.
    """
    from torchvision.datasets import Omniglot

    folder = root / FOLDER
    cure = f"Put {BACKGROUND}.zip of github.com/brendenlake/omniglot there, or set data.root."
    with downloading("Omniglot", folder, cure) as scratch:
        for background in (True, False):
            Omniglot(scratch, background, download=True)
        for name in (EVALUATION, BACKGROUND):
            (scratch / FOLDER / f"{name}.zip").replace(folder / f"{name}.zip")
    return folder
