"""The keys under which metrics, tables and pictures are logged in W&B."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

from bistable.runs.files import COSTS

#: What a panel can have on its x axis.
AXES = ("k", "KT", *COSTS)
#: What the latest step was like.
OF_STEP = ("hypergradient_norm", "gradient_norm", "inner_lr", "outer_lr")
#: The keys that every job may log, beside its metrics.
RESERVED = (*AXES, *OF_STEP, "diverged", "answer", "status")
VALID = re.compile(r"[A-Za-z][A-Za-z0-9_]*")


def keys_of(names: Iterable[str]) -> dict[str, str]:
    """Return a key for each name that W&B can sort and filter by, and that is distinct in any case.

    A key has ASCII letters, digits and underscores, and starts with a letter. Names that would
    share a key get a hash after it, and not a number, so their order does not matter.
    """
    keys = {name: _key(name) for name in names}
    uses = Counter(key.lower() for key in keys.values())
    return {
        name: key if uses[key.lower()] == 1 or name == key.lower() else f"{key}_{_hash(name)}"
        for name, key in keys.items()
    }


def _key(name: str) -> str:
    """Return a valid key for one name, which is the name itself where possible.

    Accents are dropped, and spaces and the like become underscores. If other characters are lost,
    as in "C++", a hash takes their place, so that no job of a sweep has this key for "C#".
    """
    if name.lower() in map(str.lower, RESERVED):
        return f"{name}_"
    if VALID.fullmatch(name):
        return name
    letters = "".join(c for c in unicodedata.normalize("NFD", name) if not unicodedata.combining(c))
    words = re.findall(r"[A-Za-z0-9]+", letters)
    if re.search(r"[^A-Za-z0-9_\s./:,()-]", letters):
        words.append(_hash(name))
    if not words or words[0][0].isdigit():
        words.insert(0, "metric")
    return _key("_".join(words))


def _hash(name: str) -> str:
    return hashlib.sha256(ascii(name).encode()).hexdigest()[:6]
