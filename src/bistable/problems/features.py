"""Feature learning (Bao et al., 2021)."""

from collections import ChainMap

from torch import Tensor, nn

from bistable.core.errors import InputError
from bistable.core.params import Params, trainable
from bistable.data.batch import Batch
from bistable.data.replicas import Replicas
from bistable.problems.classification import ClassifierProblem


class Features(ClassifierProblem):
    """Learns a feature extractor x, below a last linear layer y.

    f and g are both the model's loss, so f depends on x directly.

    Args:
        model: Builds the module, as in `Classification`.
    """

    def start(self, data: Replicas) -> tuple[Params, Params]:
        modules = self.classifier.network.module.named_modules()
        linear = [f"{name}." for name, module in modules if isinstance(module, nn.Linear)]
        head = linear[-1] if linear else ()
        params = self.classifier.start()
        x = {name: v for name, v in trainable(params).items() if not name.startswith(head)}
        y = {name: v for name, v in params.items() if name not in x}
        if not x or not trainable(y):
            raise InputError(
                "problem=features needs a model with a last linear layer to train, and layers to "
                "train below it. Try model=mlp or model=cnn."
            )
        return x, y

    def inner_loss(self, x: Params, y: Params, batch: Batch) -> Tensor:
        return self.classifier.loss(ChainMap(y, x), batch, train=True)

    def parameters(self, x: Params, y: Params) -> Params:
        return x | y
