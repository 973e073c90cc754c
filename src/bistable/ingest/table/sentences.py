"""Turns the column that `data.text` names into inputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from bistable.ingest.embedding import embed, model_name
from bistable.ingest.limits import PathLike
from bistable.ingest.scaling import standardise, statistics
from bistable.ingest.table.layout import Table
from bistable.ingest.text import apply_tfidf, fit_tfidf

_CURE = "Check data.text."


def fit_text(
    tables: Sequence[Table],
    name: str,
    rows: np.ndarray,
    model: PathLike | None,
    root: PathLike | None,
    notes: list[str],
) -> tuple[dict[str, Any], list[np.ndarray]]:
    """What the encoding gains, by the first table's `rows`, and the inputs of each table."""
    text: dict[str, Any] = {"name": name, "model": model and model_name(model)}
    encoding: dict[str, Any] = {"text": text}
    if not model:
        where = f"{tables[0].file}, column {name!r},"
        encoding["arrays"] = fit_tfidf(tables[0].cells[name].iloc[rows].tolist(), where)
    features = [_features(encoding, table, root, notes) for table in tables]
    mean, scale = statistics(features[0][rows])
    text |= {"mean": mean.tolist(), "scale": scale.tolist()}
    notes.append(f"Text: {name!r}, as {len(mean)} features from {model or 'TF-IDF'}.")
    return encoding, [standardise(each, mean, scale) for each in features]


def encode_text(encoding: dict[str, Any], table: Table, notes: list[str]) -> np.ndarray:
    text = encoding["text"]
    return standardise(_features(encoding, table, None, notes), text["mean"], text["scale"])


def _features(
    encoding: dict[str, Any], table: Table, root: PathLike | None, notes: list[str]
) -> np.ndarray:
    name, model = encoding["text"]["name"], encoding["text"]["model"]
    texts = table.cells[table.require(name, _CURE)].tolist()
    if empty := texts.count(""):
        notes.append(f"{table.file}: {name!r} is empty in {empty:,} of {len(texts):,} rows.")
    return embed(model, texts, root) if model else apply_tfidf(encoding["arrays"], texts)
