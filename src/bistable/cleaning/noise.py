"""From out-of-fold votes to the chance of each true class, through a model of the noise."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from bistable.cleaning.known import Known

ITERATIONS = 60
# The standard deviation of each parameter's Gaussian prior.
DEVIATIONS = {"log_a": 2, "log_b": 2, "bias": 10, "diagonal": 3, "pairs": 1}
# With nothing trusted, classes that overlap pass for uneven noise, so that needs more evidence.
UNTRUSTED = DEVIATIONS | {"pairs": 0.3}
# That of the logarithm of a class's true share, around its share of the labels.
SHARE_DEVIATION = 0.3
# Imagined right labels in each class, so that data which could mean anything mean little noise.
RIGHT_LABELS = 2
# A class is rare below this part of an equal share.
RARE = 0.5


@dataclass(frozen=True)
class Belief:
    """The chance of each true class, (samples, classes), `before` and `after` seeing the label.

    `noise[c, j]` is the chance that a training sample of class c is labelled j.
    """

    before: Tensor
    after: Tensor
    noise: Tensor


def believe(
    votes: Tensor, known: Known, noise: Tensor | None = None, emphasis: float = 1.0
) -> Belief:
    """Fit p(class | sample), and the `noise` N unless it is given, to the labels.

    A training label j has the likelihood Σ_c p(c) N[c, j]. A trusted one has p(j), and counts
    `emphasis` times. The votes come from other samples' labels, wrong ones included, so a vote for
    j also speaks for each class that is often labelled j: p = softmax((a + b N) votes + bias).

    A priori, wrong labels name all classes alike, but seldom a rare one, which protects it.
    """
    votes = (votes - votes.mean(dim=0)).double().T.contiguous()
    votes /= votes.std().clamp(min=1e-9)
    classes, labels = len(votes), torch.from_numpy(known.labels).long()
    trusted, identity = torch.from_numpy(known.trusted), torch.eye(classes, dtype=votes.dtype)
    counts, columns = torch.where(trusted, emphasis, 1.0).double(), labels + classes * trusted
    log_shares = ((labels.bincount(minlength=classes) + 0.5) / len(labels)).double().log()
    rarity = 2 * (log_shares + math.log(classes / RARE)).clamp(max=0)
    usual = (1 - identity) * (rarity - math.log(classes))
    deviations = DEVIATIONS if known.trusted.any() else UNTRUSTED
    shapes = {"bias": (classes,), "pairs": (classes, classes)}
    free = {name: votes.new_zeros(shapes.get(name, ()), requires_grad=True) for name in DEVIATIONS}

    def model() -> tuple[Tensor, Tensor, Tensor]:
        logits = usual + free["diagonal"] * identity + free["pairs"]
        rates = logits.softmax(dim=1) if noise is None else noise
        mixing = free["log_a"].exp() * identity + free["log_b"].exp() * rates
        p = (mixing @ votes + (log_shares + free["bias"])[:, None]).softmax(dim=0) + 1e-12
        return p, p * torch.cat([rates, identity], dim=1).index_select(1, columns), rates

    def loss() -> Tensor:
        optimizer.zero_grad()
        p, joint, rates = model()
        departures = [free[name] / deviation for name, deviation in deviations.items()]
        departures.append((p.mean(dim=1).log() - log_shares) / SHARE_DEVIATION)
        value = -counts @ joint.sum(dim=0).log() - RIGHT_LABELS * rates.diag().log().sum()
        value = value + sum(each.square().sum() / 2 for each in departures)
        value.backward()
        return value.detach()

    optimizer = torch.optim.LBFGS(
        free.values(), max_iter=ITERATIONS, history_size=20, line_search_fn="strong_wolfe"
    )
    optimizer.step(loss)
    with torch.no_grad():
        p, joint, rates = model()
    return Belief(p.T, (joint / joint.sum(dim=0)).T, rates)
