"""Losses and errors on each set, and the estimates of the generalization gap."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from bistable.core.errors import InputError
from bistable.data.copy_kinds import Kind
from bistable.data.replicas import Replicas
from bistable.measurements.classes import balanced_error
from bistable.measurements.rows import Mean
from bistable.measurements.subject import Output, Subject

SETS = ("train", "val", "test")
# Samples scored at a time.
CHUNK = 500


def gaps(solver: Subject) -> dict[str, Mean]:
    """Return the mean scores on each set, and the gaps between them.

    Let D be the set in which the twin differs, D′ the twin's version of it (the ghost), A(D) the
    output of training with D, and L_S the mean loss over S. Then

        gap      = L_test(A(D)) − L_D(A(D))
        swap_gap = ½ [L_D′(A(D)) − L_D(A(D)) + L_D(A(D′)) − L_D′(A(D′))]

    Without folds, twins also give heldout_loss = ½ [L_D′(A(D)) + L_D(A(D′))]. A solver that
    ignores the validation set needs neither: its heldout_loss is its val_loss.

    A control gives its test loss as control_loss, and gain = control_loss − test_loss. It also
    gives its validation loss as control_val_loss, so that its best step can be picked without
    looking at the test set.
    """
    data = solver.data
    D = data.perturbed
    pair: list[Kind] = ["original", "twin"] if data.swap else ["original"]
    means = {name: _means(solver, name, pair if name == D else ["original"]) for name in SETS}
    missing = Mean(torch.full_like(means[D][0]["loss"].value, math.nan), ())
    columns = {
        f"{name}_{score}": means[name][0].get(score, missing)
        for score in dict.fromkeys(["loss", "error", *means[D][0]])
        for name in SETS
    }
    columns["train_val_gap"] = columns["val_loss"] - columns["train_loss"]
    columns["gap"] = columns["test_loss"] - columns[f"{D}_loss"]
    if data.swap:
        seen, twin_unseen = means[D]
        unseen, twin_seen = _means(solver, "ghost", pair)
        # In this order, the terms of equal twins cancel without any rounding.
        both_gaps = (unseen["loss"] - twin_seen["loss"]) + (twin_unseen["loss"] - seen["loss"])
        columns["swap_gap"] = both_gaps / 2
        if not data.folds:
            for score in unseen:
                columns[f"heldout_{score}"] = (unseen[score] + twin_unseen[score]) / 2
    elif solver.ignores_val and not data.folds:
        columns |= {f"heldout_{score}": mean for score, mean in means["val"][0].items()}
    if data.control and solver.has_control and data.size("test"):
        columns["control_loss"] = _means(solver, "test", ["control"])[0]["loss"]
        columns["gain"] = columns["control_loss"] - columns["test_loss"]
    columns |= perplexities(solver, columns)
    if "control_loss" in columns and not solver.y_meets_val:
        columns["control_val_loss"] = _means(solver, "val", ["control"])[0]["loss"]
    return columns


def perplexities(solver: Subject, columns: dict[str, Mean]) -> dict[str, Mean]:
    """Return the perplexity for each column of losses, if the losses are means over tokens."""
    if solver.data.samples.lengths is None:
        return {}
    losses = [name.removesuffix("_loss") for name in columns if name.endswith("_loss")]
    return {f"{name}_perplexity": columns[f"{name}_loss"].exp() for name in losses}


def _means(solver: Subject, name: str, copies: Sequence[Kind]) -> list[dict[str, Mean]]:
    """Return the mean scores on the set `name`, for each of the `copies`."""
    scores = scores_by_row(solver, name, [solver.output_of(copy) for copy in copies])
    return [
        set_means(solver.data, name, {score: rows[i] for score, rows in scores.items()})
        for i in range(len(copies))
    ]


def set_means(data: Replicas, name: str, scores: dict[str, Tensor]) -> dict[str, Mean]:
    """Return the mean of each score over the set `name`, and a classifier's `balanced_error`.

    The scores are shaped (groups, samples).
    """
    means = {score: Mean.by_length(data, name, rows) for score, rows in scores.items()}
    if data.num_classes and "error" in scores:
        means.setdefault("balanced_error", balanced_error(data, name, scores["error"]))
    return means


def scores_by_row(solver: Subject, name: str, outputs: Sequence[Output]) -> dict[str, Tensor]:
    """Return each score of the `outputs` on the set `name`, shaped (outputs, groups, samples)."""
    parts: dict[str, list[Tensor]] = {}
    positions = np.tile(np.arange(solver.data.scored(name)), (len(solver.data.groups), 1))
    for batch in solver.data.look_up(name, positions).split(CHUNK):
        scores = [solver.score(output, batch) for output in outputs]
        if "loss" not in scores[0]:
            raise InputError("score() must return the `loss`, beside any other scores.")
        for score, values in scores[0].items():
            if values.shape != batch.rows.shape:
                raise InputError(
                    f"The score {score!r} must have a value for each replica and sample, here "
                    f"in the shape {batch.rows.shape}, and not {tuple(values.shape)}."
                )
            parts.setdefault(score, []).append(torch.stack([each[score] for each in scores]).cpu())
    return {score: torch.cat(pieces, dim=2).double() for score, pieces in parts.items()}
