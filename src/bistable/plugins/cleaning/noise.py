"""From out-of-fold votes to the chance of each true class, through a model of the noise."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from bistable.core.signals import STOP
from bistable.plugins.cleaning.clusters import evidence
from bistable.plugins.cleaning.known import Known

ITERATIONS = 60
# The mean and the standard deviation of each parameter's Gaussian prior.
PRIORS = {
    "log_a": (-2, 2),
    "log_b": (-2, 2),
    "log_g": (0, 0.5),
    "linear": (0, 3),
    "bias": (0, 10),
    "diagonal": (0, 3),
    "pairs": (0, 1),
}
# The standard deviation of the logarithm of a class's true share, around its share of the labels.
SHARE_DEVIATION = 0.3
# Imagined right labels in each class, so that data which could mean anything mean little noise.
RIGHT_LABELS = 1
# A class is rare below this part of an equal share.
RARE = 0.5
# With more classes, only pairs that are seen to be confused get a rate of their own.
ALL_PAIRS = 100
# Even noise counts e times less for each such amount by which it raises the labels' mean loss.
MISFIT = 0.03


@dataclass(frozen=True)
class Belief:
    """The chance of each true class, (samples, classes), `before` and `after` seeing the label.

    `noise[c, j]` is the chance that a training sample of class c is labelled j. `loss` is the
    labels' mean negative log-likelihood.
    """

    before: Tensor
    after: Tensor
    noise: Tensor
    loss: float


def believe(
    votes: Tensor, known: Known, noise: Tensor | None = None, emphasis: float = 1.0
) -> Belief:
    """Fit p(class | sample), and the `noise` N unless it is given, to the labels.

    A training label j has the likelihood Σ_c p(c) N[c, j]. A trusted one has p(j), and counts
    `emphasis` times. `votes` holds those of the best model, v, and those of the linear ridge, and

        p = softmax((a + b N) v + g · evidence + bias).

    The votes come from other samples' labels, wrong ones included, so a vote for j also speaks for
    each class that is often labelled j: hence b. The evidence is a blend of what the clusters of
    both votes say. A priori g is 1, so p is as sharp as they are unless the labels object.

    A priori, wrong labels name all classes alike, but seldom a rare one, which protects it.
    """
    votes = votes - votes.mean(dim=1, keepdim=True)
    votes /= votes.std(dim=(1, 2), keepdim=True).clamp(min=1e-9)
    classes, labels = votes.shape[2], torch.from_numpy(known.labels).long()
    trusted, identity = torch.from_numpy(known.trusted), torch.eye(classes)
    counts = torch.where(trusted, emphasis, 1.0) * torch.from_numpy(known.portions).float()
    terms = torch.stack([votes[0].T, *(evidence(each, known, counts).T for each in votes)])
    log_shares, pairs = _log_shares(known, classes), _pairs(votes[0], labels)
    usual = (1 - identity) * (_rarity(log_shares) - math.log(classes))
    shapes = {"bias": (classes,), "pairs": pairs[0].shape}
    free = {
        name: torch.full(shapes.get(name, ()), mean, dtype=torch.float32, requires_grad=True)
        for name, (mean, _) in PRIORS.items()
    }

    def model() -> tuple[Tensor, Tensor, Tensor]:
        """p and p · N for the given label, both (classes, samples), and N."""
        a, b, g = (free[name].clamp(max=10).exp() for name in ("log_a", "log_b", "log_g"))
        if (rates := noise) is None:
            logits = usual + free["diagonal"] * identity
            rates = logits.index_put(pairs, free["pairs"], accumulate=True).softmax(dim=1)
        linear = free["linear"].sigmoid()
        logits = torch.tensordot(torch.stack([a, g * (1 - linear), g * linear]), terms, dims=1)
        if classes <= ALL_PAIRS:
            logits = logits.addmm(b * rates, terms[0])
        p = (logits + (log_shares + free["bias"])[:, None]).softmax(dim=0) + 1e-12
        given = torch.cat([rates, identity], dim=1).T[labels + classes * trusted].T
        return p, p * given, rates

    def loss() -> Tensor:
        STOP.check()
        optimizer.zero_grad()
        p, joint, rates = model()
        departures = [(free[name] - mean) / width for name, (mean, width) in PRIORS.items()]
        departures.append((p.mean(dim=1).log() - log_shares) / SHARE_DEVIATION)
        value = -counts.double() @ joint.sum(dim=0).double().log()
        value = value - RIGHT_LABELS * rates.diag().log().sum()
        value = value + sum(each.square().sum() / 2 for each in departures)
        value.backward()
        return value.detach()

    optimizer = torch.optim.LBFGS(
        free.values(),
        max_iter=ITERATIONS,
        tolerance_change=1e-4,
        history_size=20,
        line_search_fn="strong_wolfe",
    )
    with torch.enable_grad():
        optimizer.step(loss)
    with torch.no_grad():
        p, joint, rates = model()
    chances = joint.double().sum(dim=0)
    mean_loss = -(counts * chances.log()).sum() / counts.sum()
    return Belief(p.T, (joint / chances).T, rates, float(mean_loss))


def hedged(belief: Belief, votes: Tensor, known: Known) -> Belief:
    """`belief`, mixed with one in which as much noise falls on all classes alike.

    Labels alone show how much noise there is, but hardly how overlapping classes share it. So the
    second belief counts as far as the classes overlap, and as far as it explains the labels too.
    """
    classes, shares = len(belief.noise), belief.before.mean(dim=0)
    overlap = (1 - belief.before.square().sum(dim=1).mean()) / (1 - shares.square().sum())
    rate = 1 - shares @ belief.noise.diag()
    wrong = rate / (classes - 1) * _rarity(_log_shares(known, classes)).exp().repeat(classes, 1)
    wrong.fill_diagonal_(0)
    even = believe(votes, known, wrong + (1 - wrong.sum(dim=1)).diag())
    fit = math.exp(min(belief.loss - even.loss, 0) / MISFIT)
    weight = fit * float(overlap.nan_to_num().clamp(0, 1))
    return replace(belief, after=belief.after.lerp(even.after, weight))


def _pairs(votes: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
    """The classes and the labels between which the noise has a rate of its own."""
    classes = votes.shape[1]
    seen = (classes * votes.argmax(dim=1) + labels).bincount(minlength=classes**2)
    return torch.where((seen.view(classes, classes) > 1) | (classes <= ALL_PAIRS))


def _log_shares(known: Known, classes: int) -> Tensor:
    portions = torch.from_numpy(known.portions).float()
    counts = torch.from_numpy(known.labels).long().bincount(portions, minlength=classes)
    return ((counts + 0.5) / portions.sum()).log()


def _rarity(log_shares: Tensor) -> Tensor:
    """The logarithm of how much less often than others a wrong label names each class."""
    return 2 * (log_shares + math.log(len(log_shares) / RARE)).clamp(max=0)
