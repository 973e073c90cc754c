"""The rows that text and sources add to the table of metrics. This imports no PyTorch."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from bistable.measurements.metrics import METRICS, SETS, Metric

if TYPE_CHECKING:
    from bistable.report.sweep import Sweep

_perplexity = partial(Metric, direction="minimize", non_negative=True, featured=False)
PERPLEXITIES = (
    *(
        _perplexity(
            f"{on}_perplexity",
            f"{word} perplexity",
            definition="e to the power of the mean loss for each token, in nats, on the "
            f"{samples}.",
            minor=on in ("train", "val"),
        )
        for on, (word, samples) in SETS.items()
    ),
    _perplexity(
        "control_perplexity",
        "control's perplexity",
        definition="e to the power of the control's loss.",
        expendable=10,
    ),
)


def metrics(sweep: Sweep | None) -> list[Metric]:
    """Return the perplexities, each source's share, and for text the losses as those of a token."""
    rows = list(PERPLEXITIES)
    if sweep is None:
        return rows
    if "val_perplexity" in sweep.metrics:
        rows += [
            replace(row, title=f"{row.title} per token", hint="losses are in nats for each token")
            for name, row in METRICS.items()
            if name.endswith("_loss")
        ]
    definition = "The weight of this source in the training loss. All shares add up to 1."
    sources = dict.fromkeys(name for run in sweep.runs for name in run.summary.data.groups)
    return rows + [
        Metric(f"share_{name}", f"share of {name}", None, definition, minor=True, featured=False)
        for name in sources
    ]
