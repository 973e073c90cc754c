"""One job, from its folder's state on disk to the finished run."""

import gc
import platform
import secrets
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import torch

from bistable.arguments import explained
from bistable.callbacks.bounds import check_bounds, require_checkable
from bistable.callbacks.evaluation import Evaluation
from bistable.cleaning.comparison import require_reweighting
from bistable.cleaning.refit import Refit
from bistable.cli.build import Builder
from bistable.cli.command import reproducing_command
from bistable.cli.config import Config, overridden_keys
from bistable.cli.launch import Place, explain_failure
from bistable.data.replicas import Replicas
from bistable.data.samples import Role
from bistable.errors import InputError
from bistable.runs.cleaning import write_cleaning
from bistable.runs.files import FORMAT, write_table
from bistable.runs.identity import CHECKPOINT, longest_prefix
from bistable.runs.mirror import Logger
from bistable.runs.recorder import Recorder
from bistable.runs.stopping import STOP, Interrupted
from bistable.runs.training import fit
from bistable.solvers.base import Solver
from bistable.solvers.bilevel import BilevelSolver

PACKAGES = ("bistable", "torch", "pytorch-lightning", "numpy", "hydra-core", "wandb")
DEFAULT_THREADS = torch.get_num_threads()


def run_job(
    config: Config, described: dict[str, Any], earlier: dict[str, Any], place: Place
) -> None:
    """`earlier` is the summary that the folder holds already, if any."""
    gc.collect()  # a worker's previous job, whose trainer and solver refer to each other
    torch.set_num_threads(config.threads or DEFAULT_THREADS)
    builder = Builder(config)
    if earlier.get("status") in ("finished", "diverged"):
        _require_same_data(earlier, builder.data(), place)
        return
    bytes_per_replica = builder.rehearse(place.sweep.get("workers", 1))
    solver = builder.solver(builder.data())
    _require_same_data(earlier, solver.data, place)
    if config.bounds.check:
        require_checkable(solver)
    if config.clean:
        require_reweighting(solver)
    with explained("clean.refit"):
        refit = Refit(**config.clean.refit if config.clean else {})
    with explained("logger"):
        logger = Logger(**config.logger)
    STOP.check()

    summary = _new_summary(builder, solver, described)
    summary["command"] = place.sweep.get("command") or reproducing_command()
    summary["cost"] = earlier.get("cost", {}) | {"mb_per_replica": bytes_per_replica / 1e6}
    summary["wandb"] = earlier.get("wandb") or {"id": secrets.token_hex(6), "k": -1}
    evaluation = Evaluation(config.eval_every)
    recorder = Recorder(place.folder, summary, solver, evaluation, logger, config.checkpoint_every)
    _resume(recorder, place)
    recorder.write_summary()
    recorder.mirror.start(
        place.folder,
        id=summary["wandb"]["id"],
        name=place.name,
        group=place.sweep.get("group"),
        job_type="train",
        config=summary["config"] | {"K": summary["K"], "choices": summary["choices"]},
    )
    try:
        _train(recorder, config, refit)
    except Interrupted:
        recorder.save()
        recorder.write_summary(status="interrupted")
    except Exception as error:
        message = explain_failure(error, place.folder)
        with suppress(InputError):
            recorder.write_summary(status="failed", error=message)
        raise InputError(message) from None
    finally:
        recorder.mirror.finish(summary["status"])


def _require_same_data(earlier: dict[str, Any], data: Replicas, place: Place) -> None:
    if earlier and earlier["fingerprint"] != data.fingerprint():
        raise InputError(
            f"{place.folder} holds a run on other data: their fingerprint was "
            f"{earlier['fingerprint']} and is now {data.fingerprint()}. "
            "Restore the data to continue it, or choose another folder."
        )


def _resume(recorder: Recorder, place: Place) -> None:
    if (place.folder / CHECKPOINT).exists():
        recorder.restore(place.folder)
        return
    may_continue = place.sweep and not recorder.solver.depends_on_horizon
    if may_continue and (shorter := longest_prefix(place.folder, recorder.summary)):
        recorder.restore(shorter)
        recorder.summary["continued_from"] = shorter.name


def _train(recorder: Recorder, config: Config, refit: Refit) -> None:
    solver, evaluation = recorder.solver, recorder.evaluation
    steps = recorder.summary["K"] - solver.k
    if steps and not evaluation.all_diverged:
        fit(solver, steps, [evaluation, recorder])
    evaluation.measure(solver)
    recorder.save()
    if evaluation.all_diverged:
        recorder.write_summary(status="diverged")
        return
    if config.bounds.check:
        table, refused = check_bounds(solver, evaluation.metrics, config.bounds.gamma)
        write_table(recorder.folder / "bounds.csv", table)
        recorder.summary["refused_bounds"] = refused
    if config.clean:
        write_cleaning(recorder, config.clean.threshold, refit)
    recorder.write_summary(status="finished")


def _new_summary(builder: Builder, solver: Solver, described: dict[str, Any]) -> dict[str, Any]:
    data, notes = solver.data, list(solver.data.samples.notes)
    sizes = {name: data.size(name) for name in data.sets}
    if data.samples.roles is not None:
        notes.append(_use_of_samples(sizes, held_out=Role.TEST not in data.samples.roles))
        if sizes["test"] < 100:
            notes.append(
                f"Warning: {sizes['test']} test samples are too few to tell close results apart."
            )
    estimator = None
    if isinstance(solver, BilevelSolver):
        estimator = solver.hypergradient.name
        if described["choices"].get("hypergradient") == "auto":
            kind = "the exact fast path" if estimator == "lowrank" else "plain autograd"
            notes.append(f"Hypergradient: {estimator} ({kind}).")
    else:
        unused = ("T", "outer", "hypergradient")
        keys = [
            key for key in overridden_keys(described["overrides"]) if key.split(".")[0] in unused
        ]
        notes += [
            f"Warning: a single-level solver ignores {key}; it steps by inner.*." for key in keys
        ]
    return {
        "format": FORMAT,
        "status": "running",
        "k": 0,
        "K": builder.steps(data),
        **described,
        "hypergradient": estimator,
        "replicas": len(data),
        "threads": torch.get_num_threads(),
        "versions": {"python": platform.python_version()} | {p: version(p) for p in PACKAGES},
        "fingerprint": data.fingerprint(),
        "data": {
            "sizes": sizes,
            "input_shape": data.input_shape,
            "classes": list(data.samples.classes),
            "encoding": data.samples.encoding,
        },
        "notes": notes,
    }


def _use_of_samples(sizes: dict[str, int], held_out: bool) -> str:
    origin = "samples that are held out for it" if held_out else "test samples"
    twin = f" ({sizes['ghost']} more go to the twin)" if sizes["ghost"] else ""
    return (
        f"Each repeat trains on {sizes['train']} samples, validates on {sizes['val']}{twin}, "
        f"and is tested on {sizes['test']} {origin}."
    )
