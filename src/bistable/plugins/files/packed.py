"""Opening files that may be compressed, which their suffix shows."""

import io
from pathlib import Path

import pyarrow as pa

CODECS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2"}


def unpacked_name(path: Path) -> Path:
    """Return the file's name without the suffix of its compression: a.csv for a.csv.gz."""
    return Path(path.stem if path.suffix.lower() in CODECS else path.name)


def open_unpacked(path: Path) -> io.BufferedReader:
    """Open a file to read its decompressed bytes. Reading a damaged one raises `OSError`."""
    if codec := CODECS.get(path.suffix.lower()):
        return io.BufferedReader(pa.input_stream(path.open("rb"), compression=codec))
    return path.open("rb")
