"""Data reweighting (Zhang et al., 2024)."""

import torch
from torch import Tensor

from bistable.core.params import Params
from bistable.data.batch import Batch
from bistable.data.replicas import Replicas
from bistable.problems.classification import ClassifierProblem


class Reweighting(ClassifierProblem):
    """Learns a weight σ(xᵢ) for each training sample i, under which a model y is trained.

    g = σ(xᵢ) · loss(y; sample i), and f = loss(y; sample). f does not contain x, so x learns
    through y alone.

    Args:
        model: Builds the module, as in `Classification`.
    """

    def start(self, data: Replicas) -> tuple[Params, Params]:
        return {"logits": torch.zeros(data.size("train"))}, self.classifier.start()

    def inner_loss(self, x: Params, y: Params, batch: Batch) -> Tensor:
        weights = x["logits"].gather(1, batch.positions).sigmoid()
        return weights * self.classifier.loss(y, batch, train=True)

    def sample_weights(self, x: Params, y: Params, batch: Batch) -> Tensor:
        """Return σ(xᵢ) in float64, since in float32 different logits could give equal weights."""
        return x["logits"].gather(1, batch.positions).double().sigmoid()

    def parameters(self, x: Params, y: Params) -> Params:
        return y
