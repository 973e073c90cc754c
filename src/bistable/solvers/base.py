"""The base class of all solvers: what a solver defines, and what is measured of it.

Its other parts are in `starting.py`, `optimizing.py`, `checkpointing.py`, `scheduling.py` and
`steps.py`.
"""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bistable.core.constructors import RecordsArguments
from bistable.core.errors import CautionWarning, InputError
from bistable.core.memory import available_bytes, available_gpu_bytes
from bistable.core.params import Params, dot
from bistable.data.batch import Batch
from bistable.data.copy_kinds import Kind
from bistable.data.replicas import Replicas
from bistable.distributed.limits import check_sharding
from bistable.distributed.sharding import Sharding
from bistable.measurements.columns import Measurement
from bistable.measurements.constants import Constants
from bistable.measurements.gaps import gaps
from bistable.measurements.heldout import held_out
from bistable.measurements.stability import stability
from bistable.measurements.weights import has_weights, separation
from bistable.models.network import networks_of
from bistable.solvers.checkpointing import Checkpointing
from bistable.solvers.optimizing import Optimizing
from bistable.solvers.starting import Starting
from bistable.solvers.steps import BOOKKEEPING, Steps

Optimizer = Callable[..., torch.optim.Optimizer]


class Solver(RecordsArguments, Starting, Optimizing, Checkpointing, ABC):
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
    #: Whether training never uses the validation set, whose loss is then a held-out loss itself.
    ignores_val = False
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
    unsaved: tuple[str, ...] = (*BOOKKEEPING, "k", "drawn", "_cautions")

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.name = vars(cls).get("name", cls.__name__)

    def __init__(self, data: Replicas) -> None:
        super().__init__(data)
        #: Whether each neighbour has drawn its fresh sample yet, (groups, neighbours).
        self.drawn = data.drawn = np.zeros(data.edited.shape, dtype=bool)
        self._cautions: list[str] = []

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

    # What a subclass calls, besides the methods of `Starting` and `Optimizing`.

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
