"""Migrating the state of a solver and of its `Evaluation`, as any checkpoint holds them."""

import math
from typing import Any

import numpy as np

State = dict[str, Any]


def migrate_solver_state(state: State, solver: Any) -> State:
    """Return a solver's saved state with every entry that today's `get_extra_state` writes."""
    # Formats 1 and 2 had all frozen weights among the variables, and aliases count them.
    order = [(part, name) for part in solver.variables() for name in state[part]]
    added: State = {"lost": [], "state": {}, "frozen": {}, "of_earlier_release": True}
    added["scheduled_for"] = None  # no schedule depended on the length of the run
    migrated = added | state | {"order": state.get("order") or order}
    if state.get("drawn") is None:
        import torch  # reports use this module too, and start without PyTorch

        migrated["drawn"] = torch.from_numpy(_drawn_by_schedule(solver, state["k"]))
    return migrated


def _drawn_by_schedule(solver: Any, k: int) -> np.ndarray:
    """Return whether each neighbour had drawn its replaced sample by step k.

    Format 1 did not store this. Each step of its solvers drew one batch, so it can be replayed.
    """
    data = solver.data
    seen = np.zeros((len(data.groups), data.size(data.perturbed)), dtype=bool)
    if data.neighbours:
        for start in range(0, k, 64):
            steps = range(start, min(start + 64, k))
            positions = data.positions(data.perturbed, solver.perturbed_batch_size, steps)
            np.put_along_axis(seen, positions, True, axis=1)
    return np.take_along_axis(seen, data.edited, axis=1)


def migrate_evaluation_state(state: State) -> State:
    """Return an `Evaluation`'s saved state with every entry that today's `state_dict` writes."""
    # Format 1 has no costs, and format 2 only the seconds. Neither records tensors' devices.
    uncounted = [math.nan] * 3
    added: State = {
        "costs": [state.get("seconds", math.nan), *uncounted],
        "costs_at": {k: [s, *uncounted] for k, s in state.get("seconds_at", {}).items()},
        "steps_at": {},
        "state": {},
        "lost": [],
        "by_device": False,
        "rows": None,
        "best": None,
        "class_counts": {},
        "never_measured": [  # which format 4 added
            "control_val_loss",
            *(f"{on}_balanced_error" for on in ("train", "val", "test", "heldout")),
            *("weight_precision", "weight_recall", "weight_f1"),
        ],
    }
    if "heldout_loss" not in state["columns"]:  # which format 3 added
        added["never_measured"].append("heldout_*")
    return added | state


def migrate_row_scores(stored: State) -> State:
    """Return the arrays of `rows.npz`, with the mask of traced metrics that format 3 lacks."""
    traced_then = ("val_loss", "heldout_loss", "swap_gap")
    return {"traced": np.isin(stored["metrics"], traced_then)} | stored
