"""The table of suspect labels, with the user's own ids and class names, and its previews."""

import base64
import io
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from bistable import Samples
from bistable.measurements.weights import BINS
from bistable.plugins.cleaning.trial import Trial

# A report previews this many suspects, each with this many cells or a picture of this size.
SHOWN, SHOWN_COLUMNS, THUMBNAIL = 24, 12, (96, 96)


def suspects(trial: Trial, samples: Samples) -> pd.DataFrame:
    """Return every training sample, the most suspect first, indexed by its row in the data."""
    classes = np.array(samples.classes, dtype=object)
    rows, ranking = trial.train.rows, trial.ranking
    columns: dict[str, Any] = {
        "id": [str(row) if samples.ids is None else samples.ids[row] for row in rows],
        "label": classes[trial.train.labels],
        "suggested_label": classes[ranking.suggested],
    }
    if trial.settings.method == "scores":
        columns["score"] = ranking.rank
    columns["weight"] = trial.learned.weights if trial.learned else 1.0
    columns["flagged"] = ranking.flagged
    return pd.DataFrame(columns, index=rows).iloc[np.lexsort((rows, ranking.rank))]


def histograms(trial: Trial) -> dict[str, list[float]]:
    """Return the `edges` of the scores' bins, and the counts of `right` and `wrong` labels."""
    edges, planted = np.linspace(0, 1, BINS + 1), trial.train.planted
    right, wrong = (np.histogram(trial.ranking.rank[w], edges)[0] for w in (~planted, planted))
    return {"edges": edges.tolist(), "right": right.tolist(), "wrong": wrong.tolist()}


def previews(table: pd.DataFrame, samples: Samples) -> list[dict[str, Any]]:
    """Return the top flagged suspects with a picture or their cells, for the report.

    The summary stores them, so that a report can be written without the data.
    """
    shown = table[table["flagged"]].head(SHOWN)
    entries = shown.to_dict("records")
    for row, entry in zip(shown.index, entries, strict=True):
        inputs = (samples.inputs if samples.pictures is None else samples.pictures)[row]
        if samples.cells is not None:
            entry["cells"] = samples.cells.iloc[row, :SHOWN_COLUMNS].fillna("").map(str).to_dict()
        elif inputs.dtype == np.uint8 and inputs.ndim == 3:
            picture = Image.fromarray(inputs.transpose(1, 2, 0) if len(inputs) == 3 else inputs[0])
            picture.thumbnail(THUMBNAIL)
            buffer = io.BytesIO()
            picture.save(buffer, "png")
            entry["picture"] = base64.b64encode(buffer.getvalue()).decode()
    return list(entries)
