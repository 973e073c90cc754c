"""`bistable.run`, which trains a solver into a run folder without Hydra."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, JsonValue, PositiveFloat, PositiveInt, validate_call
from pytorch_lightning import Callback

from bistable.core.attributes import Attributes
from bistable.core.codec import Codec
from bistable.core.errors import InputError
from bistable.core.evaluation_steps import DEFAULT_EVAL_EVERY, ROUNDING
from bistable.core.object_code import object_hash
from bistable.core.settings import HALF, STRICT
from bistable.distributed.process_group import ProcessGroup, broadcast
from bistable.distributed.ranks import ranks_for
from bistable.distributed.sharding import Sharding
from bistable.measurements.columns import Measurement
from bistable.measurements.table import KEYS
from bistable.migrations.python_runs import restore_old_defaults, unrecorded_settings_warning
from bistable.runs.files import FORMAT, exclusive
from bistable.runs.identity import code_hashes
from bistable.runs.summary import Summary
from bistable.solvers.base import Solver
from bistable.training.callbacks.evaluation import steps_in_epochs
from bistable.training.python_config import config_of, parts_of
from bistable.training.train import Record, train

# A number or a string, NumPy's included, or a sequence of them.
Setting = Annotated[JsonValue, BeforeValidator(lambda value: np.asarray(value).tolist())]
# The columns of result tables that are neither settings nor metrics. No setting may be so named.
TAKEN = (*KEYS, "job", "folder", "status", "experiment", "hypergradient", "optimizer")


@validate_call(config=STRICT)
def run(
    solver: Solver,
    folder: str | Path,
    *,
    K: PositiveInt | None = None,
    epochs: PositiveFloat | None = None,
    eval_every: PositiveInt | None = None,
    eval_epochs: PositiveFloat | None = None,
    measurements: Sequence[Measurement] = (),
    callbacks: Sequence[Callback] = (),
    settings: Mapping[str, Setting] = {},
    accept_edits: bool = False,
    **trainer: Any,
) -> pd.DataFrame:
    """Train a new solver for K steps into a run folder, and return the rows of its `metrics.csv`.

    If the folder holds this run already, the solver resumes from there. A folder that holds another
    run is refused. Under torchrun or srun, the processes share each batch.

    Args:
        solver: A solver that has not taken any steps.
        folder: The run folder, which is created if it is missing.
        K: The number of outer steps to train for.
        epochs: The number of passes over the training set, in place of `K`.
        eval_every: The number of steps between two evaluations. None takes 100, or with folds, ever
            longer gaps that start at one step.
        eval_epochs: The number of epochs between two evaluations, in place of `eval_every`.
        measurements: Further functions of the solver to evaluate, as in `Evaluation`.
        callbacks: Further Lightning callbacks.
        settings: What else tells this run from others, as in {"width": 64}. Each is a column of the
            results where it varies, like a key on the command line.
        accept_edits: Continue or keep the folder's run although your code has changed since.
        **trainer: Further arguments for Lightning's `Trainer`.
    """
    if solver.k:
        raise InputError(f"This {solver.name} has taken {solver.k} steps. Build a new one to run.")
    folder = Path(folder)
    if K is None and epochs is not None:
        K = math.ceil(steps_in_epochs(epochs, solver) - ROUNDING)
    elif K is None or epochs is not None:
        raise InputError("The length of a run is given by either K or epochs. Give one of them.")
    if eval_every is None and eval_epochs is None and not solver.data.folds:
        eval_every = DEFAULT_EVAL_EVERY
    with _join_job(solver, folder, trainer) as sharding:
        earlier = Summary.read(folder) if sharding.rank == 0 else None
        if sharding.world_size > 1:
            earlier = broadcast(earlier)
        restored = restore_old_defaults(solver, earlier)
        config: dict[str, Any] = config_of(solver, measurements, callbacks) | {
            "K": K,
            "eval_every": eval_every,
            "eval_epochs": eval_epochs,
        }
        for (part, key), value in restored.items():
            config[part][key] = value
        for name in settings:
            if name in (*config, *TAKEN) or not name.isidentifier():
                raise InputError(f"settings has {name!r}, which is taken or no word. Rename it.")
        config |= {"settings": dict(settings), "accept_edits": accept_edits}
        if trainer.get("precision") == HALF:
            config["trainer"] = {"precision": HALF}
        parts = parts_of(solver) | {"a measurement": [*measurements], "a callback": [*callbacks]}
        hashes = {name: object_hash(part) for name, part in parts.items()}
        attributes = Attributes("solver", solver, Codec(solver.data.pool.device))
        summary = Summary(
            config=config,
            choices={
                "solver": solver.name,
                "problem": config["problem"]["_target_"].split(".")[-1],
            },
            overrides=[f"{name}={value}" for name, value in settings.items()],
            defaults=earlier.defaults if earlier else f"format {FORMAT}",
            code=code_hashes(config),
            parts={name: each for name, each in hashes.items() if each},
            attributes=attributes.settings(solver),
        )
        if earlier and earlier.lacks_arguments:
            for part, key in restored:  # which the earlier release knew nothing of
                summary.attributes.pop(f"{part}.{key}".removeprefix("solver."), None)
            summary.say(unrecorded_settings_warning(summary, earlier, solver))
        record = Record(folder, summary, measurements)
        metrics = train(solver, K, record, callbacks, sharding, **trainer)
    for text in [*summary.known_faults, *summary.warnings]:
        warnings.warn(text, stacklevel=4)
    return metrics


@contextmanager
def _join_job(solver: Solver, folder: Path, trainer: dict[str, Any]) -> Iterator[Sharding]:
    """Join the job's process group if there is one, lock the folder, and yield this rank's share.

    Under torchrun or srun every process runs the script, and only rank 0 locks the folder.
    """
    kind = solver.data.pool.device.type
    ranks = ranks_for(trainer, kind)
    processes = ranks.local_world_size
    if ranks.starts_workers and processes > 1:
        raise InputError(
            f"run() starts no processes. Start the script by torchrun --nproc-per-node "
            f'{processes}, or use sweep(["trainer.devices={processes}", ...], folder).'
        )
    with ExitStack() as stack:
        if ranks.world_size > 1:
            stack.enter_context(_process_group(ranks).job(solver.data.pool.device, str(folder)))
        if ranks.rank == 0:
            stack.enter_context(exclusive(folder))
        yield Sharding(ranks.rank, ranks.world_size)


# The processes connect once, however many runs the script makes.
_process_group = cache(ProcessGroup)
