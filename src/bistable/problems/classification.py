"""A model with its loss. It is the single-level problem, and a part of most bilevel ones."""

import math
from abc import abstractmethod
from collections.abc import MutableMapping

from torch import Tensor

from bistable.core.constructors import RecordsArguments
from bistable.core.errors import InputError
from bistable.core.params import Params
from bistable.data.batch import Batch
from bistable.data.replicas import Replicas
from bistable.measurements.constants import Constants
from bistable.models.building import Model
from bistable.models.network import Network
from bistable.models.runners.stacked import StackedMLP
from bistable.models.zoo.mlp import MLP
from bistable.problems.base import Problem


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Return each sample's cross-entropy. `logits` has the shape of `labels`, plus classes."""
    return -logits.log_softmax(dim=-1).gather(-1, labels[..., None]).squeeze(-1)


def squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    """Return each sample's squared error, averaged over the last axis of `outputs`."""
    return (outputs - targets.reshape(outputs.shape)).square().mean(dim=-1)


class Classification(RecordsArguments):
    """The problem of minimising the cross-entropy over the parameters w of a model.

    On data without classes the loss is the squared error.

    Args:
        model: A class or function that builds the module, and is called anew for each repeat. It is
            passed `input_shape` and `num_classes` if it has such arguments. In a regression,
            `num_classes` is the number of targets. If you pass a module, every repeat starts from
            its weights.
    """

    def __init__(self, model: Model = MLP) -> None:
        self.network = Network(model)

    @property
    def model(self) -> Model:
        return self.network.model

    def prepare(self, data: Replicas, outputs: int | None = None) -> None:
        """Build the network for `data`, and choose the loss.

        Args:
            data: The replicas' sets of samples.
            outputs: The number of the model's outputs. None takes one for each class or target.
        """
        if not data.num_classes and data.samples.targets.dtype.kind != "f":
            raise InputError(
                "The data name no classes, and their targets are missing or whole numbers. Give "
                "Samples(inputs, targets, classes), or floats for a regression; a Dataset's tuple "
                "starts with (input, target). Text needs problem=source_weights. For other "
                "sequences, write a Problem with a Network."
            )
        self.network.prepare(data, outputs or data.num_outputs)
        self.criterion = cross_entropy if data.num_classes else squared_error

    @property
    def classifies(self) -> bool:
        return self.criterion is cross_entropy

    def start(self) -> Params:
        """Return the initial parameters and buffers of one replica, without a leading axis."""
        return self.network.start()

    def loss(self, w: MutableMapping[str, Tensor], batch: Batch, train: bool = False) -> Tensor:
        """Return the loss of each sample, shaped (replicas, samples).

        Args:
            w: The model's parameters and buffers, with a leading axis of replicas.
            batch: The samples.
            train: Run the model in training mode, which also updates the buffers in `w`.
        """
        return self.criterion(self.network(w, batch, train), batch.targets)

    def score(self, w: Params, batch: Batch) -> dict[str, Tensor]:
        """Return each sample's `loss` under `w`, and its `error`, or in a regression its `mae`."""
        logits = self.network(w, batch)
        loss = self.criterion(logits, batch.targets)
        if self.classifies:
            return {"loss": loss, "error": logits.argmax(dim=-1) != batch.targets}
        return {"loss": loss, "mae": (logits - batch.targets.reshape_as(logits)).abs().mean(dim=-1)}

    def constants(self, data: Replicas) -> Constants | None:
        """Return the constants of softmax regression, or None for any other model.

        With u = (input, 1), the loss is Lipschitz with L = √2 · max‖u‖, and smooth with ℓ =
        max‖u‖²/2.
        """
        engine = self.network.engine
        linear = isinstance(engine, StackedMLP) and len(engine.layers) == 1
        if not (linear and self.classifies) or data.pool.transforms or data.split.augment:
            return None
        square = data.pool.largest_norm**2 + 1
        return Constants(
            lipschitz=math.sqrt(2 * square),
            smooth=square / 2,
            holder=(1.0, square / 2),
            convex=True,
            non_negative=True,
        )


class ClassifierProblem(Problem):
    """A bilevel problem whose outer loss f is the loss of a model.

    A subclass writes `start`, `inner_loss` and `parameters`. In them, `self.classifier.start()`
    returns the model's initial parameters, and `self.classifier.loss(parameters, batch,
    train=True)` its loss on each sample in training mode.

    Args:
        model: Builds the module, as in `Classification`.
    """

    def __init__(self, model: Model = MLP) -> None:
        self.classifier = Classification(model)

    def prepare(self, data: Replicas) -> None:
        self.classifier.prepare(data)

    @abstractmethod
    def parameters(self, x: Params, y: Params) -> Params:
        """Return the model's parameters and buffers, picked from `x` and `y`."""

    def outer_loss(self, x: Params, y: Params, batch: Batch) -> Tensor:
        return self.classifier.loss(self.parameters(x, y), batch)

    def score(self, x: Params, y: Params, batch: Batch) -> dict[str, Tensor]:
        return self.classifier.score(self.parameters(x, y), batch)

    def constants(self, data: Replicas) -> Constants | None:
        return self.classifier.constants(data)
