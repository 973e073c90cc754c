"""Meta-Weight-Net (Shu et al., 2019)."""

import numpy as np
import torch
from pydantic import PositiveInt, validate_call
from torch import Tensor, nn

from bistable.core.errors import Caution
from bistable.core.params import Params
from bistable.core.settings import STRICT
from bistable.data.batch import Batch
from bistable.data.replicas import Replicas
from bistable.measurements.learned import Learned
from bistable.models.building import Model
from bistable.models.zoo.mlp import MLP
from bistable.problems.classification import ClassifierProblem

# The learned curve is shown at these losses.
LOSSES = [step / 8 for step in range(49)]
# The nodes and weights of Gauss-Legendre quadrature on [−1, 1].
NODES, NODE_WEIGHTS = (values.tolist() for values in np.polynomial.legendre.leggauss(3))


class WeightNet(ClassifierProblem):
    """Learns a small network x, called V, that maps a sample's loss ℓ to its weight.

    The model y steps along V(ℓ) ∇ℓ, where no gradient flows into the input of V, and f = ℓ. V has
    one hidden layer. Its last layer averages over the hidden units, so that step sizes do not
    depend on the width.

    Args:
        model: Builds the module, as in `Classification`.
        hidden: The width of V.
        integral: Make g the integral of V from 0 to ℓ, whose derivative in ℓ is the weight.
            Otherwise g is V(ℓ) · ℓ. That gives the same steps on y, but misleads solvers that
            compare g at two points.
    """

    @validate_call(config=STRICT)
    def __init__(
        self, model: Model = MLP, hidden: PositiveInt = 100, integral: bool = True
    ) -> None:
        super().__init__(model)
        self.hidden, self.integral = hidden, integral

    def check_model(self, y: Params, second_order: bool) -> list[str]:
        cautions = super().check_model(y, second_order)
        if not (second_order or self.integral):
            cautions.append(
                Caution(
                    "With problem.integral=false, a solver that compares g at two points, in place "
                    "of a second derivative, follows a wrong gradient. Start afresh with "
                    "problem.integral=true."
                )
            )
        return cautions

    def start(self, data: Replicas) -> tuple[Params, Params]:
        y = self.classifier.start()
        net = nn.ModuleDict({"first": nn.Linear(1, self.hidden), "last": nn.Linear(self.hidden, 1)})
        return dict(net.state_dict()), y

    def logits(self, x: Params, losses: Tensor) -> Tensor:
        """Return V before its sigmoid, at `losses` shaped (replicas, samples)."""
        hidden = torch.baddbmm(x["first.bias"][:, None], losses[..., None], x["first.weight"].mT)
        last = x["last.weight"].mT / self.hidden
        return torch.baddbmm(x["last.bias"][:, None], hidden.relu(), last)[..., 0]

    def inner_loss(self, x: Params, y: Params, batch: Batch) -> Tensor:
        losses = self.classifier.loss(y, batch, train=True)
        fixed = losses.detach()
        weights = self.logits(x, fixed).sigmoid()
        if not self.integral:
            return weights * losses
        # The second term is zero, but gives g its gradient V(ℓ) ∇ℓ for y.
        return self._integral_of_v(x, fixed) + weights * (losses - fixed)

    def _integral_of_v(self, x: Params, losses: Tensor) -> Tensor:
        """Return the integral of V from 0 to each loss, by quadrature between the ReLUs' kinks."""
        kinks = (-x["first.bias"] / x["first.weight"][..., 0]).detach().nan_to_num()
        kinks = kinks.clamp(min=0).minimum(losses.amax(dim=1, keepdim=True))
        ends, order = torch.cat([losses, kinks], dim=1).sort(dim=1)
        half_widths = ends.diff(dim=1, prepend=torch.zeros_like(ends[:, :1])) / 2
        pieces = [
            weight * half_widths * self.logits(x, ends - (1 + node) * half_widths).sigmoid()
            for node, weight in zip(NODES, NODE_WEIGHTS, strict=True)
        ]
        areas = torch.stack(pieces).sum(dim=0).cumsum(dim=1)
        return areas.gather(1, order.argsort(dim=1)[:, : losses.shape[1]])

    def sample_weights(self, x: Params, y: Params, batch: Batch) -> Tensor:
        """Return V(ℓ) in float64, since in float32 different logits could give equal weights."""
        return self.logits(x, self.classifier.loss(y, batch)).double().sigmoid()

    def parameters(self, x: Params, y: Params) -> Params:
        return y

    def learned(self, x: Params, y: Params) -> dict[str, Learned]:
        bias = x["last.bias"]
        weights = self.logits(x, bias.new_tensor(LOSSES).expand(len(bias), -1)).sigmoid()
        return {"weight by loss": dict(zip(LOSSES, weights.T, strict=True))}
