"""Making columns from the fields of nested records, under names such as `meta.source`."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.parquet as pq


def field_of(record: Any, name: str) -> Any:
    """Return the value that a dotted name leads to in nested dictionaries, or None."""
    for part in name.split("."):
        record = record.get(part) if isinstance(record, dict) else None
    return record


def with_fields(
    frame: pd.DataFrame, names: Collection[str], parquet: Path | None = None
) -> pd.DataFrame:
    """Return `frame` with a column for each of the dotted `names` that some row has.

    If `frame` was read from a Parquet file without its nested columns, `parquet` is that file.
    """
    for name in names:
        column, _, inner = name.partition(".")
        if name in frame.columns or column not in frame.columns:
            continue
        if parquet:
            records = pq.read_table(parquet, columns=[column])[column].to_pylist()
        else:
            records = frame[column].tolist()
        values = [field_of(record, inner) for record in records]
        if any(value is not None for value in values):
            frame = frame.assign(**{name: pd.Series(values, frame.index, object)})
    return frame
