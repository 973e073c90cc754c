"""Probing an untrained solver's losses, to detect code edits that the code's hashes miss."""

from contextlib import suppress
from copy import copy, deepcopy
from typing import Any

import numpy as np

from bistable.core.params import Params, trainable
from bistable.core.randomness import globally_seeded
from bistable.solvers.base import Solver
from bistable.solvers.bilevel import BilevelSolver

SAMPLES = 8


def probe(solver: Solver) -> dict[str, list[float]]:
    """Return the first replica's losses near the initial point, keyed as in "loss on cpu".

    The probe takes no training step, which could magnify rounding errors. It uses a copy of the
    problem, whose losses may keep state. Errors are ignored: whatever cannot be probed is left to
    the hashes, and a real fault will show again in training.
    """
    data = solver.data
    rng = np.random.default_rng(0)
    losses = {}
    with suppress(Exception), globally_seeded(data.seed, data.pool.device), data.unrecorded():
        clone: Any = copy(solver)
        problem = deepcopy(getattr(solver, "problem", None), {id(data): data, id(solver): clone})
        vars(clone)["problem"] = problem
        point = {part: _perturbed(params, rng) for part, params in solver.output().items()}
        first = np.arange(SAMPLES) % data.size("train")
        batch = data.look_up("train", np.tile(first, (len(data.groups), 1)), data.copies)
        losses["loss"] = clone.score(point, batch)["loss"]
        if isinstance(solver, BilevelSolver):
            losses["inner loss"] = clone.problem.inner_loss(point["x"], point["y"], batch)
            losses["outer loss"] = clone.problem.outer_loss(point["x"], point["y"], batch)
    where = data.pool.device.type
    if solver._start_reads_data:  # earlier releases began such a run elsewhere, so probes differ
        where += ", from its own start"
    return {
        f"{name} on {where}": values[0].flatten()[:SAMPLES].nan_to_num().tolist()
        for name, values in losses.items()
    }


def _perturbed(params: Params, rng: np.random.Generator) -> Params:
    """Return the parameters with noise added to the trainable ones.

    Initial values are often zero in places, where different loss functions would agree.
    """
    perturbed = dict(params)
    for name, value in sorted(trainable(params).items()):
        if value.is_floating_point():
            scale = 0.3 / np.sqrt(np.prod(value.shape[2:]))
            noise = rng.normal(0, scale, value.shape[1:])
            perturbed[name] = value.detach() + value.new_tensor(noise)
    return perturbed
