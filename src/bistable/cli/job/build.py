"""Building the data and the solver that a validated config describes."""

import contextlib
import math
from collections.abc import Sequence
from copy import copy
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback

from bistable.cli.config.schema import Config
from bistable.cli.config.targets import factory, make
from bistable.cli.job.source import build_source
from bistable.core.arguments import parameter_names
from bistable.core.errors import Caution, InputError
from bistable.core.evaluation_steps import ROUNDING
from bistable.core.randomness import globally_seeded
from bistable.core.registry import plugins
from bistable.core.settings import HALF, Level
from bistable.data.replicas import Replicas
from bistable.data.samples import Source
from bistable.distributed.process_group import ProcessGroup
from bistable.distributed.sharding import Sharding, sharded
from bistable.models.checks.unchecked import unchecked
from bistable.problems.base import Problem
from bistable.runs.identity import key_of
from bistable.runs.summary import Summary
from bistable.solvers.base import Solver
from bistable.training.callbacks.spending import Spending
from bistable.training.fit import fit
from bistable.training.train import DEFAULT_EPOCHS, steps_for

# The arguments that make `Replicas` hold a single replica.
ALONE = {"repeats": 1, "swap": False, "neighbours": 0, "folds": 0, "control": False, "orders": 1}

# The settings that a solver is offered, each with the reason why one that does not take it has no
# use for it.
IGNORED_SINCE = {
    "T": "it has no loop of inner steps whose length could be chosen",
    "inner": "it takes no inner steps that could be adjusted",
    "outer": "it takes no outer steps that could be adjusted",
    "optimizer": "it takes no steps with an optimizer of your choice",
    "hypergradient": "it uses none of the estimators of the hypergradient",
}


def device_of(config: Config, process_group: ProcessGroup | None = None) -> torch.device:
    """Return this process's device, or raise `InputError` if it cannot be used here."""
    try:
        device = torch.device(config.device)
        if device.type not in ("cpu", "cuda"):
            raise ValueError
        if process_group and device.type == "cuda" and torch.cuda.is_available():
            device = process_group.gpu(device.index or 0)
            torch.cuda.set_device(device)
        torch.zeros(1, device=device, dtype=getattr(torch, config.dtype))
    except InputError:
        raise
    except (RuntimeError, AssertionError, ValueError, TypeError):
        raise InputError(
            f"device={config.device} is not available here for dtype={config.dtype}. "
            "Use device=cpu, or a CUDA GPU that this build of PyTorch can see."
        ) from None
    return device


class Builder:
    """Reads the data once, and builds solvers on it.

    Args:
        config: The job's validated config.
        home: The directory in which relative paths to data start.
        stored_K: The K of a run that has begun. It keeps the number of steps that its budget or its
            epochs gave it then.
        process_group: The process group, or None for a single process.
    """

    def __init__(
        self,
        config: Config,
        home: Path,
        stored_K: int | None = None,
        process_group: ProcessGroup | None = None,
    ) -> None:
        self.config, self.stored_K, self.process_group = config, stored_K, process_group
        self.device = device_of(config, process_group)
        node = config.data.get("source", {})
        #: Whether some training samples may be set aside, as trusted ones or for tests.
        self.hold_out = not any(
            plugin.uses_all_samples(config.given) for plugin in plugins(config.given)
        )
        if "holdout" in node and not self.hold_out:
            node = node | {"holdout": 0}
        with contextlib.chdir(home if home.is_dir() else "."):
            source = build_source(config.data | {"source": node})
        problem = self._problem()
        self.source: Source = problem.source(source) if isinstance(problem, Problem) else source
        self.kind = factory(config.solver, "solver").func
        self.single_level = getattr(self.kind, "single_level", False)
        if self.single_level == isinstance(problem, Problem):
            raise InputError(
                f"The solver {self.kind.__name__} and the problem {type(problem).__name__} do not "
                "go together. Choose solver=sgd or solver=exact with problem=classification, or a "
                "bilevel solver such as solver=tsgd with a bistable.Problem."
            )

    def depends_on_K(self, solver: Solver) -> bool:
        """Return whether the solver's steps depend on K, as they do under a decay schedule."""
        if solver.schedule_depends_on_K:
            return True
        declared = solver.depends_on_horizon
        return "K" in parameter_names(self.kind) if declared is None else declared

    def note_ignored(self, summary: Summary) -> None:
        """Record the settings that the solver does not take, and warn of any that were typed."""
        summary.ignored = sorted(IGNORED_SINCE.keys() - parameter_names(self.kind))
        name = getattr(self.kind, "name", "This solver")
        for key in map(key_of, summary.overrides):
            if (section := key.split(".")[0]) in summary.ignored:
                summary.say([Caution(f"{name} ignores {key}, since {IGNORED_SINCE[section]}.")])

    def data(self, **changes: Any) -> Replicas:
        """Return the job's replicas, with `changes` in place of the config's own arguments."""
        config = self.config
        options: dict[str, Any] = {
            "repeats": config.repeats,
            "swap": config.swap,
            "neighbours": config.stability.neighbours,
            "folds": config.folds,
            "control": config.control,
            "orders": config.stability.orders,
        }
        return Replicas(
            self.source,
            config.split,
            seed=config.seed,
            sampling=config.sampling,
            single_level=self.single_level,
            hold_out=self.hold_out and not config.folds,
            dtype=getattr(torch, config.dtype),
            device=self.device,
            **options | changes,
        )

    def steps(self, data: Replicas) -> int:
        """Return K, the number of outer steps."""
        if data.samples.nothing_trusted:  # so there is nothing to learn x from
            return 0
        config = self.config
        size = data.size("train")
        if known := config.K or self.stored_K:
            return known
        if config.budget:
            return self._steps_in_budget
        T = config.T if "T" in parameter_names(self.kind) and not self.single_level else 1
        per_step = (config.inner.batch_size or size) * T
        if config.epochs is None:
            return steps_for(DEFAULT_EPOCHS, size, per_step)
        return max(math.ceil(config.epochs * size / per_step - ROUNDING), 1)

    @cached_property
    def _steps_in_budget(self) -> int:
        """Return how many steps the budget buys, counted in a trial to suit any solver."""
        budget = self.config.budget
        assert budget is not None
        evenly = getattr(self.kind, "draws_evenly", None)
        if evenly is None:
            evenly = self.kind.__module__.startswith("bistable.")
        longest = 1 if evenly else budget  # a step costs at least one sample
        one = copy(self)
        one.config = self.config.model_copy(update={"K": longest})
        spending = Spending(budget)
        one.try_step(one.solver(one.data(**ALONE)), longest, [spending])
        return max(int(budget / spending.samples) if evenly else spending.steps_paid, 1)

    def try_step(self, solver: Solver, count: int = 1, callbacks: Sequence[Callback] = ()) -> None:
        """Take one step, or `count`, on this process's share of the work, without the others."""
        half = self.config.trainer.get("precision") == HALF
        sharding = Sharding(
            0, self.process_group.ranks.world_size if self.process_group else 1, half, dry_run=True
        )
        solver.accept(sharding)
        solver.set_run_length(self.steps(solver.data))
        with sharded(sharding):
            fit(solver, count, callbacks)

    def solver(self, data: Replicas) -> Solver:
        """Return a new solver on `data`, built with the global generators seeded."""
        with globally_seeded(data.seed, self.device):
            solver = self._solver(data)
        if not isinstance(solver, Solver):
            raise InputError(
                f"solver._target_={self.config.solver['_target_']} is not a solver. "
                "Derive it from bistable.BilevelSolver, or from bistable.Solver."
            )
        return solver

    def _problem(self) -> Any:
        config = self.config
        if not config.model:
            return make(config.problem, "problem")
        model = factory(config.model, "model")
        return make(
            config.problem, "problem", model=model if config.check_model else unchecked(model)
        )

    def _level(self, name: str) -> Level:
        """Return the level `inner` or `outer`, with the scheduler that its config may name."""
        settings = asdict(getattr(self.config, name))
        if isinstance(settings["schedule"], dict):
            settings["schedule"] = factory(settings["schedule"], f"{name}.schedule")
        return Level(**settings)

    def _solver(self, data: Replicas) -> Any:
        config = self.config
        problem = self._problem()
        optimizer = factory(config.optimizer, "optimizer")
        try:
            optimizer([torch.zeros(1)], lr=1.0)
        except (ValueError, TypeError, IndexError) as error:
            raise InputError(
                f"The optimizer refuses its settings: {error}. Correct them."
            ) from None
        return make(
            config.solver,
            "solver",
            problem=problem,
            data=data,
            T=config.T,
            K=self.steps(data),
            inner=self._level("inner"),
            outer=self._level("outer"),
            optimizer=optimizer,
            hypergradient=make(config.hypergradient, "hypergradient"),
        )
