"""Making samples from a DataFrame or arrays in memory, by the same rules as for files."""

from typing import Any

import numpy as np
import pandas as pd

from bistable.core.errors import InputError
from bistable.data.doubts import check_allowed
from bistable.data.samples import Role, Samples
from bistable.plugins.files.arrays import array_samples, numeric
from bistable.plugins.files.joining import Part
from bistable.plugins.files.keys import doubts_of
from bistable.plugins.files.reading import Reading, start
from bistable.plugins.files.table.files import from_frame
from bistable.plugins.files.table.reader import documents_in, table_samples


def from_memory(X: Any, y: Any, trusted: Any = None, document: Any = None, **keys: Any) -> Samples:
    """Return the samples in `X` and `y`. A row's id is its position from 0; an index is ignored.

    Args:
        X: A data frame, or an array with one row for each sample.
        y: The label of each row.
        trusted: A mask of the rows whose labels are right, or a pair (X, y) of further rows.
        document: Which rows belong together: a column's name, or a name for each row of `X` and
            then for each row of a trusted pair.
        **keys: Keys of `data`, such as `holdout`, and for a data frame `text` and `drop`.
    """
    is_column = isinstance(document, str | int)
    if is_column:
        keys["document"] = document
    reading, labels = start(**keys), _texts(y, "y", X)
    is_pair = isinstance(trusted, tuple | list) and len(trusted) == 2 and np.ndim(trusted[0]) > 0
    marks = None if trusted is None or is_pair else _texts(trusted, "trusted", X)
    if marks and not {mark.lower() for mark in marks} <= {"true", "false", "1", "0"}:
        raise InputError("trusted must be True or False for each row of X, or a pair (X, y).")
    sets, parts = [X], [Part("X", Role.TRAIN, labels, [*map(str, range(len(X)))], marks)]
    if is_pair:
        sets.append(trusted[0])
        labels = _texts(trusted[1], "The trusted y", trusted[0])
        parts.append(Part("The trusted X", Role.TRUSTED, labels))
    if document is not None and not is_column:
        parts = _with_documents(parts, document, X)
    if all(isinstance(each, pd.DataFrame) for each in sets):
        check_allowed(reading.allow, doubts_of("table"), "a data frame")
        return _from_frames(sets, parts, reading)
    for key in ("text", "embed", "drop", "keep", "categorical", "document"):
        if getattr(reading, key):
            raise InputError(f"{key} is for columns with names. Give each X as a DataFrame.")
    check_allowed(reading.allow, doubts_of("arrays"), "an array")
    arrays = [numeric(x, part.file) for x, part in zip(sets, parts, strict=True)]
    return array_samples(arrays, parts, reading)


def _from_frames(frames: list[pd.DataFrame], parts: list[Part], reading: Reading) -> Samples:
    """Return the samples made from one DataFrame of inputs for each of the `parts`."""
    tables = {
        part.role: from_frame(frame.reset_index(drop=True), part.file, reading)
        for frame, part in zip(frames, parts, strict=True)
    }
    first = tables[Role.TRAIN]
    declared = (first.find(str(name)) for name in frames[0].select_dtypes("category"))
    first.categories = [name for name in declared if name]
    if reading.document:
        parts = [p._replace(documents=documents_in(tables[p.role], reading)) for p in parts]
    return table_samples(tables, reading, parts)


def _with_documents(parts: list[Part], document: Any, X: Any) -> list[Part]:
    """Return the parts with their documents. `document` names the rows of all parts in turn."""
    sizes = [len(part.labels) for part in parts]
    if len(parts) == 1:
        return [parts[0]._replace(documents=_texts(document, "document", X))]
    if np.shape(document) != (sum(sizes),):
        raise InputError(
            f"document has the shape {np.shape(document)}. Give a name for each of the "
            f"{sizes[0]:,} rows of X, and then for each of the {sizes[1]:,} trusted rows."
        )
    names = _texts(document, "document", range(sum(sizes)))
    by_part = names[: sizes[0]], names[sizes[0] :]
    return [
        part._replace(documents=documents) for part, documents in zip(parts, by_part, strict=True)
    ]


def _texts(values: Any, name: str, X: Any) -> list[str]:
    """Return `values` as text, as a file would hold them, with "" for a missing one.

    Raise InputError unless there is one value for each row of `X`, in the same order. `name` is
    what messages call the values.
    """
    if hasattr(X, "toarray"):
        raise InputError("X is a sparse matrix. Make it dense with .toarray().")
    if isinstance(X, str | dict) or not hasattr(X, "__len__") or not len(X):
        raise InputError("X must be an array or a pandas object with a row for each sample.")
    column = np.asarray(values, dtype=object)
    if column.shape[:1] != (len(X),) or column.size != len(X):
        raise InputError(
            f"{name} has the shape {column.shape}, and its X has {len(X):,} rows. "
            "Give one value for each row."
        )
    have_indexes = isinstance(X, pd.DataFrame) and isinstance(values, pd.Series | pd.DataFrame)
    if have_indexes and not X.index.equals(values.index) and set(X.index) == set(values.index):
        raise InputError(
            f"{name} has the index of its X in another order. Align them with .loc[X.index], "
            "or pair the rows as they stand with .to_numpy()."
        )
    return ["" if pd.isna(value) else str(value).strip() for value in column.ravel()]
