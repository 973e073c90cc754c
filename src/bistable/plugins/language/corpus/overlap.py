"""Measuring how much of one set's text occurs in another, whatever its case and line breaks.

Each set is summarised by hashes, called marks, of two kinds. Hashes of sentences find copies in any
order. Hashes of stretches of letters, which run across lines and rows, find a text that was wrapped
differently or whose lines are short. Only some stretches are kept. They are chosen by their hash,
so both sets keep the same ones.
"""

import string
from itertools import groupby
from pathlib import Path

import numpy as np
from pandas.util import hash_array

#: One mark. `length` is the number of characters of a sentence, and 0 for a stretch.
MARK = np.dtype([("hash", "<u8"), ("length", "<u4"), ("source", "<u4")])
# Shorter sentences are equal by chance.
SHORTEST_SENTENCE = 32
# A stretch has 2⁶ = 64 letters, and one in 32 is kept.
DOUBLINGS, ONE_IN = 6, 32
# Any large odd number serves as the base of the stretches' hash.
BASE = 0x9E3779B97F4A7C15
# So many marks are read at a time. Of the set whose overlap is measured, no more are used.
MARKS_PER_READ = 2**20


def marks(texts: list[str], sources: list[int]) -> np.ndarray:
    """Return a `MARK` array for consecutive pieces of text. `sources` has the source of each."""
    tables = []
    for source, pairs in groupby(zip(texts, sources, strict=True), key=lambda pair: pair[1]):
        folded = [text.casefold() for text, _ in pairs]
        sentences = [sentence for text in folded for sentence in _sentences(text)]
        stretches = _stretch_hashes("".join(folded))
        table = np.zeros(len(sentences) + len(stretches), MARK)
        table["hash"] = np.r_[hash_array(np.array(sentences, object), categorize=False), stretches]
        table["length"][: len(sentences)] = [len(sentence) for sentence in sentences]
        table["source"] = source
        tables.append(table)
    return np.concatenate(tables)


def _sentences(text: str) -> list[str]:
    """Return the sentences that are long enough to compare. A line break ends a sentence too.

    If all sentences are too short, the whole text counts as one.
    """
    lines = text.replace(".", "\n").replace("?", "\n").replace("。", "\n").split("\n")
    long = [each for line in lines if len(each := line.strip()) >= SHORTEST_SENTENCE]
    if not long and len(text) > SHORTEST_SENTENCE:
        return [text]
    return long


def _stretch_hashes(text: str) -> np.ndarray:
    """Return the kept hashes of all stretches of the text, without its spaces and punctuation."""
    letters = text.encode().translate(None, (string.whitespace + string.punctuation).encode())
    hashes = np.frombuffer(letters.decode().encode("utf-32-le"), "<u4") * np.full(1, BASE, "u8")
    for width in (2**n for n in range(DOUBLINGS)):  # join adjacent stretches, doubling the width
        hashes = hashes[:-width] * np.uint64(pow(BASE, width, 2**64)) + hashes[width:]
    return hashes[hashes < np.uint64(2**64 // ONE_IN)]


def overlap_fraction(marks_file: Path, other_file: Path) -> tuple[float, list[int]]:
    """Return the fraction of one set's text that another has too, and the other's sources with it.

    The arguments are the two sets' files of marks. The fraction is the larger of two estimates, one
    from the sentences and one from the stretches.
    """
    marked = np.fromfile(marks_file, MARK, MARKS_PER_READ)
    distinct, sources = np.unique(marked["hash"]), set[int]()
    is_shared = np.zeros(len(distinct), bool)
    with other_file.open("rb") as file:
        while len(marked) and len(part := np.fromfile(file, MARK, MARKS_PER_READ)):
            places = np.searchsorted(distinct[:-1], part["hash"])
            equal = distinct[places] == part["hash"]
            is_shared[places[equal]] = True
            sources.update(np.unique(part["source"][equal]).tolist())
    lengths = marked["length"]
    of_sentences = lengths[np.isin(marked["hash"], distinct[is_shared])].sum() / max(
        lengths.sum(), 1
    )
    # A stretch counts once, or a long run of equal letters would count many times over.
    is_stretch = np.isin(distinct, marked["hash"][lengths == 0])
    of_stretches = is_shared[is_stretch].sum() / max(is_stretch.sum(), 1)
    return float(max(of_sentences, of_stretches)), sorted(sources)
