"""Saving and loading a run's checkpoint.

It holds only tensors and plain containers, so it loads with `weights_only=True`.
"""

import io
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import torch

from bistable.runs.files import FORMAT, check_format, damaged, replacing

# The file beside a checkpoint that holds its frozen weights, which are written only once.
FROZEN = "frozen.ckpt"


def save(path: Path, content: dict[str, Any]) -> None:
    """Write a checkpoint atomically, with any frozen weights in a file of their own."""
    if frozen := content.get("frozen"):
        if not (path.exists() and path.with_name(FROZEN).exists()):
            save(path.with_name(FROZEN), {"weights": frozen})
        content = content | {"frozen": FROZEN}
    # Through memory, because torch.save reports a full disk as an internal error.
    buffer = io.BytesIO()
    torch.save({"format": FORMAT} | content, buffer)
    with replacing(path, durable=True) as file:
        file.write(buffer.getbuffer())


def load(path: Path) -> dict[str, Any]:
    """Return a checkpoint's content. Raise InputError if it is damaged or of a newer format."""
    try:
        content = read_verified(path)
        version = int(content["format"])
    except Exception as error:
        raise damaged(path, error) from None
    check_format(version, path)
    if content.get("frozen") == FROZEN:
        content["frozen"] = load(path.with_name(FROZEN))["weights"]
    return content


def read_verified(path: Path) -> dict[str, Any]:
    """Load a file of `torch.save` after verifying its zip checksums, which `torch.load` ignores."""
    with path.open("rb") as file:
        with ZipFile(file) as archive:
            if entry := archive.testzip():
                raise ValueError(f"the checksum of {entry} does not match")
        file.seek(0)
        return dict(torch.load(file, map_location="cpu", weights_only=True))
