"""Loading trained models and variables from run folders, and predicting with them."""

import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from torch import nn

from bistable.core.errors import InputError
from bistable.core.params import Params
from bistable.core.registry import plugins
from bistable.data.checking import checked
from bistable.data.pool import Pool
from bistable.data.samples import Samples
from bistable.migrations.continuing import model_was_never_checked
from bistable.models.building import main_logits
from bistable.models.calling import call
from bistable.models.checks.hidden_state import require_reproducible
from bistable.models.restore import restore
from bistable.runs import checkpoint
from bistable.runs.files import CHECKPOINT, FINAL_MODEL, damaged
from bistable.runs.identity import resume_command
from bistable.runs.staleness import other_code_warnings
from bistable.runs.stored_model import build_model, require_no_pretrained_within
from bistable.runs.summary import Summary

# What a checkpoint holds beside the solver's variables.
BOOKKEEPING = ("optimizer", "metrics", "state", "hooks", "frozen")
At = Literal["best", "last"] | None


def load_model(
    folder: str | Path,
    repeat: int | None = None,
    into: nn.Module | None = None,
    ckpt_path: str | Path | None = None,
    trust_code: bool = False,
    at: At = None,
    accept_edits: bool = False,
) -> nn.Module:
    """Return a run's trained model, on the CPU and in evaluation mode.

    Args:
        folder: The folder of one run.
        repeat: The repeat whose model to load. None takes the run's `model.pt` if it has one, and
            otherwise the first repeat's.
        into: A module to load the weights into. Without it, one is built from the run's config.
        ckpt_path: A file that a `ModelCheckpoint` of the run wrote, to load in place of the run's
            last checkpoint.
        trust_code: Build whatever model the folder names. Otherwise it must be one of bistable's or
            torchvision's, or a class in your own files outside the folder.
        at: Which step to load. "best" is the repeat's `best_k`, and "last" the last checkpoint.
            None takes the best if the run has folds, and otherwise the last.
        accept_edits: Use your model's class although its code has been edited since training.
    """
    folder = Path(folder)
    summary = _summary(folder)
    if not summary.config["model"]:
        raise InputError(f"The problem in {folder} has no model. load_variables has its x and y.")
    number = _repeat_number(repeat or 0, summary)
    if ckpt_path is not None:
        params = _parameters(_lightning_state(Path(ckpt_path)), summary, number)
    elif repeat is None and at is None and not summary.best_k and _has_final_model(folder, summary):
        params = checkpoint.load(folder / FINAL_MODEL)["w"]
    else:
        params = _parameters(_state(folder, at, number), summary, number)
    build = partial(build_model, summary, folder, trust_code, accept_edits)
    with torch.random.fork_rng(devices=[]):
        module = build() if into is None else into
        if into is None and model_was_never_checked(summary.began_in_format):
            require_reproducible(module, build)
        _warn_of_faults(summary)
        return restore(module, params)


def _has_final_model(folder: Path, summary: Summary) -> bool:
    """Return whether the run has a `model.pt`. Raise `InputError` if it had one that is lost."""
    if (folder / FINAL_MODEL).exists():
        return True
    if summary.lines.get(FINAL_MODEL):
        raise InputError(
            f"{folder / FINAL_MODEL} is missing, and the checkpoint holds another model. "
            f"`{resume_command(folder)}` writes it again."
        )
    return False


def load_variables(folder: str | Path, repeat: int = 0, at: At = None) -> dict[str, Params]:
    """Return one repeat's trained variables, as `{"x": {name: tensor}, "y": {name: tensor}}`.

    A single-level run has "w" in place of "x" and "y". The tensors are those of the repeat's
    original replica, and have no replica axis.

    Args:
        folder: The folder of one run.
        repeat: The repeat whose variables to load.
        at: Which step to load, as in `load_model`.
    """
    summary = _summary(Path(folder))
    number = _repeat_number(repeat, summary)
    _warn_of_faults(summary)
    return _variables(_state(Path(folder), at, number), summary, number)


def predict(
    folder: str | Path,
    data: Any,
    into: nn.Module | None = None,
    trust_code: bool = False,
    allow: str | Sequence[str] = (),
    repeat: int | None = None,
    at: At = None,
    accept_edits: bool = False,
) -> pd.DataFrame:
    """Return a table with a trained model's `prediction` and its `probability` for each `id`.

    A regression has no `probability`. With several targets, it has the columns `prediction_0`,
    `prediction_1` and so on.

    Args:
        folder: The folder of one run.
        data: New data of the kind that the run was trained on: a table's path or DataFrame, an NPZ
            file or array, a folder of images, or a dictionary of named arrays. It is prepared as
            the training data was.
        into: A module to load the weights into, as in `load_model`.
        trust_code: Build whatever model the folder names, as in `load_model`.
        allow: The checks of `data` to overrule, as with the config key `data.allow`.
        repeat: The repeat whose model to use, as in `load_model`.
        at: Which step's model to use, as in `load_model`.
        accept_edits: Use your model's class although its code has been edited since training.
    """
    summary = _summary(Path(folder))
    model = load_model(folder, repeat, into, None, trust_code, at, accept_edits)
    if not trust_code:
        require_no_pretrained_within(summary.data.encoding, Path(folder))
    if tuple(summary.data.for_model.get("input_shape", ())) not in ((), summary.data.input_shape):
        raise InputError(
            f"The model in {folder} learned from tasks, and has no classes of its own. "
            "Get it with load_model, and adapt it to a support set."
        )
    samples, ids = _new_samples(data, summary, Path(folder), allow)
    logits = _outputs(model, samples, summary)
    finite = logits.isfinite().all(dim=1)
    if not finite.all():
        raise InputError(
            f"The model's output for the id {ids[int(finite.int().argmin())]!r} is not finite. "
            "Fill in any missing inputs, and check that the run has not diverged."
        )
    if not summary.data.classes:  # a file's targets were standardised
        unit = summary.data.encoding.get("target", {"mean": 0, "scale": 1})
        values = logits.double().numpy().T * unit["scale"] + unit["mean"]
        if len(values) == 1:
            columns = {"prediction": values[0]}
        else:
            columns = {f"prediction_{i}": column for i, column in enumerate(values)}
        return pd.DataFrame({"id": ids} | columns)
    best = logits.softmax(1).max(1)
    labels = [summary.data.classes[index] for index in best.indices]
    return pd.DataFrame({"id": ids, "prediction": labels, "probability": best.values.numpy()})


def _new_samples(
    data: Any, summary: Summary, folder: Path, allow: str | Sequence[str]
) -> tuple[Samples, list[str]]:
    """Return new data as samples that are prepared as the run's own were, and their ids."""
    for plugin in plugins(summary.config):
        if encoded := plugin.encode(summary.data.encoding, data, folder, allow):
            inputs, ids = encoded
            return Samples(inputs, np.zeros(len(inputs))), ids
    if isinstance(data, Mapping):
        samples = checked(Samples(data, encoding=summary.data.encoding))
    elif isinstance(data, np.ndarray):
        samples = Samples(data, np.zeros(len(data)), encoding=summary.data.encoding)
    else:
        raise InputError("The model was not trained on files: give it a NumPy array of inputs.")
    return samples, [str(row + 1) for row in range(len(samples.inputs))]


@torch.no_grad()
def _outputs(model: nn.Module, samples: Samples, summary: Summary) -> torch.Tensor:
    """Return the model's logits for all samples, computed on the CPU in batches."""
    dtype = next(model.parameters()).dtype
    max_norm = summary.config["data"]["max_norm"]
    num_classes = summary.data.for_model.get("num_classes", len(summary.data.classes))
    inputs = samples.inputs
    try:
        pool = Pool(samples, dtype, torch.device("cpu"), max_norm)
        pieces = np.array_split(np.arange(len(inputs)), len(inputs) // 1024 + 1)
        outputs = (call(model, pool.read(rows), pool.aliases) for rows in pieces)
        return torch.cat([main_logits(output, num_classes) for output in outputs])
    except (RuntimeError, IndexError, TypeError) as error:
        raise InputError(
            f"The model cannot take inputs of type {inputs.dtype} and shape {inputs.shape} "
            f"({error}). Give it rows of numbers, each of shape {summary.data.input_shape}."
        ) from error


def _summary(folder: Path) -> Summary:
    """Return the summary of the trained run in `folder`, or raise InputError if it has none."""
    summary = Summary.read(folder)
    if not summary or not (folder / CHECKPOINT).exists():
        raise InputError(f"{folder} holds no trained run. Give the folder of one job.")
    return summary


def _repeat_number(repeat: Any, summary: Summary) -> int:
    """Return the repeat as an int. One that is read from a table may be a float, such as 1.0."""
    repeats = summary.config["repeats"]
    if not np.isscalar(repeat) or repeat not in range(repeats):
        raise InputError(f"The run has the repeats 0 to {repeats - 1}, and no repeat {repeat!r}.")
    return range(repeats).index(repeat)  # type: ignore[arg-type]


def _warn_of_faults(summary: Summary) -> None:
    """Warn of the run's known faults, and of steps that were computed by other code."""
    for text in [*summary.known_faults, *other_code_warnings(summary)]:
        warnings.warn(text, stacklevel=3)


def _state(folder: Path, at: At, repeat: int) -> dict[str, Any]:
    """Return the checkpoint's content, with this repeat's variables from the step `at`."""
    if at not in (None, "best", "last"):
        raise InputError(f'at={at!r} is no step that a run keeps. Give "best" or "last".')
    content = checkpoint.load(folder / CHECKPOINT)
    best = content["metrics"].get("best")
    if at == "best" and not best:
        raise InputError(f'The run in {folder} has no folds, and so no best step. Give at="last".')
    is_last = at == "last" or not best or best["best_k"][repeat : repeat + 1] == [content["k"]]
    return content if is_last else content | best["variables"]


def _lightning_state(path: Path) -> dict[str, Any]:
    """Return the solver's state from a checkpoint that Lightning's `ModelCheckpoint` wrote."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give one that a ModelCheckpoint wrote.")
    try:
        return dict(checkpoint.read_verified(path)["state_dict"]["_extra_state"])
    except Exception as error:
        raise damaged(path, error) from None


def _variables(state: dict[str, Any], summary: Summary, repeat: int) -> dict[str, Params]:
    """Return the variables of one repeat's original replica, frozen ones included, by part."""
    repeats = summary.config["repeats"]
    frozen = state.get("frozen", {})
    variables: dict[str, Params] = {}
    for part, params in state.items():
        if isinstance(params, dict) and part not in BOOKKEEPING:
            tensors = params | frozen.get(part, {})
            variables[part] = {
                name: value[repeat * len(value) // repeats].clone()
                for name, value in tensors.items()
            }
    return variables


def _parameters(state: dict[str, Any], summary: Summary, repeat: int) -> Params:
    """Return the variables of one repeat as a single dictionary, to load into a model."""
    parts = {part: state.get(part, {}) for part in ("x", "y", "w", "mean", "frozen")}
    found = _variables(parts, summary, repeat).values()
    return {name: value for params in found for name, value in params.items()}
