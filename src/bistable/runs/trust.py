"""Deciding what may be built from a folder's config, since the folder may come from a stranger.

Searching a config for dangerous names could never find them all. So only two things are built
without the user's consent: what is on a short list, and what the user's own files define.
"""

import json
import re
import sys
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from bistable.core.registry import plugins
from bistable.core.user_code import VERSIONED, is_library, locate
from bistable.runs.files import MANIFEST, SUMMARY

OUR_MODELS = (
    "bistable.LeNet",
    "bistable.MLP",
    "bistable.ResNet",
    "bistable.models.zoo.cnn.CNN",
    "bistable.models.zoo.group_norm_cnn.GroupNormCNN",
    "bistable.models.zoo.lenet.LeNet",
    "bistable.models.zoo.mlp.MLP",
    "bistable.models.zoo.resnet.ResNet",
)
# The arguments that name a pretrained model or tokenizer, whose files steer what a library loads.
PRETRAINED = ("name", "model", "embed", "tokenizer")


def is_known_model(name: str) -> bool:
    """Return whether the dotted `name` is a model of this package, a plugin or torchvision."""
    if name in OUR_MODELS or any(name in each.models for each in plugins({"_target_": name})):
        return True
    if not re.fullmatch(r"torchvision\.models(\.[a-z]\w*){1,2}", name):
        return False
    from torchvision import models

    builder = name.rpartition(".")[2]
    if builder not in models.list_models(models):
        return False
    home = models.get_model_builder(builder).__module__
    return name in (f"torchvision.models.{builder}", f"{home}.{builder}")


def extent_of(folder: Path) -> Path:
    """Return the outermost sweep folder that holds the run in `folder`, or else `folder` itself.

    Everything in the returned folder counts as having come with the run.
    """
    folder = folder.resolve()
    sweeps = [above for above in folder.parents if _is_sweep(above)]
    return sweeps[-1] if sweeps else folder


def _is_sweep(folder: Path) -> bool:
    """Return whether a folder has a manifest. A file of that name may be another program's."""
    try:
        content = json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError):
        return (folder / MANIFEST).exists()  # a damaged one counts
    return isinstance(content, dict) and "format" in content


def came_with(path: Any, folder: Path) -> bool:
    """Return whether `path` is that of a file or folder that has come with the run in `folder`."""
    try:
        place = Path(path).expanduser().resolve(strict=True)
    except (OSError, TypeError, ValueError, RuntimeError):
        return False
    return place.is_relative_to(extent_of(folder))


def pretrained_within(arguments: Mapping[str, Any], folder: Path) -> Iterator[str]:
    """Yield the pretrained models that these arguments name, if they have come with the folder."""
    for key, value in arguments.items():
        if isinstance(value, Mapping):
            yield from pretrained_within(value, folder)
        elif key == "_args_":  # they have no names, so any of them may be such a model
            yield from (str(each) for each in value if each and came_with(each, folder))
        elif key in PRETRAINED and value and came_with(value, folder):
            yield str(value)


def users_own(name: str, folder: Path) -> Any:
    """Return the class or function `name` if the user's own files define it, and otherwise None.

    No other file is imported to find out. Raises ImportError if there is no such name.
    """
    parts = name.split(".")
    # Importing a package's `__main__` runs its program.
    if not all(part.isidentifier() for part in parts) or "__main__" in parts[1:]:
        return None
    if not _is_own_module(parts, folder):
        return None
    try:
        found = locate(name)
    except AttributeError as error:
        raise ImportError(str(error)) from None
    # The user's file may only have imported it, from a library or from the folder.
    home = str(getattr(found, "__module__", ""))
    return found if home in sys.modules and _is_own_module(home.split("."), folder) else None


def _is_own_module(parts: list[str], folder: Path) -> bool:
    """Return whether importing a dotted name would run nothing but the user's own files."""
    if parts[0] == "__main__":  # the user's script or notebook, which is running already
        return True
    if parts[0] in (*VERSIONED, *sys.stdlib_module_names):
        return False
    try:
        spec = find_spec(parts[0])
    except ValueError:  # a module that no file stands for
        return False
    if spec is None:
        raise ImportError(f"No module named {parts[0]!r}")
    places = [Path(place) for place in spec.submodule_search_locations or [spec.origin or ""]]
    return all(_is_own_place(place, parts[1:], folder) for place in places)


def _is_own_place(place: Path, below: list[str], folder: Path) -> bool:
    """Return whether a module is the user's own, and neither a library's nor part of a run folder.

    `place` is the file or the directory of the top-level module, and `below` has the remaining
    parts of the dotted name.
    """
    if not place.is_absolute() or not place.exists() or is_library(place):
        return False
    if came_with(place, folder) or folder.resolve().is_relative_to(place.resolve()):
        return False
    # Any directory can be imported as a package, and so can another run that came along.
    directories = [place.joinpath(*below[:depth]) for depth in range(len(below) + 1)]
    for directory in directories:
        if (directory / SUMMARY).exists() or (directory / MANIFEST).exists():
            return False
    return True
