"""Filling in the summary with which a run starts, and checking it against the stored one."""

import hashlib
import platform
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

from bistable.core.errors import Caution
from bistable.data.replicas import Replicas
from bistable.data.samples import Role
from bistable.measurements.classes import is_imbalanced
from bistable.migrations.continuing import require_same_suspects
from bistable.models.network import networks_of
from bistable.runs.files import finite
from bistable.runs.staleness import has_built_model, require_same_code, require_same_data
from bistable.runs.summary import Data, Summary
from bistable.solvers.base import Solver
from bistable.training.probe import probe

PACKAGES = ("bistable", "torch", "pytorch-lightning", "numpy", "hydra-core", "wandb")


def describe_data(summary: Summary, data: Replicas) -> None:
    """Record in the summary the data's sizes, names and hashes, which tell them from others."""
    samples = data.made_of or data.samples
    ids = [] if samples.ids is None else list(map(str, samples.ids))
    lengths = None if samples.lengths is None else np.asarray(samples.lengths, np.int64).tobytes()
    encoding = dict(data.samples.encoding)
    if "arrays" in encoding:  # they go to a file of their own, and the summary has their names
        encoding["arrays"] = list(encoding["arrays"])
    summary.fingerprint = data.fingerprint()
    summary.data = Data(
        sizes={name: data.size(name) for name in data.sets},
        input_shape=data.input_shape,
        classes=[str(name) for name in data.samples.classes],
        imbalanced=is_imbalanced(data),
        groups=list(data.samples.groups),
        ids=_hash(ascii(ids).encode()),
        encoding=finite(encoding),
        generated=data.generated,
        shares_rows=data.shares_rows,
        options={
            "fields": list(samples.fields),
            "aliases": dict(samples.aliases),
            "benchmark": samples.benchmark,
            "scored": samples.scored,
            "novel": _hash(np.asarray(samples.novel, np.int64).tobytes()),
            "lengths": lengths and _hash(lengths),
        },
    )


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def describe_solver(summary: Summary, solver: Solver) -> None:
    """Record in the summary the solver, its data, the package versions and the probe's losses."""
    data, problem = solver.data, getattr(solver, "problem", None)
    describe_data(summary, data)
    if networks := networks_of(problem):
        summary.data.for_model = networks[0].build.arguments
    summary.solver = solver.name
    summary.single_level = solver.single_level
    summary.learns_x = solver.learns_x
    summary.y_meets_val = solver.y_meets_val
    summary.ignored = sorted({*summary.ignored, *solver.ignored()})
    summary.hypergradient = getattr(getattr(solver, "hypergradient", None), "name", None)
    summary.replicas = len(data)
    summary.threads = torch.get_num_threads()
    summary.versions = {"python": platform.python_version()} | {p: version(p) for p in PACKAGES}
    if summary.code or summary.parts or has_built_model(summary):
        summary.probe = probe(solver)
    summary.say([*data.samples.notes, *_use_of_samples(data), *solver.notes()])


def require_same_run(earlier: Summary, summary: Summary, data: Replicas, folder: Path) -> None:
    """Raise InputError if the data or the user's code differ from the stored run `earlier`'s."""
    require_same_data(earlier, summary, folder)
    require_same_suspects(earlier, data, folder)
    require_same_code(earlier, summary, folder)


def _use_of_samples(data: Replicas) -> list[str]:
    """Return notes on how a user's samples are divided among training, validation and test."""
    if data.samples.roles is None:
        return []
    train, val, ghost, test = map(data.size, ("train", "val", "ghost", "test"))
    if data.samples.nothing_trusted:
        return [f"No sample is trusted, so no weights are learned. All {train} labels are scored."]
    details = f" in {data.folds} folds" if data.folds else ""
    if ghost:
        details += f" ({ghost} more go to the twin)"
    if not test:
        return [
            f"Each repeat trains on {train} samples, and validates on {val} trusted ones{details}."
        ]
    held_out = Role.TEST not in data.samples.roles
    origin = "samples that are held out for it" if held_out else "test samples"
    notes = [
        f"Each repeat trains on {train} samples, validates on {val}{details}, "
        f"and is tested on {test} {origin}."
    ]
    if test < 100:
        notes.append(Caution(f"{test} test samples are too few to tell close results apart."))
    return notes
