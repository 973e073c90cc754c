"""From a checked config to a solver."""

import inspect
import math
from functools import partial
from typing import Any

import torch
from hydra.errors import InstantiationException
from hydra.utils import instantiate

from bistable.arguments import explained, offer, takes_any_keyword
from bistable.callbacks.memory import PeakMemory, available_bytes
from bistable.cli.config import Config, Node
from bistable.data.replicas import Replicas
from bistable.data.samples import Population, Source
from bistable.errors import InputError, did_you_mean
from bistable.problems.base import Problem
from bistable.runs.training import fit
from bistable.solvers.base import Solver

# K=null takes `epochs` passes over the training set, within these numbers of steps.
FEWEST_STEPS, MOST_STEPS = 200, 4000


def factory(node: Node, section: str) -> "partial[Any]":
    """The node's `_target_`, with the node's other keys as its arguments."""
    if "_target_" not in node:
        raise InputError(f"{section} has no _target_. Choose one of the options of {section}=...")
    try:
        made: partial[Any] = instantiate(node, _partial_=True, _convert_="all")
    except InstantiationException as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise InputError(
            f"{section}._target_={node['_target_']} cannot be loaded: {cause}. "
            "Name a class or function that Python can import from this folder."
        ) from None
    parameters = inspect.signature(made.func).parameters
    if not takes_any_keyword(made.func):
        for key in made.keywords.keys() - parameters.keys():
            hint = did_you_mean(key, parameters) or " Remove it."
            raise InputError(f"{section}.{key} is not an argument of {node['_target_']}.{hint}")
    return made


def make(node: Node, section: str, **offered: Any) -> Any:
    """Call the node's `_target_`, with those of the `offered` arguments that it names."""
    function = offer(factory(node, section), **offered)
    with explained(section):
        return function()


def device_of(config: Config) -> torch.device:
    try:
        device = torch.device(config.device)
        if device.type not in ("cpu", "cuda"):
            raise ValueError
        torch.zeros(1, device=device, dtype=getattr(torch, config.dtype))
    except (RuntimeError, AssertionError, ValueError, TypeError):
        raise InputError(
            f"device={config.device} is not available here for dtype={config.dtype}. "
            "Use device=cpu, or a CUDA GPU that this build of PyTorch can see."
        ) from None
    return device


class Builder:
    """Reads the data once, and builds solvers on it."""

    def __init__(self, config: Config) -> None:
        self.config, self.device = config, device_of(config)
        self.source: Source = make(config.data.get("source", {}), "data")
        self.single_level = getattr(factory(config.solver, "solver").func, "single_level", False)

    def data(self, **changes: Any) -> Replicas:
        config = self.config
        options: dict[str, Any] = {
            "repeats": config.repeats,
            "swap": config.swap,
            "neighbours": config.stability.neighbours,
            "orders": config.stability.orders,
        }
        return Replicas(
            self.source,
            config.split,
            seed=config.seed,
            sampling=config.sampling,
            single_level=self.single_level,
            dtype=getattr(torch, config.dtype),
            device=self.device,
            **options | changes,
        )

    def steps(self, data: Replicas) -> int:
        """K."""
        config, size = self.config, data.size("train")
        per_step = (config.inner.batch_size or size) * (1 if self.single_level else config.T)
        passes = math.ceil(config.epochs * size / per_step)
        return config.K or min(max(passes, FEWEST_STEPS), MOST_STEPS)

    def solver(self, data: Replicas) -> Solver:
        config = self.config
        model = {"model": factory(config.model, "model")} if config.model else {}
        problem = make(config.problem, "problem", **model)
        optimizer = factory(config.optimizer, "optimizer")
        try:
            optimizer([torch.zeros(1)], lr=1.0)
        except (ValueError, TypeError, IndexError) as error:
            raise InputError(
                f"The optimizer refuses its settings: {error}. Correct them."
            ) from None
        if self.single_level == isinstance(problem, Problem):
            raise InputError(
                "This solver and this problem do not go together: solver=sgd and solver=exact take "
                "problem=classification, and the bilevel solvers take a bistable.Problem."
            )
        solver: Solver = make(
            config.solver,
            "solver",
            problem=problem,
            data=data,
            T=config.T,
            K=self.steps(data),
            inner=config.inner,
            outer=config.outer,
            optimizer=optimizer,
            hypergradient=make(config.hypergradient, "hypergradient"),
        )
        return solver

    def rehearse(self, workers: int) -> int:
        """Take one step with one replica. Returns its bytes, and refuses if all would not fit."""
        config = self.config
        groups = config.repeats * config.stability.orders
        replicas = groups * (1 + config.swap + config.stability.neighbours)
        self.data(repeats=1, orders=1)
        one = self.data(repeats=1, swap=False, neighbours=0, orders=1)
        dealt = sum(s.rows.nbytes + s.targets.nbytes for s in one.sets.values())
        dealt += 2 * one.samples.inputs.nbytes * isinstance(self.source, Population)
        free = available_bytes(self.device) / workers
        _ = one.pool.sparse  # shared by all replicas, so made before the count
        try:
            with PeakMemory(limit=(free - 4 * dealt * groups) / replicas) as memory:
                fit(self.solver(one), steps=1)
        except MemoryError:
            raise InputError(
                f"{replicas} replicas would not fit in the {free / 1e9:.1f} GB of memory that this "
                "job has. Lower repeats or stability.neighbours, or save memory with "
                "hypergradient=unrolled hypergradient.segment=8."
            ) from None
        return memory.peak
