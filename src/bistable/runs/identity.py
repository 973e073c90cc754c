"""When two configs are the same run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bistable.errors import InputError
from bistable.runs.files import read_json

SUMMARY, MANIFEST, CHECKPOINT = "summary.json", "sweep.json", "checkpoints/last.ckpt"
# These change where and how fast a run happens, not what it computes.
INCIDENTAL = ("threads", "device", "checkpoint_every", "logger", "report", "figure", "data.root")


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def identity(config: Mapping[str, Any], without: str = "") -> dict[str, Any]:
    ignored = tuple(f"{key}." for key in (*INCIDENTAL, "data.source.root", without))
    return {key: v for key, v in flatten(config).items() if not f"{key}.".startswith(ignored)}


def earlier_summary(folder: Path, config: Mapping[str, Any]) -> dict[str, Any]:
    """The summary of the run that `folder` holds, which must be this one; empty if none."""
    if (folder / MANIFEST).exists():
        raise InputError(f"{folder} holds a sweep. Choose another folder for this run.")
    summary = read_json(folder / SUMMARY)
    if not any((folder / name).exists() for name in (CHECKPOINT, "metrics.csv")):
        return {}
    if not summary:
        raise InputError(f"{folder} holds results without a {SUMMARY}. Choose another folder.")
    there, here = identity(summary["config"]), identity(config)
    differences = [
        f"{key} is {there.get(key, 'absent')} there and {here.get(key, 'absent')} here"
        for key in there | here
        if there.get(key, "absent") != here.get(key, "absent")
    ]
    if differences:
        raise InputError(
            f"{folder} holds a run with another config: {'; '.join(differences[:6])}. "
            "Launch the same config to continue it, or choose another folder."
        )
    return summary


def longest_prefix(folder: Path, summary: Mapping[str, Any]) -> Path | None:
    """The longest finished job beside `folder` that differs from it by a smaller K alone."""
    own, candidates = identity(summary["config"], without="K"), []
    for path in folder.parent.glob(f"*/{SUMMARY}"):
        try:
            other = read_json(path)
        except InputError:
            continue  # that job reports it
        if (
            other.get("status") == "finished"
            and other["K"] < summary["K"]
            and other["fingerprint"] == summary["fingerprint"]
            and other["versions"] == summary["versions"]
            and identity(other["config"], without="K") == own
            and (path.parent / CHECKPOINT).exists()
        ):
            candidates.append((other["K"], path.parent))
    return max(candidates)[1] if candidates else None
