"""The readers of users' own files: tables, arrays and folders of images."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bistable.core.plugin import Plugin


class FilesPlugin(Plugin):
    """Lets `predict` read new files as the training files were read."""

    def encode(
        self, encoding: dict[str, Any], data: Any, folder: Path, allow: str | Sequence[str]
    ) -> Any:
        """Return the inputs and ids of new data, or None if these readers do not apply."""
        if encoding.get("kind") not in ("table", "arrays", "folder") or isinstance(data, Mapping):
            return None
        from bistable.plugins.files.new_data import encode

        return encode(encoding, data, folder, allow)
