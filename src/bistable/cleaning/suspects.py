"""The suspects under the user's own ids and class names."""

import base64
import io
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from bistable.cleaning.comparison import Cleaned
from bistable.data.samples import Samples

SHOWN, SHOWN_COLUMNS, THUMBNAIL = 24, 12, (96, 96)


def suspects(cleaned: Cleaned, samples: Samples) -> pd.DataFrame:
    """Every training sample, by rising weight, indexed by its row in the pool."""
    classes = np.array(samples.classes, dtype=object)
    ids = [str(row) if samples.ids is None else samples.ids[row] for row in cleaned.rows]
    columns = {
        "id": ids,
        "label": classes[cleaned.labels],
        "suggested_label": classes[cleaned.suggested],
        "weight": cleaned.weights,
        "flagged": cleaned.flagged,
    }
    return pd.DataFrame(columns, index=cleaned.rows).iloc[
        np.lexsort((cleaned.rows, cleaned.weights))
    ]


def previews(table: pd.DataFrame, samples: Samples) -> list[dict[str, Any]]:
    """The top flagged suspects with a picture or their cells, so that reports need no data."""
    shown = table[table["flagged"]].head(SHOWN)
    entries = shown.to_dict("records")
    for row, entry in zip(shown.index, entries, strict=True):
        inputs = samples.inputs[row]
        if samples.cells is not None:
            entry["cells"] = samples.cells.iloc[row, :SHOWN_COLUMNS].fillna("").map(str).to_dict()
        elif inputs.dtype == np.uint8 and inputs.ndim == 3:
            picture = Image.fromarray(inputs.transpose(1, 2, 0) if len(inputs) == 3 else inputs[0])
            picture.thumbnail(THUMBNAIL)
            picture.save(buffer := io.BytesIO(), "png")
            entry["picture"] = base64.b64encode(buffer.getvalue()).decode()
    return list(entries)
