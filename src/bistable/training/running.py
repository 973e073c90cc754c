"""A run folder without Hydra."""

import inspect
import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, JsonValue, PositiveInt, validate_call
from pytorch_lightning import Callback
from torch import nn

from bistable.core.attributes import Attributes
from bistable.core.errors import InputError
from bistable.core.metrics import KEYS
from bistable.core.object_code import object_hash
from bistable.core.plain import Codec
from bistable.core.schedule import EVERY
from bistable.core.settings import HALF, STRICT
from bistable.core.sharing import Share
from bistable.measurements.columns import Measurement
from bistable.models.network import networks_of
from bistable.runs import upgrade
from bistable.runs.files import FORMAT, exclusive
from bistable.runs.identity import code_of
from bistable.runs.summary import Summary
from bistable.solvers.base import Solver
from bistable.training.seats import seat_for
from bistable.training.team import Team, from_leader
from bistable.training.train import Record, train

# A number or a text, also of NumPy's, or a sequence of them.
Setting = Annotated[JsonValue, BeforeValidator(lambda value: np.asarray(value).tolist())]
# The columns of results that are neither settings nor metrics.
TAKEN = (*KEYS, "job", "folder", "status", "experiment", "hypergradient", "optimizer")


@validate_call(config=STRICT)
def run(
    solver: Solver,
    folder: str | Path,
    *,
    K: PositiveInt,
    eval_every: PositiveInt | None = None,
    measurements: Sequence[Measurement] = (),
    callbacks: Sequence[Callback] = (),
    settings: Mapping[str, Setting] = {},
    accept_edits: bool = False,
    **trainer: Any,
) -> pd.DataFrame:
    """Train a new solver for K steps into a run folder, and return the rows of its `metrics.csv`.

    If the folder holds this run already, the solver continues from there. Further keyword
    arguments go to the `Trainer`. Under torchrun or srun, the processes share each batch.

    Args:
        settings: What else tells this run from others, as in {"width": 64}. Each is a column of
            the results where it varies, like a key on the command line.
        accept_edits: Continue or keep the folder's run although your code has changed since.
    """
    if solver.k:
        raise InputError(f"This {solver.name} has taken {solver.k} steps. Build a new one to run.")
    folder, eval_every = Path(folder), eval_every or (None if solver.data.folds else EVERY)
    with _joining(solver, folder, trainer) as share:
        earlier = None if share.rank else Summary.read(folder)
        earlier = from_leader(earlier) if share.size > 1 else earlier
        unrecorded = _as_it_began(solver, earlier) if earlier and not earlier.defaults else []
        config: dict[str, Any] = _config_of(solver) | {"K": K, "eval_every": eval_every}
        for part, key in unrecorded:
            config[part].pop(key, None)
        config["measurements"] = {str(i): _node(each) for i, each in enumerate(measurements)}
        config["callbacks"] = {each.state_key: _node(each) for each in callbacks}
        for name in settings:
            if name in (*config, *TAKEN) or not name.isidentifier():
                raise InputError(f"settings has {name!r}, which is taken or no word. Rename it.")
        config |= {"settings": dict(settings), "accept_edits": accept_edits}
        if trainer.get("precision") == HALF:
            config["trainer"] = {"precision": HALF}
        config = json.loads(json.dumps(config, default=lambda value: type(value).__name__))
        parts = _parts_of(solver) | {"a measurement": [*measurements], "a callback": [*callbacks]}
        hashes = {name: object_hash(part) for name, part in parts.items()}
        summary = Summary(
            config=config,
            choices={
                "solver": solver.name,
                "problem": config["problem"]["_target_"].split(".")[-1],
            },
            overrides=[f"{name}={value}" for name, value in settings.items()],
            defaults=earlier.defaults if earlier else f"format {FORMAT}",
            code=code_of(config),
            parts={name: each for name, each in hashes.items() if each},
        )
        record = Record(folder, summary, measurements)
        metrics = train(solver, K, record, callbacks, share, **trainer)
    for text in summary.warnings:
        warnings.warn(text, stacklevel=4)
    return metrics


@contextmanager
def _joining(solver: Solver, folder: Path, trainer: dict[str, Any]) -> Iterator[Share]:
    """Under torchrun or srun every process runs the script, and the first holds the folder."""
    kind = solver.data.pool.device.type
    if (seat := seat_for(trainer, kind)).starts and seat.nearby > 1:
        raise InputError(
            f"run() starts no processes. Start the script by torchrun --nproc-per-node "
            f'{seat.nearby}, or use sweep(["trainer.devices={seat.nearby}", ...], folder).'
        )
    with ExitStack() as stack:
        if seat.size > 1:
            stack.enter_context(_team(seat).job(solver.data.pool.device, str(folder)))
        if not seat.rank:
            stack.enter_context(exclusive(folder))
        yield Share(seat.rank, seat.size)


_team = cache(Team)


def _as_it_began(solver: Solver, earlier: Summary) -> list[tuple[str, str]]:
    """Give new arguments their earlier values. Returns those that `earlier` lacks, by part."""
    problem: Any = getattr(solver, "problem", None)
    lacking = []
    for part, owner in {"problem": problem, "solver": solver}.items():
        ours = (base for base in type(owner).__mro__ if base.__module__.startswith("bistable."))
        bases = {base.__name__: base for base in ours}
        for (_, name), added in upgrade.ADDED_ARGUMENTS[part].items():
            for key, value in added.items() if name in bases else ():
                if getattr(owner, key) == inspect.signature(bases[name]).parameters[key].default:
                    setattr(owner, key, value)
                    problem.join(solver)
                    lacking += [] if key in earlier.config[part] else [(part, key)]
    return lacking


def _parts_of(solver: Solver) -> dict[str, Any]:
    problem = getattr(solver, "problem", None)
    model = next((each.model for each in networks_of(problem)), getattr(problem, "model", None))
    estimator = getattr(solver, "hypergradient", None)
    return {
        "the solver": solver,
        "the problem": problem,
        "the model": model,
        "the estimator": estimator,
        "the optimizer": type(solver.optimizer),
    }


def _config_of(solver: Solver) -> dict[str, Any]:
    """What tells this run from another, under the keys of the command line where there are some."""
    data, parts = solver.data, _parts_of(solver)
    problem, model = parts["the problem"], parts["the model"]
    config: dict[str, Any] = {
        **{"seed": data.seed, "repeats": data.repeats, "swap": data.swap, "T": 1},
        **{"sampling": data.sampling, "dtype": str(data.pool.dtype).removeprefix("torch.")},
        **{"figure": "curves", "report": True, "logger": {"mode": "disabled"}},
        "folds": data.folds,
        "control": data.control,
        "stability": {"neighbours": data.neighbours, "orders": data.orders},
        "data": asdict(data.split),
        "model": None if model is None else _node(model),
        "solver": _node(solver),
        "problem": _node(problem),
    }
    if solver.optimizer is not None:
        given = {k: v for k, v in solver.optimizer.defaults.items() if v not in (None, False)}
        config["optimizer"] = _node(solver.optimizer) | given
    if estimator := parts["the estimator"]:
        config["hypergradient"] = _node(estimator)
    attributes = Attributes("solver", solver, Codec(data.pool.device))
    for path, value in attributes.settings(solver).items():
        section, _, key = path.partition(".")
        if section in ("inner", "outer", "problem", "hypergradient") and key:
            config.setdefault(section, {})[key] = value
        else:
            (config if path == "T" else config["solver"])[path] = value
    return config


def _node(thing: Any) -> dict[str, Any]:
    """A class, a function or an object, as a config would name it."""
    if isinstance(thing, partial):
        return _node(thing.func) | thing.keywords
    named = thing if inspect.isclass(thing) or inspect.isroutine(thing) else type(thing)
    node = {"_target_": f"{named.__module__}.{named.__qualname__}"}
    return node | ({"_repr_": repr(thing)} if _is_plain_module(thing) else {})


def _is_plain_module(thing: Any) -> bool:
    return isinstance(thing, nn.Module) and not isinstance(thing, Solver)
