"""Reading the text of files piece by piece, each piece with its source and its document."""

import io
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import ftfy
import numpy as np
import pandas as pd
from pandas.util import hash_array

from bistable.core.errors import InputError, first_line
from bistable.data.doubts import few
from bistable.plugins.files.groups import group_names
from bistable.plugins.files.packed import open_unpacked
from bistable.plugins.files.phrases import counted, printable
from bistable.plugins.files.reading import Reading
from bistable.plugins.files.table.files import load_table
from bistable.plugins.files.table.layout import Table
from bistable.plugins.language.corpus.files import PLAIN_TEXT, Sources, kind_of

# The characters of a text file that are read at a time.
PIECE = 2**16
# A file with a larger fraction of unreadable characters is taken to have another encoding.
UNREADABLE = 1e-3


class Piece(NamedTuple):
    """A part of a document. Consecutive pieces of one source and document form one text.

    `document` is a hash that identifies the document. A source without text has one empty piece.
    """

    source: str
    document: int
    text: str


def pieces(
    sources: Sources, digests: dict[Path, bytes], reading: Reading, key: str
) -> Iterator[Piece]:
    """Yield the text of the set `data.<key>`. Every document ends in one line break.

    A file that is no table is one document, which its hash in `digests` identifies.
    """
    for name, files in sources.items():
        source = unicodedata.normalize("NFC", printable(name))
        if not files:
            yield Piece(source, 0, "")
        for file in files:
            if (kind := kind_of(file, reading)) == PLAIN_TEXT:
                document = int.from_bytes(digests[file][:8])
                yield from (Piece(source, document, text) for text in _file_parts(file, reading))
            else:
                yield from _rows(file, kind, source, reading, key)


def _rows(path: Path, kind: str, source: str, reading: Reading, key: str) -> Iterator[Piece]:
    """Yield a table's rows, ordered by source and document.

    A row that names no document is one by itself, and equal rows are the same document.
    """
    text, group = reading.text or "text", reading.group if key == "train" else None
    fields = [name for name in (text, group, reading.document) if name]
    table = load_table(path, reading, key, kind, fields)
    column = table.require(text, "Name the column of text with data.text.")
    if column in table.nested:
        raise InputError(
            f"{path}: {column!r} holds lists or records. Join each into one text, or name one "
            f"field of the records, as in data.text={column}.FIELD."
        )
    cells = table.cells[column].str.replace("\r\n?", "\n", regex=True)
    texts = names = np.array([_normalised(cell, reading) for cell in cells], object)
    _report_empty_rows(texts, table, column, reading)
    if reading.document:
        named = table.cells[table.require(reading.document, "Check data.document.")]
        names = np.where(named.eq("").to_numpy(bool), texts, named.to_numpy(object))
    documents, sources = hash_array(names), np.full(len(texts), source, object)
    if group:
        if table.find(group) in table.nested and not reading.allows("lists"):
            raise InputError(
                f"{path}: {group!r} holds lists or records, and not the names of sources. Name "
                f"one field of the records, as in data.group={group}.FIELD."
            )
        sources = group_names(table, reading, np.flatnonzero(texts != ""))
    order = np.lexsort((pd.factorize(documents)[0], pd.factorize(sources, sort=True)[0]))
    for row in order[sources[order] != ""].tolist():
        yield Piece(sources[row], int(documents[row]), texts[row] + "\n" if texts[row] else "")


def _report_empty_rows(texts: np.ndarray, table: Table, column: str, reading: Reading) -> None:
    """Note a few rows without text. Raise a doubt for many: their text may be elsewhere."""
    empty = int(np.sum(texts == ""))
    if not few(empty, len(texts)):
        finding = f"{table.file}: {empty:,} of {len(texts):,} rows have nothing in {column!r}"
        reading.doubt("textless", finding)
    elif empty:
        reading.note(f"{table.file}: skipped {counted(empty, 'row')} without text.")


def _file_parts(path: Path, reading: Reading) -> Iterator[str]:
    """Yield a text file in parts, without the white space at both ends of the file."""
    size, unreadable, trailing_space = 0, 0, ""
    try:
        encoding = reading.encoding or _guess_encoding(path, reading)
        with open_unpacked(path) as raw:
            file = io.TextIOWrapper(raw, encoding, errors="replace")
            while text := file.read(PIECE) + file.readline(PIECE):
                if "\0" in text:
                    raise InputError(
                        f"{path} is not text: it has zero bytes. Remove it or add it to data.skip, "
                        "unpack it, save it as plain text, or set data.encoding."
                    )
                text = trailing_space + text if size else text.lstrip("\ufeff").lstrip()
                body = text.rstrip()
                trailing_space, size = text[len(body) :][:PIECE], size + len(body)
                unreadable += body.count("\ufffd")
                yield _normalised(body, reading)
    except (OSError, EOFError, LookupError, UnicodeError) as error:
        raise InputError(
            f"{path} cannot be read ({first_line(error)}). Check that it is whole and may be read, "
            "and check data.encoding."
        ) from error
    finding = f"{path}, read as {encoding}, has {counted(unreadable, 'unreadable character')}."
    if unreadable > max(1, UNREADABLE * size):
        raise InputError(f"{finding} Save all of it as UTF-8, or set data.encoding.")
    if unreadable:
        reading.warn(finding)
    yield "\n" if size else ""


def _guess_encoding(path: Path, reading: Reading) -> str:
    """Return a file's encoding, judged by its first part that is not ASCII.

    A file with only a few broken characters still counts as UTF-8.
    """
    with open_unpacked(path) as raw:
        while (part := raw.read(2**20)) and part.isascii():
            pass
    text = part.decode(errors="replace")
    broken, non_ascii = text.count("\ufffd"), len(text) - len(text.encode("ascii", "ignore"))
    if part.startswith((b"\xff\xfe", b"\xfe\xff")):
        return "utf-16"
    if 2 * broken <= non_ascii:
        return "utf-8"
    encoding: str = ftfy.guess_bytes(part)[1]
    name = encoding.removeprefix("sloppy-")
    reading.note(f"{path} was read as {name}. If letters look wrong, set data.encoding.")
    return encoding


def _normalised(text: str, reading: Reading) -> str:
    """Return `text` with its accents composed (Unicode NFC), unless `data.verbatim` is set."""
    return text if reading.verbatim else unicodedata.normalize("NFC", text)
