"""The inner steps of few-shot learning, in which each task has its own y."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import layer_norm

from bistable.core.params import Params, added, detached, gradient, leaves, stepped, trainable
from bistable.data.batch import Drawn
from bistable.models.network import Network
from bistable.problems.classification import cross_entropy


def labels_of(logits: Tensor) -> Tensor:
    """Return the labels for logits (..., samples, ways), whose samples are sorted by class."""
    samples, ways = logits.shape[-2:]
    labels = torch.arange(ways, device=logits.device).repeat_interleave(samples // ways)
    return labels.expand(logits.shape[:-1])


@dataclass(frozen=True)
class Adaptation:
    """The inner loop that adapts a model to each task's support set.

    `anil` and `maml` return the logits of the queries, (replicas · tasks, samples, ways). Their
    batches hold the samples of one task after another.

    Args:
        ways: The number of classes in a task.
        lrs: The size of each inner step.
        decay: The inner weight decay.
        exact: Whether to differentiate through the steps. If not, y counts as independent of x.
    """

    ways: int
    lrs: Sequence[float]
    decay: float
    exact: bool

    def anil(self, network: Network, x: Params, support: Drawn, query: Drawn, tasks: int) -> Tensor:
        """Fit a linear head y on the network's outputs, and return the queries' logits.

        The outputs are computed once for all steps. Each sample's outputs are standardised, so that
        one step size suits any model.
        """
        outputs = (network(x, batch).unflatten(1, (tasks, -1)) for batch in (support, query))
        # The features of the support and the query set, each (replicas · tasks, samples, width).
        h_support, h_query = (layer_norm(each, each.shape[-1:]).flatten(0, 1) for each in outputs)
        heads, _, width = h_support.shape
        head = {
            "weight": h_support.new_zeros(heads, width, self.ways),
            "bias": h_support.new_zeros(heads, 1, self.ways),
        }
        head = self._descend(head, lambda y: torch.baddbmm(y["bias"], h_support, y["weight"]))
        return torch.baddbmm(head["bias"], h_query, head["weight"])

    def maml(self, network: Network, x: Params, support: Drawn, query: Drawn, tasks: int) -> Tensor:
        """Fit an offset y to the weights x, and return the queries' logits.

        The network treats each task as one more replica.
        """
        x = {name: value.repeat_interleave(tasks, dim=0) for name, value in x.items()}
        support, query = _by_task(support, tasks), _by_task(query, tasks)
        offset = {name: torch.zeros_like(value) for name, value in trainable(x).items()}
        offset = self._descend(offset, lambda y: network(x | added(y, x), support))
        return network(x | added(offset, x), query)

    def _descend(self, y: Params, logits_at: Callable[[Params], Tensor]) -> Params:
        """Return y after the steps of SGD on the cross-entropy of `logits_at(y)`."""
        keep_graph = self.exact and torch.is_grad_enabled()
        with torch.enable_grad():
            y = leaves(y)
            for lr in self.lrs:
                logits = logits_at(y)
                loss = cross_entropy(logits, labels_of(logits)).mean(dim=1).sum()
                [grad] = gradient(loss, y, create_graph=keep_graph)
                y = stepped(y, grad, lr, self.decay)
                y = y if keep_graph else leaves(y)
        return y if keep_graph else detached(y)


def _by_task(batch: Drawn, tasks: int) -> Drawn:
    """Reshape a batch from (replicas, tasks · samples) to (replicas · tasks, samples)."""
    size = len(batch) // tasks
    seeds = batch.seeds[:, None] + size * np.arange(tasks)
    return Drawn(batch.pool, batch.rows.reshape(-1, size), seeds.ravel(), fresh=batch.fresh)
