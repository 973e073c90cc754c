"""Turns the column that `data.text` names into inputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bistable.ingest.embedding import embed, model_name
from bistable.ingest.reading import Reading
from bistable.ingest.scaling import fit_scale, standardise
from bistable.ingest.table.layout import Table
from bistable.ingest.text import apply_tfidf, fit_tfidf


def fit_text(
    encoding: dict[str, Any], tables: Sequence[Table], rows: np.ndarray, reading: Reading
) -> list[np.ndarray]:
    """The inputs of each table. `encoding` gains what was learned from the first one's `rows`."""
    name, model = tables[0].find(str(reading.text)), reading.embed and model_name(reading.embed)
    encoding["text"] = text = dict[str, Any](name=name, model=model)
    if not reading.embed:
        where = f"{tables[0].file}, column {name!r},"
        encoding["arrays"] = fit_tfidf(tables[0].cells[name].iloc[rows].tolist(), where)
    features = [text_features(encoding, table, reading) for table in tables]
    text |= fit_scale(features[0][rows])
    reading.note(f"Text: {name!r}, as {len(text['mean'])} features of {reading.embed or 'TF-IDF'}.")
    return [standardise(each, text) for each in features]


def text_features(encoding: dict[str, Any], table: Table, reading: Reading) -> np.ndarray:
    name, model = encoding["text"]["name"], encoding["text"]["model"]
    texts = table.cells[table.require(name, "Check data.text.")].tolist()
    if empty := texts.count(""):
        reading.note(f"{table.file}: {name!r} is empty in {empty:,} of {len(texts):,} rows.")
    return embed(model, texts, reading.root) if model else apply_tfidf(encoding["arrays"], texts)
