"""Cleaning in one call, on data in memory."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from bistable import Caution, InputError, Samples
from bistable.data.pool import Pool
from bistable.plugins.cleaning import classes
from bistable.plugins.cleaning.comparison import basis
from bistable.plugins.cleaning.recipe import try_out
from bistable.plugins.cleaning.refit import log_probabilities
from bistable.plugins.cleaning.suspects import suspects
from bistable.plugins.cleaning.verdict import Verdict, judge
from bistable.plugins.files.labels import fold
from bistable.plugins.files.memory import from_memory
from bistable.plugins.files.new_data import encode
from bistable.runs.files import write_table

FILES = ("suspects.csv", "comparison.csv", "noise.csv")


@dataclass(frozen=True, eq=False)
class Classifier:
    """The model that `clean` has trained, which predicts as a scikit-learn classifier does.

    Args:
        module: The PyTorch module, which takes encoded rows.
        classes: The classes, as the values that y had.
        encoding: How the columns of X were encoded. New rows are encoded in the same way.
    """

    module: nn.Module
    classes: np.ndarray
    encoding: dict[str, Any] = field(repr=False)

    def predict(self, X: Any, allow: str | Sequence[str] = ()) -> np.ndarray:
        """Return the most likely class of each row. The arguments are those of `predict_proba`."""
        return np.asarray(self.classes[self._probabilities(X, allow).argmax(axis=1)])

    def predict_proba(self, X: Any, allow: str | Sequence[str] = ()) -> np.ndarray:
        """Return the probabilities, shaped (rows, classes), in the order of `classes`.

        Args:
            X: New rows, in the form in which `clean` was given its X.
            allow: Checks of the data to overrule, by the names that their error messages give.
        """
        return self._probabilities(X, allow)

    def _probabilities(self, X: Any, allow: str | Sequence[str]) -> np.ndarray:
        inputs, _ = encode(self.encoding, X, allow=allow)
        pool = Pool(inputs, torch.float32, torch.device("cpu"), None)
        return np.exp(log_probabilities(self.module, pool, np.arange(len(inputs))))


@dataclass(frozen=True, eq=False, repr=False)
class Cleaned:
    """What `clean` returns. docs/cleaning.md describes each part."""

    suspects: pd.DataFrame
    model: Classifier
    comparison: pd.DataFrame
    verdict: Verdict
    by_class: pd.DataFrame
    noise: pd.DataFrame
    warnings: list[str]

    def __repr__(self) -> str:
        count = f"{self.suspects['flagged'].sum():,} of {len(self.suspects):,} labels are flagged."
        return "\n".join([count, str(self.verdict), *(f"Warning: {w}" for w in self.warnings)])


def clean(
    X: Any,
    y: Any,
    trusted: Any = None,
    *,
    document: Any = None,
    text: str | None = None,
    embed: str | Path | None = None,
    drop: Sequence[str] = (),
    keep: Sequence[str] = (),
    categorical: Sequence[str] = (),
    verbatim: bool = False,
    allow: str | Sequence[str] = (),
    seed: int = 0,
    threads: int = 1,
    folder: str | Path | None = None,
) -> Cleaned:
    """Score every label of y that is not trusted, and train a model without the flagged ones.

    The result has `suspects`, `verdict`, `comparison`, `by_class`, `noise` and `warnings`. Its
    `model` has `predict(X)`, `predict_proba(X)`, `classes` and the PyTorch `module`.

    Args:
        X: An array or a DataFrame, with a row for each sample.
        y: The label of each row.
        trusted: A mask of the rows whose labels are known to be right, or a pair (X, y) of more.
        document: Which rows belong together, such as one patient's. Either a column of X, or a
            name for each row of X, followed by one for each row of a trusted pair.
        text: The column of X that holds free text.
        embed: A sentence-transformers model for that text, in place of TF-IDF.
        drop: Columns to leave out.
        keep: Columns to use although they look like ids or counters.
        categorical: Columns whose numbers are codes, besides those of the type `category`.
        verbatim: Take labels and categories as they are written: "a" is not "A", and "NA" counts.
        allow: Checks of the data to overrule, by the names that their error messages give.
        seed: Decides all randomness.
        threads: The threads to train on. More are quicker on many rows, if the cores are idle.
        folder: Where to write the tables. Without it, nothing is written.
    """
    if folder is not None:
        _require_no_results(Path(folder))
    if not (isinstance(threads, int) and threads > 0):
        raise InputError(f"threads must be a whole number from 1, not {threads!r}.")
    keys = {"text": text, "embed": embed, "drop": drop, "keep": keep, "categorical": categorical}
    samples = from_memory(
        X, y, trusted, document, holdout=0, seed=seed, verbatim=verbatim, allow=allow, **keys
    )
    with _threads(threads):
        cleaner, data, trial = try_out(samples, seed)
        comparison, names = cleaner.compare(trial, data, 0), samples.classes
        table, module = suspects(trial, samples).reset_index(drop=True), trial.final

    labels, positions = _labels(samples, y, trusted), table["id"].to_numpy(dtype=int)
    table["id"] = X.index[positions].to_numpy() if isinstance(X, pd.DataFrame) else positions
    for column in ("label", "suggested_label"):
        table[column] = labels[pd.Index(names).get_indexer(table[column])]
    cautions = [str(note) for note in samples.notes if isinstance(note, Caution)]
    cautions += classes.warnings(trial, names)
    result = Cleaned(
        suspects=table,
        model=Classifier(module, labels, samples.encoding),
        comparison=comparison,
        verdict=judge(comparison, basis(data), table["flagged"].sum(), cautions),
        by_class=classes.by_class(trial, list(labels)),
        noise=classes.noise(trial, list(labels)),
        warnings=cautions,
    )
    if folder is not None:
        tables = table, comparison, result.noise.reset_index(allow_duplicates=True)
        for name, each in zip(FILES, tables, strict=True):
            write_table(Path(folder, name), each)
    for warning in result.warnings:
        warnings.warn(warning, stacklevel=2)
    return result


def _require_no_results(folder: Path) -> None:
    for name in FILES:
        path = folder / name
        if path.exists():
            raise InputError(f"{path} exists already. Choose another folder, or delete it.")


@contextmanager
def _threads(count: int) -> Iterator[None]:
    """Let PyTorch use `count` threads within the block."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _labels(samples: Samples, y: Any, trusted: Any) -> np.ndarray:
    """Return each class as the value that the user gave, since `samples` has only its text."""
    is_pair = isinstance(trusted, tuple | list) and np.ndim(trusted[0]) > 0
    sets = [y, trusted[1]] if is_pair else [y]
    values = [value for each in sets for value in pd.unique(np.asarray(each, object).ravel())]
    folded = {fold(str(value)): value for value in reversed(values)}
    exact = {str(value).strip(): value for value in reversed(values)}
    return np.asarray(pd.Series([exact.get(n, folded[fold(n)]) for n in samples.classes]))
