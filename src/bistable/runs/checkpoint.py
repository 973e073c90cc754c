"""The checkpoint: tensors and plain containers only, so it loads with `weights_only=True`."""

import io
from pathlib import Path
from typing import Any

import torch

from bistable.runs.files import FORMAT, check_format, damaged, replacing


def save(path: Path, content: dict[str, Any]) -> None:
    # Through memory, because torch.save reports a full disk as an internal error.
    buffer = io.BytesIO()
    torch.save({"format": FORMAT} | content, buffer)
    with replacing(path, durable=True) as file:
        file.write(buffer.getbuffer())


def load(path: Path) -> dict[str, Any]:
    try:
        content = dict(torch.load(path, map_location="cpu", weights_only=True))
        version = int(content["format"])
    except Exception as error:
        raise damaged(path, error) from None
    check_format(version, path)
    return content
