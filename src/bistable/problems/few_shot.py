"""Few-shot learning, as ANIL (Raghu et al., 2020) and as MAML (Finn et al., 2017)."""

from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field, PositiveInt, validate_call
from torch import Tensor, nn

from bistable.core.errors import Caution, InputError
from bistable.core.params import Params, trainable
from bistable.core.settings import STRICT, Split
from bistable.data.batch import Batch, Drawn
from bistable.data.checking import as_source
from bistable.data.cuda import upload
from bistable.data.replicas import Replicas
from bistable.data.samples import Population, Samples, Source
from bistable.data.tasks import Tasks
from bistable.measurements.columns import Measurement
from bistable.models.building import Model
from bistable.models.runners.vectorized import DROPOUTS
from bistable.models.zoo.group_norm_cnn import GroupNormCNN
from bistable.models.zoo.mlp import MLP, RandomShift
from bistable.problems.adapting import Adaptation, labels_of
from bistable.problems.base import Problem
from bistable.problems.classification import Classification, cross_entropy

# Tasks that an evaluation scores at a time.
CHUNK = 32
# The model's outputs in ANIL, by default.
FEATURES = 64


class FewShot(Problem):
    """Learns a model x that adapts to a new task in T steps.

    Each sample of this problem is a task, and f is the loss on its query set after T steps on its
    support set. Each task has its own inner variable, which exists only while f is computed. So the
    solver's y has nothing to train, and holds the model's buffers and frozen parameters.

    Args:
        model: Builds the module, as in `Classification`.
        method: In `anil`, the steps fit a linear head on the model's outputs, from zero. In `maml`,
            they train the whole model, from x.
        ways: The number of classes in a task.
        shots: The number of samples of each class in the support set.
        queries: The number of samples of each class in the query set.
        features: The number of the model's outputs, for `anil` alone.
    """

    unsaved = ("rows", "adaptation")
    compiles = False

    @validate_call(config=STRICT)
    def __init__(
        self,
        model: Model = GroupNormCNN,
        method: Literal["anil", "maml"] = "anil",
        ways: Annotated[int, Field(ge=2)] = 5,
        shots: PositiveInt = 1,
        queries: PositiveInt = 1,
        features: Annotated[int, Field(ge=3)] = FEATURES,
    ) -> None:
        if method == "maml" and features != FEATURES:
            raise InputError(
                "problem.features would have no effect, since in MAML the model returns a logit "
                "for each class. Leave it out, or use problem.method=anil."
            )
        self.classifier = Classification(model)
        self.method, self.features = method, features
        self.ways, self.shots, self.queries = ways, shots, queries

    def source(self, source: Source) -> Population:
        tasks = self._tasks(as_source(source))
        return tasks.population(tasks.known)

    def _tasks(self, samples: Source) -> Tasks:
        if not (isinstance(samples, Samples) and samples.classes):
            raise InputError(
                "Few-shot tasks are drawn from a fixed set of samples in many classes. "
                "Use data=omniglot, or your own files or Dataset."
            )
        return Tasks(samples, self.ways, self.shots, self.queries)

    def prepare(self, data: Replicas) -> None:
        if data.made_of is None or data.input_shape != (self.ways, self.shots + self.queries):
            raise InputError("FewShot trains on tasks. Give Replicas problem.source(samples).")
        if data.split.noise:
            raise InputError("Few-shot tasks take no label noise. Set data.noise=0.")
        tasks, self.rows = self._tasks(data.made_of), data.samples.inputs
        dtype_and_device: dict[str, Any] = {"dtype": data.pool.dtype, "device": data.pool.device}
        small_split = Split(n_train=4, n_val=1, n_test=1, max_norm=data.split.max_norm)
        # These replicas only hold the images, and give the network a few to set itself up on.
        self.images = Replicas(data.made_of, small_split, **dtype_and_device)
        self.classifier.prepare(self.images, self.features if self.method == "anil" else self.ways)
        self.novel = Replicas(
            tasks.population(tasks.novel),
            Split(n_train=1, n_val=1, n_test=data.size("test")),
            repeats=data.repeats,
            orders=data.orders,
            seed=data.seed,
            **dtype_and_device,
        )

    def join(self, solver: Any) -> None:
        inner, estimator = solver.inner, getattr(solver, "hypergradient", None)
        if getattr(estimator, "name", None) not in ("unrolled", "direct"):
            raise InputError(
                "Few-shot learning starts its inner steps afresh for each task, which "
                f"{solver.name} cannot do with these settings. Use solver=tsgd, with "
                "hypergradient=auto for the exact gradient or direct for the first-order one."
            )
        if inner.batch_size or not inner.plain:
            raise InputError(
                "A task's inner steps are plain SGD on its whole support set. Set "
                "inner.batch_size=null, inner.optimizer=sgd, inner.momentum=0 and inner.clip=null."
            )
        lrs = [inner.step_size(t + 1, solver.T) for t in range(solver.T)]
        self.adaptation = Adaptation(
            self.ways, lrs, inner.weight_decay, exact=solver.hypergradient.through_y
        )

    def check_model(self, y: Params, second_order: bool) -> list[str]:
        module = self.classifier.network.module
        norms = [m for m in module.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]
        if self.method == "anil" and not all(norm.track_running_stats for norm in norms):
            raise InputError(
                "Batch normalization without running statistics would let tasks see each other. "
                "Use nn.GroupNorm, or problem.method=maml."
            )
        if isinstance(module, MLP) and isinstance(module.shift, RandomShift):
            raise InputError(
                "model.shift would have no effect, since few-shot learning runs the model in "
                "evaluation mode. Set model.shift=0."
            )
        differentiates_twice = second_order and self.method == "maml"
        checked = dict(module.named_parameters()) if differentiates_twice else ()
        notes = self.classifier.network.check(checked)
        dropouts = [m for m in module.modules() if isinstance(m, DROPOUTS) and m.p]
        if dropouts or any(norm.track_running_stats for norm in norms):
            notes.append(
                Caution(
                    "Few-shot learning runs the model in evaluation mode: dropout is off, and "
                    "batch normalization keeps the statistics that it starts with."
                )
            )
        return notes

    def start(self, data: Replicas) -> tuple[Params, Params]:
        params = self.classifier.start()
        x = trainable(params)
        return x, {name: value for name, value in params.items() if name not in x}

    def inner_loss(self, x: Params, y: Params, batch: Batch) -> Tensor:
        return torch.zeros_like(batch.targets)

    def outer_loss(self, x: Params, y: Params, batch: Batch) -> Tensor:
        return self.score(x, y, batch)["loss"]

    def score(self, x: Params, y: Params, batch: Batch) -> dict[str, Tensor]:
        return self._score(x | y, batch, self.rows)

    def _score(self, params: Params, batch: Batch, rows: np.ndarray) -> dict[str, Tensor]:
        """Return each task's loss and error on its queries, shaped (replicas, tasks).

        `rows` holds the images' rows for all tasks, (tasks, ways, shots + queries), and `batch`
        indexes it.
        """
        assert isinstance(batch, Drawn)
        parts = [self._logits(params, part, rows[part.rows]) for part in batch.split(CHUNK)]
        logits = torch.cat(parts, dim=1)
        labels = labels_of(logits)
        return {
            "loss": cross_entropy(logits, labels).mean(dim=2),
            "error": (logits.argmax(dim=3) != labels).to(logits).mean(dim=2),
        }

    def _logits(self, params: Params, tasks: Drawn, rows: np.ndarray) -> Tensor:
        """Adapt to each task, and return its queries' logits, (replicas, tasks, queries, ways)."""
        rows = rows.repeat(len(tasks.seeds) // len(rows), axis=0)
        size, pool = self.ways * (self.shots + self.queries), self.images.pool
        seeds = tasks.seeds * size, tasks.seeds * size + 2**30
        support_rows, query_rows = (
            part.reshape(*rows.shape[:2], -1) for part in np.split(rows, [self.shots], 3)
        )
        # A query's position must not reveal its class, so queries are sorted by a hash of the row.
        order = np.argsort(query_rows * 0x9E3779B1 % 2**32, axis=2, kind="stable")
        query_rows = np.take_along_axis(query_rows, order, 2)
        support = Drawn(pool, support_rows.reshape(len(rows), -1), seeds[0], fresh=tasks.fresh)
        query = Drawn(pool, query_rows.reshape(len(rows), -1), seeds[1], fresh=tasks.fresh)
        adapt = self.adaptation.anil if self.method == "anil" else self.adaptation.maml
        logits = adapt(self.classifier.network, params, support, query, len(tasks))
        inverse_order = upload(torch.from_numpy(order.argsort(axis=2)[..., None]), logits.device)
        return logits.unflatten(0, rows.shape[:2]).take_along_dim(inverse_order, dim=2)

    def measurements(self) -> list[Measurement]:
        return [self.novel_error]

    def novel_error(self, solver: Any) -> dict[str, Tensor]:
        """Return the error on tasks from the novel classes, which training never sees."""
        output, tasks = solver.original(), self.novel.look_up("test")
        errors = self._score(output["x"] | output["y"], tasks, self.novel.samples.inputs)["error"]
        return {"novel_error": errors.double().mean(dim=1)}
