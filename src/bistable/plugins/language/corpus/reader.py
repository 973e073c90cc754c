"""A user's text as windows of tokens: that of several sources, and that of a target."""

from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bistable.core.errors import InputError
from bistable.data.samples import Role, Samples
from bistable.plugins.files.embedding import model_name
from bistable.plugins.files.limits import KEYS, Given, locate
from bistable.plugins.files.phrases import counted, listing, quote, quoted
from bistable.plugins.files.reading import Reading, start
from bistable.plugins.language.corpus.cache import Tokenised, tokenised
from bistable.plugins.language.corpus.files import refuse_idle_keys, sources_in
from bistable.plugins.language.corpus.overlap import shared
from bistable.plugins.language.corpus.tokenizers import tokenizer_named
from bistable.plugins.language.windows import PADDING, Windows

# The training windows that an evaluation scores.
SCORED = 512
# A target of fewer files or rows than this is cut into so many stretches, for folds and intervals.
STRETCHES = 10
# A smaller share of a set's text may stand in another, as headings and quotations do.
COMMON = 0.02
# `continues` says that a window is not the first of its text.
WINDOW = np.dtype(
    [("start", "<i8"), ("length", "<i4"), ("group", "<i4"), ("document", "<i4"), ("continues", "?")]
)


def read_corpus(
    train: Given, val: Given, test: Given = None, lenient: bool = False, **keys: Any
) -> Samples:
    """Read the sources and the target (`val` and `test`), by the keys of a `Reading`.

    A sample's inputs are a window of token ids. Its field `next` has the token that follows each,
    and −100 where there is none to predict.

    Args:
        lenient: Skip the refusals that release 0.3 lacked, so that its stored runs continue.
    """
    reading, given = start(**keys), dict(zip(Role, (train, val, test), strict=True))
    for role, what in (Role.TRAIN, "the sources"), (Role.TRUSTED, "the text to do well on"):
        if given[role] is None:
            raise InputError(f"Name the file or folder of {what} with data.{KEYS[role]}=PATH.")
    paths = {r: locate(p, f"data.{KEYS[r]}", None) for r, p in given.items() if p is not None}
    reading.wanted.append(reading.text or "text")
    sources = {role: sources_in(path, KEYS[role], reading) for role, path in paths.items()}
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
        role: tokenised(path, sources[role], KEYS[role], tokenizer, reading)
        for role, path in paths.items()
    }
    names = sorted(sets[Role.TRAIN].sources)
    parts, offset, earlier = [], 0, 0
    for role, own in sets.items():
        parts.append(part := _windows(own, role, paths[role], names, lead, reading))
        part["start"] += offset
        part["document"] += earlier
        offset, earlier = offset + own.tokens.count, part["document"].max() + 1
    _check_apart(sets, paths, reading)

    found, files = np.concatenate(parts), [own.tokens for own in sets.values()]
    starts, lengths, groups, documents, continues = (found[n].copy() for n in WINDOW.names or ())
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
    own: Tokenised, role: Role, path: Path, names: list[str], lead: int, reading: Reading
) -> np.ndarray:
    """Return windows that tile each text, so that every token but its first is predicted once.

    A model expects its `lead` start tokens at the start of every window. So each window overlaps
    the one before by that many places, which get the start tokens and predict nothing.
    """
    texts, width, key = own.texts, reading.window, KEYS[role]
    predicted, ends = (texts["tokens"] - 1).clip(0), texts["tokens"].cumsum()
    stride, training = width - lead, role == Role.TRAIN
    counts = np.where(predicted > 0, -(-(predicted - lead).clip(1) // stride), 0)
    numbers = {name: number for number, name in enumerate(names)}
    groups = np.array([numbers[n] if training else -1 for n in own.sources], int)[texts["source"]]
    if not counts.any():
        raise InputError(f"{path} holds no text. Add some, or check data.{key} and data.text.")
    if training and (empty := numbers.keys() - {names[g] for g in np.unique(groups[counts > 0])}):
        raise InputError(
            f"{path}: the source {quoted(sorted(empty))} has no text. Add some, remove it, or "
            "check data.skip."
        )
    present = np.unique(groups)
    limits: Any = reading.max_windows
    most = max(1, limits.get(key, 2**62) // len(present))
    text, place = np.hstack([_spread(counts * (groups == g), most) for g in present])
    if len(text) < counts.sum():
        reading.note(
            f"{path}: {len(text):,} of {counts.sum():,} windows are used, evenly spread "
            f"(data.max_windows.{key})."
        )
    found = np.empty(len(text), WINDOW)
    found["start"] = (ends - texts["tokens"])[text] + place * stride
    found["length"] = np.minimum(predicted[text] - place * stride, width)
    found["continues"] = place > 0
    found["group"] = groups[text]
    found["document"] = pd.factorize(texts["document"])[0][text]
    if not (training or reading.document) and len(np.unique(found["document"])) < STRETCHES:
        found["document"] = np.arange(len(found)) * STRETCHES // len(found)
        reading.note(f"{path} has few documents, so {STRETCHES} stretches of it count as such.")
    return found


def _spread(counts: np.ndarray, most: int) -> np.ndarray:
    """The text and the place in it of at most so many windows, at equal distances."""
    ends, total = counts.cumsum(), int(counts.sum())
    chosen = np.arange(min(total, most)) * total // min(total, most)
    text = np.searchsorted(ends, chosen, side="right")
    return np.stack([text, chosen - (ends - counts)[text]])


def _check_apart(sets: dict[Role, Tokenised], paths: dict[Role, Path], reading: Reading) -> None:
    for earlier, later in combinations(sets, 2):
        theirs, ours = sets[earlier], sets[later]
        here, there = (f"data.{KEYS[role]} ({paths[role]})" for role in (later, earlier))
        try:
            share, sources = shared(ours.marks, theirs.marks)
        except OSError as error:
            raise InputError(
                f"{ours.marks.parent} was deleted while the text was read. Launch the job again."
            ) from error
        if share:
            found = f"{share:.1%} of the text of {here} stands in {there} too"
            if earlier == Role.TRAIN:
                found += f", in {quoted(theirs.sources[i] for i in sources)}"
            reading.doubt("copies", f"{found}, so scores look too good", rare=share <= COMMON)
        named = [each.texts["document"][each.texts["tokens"] > 0] for each in (ours, theirs)]
        if reading.document and len(both := np.intersect1d(named[0], named[1])):
            found = f"{here} and {there} share {counted(len(both), 'name')} in data.document"
            reading.doubt("documents", f"{found}, and parts of one document give each other away")


def _summary(sets: dict[Role, Tokenised], reading: Reading) -> str:
    train, *targets = sets.values()
    sizes = np.bincount(train.texts["source"], train.texts["tokens"]).astype(int)
    sources = sorted(f"{quote(name)} {sizes[i]:,}" for i, name in enumerate(train.sources))
    held = (f"{own.tokens.count:,} to {('validate', 'test')[i]}" for i, own in enumerate(targets))
    return (
        f"Read {counted(len(sizes), 'source')}, in {'tokens' if reading.tokenizer else 'bytes'}: "
        f"{listing(sources)}. The target has {' and '.join(held)} on. A sample is a window of "
        f"{reading.window}."
    )
