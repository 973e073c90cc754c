"""Cutting a user's text into windows of tokens: the training sources, and the target text."""

from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bistable.core.errors import InputError
from bistable.data.samples import Role, Samples
from bistable.plugins.files.embedding import model_name
from bistable.plugins.files.limits import SET_KEYS, OptionalPath, locate
from bistable.plugins.files.phrases import counted, listing, quote, quoted
from bistable.plugins.files.reading import Reading, start
from bistable.plugins.language.corpus.cache import Tokenised, tokenised
from bistable.plugins.language.corpus.files import refuse_idle_keys, sources_in
from bistable.plugins.language.corpus.overlap import overlap_fraction
from bistable.plugins.language.corpus.tokenizers import tokenizer_named
from bistable.plugins.language.windows import PADDING, Windows

# An evaluation scores at most this many training windows.
SCORED = 512
# A target with fewer documents than this is cut into this many stretches, for folds and intervals.
STRETCHES = 10
# Up to this fraction of a set's text may occur in another set, as headings and quotations do.
TOLERATED_OVERLAP = 0.02
# One window. `start` is its position among the tokens, `group` the number of its source, and
# `continues` says that it is not the first window of its text.
WINDOW = np.dtype(
    [("start", "<i8"), ("length", "<i4"), ("group", "<i4"), ("document", "<i4"), ("continues", "?")]
)


def read_corpus(
    train: OptionalPath,
    val: OptionalPath,
    test: OptionalPath = None,
    lenient: bool = False,
    **keys: Any,
) -> Samples:
    """Return the text of the sources and of the target as samples, one for each window.

    A sample's inputs are a window of token ids. Its field `next` has the token that follows each,
    and −100 where there is none to predict.

    Args:
        train: A folder with a file or sub-folder for each source, or a table.
        val: The target, on which the model should do well: a text file, a folder or a table.
        test: More of the target, for the final scores.
        lenient: Skip the refusals that release 0.3 lacked, so that its stored runs continue.
        **keys: The other keys of `data`, which conf/data/corpus.yaml describes.
    """
    reading, given = start(**keys), dict(zip(Role, (train, val, test), strict=True))
    for role, what in (Role.TRAIN, "the sources"), (Role.TRUSTED, "the text to do well on"):
        if given[role] is None:
            raise InputError(f"Name the file or folder of {what} with data.{SET_KEYS[role]}=PATH.")
    paths = {r: locate(p, f"data.{SET_KEYS[r]}", None) for r, p in given.items() if p is not None}
    reading.wanted.append(reading.text or "text")
    sources = {role: sources_in(path, SET_KEYS[role], reading) for role, path in paths.items()}
    if lenient:
        reading.allow.extend(["copies", "lists", "textless"])
    else:
        refuse_idle_keys(list(sources.values()), reading)

    tokenizer = tokenizer_named(reading.tokenizer, reading.special_tokens)
    lead = len(tokenizer.start)
    if reading.window <= lead:
        raise InputError(
            f"Each window begins with the tokenizer's start token, which leaves no room for text "
            f"in data.window={reading.window}. Raise it."
        )
    sets = {
        role: tokenised(path, sources[role], SET_KEYS[role], tokenizer, reading)
        for role, path in paths.items()
    }
    names = sorted(sets[Role.TRAIN].sources)
    # Tokens and documents are numbered on from one set to the next.
    parts, first_token, first_document = [], 0, 0
    for role, corpus in sets.items():
        part = _windows(corpus, role, paths[role], names, lead, reading)
        part["start"] += first_token
        part["document"] += first_document
        parts.append(part)
        first_token += corpus.tokens.count
        first_document = part["document"].max() + 1
    _check_overlap(sets, paths, reading)

    windows, files = np.concatenate(parts), [corpus.tokens for corpus in sets.values()]
    starts, lengths, groups, documents, continues = (
        windows[field].copy() for field in ("start", "length", "group", "document", "continues")
    )
    width, unscored = reading.window, [PADDING] * lead
    following = Windows(files, starts + 1, lengths, width, PADDING, unscored, continues)
    return Samples(
        Windows(files, starts, lengths, width, 0, tokenizer.start, continues),
        roles=np.repeat(np.array(list(sets), np.int8), list(map(len, parts))),
        encoding={
            "kind": "corpus",
            "tokenizer": reading.tokenizer and model_name(reading.tokenizer),
            "window": width,
            "vocabulary": tokenizer.vocabulary,
        },
        notes=[_summary(sets, reading), *reading.notes],
        fields={"next": following, "group": groups, "document": documents},
        groups=names,
        aliases={"input_ids": "inputs"},
        lengths=(lengths - lead * continues).astype(lengths.dtype),
        scored=SCORED,
    )


def _windows(
    corpus: Tokenised, role: Role, path: Path, names: list[str], lead: int, reading: Reading
) -> np.ndarray:
    """Return a `WINDOW` array that tiles each text, so each token but its first is predicted once.

    A model expects the tokenizer's `lead` start tokens at the start of every window. So each window
    overlaps the one before by that many positions, which get the start tokens and predict nothing.
    `names` are the sorted names of the sources. Beyond `data.max_windows`, windows are left out.
    """
    texts, width, key = corpus.texts, reading.window, SET_KEYS[role]
    predicted, ends = (texts["tokens"] - 1).clip(0), texts["tokens"].cumsum()
    stride, training = width - lead, role == Role.TRAIN
    rounded_up = ((predicted - lead).clip(1) + stride - 1) // stride
    counts = np.where(predicted > 0, rounded_up, 0)  # the windows of each text
    numbers = {name: number for number, name in enumerate(names)}
    group_of_source = np.array([numbers[n] if training else -1 for n in corpus.sources], int)
    groups = group_of_source[texts["source"]]
    if not counts.any():
        raise InputError(f"{path} holds no text. Add some, or check data.{key} and data.text.")
    if training and (empty := numbers.keys() - {names[g] for g in np.unique(groups[counts > 0])}):
        raise InputError(
            f"{path}: the source {quoted(sorted(empty))} has no text. Add some, remove it, or "
            "check data.skip."
        )
    # Each source gets an equal part of the limit on windows.
    present = np.unique(groups)
    limits: Any = reading.max_windows
    most = max(1, limits.get(key, 2**62) // len(present))
    text, place = np.hstack([_evenly_spaced(counts * (groups == g), most) for g in present])
    if len(text) < counts.sum():
        reading.note(
            f"{path}: {len(text):,} of {counts.sum():,} windows are used, evenly spread "
            f"(data.max_windows.{key})."
        )
    windows = np.empty(len(text), WINDOW)
    windows["start"] = (ends - texts["tokens"])[text] + place * stride
    windows["length"] = np.minimum(predicted[text] - place * stride, width)
    windows["continues"] = place > 0
    windows["group"] = groups[text]
    windows["document"] = pd.factorize(texts["document"])[0][text]
    if not (training or reading.document) and len(np.unique(windows["document"])) < STRETCHES:
        windows["document"] = np.arange(len(windows)) * STRETCHES // len(windows)
        reading.note(f"{path} has few documents, so {STRETCHES} stretches of it count as such.")
    return windows


def _evenly_spaced(counts: np.ndarray, most: int) -> np.ndarray:
    """Choose at most `most` windows at equal distances, given each text's number of windows.

    Return an array (2, chosen) with each window's text, and its position within that text.
    """
    ends, total = counts.cumsum(), int(counts.sum())
    chosen = np.arange(min(total, most)) * total // min(total, most)
    text = np.searchsorted(ends, chosen, side="right")
    return np.stack([text, chosen - (ends - counts)[text]])


def _check_overlap(sets: dict[Role, Tokenised], paths: dict[Role, Path], reading: Reading) -> None:
    """Raise a doubt if two sets share text, or share names in `data.document`."""
    for earlier, later in combinations(sets, 2):
        earlier_set, later_set = sets[earlier], sets[later]
        here, there = (f"data.{SET_KEYS[role]} ({paths[role]})" for role in (later, earlier))
        try:
            fraction, sources = overlap_fraction(later_set.marks, earlier_set.marks)
        except OSError as error:
            raise InputError(
                f"{later_set.marks.parent} was deleted while the text was read. "
                "Launch the job again."
            ) from error
        if fraction:
            finding = f"{fraction:.1%} of the text of {here} stands in {there} too"
            if earlier == Role.TRAIN:
                finding += f", in {quoted(earlier_set.sources[i] for i in sources)}"
            reading.doubt(
                "copies", f"{finding}, so scores look too good", rare=fraction <= TOLERATED_OVERLAP
            )
        named = [
            each.texts["document"][each.texts["tokens"] > 0] for each in (later_set, earlier_set)
        ]
        if reading.document and len(both := np.intersect1d(named[0], named[1])):
            finding = f"{here} and {there} share {counted(len(both), 'name')} in data.document"
            harm = "parts of one document give each other away"
            reading.doubt("documents", f"{finding}, and {harm}")


def _summary(sets: dict[Role, Tokenised], reading: Reading) -> str:
    """Return the sentences that tell how many tokens each source and the target have."""
    train, *targets = sets.values()
    sizes = np.bincount(train.texts["source"], train.texts["tokens"]).astype(int)
    sources = sorted(f"{quote(name)} {sizes[i]:,}" for i, name in enumerate(train.sources))
    purposes = zip(targets, ("validate", "test"), strict=False)
    held = (f"{target.tokens.count:,} to {purpose}" for target, purpose in purposes)
    return (
        f"Read {counted(len(sizes), 'source')}, in {'tokens' if reading.tokenizer else 'bytes'}: "
        f"{listing(sources)}. The target has {' and '.join(held)} on. A sample is a window of "
        f"{reading.window}."
    )
