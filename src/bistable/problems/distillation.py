"""Dataset distillation (Wang et al., 2018)."""

from typing import Any

import torch
from pydantic import PositiveInt, validate_call
from torch import Tensor
from torch.nn.functional import one_hot

from bistable.core.errors import InputError
from bistable.core.params import Params
from bistable.core.settings import STRICT
from bistable.data.batch import Batch
from bistable.data.replicas import Replicas
from bistable.measurements.columns import Measurement
from bistable.measurements.learned import Learned
from bistable.models.building import Model
from bistable.models.zoo.mlp import MLP
from bistable.problems.classification import ClassifierProblem

# The most pictures in a row of the report, for each synthetic input of a class.
ACROSS = 5


class Distillation(ClassifierProblem):
    """Learns a few synthetic inputs x, such that a model y trained on them does well on real data.

    g is the model's loss on the synthetic inputs, whatever the batch. f is its loss on real
    samples.

    Args:
        model: Builds the module, as in `Classification`.
        per_class: The number of synthetic inputs of each class. x holds them sorted by class.
    """

    @validate_call(config=STRICT)
    def __init__(self, model: Model = MLP, per_class: PositiveInt = 1) -> None:
        super().__init__(model)
        self.per_class = per_class

    def prepare(self, data: Replicas) -> None:
        if not (data.num_classes and data.samples.has_features):
            raise InputError(
                "Distillation needs classes, and inputs that can vary smoothly, as images and "
                "tables have. Choose other data."
            )
        if data.split.augment:
            raise InputError(
                "data.augment would have no effect, since distillation trains on its synthetic "
                "inputs alone. Set data.augment=false."
            )
        super().prepare(data)
        classes = torch.arange(data.num_classes, device=data.pool.device)
        self.labels = classes.repeat_interleave(self.per_class)

    def join(self, solver: Any) -> None:
        """Refuse a solver that does not restart y, which would learn more than x holds."""
        if not (solver.restarts and hasattr(solver, "hypergradient")):
            raise InputError(
                "Distillation trains y afresh at each step, and differentiates through that, which "
                f"{solver.name} does not. Use solver=ud, or solver=tsgd, which is UD here."
            )

    def start(self, data: Replicas) -> tuple[Params, Params]:
        inputs = 0.01 * torch.randn(len(self.labels), *data.input_shape)
        return {"inputs": inputs}, self.classifier.start()

    def inner_loss(self, x: Params, y: Params, batch: Batch) -> Tensor:
        synthetic = batch.replace(inputs=x["inputs"], targets=self.labels[None])
        return self.classifier.loss(y, synthetic, train=True).mean(dim=1)

    def parameters(self, x: Params, y: Params) -> Params:
        return y

    def learned(self, x: Params, y: Params) -> dict[str, Learned]:
        """Return the synthetic inputs as one picture: images as grey tiles, others as rows."""
        inputs = x["inputs"]
        if inputs.ndim < 4:
            return {"synthetic inputs": inputs.flatten(2)}
        grey = inputs.reshape(*inputs.shape[:2], -1, *inputs.shape[-2:]).mean(dim=2)
        across = max(n for n in range(1, ACROSS * self.per_class + 1) if grey.shape[1] % n == 0)
        tiles = grey.unflatten(1, (-1, across)).transpose(2, 3)
        return {"synthetic inputs": tiles.flatten(3).flatten(1, 2)}

    def measurements(self) -> list[Measurement]:
        return [self.baselines]

    def baselines(self, solver: Any) -> dict[str, Tensor]:
        """Return the test errors with real validation samples, and with their class means, as x."""
        data, errors = solver.data, {}
        if not data.size("test"):
            return {}
        real = data.look_up("val", copies=data.copies)
        # `members` is (replicas, classes, samples), and `ranks` numbers each class's samples.
        members = one_hot(real.targets, data.num_classes).mT.to(real.inputs)
        ranks = members.cumsum(dim=2) % members.sum(dim=2, keepdim=True).clamp(min=1)
        means = members.repeat_interleave(self.per_class, dim=1)
        firsts = torch.stack([members * (ranks == i) for i in range(self.per_class)], dim=2)
        for name, chosen in {"real": firsts.flatten(1, 2), "means": means}.items():
            inputs = chosen / chosen.sum(dim=2, keepdim=True).clamp(min=1) @ real.inputs.flatten(2)
            x = {"inputs": inputs.view_as(solver.x["inputs"])}
            with torch.enable_grad():
                y, _ = solver.hypergradient(self, x, *solver.inner_loop(0), real[:1])
            wrong = self.score(x, y, data.look_up("test", copies=data.copies))["error"]
            errors[f"{name}_error"] = data.kinds.of("original", wrong.double().mean(dim=1))[:, 0]
        return errors
