"""Meta-Weight-Net (Shu et al., 2019)."""

from typing import Any

import numpy as np
import torch
from pydantic import PositiveInt, validate_call
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from bistable.core.errors import Caution, InputError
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
        normalize: Divide the weights by their mean over the batch, so that x cannot change the
            length of the steps. Without that, V often rises to 1 at all losses, since longer steps
            help at first. Normalized steps are not the gradient of any loss. So `integral` has no
            effect, and solvers that compare g at two points are refused.
    """

    _compared_at_two_points = False
    unsaved = ("_compared_at_two_points",)

    @validate_call(config=STRICT)
    def __init__(
        self,
        model: Model = MLP,
        hidden: PositiveInt = 100,
        integral: bool = True,
        normalize: bool = False,
    ) -> None:
        super().__init__(model)
        self.hidden, self.integral, self.normalize = hidden, integral, normalize

    def join(self, solver: Any) -> None:
        estimator = getattr(solver, "hypergradient", None)
        is_exact = solver.second_order or getattr(estimator, "name", None) == "forward"
        self._compared_at_two_points = solver.learns_x and not is_exact
        if self.normalize and self._compared_at_two_points:
            raise InputError(
                "With problem.normalize=true, x must be learned from derivatives of g, and not "
                "from its values at two points. Use solver=tsgd hypergradient=auto, or set "
                "problem.normalize=false."
            )
        if self.normalize and solver.learns_x and solver.inner.batch_size == 1:
            raise InputError(
                "With problem.normalize=true and inner.batch_size=1, every weight is 1 whatever x "
                "is. Raise inner.batch_size, or set problem.normalize=false."
            )

    def check_model(self, y: Params, second_order: bool) -> list[str]:
        cautions = super().check_model(y, second_order)
        if self._compared_at_two_points and not self.integral:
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
        logits = self.logits(x, fixed)
        if self.normalize:  # by logarithms, since all weights may be tiny
            return logsigmoid(logits).softmax(dim=1) * len(batch) * losses
        weights = logits.sigmoid()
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
        return self._shown_weights(x, self.classifier.loss(y, batch))

    def _shown_weights(self, x: Params, losses: Tensor) -> Tensor:
        """Return V(ℓ) in float64, since in float32 different logits could give equal weights.

        With `normalize` the scale of V means nothing, so V is divided by its maximum on `LOSSES`.
        """
        weights = self.logits(x, losses).double().sigmoid()
        if not self.normalize:
            return weights
        return weights / self.logits(x, _grid(x)).double().sigmoid().amax(dim=1, keepdim=True)

    def parameters(self, x: Params, y: Params) -> Params:
        return y

    def learned(self, x: Params, y: Params) -> dict[str, Learned]:
        weights = self._shown_weights(x, _grid(x)).to(x["last.bias"].dtype)
        return {"weight by loss": dict(zip(LOSSES, weights.T, strict=True))}


def _grid(x: Params) -> Tensor:
    """Return `LOSSES` for each replica."""
    bias = x["last.bias"]
    return bias.new_tensor(LOSSES).expand(len(bias), -1)
