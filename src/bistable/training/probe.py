"""A few losses of a solver that has not trained, which show an edit that no hash does."""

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
    """The first replica's losses near the start, by their name and the kind of device.

    It takes no step, which could magnify rounding, and uses a copy of the problem, whose losses
    may keep state. Whatever cannot be probed is left to the hashes, and a real fault
    comes again in training.
    """
    data, rng, found = solver.data, np.random.default_rng(0), {}
    with suppress(Exception), globally_seeded(data.seed, data.pool.device), data.unrecorded():
        double: Any = copy(solver)
        problem = deepcopy(getattr(solver, "problem", None), {id(data): data, id(solver): double})
        vars(double)["problem"] = problem
        point = {part: _near(params, rng) for part, params in solver.output().items()}
        first = np.arange(SAMPLES) % data.size("train")
        batch = data.look_up("train", np.tile(first, (len(data.groups), 1)), data.copies)
        found["loss"] = double.score(point, batch)["loss"]
        if isinstance(solver, BilevelSolver):
            found["inner loss"] = double.problem.inner_loss(point["x"], point["y"], batch)
            found["outer loss"] = double.problem.outer_loss(point["x"], point["y"], batch)
    # Before format 4, a start that reads samples was another, so those probes are not compared.
    where = data.pool.device.type + (", from its own start" if solver._start_reads_data else "")
    return {
        f"{name} on {where}": values[0].flatten()[:SAMPLES].nan_to_num().tolist()
        for name, values in found.items()
    }


def _near(params: Params, rng: np.random.Generator) -> Params:
    """A start is often zero in places, where different functions agree."""
    near = dict(params)
    for name, value in sorted(trainable(params).items()):
        if value.is_floating_point():
            scale = 0.3 / np.sqrt(np.prod(value.shape[2:]))
            near[name] = value.detach() + value.new_tensor(rng.normal(0, scale, value.shape[1:]))
    return near
