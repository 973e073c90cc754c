"""The readers of users' own files: tables, arrays and folders of images."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bistable.core.plugin import Plugin


class FilesPlugin(Plugin):
    """Lets `predict` read new files as the training files were read, and names a job's files."""

    def data_files(self, source: Mapping[str, Any]) -> list[Path] | None:
        """Return the files of tables or NPZ archives. NPY files and `embed` draw on others."""
        readers = f"{__name__}.table.reader.read_table", f"{__name__}.arrays.read_arrays"
        if source.get("_target_") not in readers or source.get("embed"):
            return None
        given = [source.get(key) for key in ("train", "val", "test")]
        paths = [Path(str(path)) for path in given if path is not None]
        return None if any(path.suffix.lower() == ".npy" for path in paths) else paths

    def encode(
        self, encoding: dict[str, Any], data: Any, folder: Path, allow: str | Sequence[str]
    ) -> Any:
        """Return the inputs and ids of new data, or None if these readers do not apply."""
        if encoding.get("kind") not in ("table", "arrays", "folder") or isinstance(data, Mapping):
            return None
        from bistable.plugins.files.new_data import encode

        return encode(encoding, data, folder, allow)
