"""What keys and options are called in figures and pages, and how sentences list things."""

from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from bistable.core.errors import escape_control_characters

#: The symbols of keys in labels.
KEYS = {"data.n_val": "m₁", "data.n_train": "m", "solver.tikhonov": "λ"}
#: The labels of x axes.
AXES = {
    "k": "steps k",
    "K": "steps K",
    "seconds": "seconds of training",
    "samples": "samples drawn",
    "gradients": "gradients",
    "products": "Hessian-vector products",
    "epoch": "epochs",
    "K·T": "inner steps in all, K·T",
    "k/K": "fraction of the steps",
    "T": "inner steps T",
    "data.n_val": "validation samples m₁",
    "data.n_train": "training samples m",
    "solver.tikhonov": "regularization λ",
}
_SOLVERS = "SSGD TSGD UD SGD SOBA SABA SRBA AmIGO stocBiO TTSA F2SA BOME PBGD MEHA L2RW"
#: How solvers and problems are spelled, where that differs from their option's name.
OPTIONS = {name.lower(): name for name in _SOLVERS.split()} | {
    "random_search": "random search",
    "baseline (uniform)": "uniform baseline",
    "baseline (val_only)": "validation-only baseline",
    "baseline (oracle)": "oracle baseline",
    "baseline (inverse_frequency)": "inverse-frequency baseline",
    "non_convex": "non-convex",
    "holder": "Hölder",
}
#: The keys whose values need no "key = " in front of them in a label.
SELF_EXPLANATORY = ("solver", "problem", "hypergradient", "data", "regularizer", "solver.rate")
# The most characters of a swept value in a label.
LONGEST = 24


def solver(value: Any) -> str:
    """Return the one spelling of a solver in a report. A user's goes by the name of its class."""
    return OPTIONS.get(value, escape_control_characters(str(value)))


def setting(key: str, value: Any, symbol: str = "") -> str:
    """Return the label of a key's value, as in "TSGD" or "T = 4". `symbol` replaces the key's."""
    if key == "solver":
        return solver(value)
    if key == "solver._target_":
        return solver(str(value).rpartition(".")[2])
    if key == "problem" and value in OPTIONS:
        return OPTIONS[value]
    if key in SELF_EXPLANATORY:
        return str(value).replace("_", " ")
    return f"{symbol or KEYS.get(key, key)} = {value}"


def shortened(values: Sequence[Any]) -> dict[Any, str]:
    """Return a short text for each value, which differs from the texts of all others.

    A long value loses the start that all values share, or else its middle.
    """
    texts = [escape_control_characters(str(value)) for value in values]
    alike = takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))
    start = len(list(alike))
    short = [
        f"{value:.3g}" if isinstance(value, float) and len(text) > 8 else _cut(text, start)
        for value, text in zip(values, texts, strict=True)
    ]
    uses = Counter(short)
    return {
        value: text if uses[text] == 1 else f"{text} #{number}"
        for number, (value, text) in enumerate(zip(values, short, strict=True), 1)
    }


def _cut(text: str, start: int) -> str:
    """Shorten a text to `LONGEST` characters. It differs from the others from index `start` on."""
    if len(text) <= LONGEST:
        return text
    context, head = 6, 13  # characters kept before the first difference, and before a cut middle
    start = min(max(start - context, 0), len(text) - LONGEST + 1)
    text = f"…{text[start:]}" if start else text
    return text if len(text) <= LONGEST else f"{text[:head]}…{text[head + 1 - LONGEST :]}"


def noted(text: str, *remarks: str) -> str:
    """Append any remarks in brackets, as in "T = 4 (stopped at k = 6, 1 of 3 diverged)"."""
    note = ", ".join(filter(None, remarks))
    return f"{text} ({note})".strip() if note else text


def listed(items: Sequence[str], most: int = 4) -> str:
    """Join the first `most` items with semicolons, and count the rest, as in "a; b and 3 more"."""
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return "; ".join(items[:most]) + rest


def joined(items: Sequence[str]) -> str:
    """Join the items as a sentence does, as in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def capitalised(text: str) -> str:
    """Capitalise the first letter. Unlike `str.capitalize`, this leaves K and AUROC as they are."""
    return text[:1].upper() + text[1:]
