"""The trained variables of a run, as they are."""

from pathlib import Path

from bistable.errors import InputError
from bistable.models.params import Params
from bistable.runs import checkpoint
from bistable.runs.files import CHECKPOINT
from bistable.runs.summary import Summary

# What a checkpoint holds beside the solver's variables.
BOOKKEEPING = ("optimizer", "metrics", "state", "hooks")


def load_variables(folder: str | Path, repeat: int = 0) -> dict[str, Params]:
    """`{"x": {name: tensor}, "y": …}` of one repeat, at the last checkpoint; on one level, `w`.

    They are those of its original, and have no axis of replicas.
    """
    folder = Path(folder)
    summary = Summary.read(folder)
    if not summary or not (folder / CHECKPOINT).exists():
        raise InputError(f"{folder} holds no trained run. Give the folder of one job.")
    repeats = summary.config["repeats"]
    if repeat not in range(repeats):
        raise InputError(f"The run has the repeats 0 to {repeats - 1}, and no repeat {repeat}.")
    return {
        part: {name: v[repeat * len(v) // repeats].clone() for name, v in params.items()}
        for part, params in checkpoint.load(folder / CHECKPOINT).items()
        if isinstance(params, dict) and part not in BOOKKEEPING
    }
