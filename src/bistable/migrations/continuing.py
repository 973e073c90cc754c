"""Checks that stand in for what an earlier release did not record or did not check."""

from pathlib import Path
from typing import Any

from bistable.core.errors import InputError


def require_same_suspects(earlier: Any, data: Any, folder: Path) -> None:
    """Raise InputError if the top suspects of a cleaning run are no longer among the samples.

    Formats 1 and 2 have no hash of the samples' ids, and hold no other ids than these.

    Args:
        earlier: The stored run's summary.
        data: Today's `Replicas`.
    """
    samples, suspects = data.samples, getattr(earlier, "cleaning", {}).get("top")
    if earlier.data.ids is not None or samples.ids is None or not suspects or data.split.noise:
        return
    labels = [samples.classes[target] for target in samples.targets]
    today = set(zip(samples.ids, labels, strict=True))
    if any((suspect["id"], suspect["label"]) not in today for suspect in suspects):
        raise InputError(
            f"{folder} holds a run on other data: their ids have changed. "
            "Restore the data to continue it, or choose another folder."
        )


def model_was_never_checked(began_in_format: int) -> bool:
    """Return whether a run trained without the check that its model can be built again."""
    return began_in_format < 3
