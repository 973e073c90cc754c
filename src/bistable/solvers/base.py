"""What all solvers share: the step counter, their state, and what is measured of them."""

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
from bistable.core.memory import available_bytes
from bistable.core.params import Params, detached, dot, replicate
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
from bistable.solvers.frozen import adopt, frozen_weights
from bistable.solvers.steps import BOOKKEEPING, Stepping, Steps

Optimizer = Callable[..., torch.optim.Optimizer]
Start = TypeVar("Start")


class Solver(RecordsArguments, Stepping, ABC):
    """Trains every replica of `data` in lockstep. One of Lightning's steps is one step k.

    A subclass writes `training_step(k)`, which ends with `step_along` or `finish_step`. Any other
    attribute that it keeps is auxiliary state: checkpoints hold it, and measurements ignore it.
    """

    #: What runs and figures call it: the name of the class, unless that sets another.
    name: str
    #: Whether twins and neighbours change the training set, and not the validation set.
    single_level = False
    #: Whether the validation set reaches the model other than through x.
    y_meets_val = False
    #: Whether the steps would be others in a longer run. None assumes so if it is given `K`.
    depends_on_horizon: bool | None = None
    #: What a refusal for lack of memory advises, beside fewer replicas.
    to_save_memory = "lower T"
    #: Attributes that checkpoints leave out, such as caches. Those of base classes are added.
    unsaved: tuple[str, ...] = (
        *BOOKKEEPING,
        *("k", "drawn", "optimizer", "_stepped", "_attributes", "_pending", "_cautions", "_order"),
        *("_leak", "_start_reads_data"),
    )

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

    # What a solver is.

    @abstractmethod
    def variables(self) -> dict[str, Params]:
        """What is trained, by name."""

    def output(self) -> dict[str, Params]:
        """What the algorithm returns now. Losses and stability are those of the output."""
        return self.variables()

    @abstractmethod
    def score(self, output: dict[str, Params], batch: Batch) -> dict[str, Tensor]:
        """The `loss` of an output on each sample, and any other scores."""

    # What it supports.

    def measurements(self) -> list[Measurement]:
        """What each evaluation measures."""
        found: list[Measurement] = [gaps, held_out] if self.data.folds else [gaps]
        if self.data.split.noise > 0 and has_weights(self):
            found.append(separation)
        return [*found, stability] if self.data.neighbours else found

    def statements(self) -> dict[str, Callable[[Any], Any]]:
        """Return your own statements about this solver, as `Problem.statements` does."""
        return {}

    def constants(self) -> Constants | None:
        """Those of the loss, if they are known."""
        return None

    def sample_weights(self, output: dict[str, Params], batch: Batch) -> Tensor | None:
        """How much each of these training samples counts, if it weights them."""
        return None

    def notes(self) -> list[str]:
        """What a run says about it at the start."""
        return list(self._cautions)

    def last_step(self) -> dict[str, Tensor | float]:
        """What `steps.csv` and W&B show of it: numbers, or tensors with one for each replica."""
        group = self.optimizer.param_groups[0] if self.optimizer else {"params": []}
        slope = {str(i): v.grad for i, v in enumerate(group["params"]) if v.grad is not None}
        if not slope:
            return {}
        of, level = ("gradient", "inner") if self.single_level else ("hypergradient", "outer")
        return {f"{of}_norm": dot(slope, slope).sqrt(), f"{level}_lr": group["lr"]}

    def ignored(self) -> list[str]:
        """The keys that it is given and makes no use of. Reports leave them out."""
        return []

    def compile(self) -> None:
        """Compile the inner step, as `compile=true` does. Call it before training."""
        raise InputError(f"{self.name} has no inner step to compile. Set compile=false.")

    def accept(self, sharding: Sharding) -> None:
        has_network = bool(networks_of(getattr(self, "problem", None)))
        cautions = check_sharding(self, sharding, has_network)
        self._cautions += [c for c in cautions if c not in self._cautions]

    @property
    def perturbed_batch_size(self) -> int | None:
        """How many samples a step draws from the set that copies differ in. None is all of it."""
        return 1

    # What a subclass works with.

    def original(self) -> dict[str, Params]:
        """The output of each group's original."""
        return self.output_of("original")

    def output_of(self, kind: Kind, number: int = 0) -> dict[str, Params]:
        """The output of each group's `twin`, or of one of its `neighbours` or `folds`."""
        return {
            part: {name: self.data.kinds.of(kind, v)[:, number] for name, v in params.items()}
            for part, params in self.output().items()
        }

    def starts(self, start: Callable[[], Start], purpose: str = "start") -> list[Start]:
        """Call `start` for each group of copies, under that group's seed.

        If it reads samples, it is given that group's alone. If it reads the set that the copies
        differ in, it is called for each replica, and given that replica's.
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
        """Watch which sets the problem reads while it sets itself up, once for all replicas.

        What it keeps of a set that differs between replicas would reach them all: validation rows
        would reach the copies that leave them out, and the repeats that are tested on them.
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
        """From one start for each group, or for each replica."""
        pool = self.data.pool
        return replicate(starts, len(self.data) // len(starts), pool.dtype, pool.device)

    def random(self, draw: Callable[[], Params], purpose: str = "noise") -> Params:
        """Random tensors for this step, which twins and neighbours share with their original.

        `draw` makes those of one replica with PyTorch's generator. A second call in the same step
        needs another `purpose`.
        """
        return self.replicate(self.starts(draw, f"{purpose} {self.k}"))

    def require_memory(self, size: int, what: str) -> None:
        """Refuse state of `size` bytes unless it fits twice, as it must when a run resumes."""
        device = self.data.pool.device
        free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else available_bytes()
        if 2 * size > free:
            raise InputError(
                f"{what} would take {size / 1e9:.1f} GB, which is more than half of the "
                f"{free / 1e9:.1f} GB that are free. Use fewer replicas, or {self.to_save_memory}."
            )

    def make_optimizer(self, optimizer: Optimizer, params: Params, level: Level) -> None:
        """For `step_along`. `params` belong to the variables."""
        if not level.plain:
            raise InputError(
                f"{self.name} takes these steps by the `optimizer`, so their level can have no "
                "momentum or optimizer of its own. Use optimizer.momentum, or optimizer=adam."
            )
        held = {name: value for name, value in vars(self).items() if isinstance(value, dict)}
        homes = (name for name, d in held.items() if all(d.get(n) is v for n, v in params.items()))
        attribute = next(homes, None)
        self._stepped = attribute, dict(params)
        values = list(params.values())
        self.optimizer = optimizer(values, lr=level.lr, weight_decay=level.weight_decay)

    def step_along(self, gradient: Params, lr: float) -> None:
        """The one optimizer step that ends step k."""
        assert self.optimizer is not None, "call make_optimizer first"
        (attribute, params), group = self._stepped, self.optimizer.param_groups[0]
        current, held = getattr(self, attribute) if attribute else params, group["params"]
        for i, name in enumerate(params):
            if current[name] is not held[i]:  # the solver has replaced it, say by a projection
                current[name] = current[name].detach()
                if held[i] in self.optimizer.state:
                    self.optimizer.state[current[name]] = self.optimizer.state.pop(held[i])
                held[i] = current[name]
            held[i].grad = gradient[name]
        group["lr"] = lr
        self._step_optimizer()
        self.finish_step()

    # What Lightning calls.

    def train_dataloader(self) -> Steps:
        networks = networks_of(getattr(self, "problem", None))
        for leak in (self._leak, *(network.leak for network in networks)):
            if leak:
                self._refuse_new_run(leak)
        for caution in self._cautions:
            warnings.warn(caution, CautionWarning, stacklevel=2)
        return super().train_dataloader()

    def get_extra_state(self) -> dict[str, Any]:
        attributes, lost = self._pending, list[str]()
        if attributes is None:
            attributes, lost = self._tracked().save(self, self._codec())
        own: dict[str, Any] = {
            "k": self.k,
            "drawn": torch.tensor(self.drawn),
            "state": attributes,
            "lost": lost,
            "of_earlier_release": self._of_earlier_release,
        }
        frozen = frozen_weights(self)
        for part, params in self.variables().items():
            own[part] = detached({n: v for n, v in params.items() if n not in frozen.get(part, ())})
        return own | {"frozen": frozen, "order": self._listed()}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        state = migrate_solver_state(state, self)
        refuse_unsavable(state["lost"])
        self._of_earlier_release = state["of_earlier_release"]
        self.k, frozen = state["k"], state["frozen"]
        stored = {part: frozen.get(part, {}) | state[part] for part in self.variables()}
        adopt(self, stored)
        for part, params in self.variables().items():
            for name, value in params.items():
                value.detach().copy_(stretch(stored[part][name], len(value)))
        self._order = state["order"]
        self.drawn[:] = state["drawn"].cpu().numpy()
        self._pending = state["state"]
        self._tracked().restore(self, self._pending, self._codec())

    def _begin(self) -> None:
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
        return self._attributes or Attributes("solver", self, self._codec())

    def _listed(self) -> list[tuple[str, str]]:
        """The variables, in the order in which saved state refers to them."""
        return self._order or [
            (part, n) for part, params in self.variables().items() for n in params
        ]

    def _codec(self) -> Codec:
        parts = self.variables()
        shared = [parts[part].get(name, torch.empty(0)) for part, name in self._listed()]
        return Codec(self.data.pool.device, shared)
