"""From out-of-fold votes to the chance of each true class, through a model of the noise."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from bistable.cleaning.known import Known

ITERATIONS = 60
# The standard deviation of each parameter's Gaussian prior.
DEVIATIONS = {"log_a": 2, "log_b": 2, "bias": 10, "diagonal": 3, "pairs": 1}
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
    log_shares = _log_shares(known, classes)
    usual = (1 - identity) * (_rarity(log_shares) - math.log(classes))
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
        departures = [free[name] / deviation for name, deviation in DEVIATIONS.items()]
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


def hedged(belief: Belief, votes: Tensor, known: Known) -> Belief:
    """`belief`, mixed with one in which as much noise falls on all classes alike.

    Labels alone show how much noise there is, but hardly how overlapping classes share it. So the
    second belief counts half if the classes overlap wholly, and not at all if they lie apart.
    """
    classes, shares = len(belief.noise), belief.before.mean(dim=0)
    overlap = (1 - belief.before.square().sum(dim=1).mean()) / (1 - shares.square().sum())
    rate = 1 - shares @ belief.noise.diag()
    wrong = rate / (classes - 1) * _rarity(_log_shares(known, classes)).exp().repeat(classes, 1)
    wrong.fill_diagonal_(0)
    even = believe(votes, known, wrong + (1 - wrong.sum(dim=1)).diag())
    return replace(
        belief, after=belief.after.lerp(even.after, overlap.nan_to_num().clamp(0, 1) / 2)
    )


def _log_shares(known: Known, classes: int) -> Tensor:
    counts = torch.from_numpy(known.labels).long().bincount(minlength=classes)
    return ((counts + 0.5) / len(known)).double().log()


def _rarity(log_shares: Tensor) -> Tensor:
    """The logarithm of how much less often than others a wrong label names each class."""
    return 2 * (log_shares + math.log(len(log_shares) / RARE)).clamp(max=0)
