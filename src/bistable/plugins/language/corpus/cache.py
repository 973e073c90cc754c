"""Tokenising a set's text, and caching the tokens on disk.

An entry of the cache is named by a hash of the files, the tokenizer and the keys that affect the
tokens. It has three files: the tokens, the marks that `overlap` compares, and an index.
"""

import hashlib
import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from bistable.core.errors import Caution, InputError
from bistable.data.strata import check_source_count
from bistable.plugins.files.reading import Reading
from bistable.plugins.files.scratch import remove_abandoned, scratch_folder
from bistable.plugins.language.corpus.files import Sources
from bistable.plugins.language.corpus.overlap import marks
from bistable.plugins.language.corpus.texts import Piece, pieces
from bistable.plugins.language.corpus.tokenizers import Tokenizer
from bistable.plugins.language.windows import TokenFile

# Raise it whenever the same files would give other tokens.
VERSION = 2
# The characters that are tokenised at a time.
BATCH = 2**20
# The keys of `data` that affect the tokens.
TOKEN_KEYS = ["text", "group", "document", "verbatim", "allow", "json_lines"]
TOKEN_KEYS += ["encoding", "separator", "header", "quotes", "sheet"]
# One text: its number of tokens, the number of its source, and the hash of its document.
TEXT = np.dtype([("tokens", "<i8"), ("source", "<i8"), ("document", "<u8")])


@dataclass(frozen=True)
class Tokenised:
    """The tokens of one set.

    Attributes:
        tokens: The tokens of all texts, one after the other.
        marks: The file by which `overlap` compares this set with another.
        texts: A `TEXT` row for each document of each source, in the order of the tokens.
        sources: The name of each source, by its number.
    """

    tokens: TokenFile
    marks: Path
    texts: np.ndarray
    sources: list[str]


class _Placed(NamedTuple):
    """A piece, and whether it is the first and the last of its text."""

    piece: Piece
    first: bool
    last: bool


def tokenised(
    path: Path, sources: Sources, key: str, tokenizer: Tokenizer, reading: Reading
) -> Tokenised:
    """Return the tokens of the set `data.<key>`, from the cache if that holds them undamaged.

    The notes that were made when the set was first read are added to `reading` in either case.
    """
    digests = {file: _digest(file) for files in sources.values() for file in files}
    identity = [VERSION, key, tokenizer.identity, sources, digests]
    name = hashlib.sha256(ascii([*identity, *(getattr(reading, k) for k in TOKEN_KEYS)]).encode())
    folder = Path(reading.root or "~/.cache/bistable").expanduser().absolute() / "tokens"
    stem, dtype = folder / name.hexdigest()[:32], np.min_scalar_type(tokenizer.vocabulary - 1)
    remove_abandoned(folder)
    with suppress(Exception):  # damage raises many kinds of error, and the cure is the same
        return _load(stem, dtype, reading)
    fresh = replace(reading, notes=[])  # collects this set's notes, to store them with its tokens
    try:
        with scratch_folder(folder) as scratch:
            batches = _batches(_placed(pieces(sources, digests, fresh, key)), str(path))
            _write(scratch / stem.name, batches, key, tokenizer, dtype, fresh.notes)
            for suffix in ".tokens", ".marks", ".npz":
                (scratch / stem.name).with_suffix(suffix).replace(stem.with_suffix(suffix))
        return _load(stem, dtype, reading)
    except OSError as error:
        raise InputError(
            f"The tokens cannot be written to {folder} ({error.strerror or error}). Make room or "
            "allow writing there, or choose another folder with data.root."
        ) from error


def _digest(path: Path) -> bytes:
    """Return the SHA-256 of a user's file. Raise InputError if it cannot be read."""
    if not path.is_file():
        raise InputError(f"{path} is no ordinary file, or a link to nothing. Save the text there.")
    try:
        return _sha256(path)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Allow reading it.") from error


def _sha256(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _placed(all_pieces: Iterable[Piece]) -> Iterator[_Placed]:
    """Yield each piece, and whether it is the first and the last of its text.

    An empty text gives one piece that is neither, so that it gets no special tokens.
    """
    for (source, document), of_text in groupby(
        all_pieces, key=lambda piece: (piece.source, piece.document)
    ):
        held, first = None, True  # a piece is held until it is known whether another follows
        for piece in of_text:
            if not piece.text:
                continue
            if held:
                yield _Placed(held, first, last=False)
                first = False
            held = piece
        if held:
            yield _Placed(held, first, last=True)
        else:
            yield _Placed(Piece(source, document, ""), first=False, last=False)


def _batches(all_pieces: Iterable[_Placed], title: str) -> Iterator[list[_Placed]]:
    """Yield the pieces in batches of about `BATCH` characters, and show a progress bar."""
    batch, size = list[_Placed](), 0
    # The job's progress bar has wrapped stderr, and tqdm needs the terminal itself.
    terminal = getattr(sys.stderr, "rich_proxied_file", sys.stderr)
    with tqdm(desc=title, unit=" characters", unit_scale=True, delay=2, file=terminal) as bar:
        for placed in all_pieces:
            batch.append(placed)
            size += len(placed.piece.text)
            if size > BATCH:
                yield batch
                bar.update(size)
                batch, size = [], 0
    if batch:
        yield batch


def _encoded(batch: list[_Placed], tokenizer: Tokenizer, dtype: np.dtype) -> list[np.ndarray]:
    """Return each piece's ids. An end token takes the place of a document's last line break."""
    texts = [
        piece.text.removesuffix("\n") if last and tokenizer.end else piece.text
        for piece, _, last in batch
    ]
    encoded = []
    for (_, first, last), ids in zip(batch, tokenizer.encode(texts), strict=True):
        if first and tokenizer.start:
            ids = [*tokenizer.start, *ids]
        if last and tokenizer.end:
            ids = [*ids, *tokenizer.end]
        encoded.append(np.asarray(ids, dtype))
    return encoded


def _write(
    stem: Path,
    batches: Iterable[list[_Placed]],
    key: str,
    tokenizer: Tokenizer,
    dtype: np.dtype,
    notes: list[str],
) -> None:
    """Write a set's three files: its tokens, its marks, and an index with the digests of both."""
    names, parts = dict[str, int](), [np.empty(0, TEXT)]
    paths = stem.with_suffix(".tokens"), stem.with_suffix(".marks")
    with paths[0].open("wb") as token_file, paths[1].open("wb") as mark_file:
        for batch in batches:
            batch_pieces = [placed.piece for placed in batch]
            sources = [names.setdefault(piece.source, len(names)) for piece in batch_pieces]
            if key == "train":
                check_source_count(len(names))
            ids = _encoded(batch, tokenizer, dtype)
            token_file.write(np.concatenate(ids).data)
            mark_file.write(marks([piece.text for piece in batch_pieces], sources).tobytes())
            rows = zip(
                map(len, ids), sources, (piece.document for piece in batch_pieces), strict=True
            )
            parts.append(np.array(list(rows), TEXT))
    metadata = {
        "sources": list(names),
        "digests": [_sha256(path).hex() for path in paths],
        "notes": [(note, isinstance(note, Caution)) for note in notes],
    }
    np.savez(stem, texts=_merged(np.concatenate(parts)), about=json.dumps(metadata))


def _merged(parts: np.ndarray) -> np.ndarray:
    """Return one `TEXT` row for each run of consecutive pieces of one source and document."""
    starts = np.ones(len(parts), bool)
    starts[1:] = parts[["source", "document"]][1:] != parts[["source", "document"]][:-1]
    texts = parts[starts]
    texts["tokens"] = np.add.reduceat(parts["tokens"], np.flatnonzero(starts))
    return texts


def _load(stem: Path, dtype: np.dtype, reading: Reading) -> Tokenised:
    """Return a cached set, or raise an error if any of its files is absent or damaged."""
    with np.load(stem.with_suffix(".npz")) as stored:  # an NPZ file has checksums of its own
        texts, metadata = stored["texts"], json.loads(stored["about"].item())
    paths = stem.with_suffix(".tokens"), stem.with_suffix(".marks")
    if [_sha256(path).hex() for path in paths] != metadata["digests"]:
        raise OSError(f"{stem} is damaged")
    tokens = TokenFile(paths[0], dtype, int(texts["tokens"].sum()), metadata["digests"][0])
    reading.notes.extend(
        Caution(note) if is_warning else note for note, is_warning in metadata["notes"]
    )
    return Tokenised(tokens, paths[1], texts, metadata["sources"])
