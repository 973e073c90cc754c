"""From labels as people write them to class numbers."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain

import numpy as np

from bistable.ingest.phrases import listing, quote
from bistable.ingest.reading import Reading

# "None" and "-" are not here: they name real classes.
NO_LABEL = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "null", "<na>"})
APART = "To keep them apart, set data.verbatim=true."
_WITH_POINT = re.compile(r"-?\d{1,15}(\.\d+([eE]\+\d\d?)?|,00?|[eE]\+\d\d?)", re.ASCII)


def tidy(text: str) -> str:
    """`text` without stray spaces, and a whole number without its point: 1.0 becomes 1."""
    text = " ".join(unicodedata.normalize("NFC", text).replace("\u200b", "").split())
    if _WITH_POINT.fullmatch(text) and (number := float(text.replace(",", "."))).is_integer():
        return str(int(number))
    return text


def fold(text: str) -> str:
    """What all spellings of a label or a category have in common."""
    return tidy(unicodedata.normalize("NFKC", text)).casefold()


def number_classes(sets: Sequence[Sequence[str]], reading: Reading) -> tuple[np.ndarray, list[str]]:
    """Each label's class number (-1 for none), and each class's commonest spelling."""
    labels, spellings = list(chain(*sets)), defaultdict[str, list[str]](list)
    for label, _ in Counter(labels).most_common():
        key = label if reading.verbatim else fold(label)
        if key and (reading.verbatim or key not in NO_LABEL):
            spellings[key].append(label)
    try:
        keys = sorted(spellings, key=lambda key: (float(key), key))
    except ValueError:
        keys = sorted(spellings)
    groups = [spellings[key] for key in keys]
    if merged := [group for group in groups if len(group) > 1]:
        shown = (f"{' and '.join(map(quote, g))} as {quote(tidy(g[0]))}" for g in merged)
        # Two files may well spell one class differently. Within a file, it may be two classes.
        within = any(len(own.intersection(g)) > 1 for own in map(set, sets) for g in merged)
        tell = reading.warn if within else reading.note
        tell(f"Merged the spellings of a label: {listing(shown)}. {APART}")
    numbers = {label: number for number, group in enumerate(groups) for label in group}
    targets = np.array([numbers.get(label, -1) for label in labels], dtype=np.int64)
    return targets, keys if reading.verbatim else [tidy(group[0]) for group in groups]
