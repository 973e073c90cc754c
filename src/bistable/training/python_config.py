"""Building the config of a run from Python out of its parts' constructor arguments."""

import hashlib
import inspect
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from enum import Enum
from functools import partial
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd
import torch
from pytorch_lightning import Callback
from pytorch_lightning.callbacks import Checkpoint, ProgressBar
from torch import Tensor, nn

from bistable.core.constructors import arguments_of
from bistable.core.settings import Level
from bistable.data.replicas import Replicas
from bistable.models.network import networks_of
from bistable.solvers.base import Solver

# A solver's arguments that have sections of their own in a config.
SECTIONS = ("problem", "data", "optimizer", "hypergradient")
# An object that is nested deeper than this within an argument is described by its class alone.
DEEPEST = 4
# An array or a list with more entries than this is described by a hash.
LONGEST = 64


def parts_of(solver: Solver) -> dict[str, Any]:
    """Return the parts of a run that may hold the user's code, by what messages call them."""
    problem = getattr(solver, "problem", None)
    model = getattr(problem, "model", None)
    model = next((network.model for network in networks_of(problem)), model)
    return {
        "the solver": solver,
        "the problem": problem,
        "the model": model,
        "the estimator": getattr(solver, "hypergradient", None),
        "the optimizer": type(solver.optimizer),
        "a schedule": [level.schedule for level in solver._levels().values()],
    }


def config_of(
    solver: Solver, measurements: Sequence[Any], callbacks: Sequence[Callback]
) -> dict[str, Any]:
    """Return every setting that identifies this run, under the command line's config keys."""
    parts = parts_of(solver)
    model, estimator = parts["the model"], parts["the estimator"]
    config = _config_of_data(solver.data) | {
        "T": getattr(solver, "T", 1),
        "figure": "curves",
        "report": True,
        "logger": {"mode": "disabled"},
        "model": None if model is None else _section(model),
        "solver": _section(solver, without=(*SECTIONS, "T", "inner", "outer")),
        "problem": _section(parts["the problem"], without=("model",) if model else ()),
        "measurements": {str(i): _section(each) for i, each in enumerate(measurements)},
        "callbacks": _callbacks(callbacks),
    }
    for name in ("inner", "outer"):
        level = getattr(solver, name, arguments_of(solver).get(name))
        if isinstance(level, Level):
            config[name] = _plain(asdict(level))
    if solver.optimizer is not None:
        defaults = solver.optimizer.defaults
        given = {name: value for name, value in _plain(defaults).items() if value}
        config["optimizer"] = {"_target_": _dotted_name(solver.optimizer)} | given
    if estimator:
        config["hypergradient"] = _section(getattr(estimator, "in_place_of", estimator))
    return config


def _config_of_data(data: Replicas) -> dict[str, Any]:
    """Return the config keys that describe the data's split and replicas."""
    config = {
        "seed": data.seed,
        "repeats": data.repeats,
        "swap": data.swap,
        "sampling": data.sampling,
        "dtype": str(data.pool.dtype).removeprefix("torch."),
        "folds": data.folds,
        "control": data.control,
        "stability": {"neighbours": data.neighbours, "orders": data.orders},
        "data": asdict(data.split),
    }
    if (hold_out := arguments_of(data).get("hold_out")) is not None:
        config["hold_out"] = hold_out
    return config


def _callbacks(callbacks: Sequence[Callback]) -> dict[str, Any]:
    """Describe each callback under its `state_key`. Further ones with that key get a number."""
    found: dict[str, Any] = {}
    for place, callback in enumerate(callbacks):
        key = callback.state_key
        found[f"{key} {place}" if key in found else key] = _section(callback)
    return found


def _section(thing: Any, without: Sequence[str] = ()) -> dict[str, Any]:
    """Describe a class, a function or an object by its `_target_` and its arguments."""
    arguments = {name: value for name, value in _arguments(thing).items() if name not in without}
    section = {"_target_": _dotted_name(thing)} | _plain(arguments)
    if isinstance(thing, nn.Module) and not isinstance(thing, Solver):
        section["_repr_"] = repr(thing)
    return section


def _dotted_name(thing: Any) -> str:
    """Return the import path of a class or function, or of an object's class."""
    if isinstance(thing, partial):
        return _dotted_name(thing.func)
    named = thing if inspect.isclass(thing) or inspect.isroutine(thing) else type(thing)
    return f"{named.__module__}.{named.__qualname__}"


def _arguments(thing: Any) -> dict[str, Any]:
    """Return the arguments that an object was built with, or that a `partial` has bound."""
    if isinstance(thing, partial):
        return thing.keywords | ({"_args_": thing.args} if thing.args else {})
    if inspect.ismethod(thing):
        return _arguments(thing.__self__)
    if inspect.isclass(thing) or inspect.isroutine(thing):
        return {}
    if isinstance(thing, Checkpoint | ProgressBar):  # they change no result
        return {}
    return arguments_of(thing)


def _plain(value: Any, depth: int = 0) -> Any:
    """Describe any value in JSON's types, so that two values that differ have two descriptions.

    What JSON cannot hold becomes a dictionary with a `_repr_`, from which nothing is ever built.
    """
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Enum | PurePath | torch.dtype | range | bytes | complex):
        return {"_repr_": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Tensor | np.ndarray | pd.DataFrame | pd.Series):
        return {"_repr_": _array_text(value)}
    if depth > DEEPEST or isinstance(value, Replicas | Solver):
        return {"_repr_": _dotted_name(value)}
    if isinstance(value, Mapping):
        return {str(name): _plain(entry, depth + 1) for name, entry in value.items()}
    if isinstance(value, set | frozenset):
        value = sorted(value, key=repr)
    if isinstance(value, list | tuple):
        entries = [_plain(entry, depth + 1) for entry in value]
        if len(entries) > LONGEST:
            return {"_repr_": f"a list with the hash {_hash(repr(entries).encode())}"}
        if any(isinstance(entry, dict) for entry in entries):
            return {str(place): entry for place, entry in enumerate(entries)}
        return entries
    if isinstance(value, nn.Module):  # its weights need not be seeded, so they do not count
        return {"_repr_": repr(value)}
    return {"_repr_": _dotted_name(value)} | _plain(_arguments(value), depth)


def _array_text(value: Any) -> str:
    """Describe an array by its entries, or if it has many, by its shape and a hash."""
    if isinstance(value, Tensor):
        value = value.detach().cpu().to_dense()
        value = value.float() if value.dtype == torch.bfloat16 else value
    array = np.asarray(value)
    if math.prod(array.shape) <= LONGEST:
        return str(array.tolist())
    content = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
    return f"an array of shape {array.shape} with the hash {_hash(content)}"


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
