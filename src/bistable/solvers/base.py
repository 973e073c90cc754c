"""The base class of all solvers: its step counter, its checkpoints, and what is measured of it."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from bistable.core.attributes import Attributes, refuse_unsavable
from bistable.core.codec import Codec
from bistable.core.constructors import RecordsArguments
from bistable.core.errors import CautionWarning, InputError
from bistable.core.memory import available_bytes, available_gpu_bytes
from bistable.core.params import Params, clipped, detached, dot, replicate
from bistable.core.randomness import torch_seeded
from bistable.core.settings import Level
from bistable.data.batch import Batch
from bistable.data.copy_kinds import Kind
from bistable.data.matrices import stretch
from bistable.data.replicas import Replicas
from bistable.distributed.limits import check_sharding
from bistable.distributed.sharding import Sharding
from bistable.measurements.columns import Measurement
from bistable.measurements.constants import Constants
from bistable.measurements.gaps import gaps
from bistable.measurements.heldout import held_out
from bistable.measurements.stability import stability
from bistable.measurements.weights import has_weights, separation
from bistable.migrations.checkpoints import migrate_solver_state
from bistable.models.network import networks_of
from bistable.solvers.frozen import frozen_weights, restore_frozen_weights
from bistable.solvers.scheduling import Scheduling
from bistable.solvers.steps import BOOKKEEPING, Steps

Optimizer = Callable[..., torch.optim.Optimizer]
Start = TypeVar("Start")


class Solver(RecordsArguments, Scheduling, ABC):
    """A training algorithm, which trains every replica of `data` in lockstep.

    A subclass writes `variables`, `score` and `training_step(k)`. Lightning calls `training_step`
    once for each step k, and it must end with one call of `step_along` or `finish_step`. Every
    variable has a leading axis of replicas. Any other attribute that the subclass keeps is
    auxiliary state: checkpoints save it, and measurements ignore it.

    For a bilevel algorithm, derive from `BilevelSolver`, which has all but `training_step`.

    Args:
        data: The replicas' sets of samples, from which the solver draws its own batches.
    """

    #: The solver's name in runs and figures. It is the name of the class, unless the class sets it.
    name: str
    #: Whether twins and neighbours change the training set, and not the validation set.
    single_level = False
    #: Whether the validation set reaches the model other than through x.
    y_meets_val = False
    #: Whether it learns the problem's x. If not, the problem's `learned` and `measurements` are not
    #: called, and the report tests none of the paper's claims on it.
    learns_x = True
    #: Whether to score a control, if the data have one. False if it would equal the run itself.
    has_control = True
    #: Whether a longer run would take different steps from the start, as with a step size of 1/√K.
    #: If it is None, that is assumed of every solver that is given `K`. The schedules of its levels
    #: are looked at in any case.
    depends_on_horizon: bool | None = None
    #: The advice, besides using fewer replicas, in the error that `require_memory` raises.
    to_save_memory = "lower T"
    #: Attributes that checkpoints leave out, such as caches. Those of base classes are added.
    unsaved: tuple[str, ...] = (
        *BOOKKEEPING,
        *("k", "drawn", "optimizer", "_stepped", "_attributes", "_pending", "_cautions", "_order"),
        *("_leak", "_start_reads_data", "_clip"),
    )
    #: The norm to which `step_along` clips.
    _clip: float | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.name = vars(cls).get("name", cls.__name__)

    def __init__(self, data: Replicas) -> None:
        super().__init__(data)
        #: Whether each neighbour has drawn its fresh sample yet, (groups, neighbours).
        self.drawn = data.drawn = np.zeros(data.edited.shape, dtype=bool)
        self._cautions: list[str] = []
        self._attributes: Attributes | None = None
        self._pending: dict[str, Any] | None = None
        self._order: list[tuple[str, str]] = []
        #: Why the replicas would not be independent, if the problem's set-up has mixed them.
        self._leak: str | None = None
        self._start_reads_data = False

    # What a subclass defines.

    @abstractmethod
    def variables(self) -> dict[str, Params]:
        """Return the trained tensors by part, such as {"x": x, "y": y}."""

    def output(self) -> dict[str, Params]:
        """Return the algorithm's current result, on which losses and stability are measured.

        By default that is `variables()`. Override it to return, say, an averaged iterate.
        """
        return self.variables()

    @abstractmethod
    def score(self, output: dict[str, Params], batch: Batch) -> dict[str, Tensor]:
        """Return the `loss` of each sample and any other scores, each shaped (replicas, samples).

        Args:
            output: The result of `output()`, or of some of its replicas.
            batch: The samples to score.
        """

    # What a subclass may override.

    def measurements(self) -> list[Measurement]:
        """Return the functions that each evaluation calls with this solver."""
        measurements: list[Measurement] = [gaps]
        if self.data.folds:
            measurements.append(held_out)
        if self.data.split.noise > 0 and has_weights(self):
            measurements.append(separation)
        if self.data.neighbours:
            measurements.append(stability)
        return measurements

    def statements(self) -> dict[str, Callable[[Any], Any]]:
        """Return your own statements about this solver, as `Problem.statements` does."""
        return {}

    def constants(self) -> Constants | None:
        """Return the Lipschitz and smoothness constants of the loss, or None if unknown."""
        return None

    def sample_weights(self, output: dict[str, Params], batch: Batch) -> Tensor | None:
        """Return each sample's weight, (replicas, samples), or None if there are no weights.

        Args:
            output: The result of `output()`, or of some of its replicas.
            batch: Training samples.
        """
        return None

    def notes(self) -> list[str]:
        """Return the notes and warnings that a run prints about this solver at its start."""
        networks = networks_of(getattr(self, "problem", None))
        return [*self._cautions, *(text for network in networks for text in network.cautions)]

    def last_step(self) -> dict[str, Tensor | float]:
        """Return what `steps.csv` and W&B show of the latest step, by column.

        Each value is a number, or a tensor with one entry for each replica.
        """
        group = self.optimizer.param_groups[0] if self.optimizer else {"params": []}
        grads = {str(i): v.grad for i, v in enumerate(group["params"]) if v.grad is not None}
        if not grads:
            return {}
        kind, level = ("gradient", "inner") if self.single_level else ("hypergradient", "outer")
        return {f"{kind}_norm": dot(grads, grads).sqrt(), f"{level}_lr": group["lr"]}

    def ignored(self) -> list[str]:
        """Return the config keys that this solver accepts but does not use. Reports omit them."""
        return []

    def compile(self) -> None:
        """Compile the inner step, as `compile=true` does. Call it before training."""
        raise InputError(f"{self.name} has no inner step to compile. Set compile=false.")

    def accept(self, sharding: Sharding) -> None:
        """Raise InputError if this solver cannot run on several processes or in half precision.

        Args:
            sharding: The rank, the world size and the precision that the trainer asks for.
        """
        has_network = bool(networks_of(getattr(self, "problem", None)))
        cautions = check_sharding(self, sharding, has_network)
        self._cautions += [c for c in cautions if c not in self._cautions]

    @property
    def perturbed_batch_size(self) -> int | None:
        """The batch size on the set that twins and neighbours change. None is the whole set."""
        return 1

    # What a subclass calls.

    def original(self) -> dict[str, Params]:
        """Return the output of the originals alone, with a leading axis of groups."""
        return self.output_of("original")

    def output_of(self, kind: Kind, number: int = 0) -> dict[str, Params]:
        """Return the output of one copy in each group, with a leading axis of groups.

        Args:
            kind: `original`, `twin`, `neighbours`, `folds` or `control`.
            number: Which of the group's neighbours or folds.
        """
        return {
            part: {name: self.data.kinds.of(kind, v)[:, number] for name, v in params.items()}
            for part, params in self.output().items()
        }

    def starts(self, start: Callable[[], Start], purpose: str = "start") -> list[Start]:
        """Call `start` once for each group, under that group's seed, and return the results.

        If `start` reads samples, it sees only those of its group. If it reads the set in which the
        copies differ, it is called for each replica instead, and sees that replica's samples.

        Args:
            start: Makes the tensors of one replica, without a leading axis.
            purpose: Names the stream of random numbers. Different purposes get independent seeds.
        """
        data, seeds = self.data, self.data.seeds(purpose)

        def start_of(replica: int) -> Start:
            seed = seeds[replica // data.copies]
            with torch_seeded(seed), data.as_replica(replica, mixed=self._of_earlier_release):
                return start()

        before = data.reads.copy()
        results = [start_of(replica) for replica in range(0, len(data), data.copies)]
        read = data.reads - before
        if read and purpose == "start":
            self._start_reads_data = True
        if data.perturbed in read and data.copies > 1:
            return [start_of(replica) for replica in range(len(data))]
        return results

    @contextmanager
    def _preparing(self, problem: object) -> Iterator[None]:
        """Watch which sets the problem reads in its set-up, which runs once for all replicas.

        Whatever the problem keeps of a set that differs between replicas would reach all of them.
        Validation rows would reach the folds that leave them out, and the repeats that are tested
        on them. With folds this raises InputError at once. Otherwise `train_dataloader` does.
        """
        data, before = self.data, self.data.reads.copy()
        yield
        read, name = data.reads - before, type(problem).__name__
        if "val" in read and data.folds:
            raise InputError(
                f"{name} reads validation samples before its start, so they would reach the "
                "copies that leave them out. Read them in `start`, and keep the result in x or y."
            )
        copies_differ = data.swap or data.neighbours
        if ("val" in read and data.repeats > 1) or (data.perturbed in read and copies_differ):
            samples = "validation" if "val" in read else "training"
            self._leak = (
                f"{name} reads {samples} samples before its start, once for all replicas, so one "
                "replica's samples would reach the others. Read them in `start`, and keep the "
                "result in its tensors; or set repeats=1 swap=false stability.neighbours=0, and "
                "sweep the seed."
            )

    def replicate(self, starts: list[Params]) -> Params:
        """Stack the starts along a leading axis of replicas, in the data's dtype and device.

        Args:
            starts: One start for each group or for each replica, as `starts` returns them.
        """
        pool = self.data.pool
        return replicate(starts, len(self.data) // len(starts), pool.dtype, pool.device)

    def random(self, draw: Callable[[], Params], purpose: str = "noise") -> Params:
        """Return random tensors for the current step. All copies in a group get the same ones.

        Args:
            draw: Makes the tensors of one replica with PyTorch's generator, without a leading axis.
            purpose: Names the stream of random numbers. A second call in the same step needs
                another purpose, or it gets the same numbers.
        """
        return self.replicate(self.starts(draw, f"{purpose} {self.k}"))

    def require_memory(self, size: int, what: str) -> None:
        """Raise InputError unless some state fits in memory twice, as it must when a run resumes.

        Args:
            size: The size of the state in bytes.
            what: Its name in the error message.
        """
        device = self.data.pool.device
        free = available_gpu_bytes(device) if device.type == "cuda" else available_bytes()
        if 2 * size > free:
            raise InputError(
                f"{what} would take {size / 1e9:.1f} GB, which is more than half of the "
                f"{free / 1e9:.1f} GB that are free. Use fewer replicas, or {self.to_save_memory}."
            )

    def make_optimizer(self, optimizer: Optimizer, params: Params, level: Level) -> None:
        """Create the optimizer that `step_along` uses.

        Args:
            optimizer: Builds the optimizer from parameters, `lr` and `weight_decay`.
            params: The tensors to step, which must be among the `variables`.
            level: Gives the step size, the weight decay and the norm to clip to.
        """
        if level.keeps_state or level.nesterov:
            raise InputError(
                f"{self.name} takes these steps by the `optimizer`, so their level can have no "
                "momentum or optimizer of its own. Use optimizer.momentum and optimizer.nesterov, "
                "or optimizer=adam."
            )
        # Remember which attribute holds `params`, since a solver may replace the tensors in it.
        attribute = None
        for name, value in vars(self).items():
            if isinstance(value, dict) and all(value.get(n) is v for n, v in params.items()):
                attribute = name
                break
        self._stepped = attribute, dict(params)
        self._clip = level.clip
        values = list(params.values())
        self.optimizer = optimizer(values, lr=level.lr, weight_decay=level.weight_decay)

    def step_along(self, gradient: Params, lr: float) -> None:
        """Clip the gradient if the level asks for that, take one optimizer step, and end step k.

        Args:
            gradient: A tensor for each of the `params` of `make_optimizer`, under the same name.
            lr: The size of this step.
        """
        assert self.optimizer is not None, "call make_optimizer first"
        attribute, params = self._stepped
        current = getattr(self, attribute) if attribute else params
        group = self.optimizer.param_groups[0]
        optimized = group["params"]
        direction = clipped({name: gradient[name] for name in params}, self._clip)
        for i, name in enumerate(params):
            if current[name] is not optimized[i]:  # the solver has replaced it, say by a projection
                current[name] = current[name].detach()
                if optimized[i] in self.optimizer.state:
                    self.optimizer.state[current[name]] = self.optimizer.state.pop(optimized[i])
                optimized[i] = current[name]
            optimized[i].grad = direction[name]
        group["lr"] = lr
        self._step_optimizer()
        if self._clip is not None:  # so that `last_step` shows the norm before clipping
            for value, name in zip(optimized, params, strict=False):
                value.grad = gradient[name]
        self.finish_step()

    # What Lightning calls.

    def train_dataloader(self) -> Steps:
        """Refuse a set-up that mixes the replicas, issue the warnings, and return the loader."""
        networks = networks_of(getattr(self, "problem", None))
        for leak in (self._leak, *(network.leak for network in networks)):
            if leak:
                self._refuse_new_run(leak)
        items = self.data.items
        if self.data.random_scoring and items is not None and not items.earlier_rules:
            self._refuse_new_run(self.data.random_scoring)
        self._check_schedules()
        for caution in Solver.notes(self):
            warnings.warn(caution, CautionWarning, stacklevel=2)
        return super().train_dataloader()

    def get_extra_state(self) -> dict[str, Any]:
        """Return what a checkpoint stores: k, the variables and the solver's other attributes."""
        attributes, lost = self._pending, list[str]()
        if attributes is None:
            attributes, lost = self._tracked().save(self, self._codec())
        state: dict[str, Any] = {
            "k": self.k,
            "drawn": torch.tensor(self.drawn),
            "state": attributes,
            "lost": lost,
            "of_earlier_release": self._of_earlier_release,
            "scheduled_for": self._scheduled_for,
        }
        frozen = frozen_weights(self)
        for part, params in self.variables().items():
            state[part] = detached(
                {n: v for n, v in params.items() if n not in frozen.get(part, ())}
            )
        return state | {"frozen": frozen, "order": self._variable_names()}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        """Restore the solver from the result of `get_extra_state`, of this or an older release."""
        state = migrate_solver_state(state, self)
        refuse_unsavable(state["lost"])
        self._of_earlier_release = state["of_earlier_release"]
        self._scheduled_for = state["scheduled_for"]
        self.k, frozen = state["k"], state["frozen"]
        stored = {part: frozen.get(part, {}) | state[part] for part in self.variables()}
        restore_frozen_weights(self, stored)
        for part, params in self.variables().items():
            for name, value in params.items():
                value.detach().copy_(stretch(stored[part][name], len(value)))
        self._order = state["order"]
        self.drawn[:] = state["drawn"].cpu().numpy()
        self._pending = state["state"]
        self._tracked().restore(self, self._pending, self._codec())

    def _begin(self) -> None:
        """Restore a checkpoint's attributes again, since hooks may have created or reset some."""
        self._attributes, self.data.drawn = self._tracked(), self.drawn
        if self._pending is not None:
            missing = self._attributes.restore(self, self._pending, self._codec())
            self._pending, self._order = None, []
            if missing:
                raise InputError(
                    f"The checkpoint holds {', '.join(missing)}, for which {self.name} has no "
                    "place. Restore the code that wrote it, or start in another folder."
                )

    def _tracked(self) -> Attributes:
        """Return the object that saves and restores this solver's attributes."""
        return self._attributes or Attributes("solver", self, self._codec())

    def _variable_names(self) -> list[tuple[str, str]]:
        """Return (part, name) of each variable, in the order that saved state refers to them."""
        return self._order or [
            (part, n) for part, params in self.variables().items() for n in params
        ]

    def _codec(self) -> Codec:
        """Return the codec for attributes. It stores a variable by reference, and not as a copy."""
        parts = self.variables()
        shared = [parts[part].get(name, torch.empty(0)) for part, name in self._variable_names()]
        return Codec(self.data.pool.device, shared)
