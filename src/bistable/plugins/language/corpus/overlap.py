"""Whether the text of one set stands in another, whatever its case and its line breaks.

Each set leaves marks of two kinds. A hash of each sentence finds copies in any order. Hashes of
stretches of letters, which run across lines and rows, find a text that was wrapped again or whose
lines are short. Only some stretches are kept, chosen by their hash, so both sets keep the same.
"""

import string
from itertools import groupby
from pathlib import Path

import numpy as np
from pandas.util import hash_array

#: `length` is that of a sentence, and 0 for a stretch.
MARK = np.dtype([("hash", "<u8"), ("length", "<u4"), ("source", "<u4")])
# Shorter sentences are equal by chance.
SHORTEST = 32
# A stretch has 2⁶ = 64 letters, and one in 32 is kept.
DOUBLINGS, ONE_IN = 6, 32
# Any large odd number serves as the base of the stretches' hash.
BASE = 0x9E3779B97F4A7C15
# The marks that are held at a time, and that stand for a large set.
MOST = 2**20


def marks(texts: list[str], sources: list[int]) -> np.ndarray:
    """Return the marks of consecutive pieces of text, each of which is from one of `sources`."""
    found = []
    for source, pairs in groupby(zip(texts, sources, strict=True), key=lambda pair: pair[1]):
        own = [text.casefold() for text, _ in pairs]
        sentences = [sentence for text in own for sentence in _sentences(text)]
        stretches = _stretch_hashes("".join(own))
        table = np.zeros(len(sentences) + len(stretches), MARK)
        table["hash"] = np.r_[hash_array(np.array(sentences, object), categorize=False), stretches]
        table["length"][: len(sentences)] = [len(sentence) for sentence in sentences]
        table["source"] = source
        found.append(table)
    return np.concatenate(found)


def _sentences(text: str) -> list[str]:
    """A line break ends a sentence too. A text of short sentences alone counts as one."""
    lines = text.replace(".", "\n").replace("?", "\n").replace("。", "\n").split("\n")
    long = [each for line in lines if len(each := line.strip()) >= SHORTEST]
    if not long and len(text) > SHORTEST:
        return [text]
    return long


def _stretch_hashes(text: str) -> np.ndarray:
    """Return the kept hashes of all stretches of the text, without its spaces and punctuation."""
    letters = text.encode().translate(None, (string.whitespace + string.punctuation).encode())
    hashes = np.frombuffer(letters.decode().encode("utf-32-le"), "<u4") * np.full(1, BASE, "u8")
    for width in (2**n for n in range(DOUBLINGS)):  # two neighbours make one of twice the width
        hashes = hashes[:-width] * np.uint64(pow(BASE, width, 2**64)) + hashes[width:]
    return hashes[hashes < np.uint64(2**64 // ONE_IN)]


def shared(ours: Path, theirs: Path) -> tuple[float, list[int]]:
    """Return the share of our text that they have too, and their sources that have it."""
    own = np.fromfile(ours, MARK, MOST)
    distinct, sources = np.unique(own["hash"]), set[int]()
    met = np.zeros(len(distinct), bool)
    with theirs.open("rb") as file:
        while len(own) and len(part := np.fromfile(file, MARK, MOST)):
            places = np.searchsorted(distinct[:-1], part["hash"])
            equal = distinct[places] == part["hash"]
            met[places[equal]] = True
            sources.update(np.unique(part["source"][equal]).tolist())
    lengths = own["length"]
    of_sentences = lengths[np.isin(own["hash"], distinct[met])].sum() / max(lengths.sum(), 1)
    # A stretch counts once, or a long rule of equal letters would count many times over.
    is_stretch = np.isin(distinct, own["hash"][lengths == 0])
    of_stretches = met[is_stretch].sum() / max(is_stretch.sum(), 1)
    return float(max(of_sentences, of_stretches)), sorted(sources)
