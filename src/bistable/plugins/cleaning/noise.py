"""Turning out-of-fold votes into the probability of each true class, with a model of the noise.

A sample's votes are its predictions, one for each class, by models that never saw its label.
"""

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
# The prior's standard deviation for the log-frequency of a true class, around that of its label.
FREQUENCY_DEVIATION = 0.3
# A pseudo-count of right labels in each class, so that uninformative data imply little noise.
RIGHT_LABELS = 1
# A class is rare if its frequency is below this fraction of 1/classes.
RARE = 0.5
# With more classes, only pairs that are seen to be confused get a rate of their own.
ALL_PAIRS = 100
# In `hedged`, uniform noise counts e times less for each such rise in the labels' mean loss.
MISFIT = 0.03


@dataclass(frozen=True)
class Belief:
    """The fitted probability of each sample's true class, and the label noise.

    Args:
        before: The probabilities without the sample's own label, shaped (samples, classes).
        after: The probabilities given that label too.
        noise: `noise[c, j]` is the probability that a training sample of class c is labelled j.
        loss: The labels' mean negative log-likelihood.
    """

    before: Tensor
    after: Tensor
    noise: Tensor
    loss: float


def believe(
    votes: Tensor, known: Known, noise: Tensor | None = None, emphasis: float = 1.0
) -> Belief:
    """Fit p(class | sample) and the noise matrix N to the labels, and return the result.

    A training label j has the likelihood Σ_c p(c) N[c, j], and a trusted one has p(j). With v the
    votes of the best model,

        p = softmax((a + b N) v + g · evidence + bias).

    The votes come from other samples' labels, wrong ones included. So a vote for j also speaks for
    each class that is often labelled j, which is the term with b. The evidence blends what
    `clusters.evidence` finds in the two kinds of votes. The prior of g is centred on 1, so p is as
    sharp as the clusters are, unless the labels contradict that.

    Under the prior, a wrong label names all classes alike, except that it seldom names a rare one.
    This keeps rare classes from being flagged.

    Args:
        votes: Those of the best model and of the linear ridge, shaped (2, samples, classes).
        known: The samples' labels, and which of them are trusted.
        noise: N, if it is not to be fitted.
        emphasis: How many times a trusted label counts.
    """
    votes = votes - votes.mean(dim=1, keepdim=True)
    votes /= votes.std(dim=(1, 2), keepdim=True).clamp(min=1e-9)
    classes, labels = votes.shape[2], torch.from_numpy(known.labels).long()
    trusted, identity = torch.from_numpy(known.trusted), torch.eye(classes)
    counts = torch.where(trusted, emphasis, 1.0) * torch.from_numpy(known.portions).float()
    terms = torch.stack([votes[0].T, *(evidence(each, known, counts).T for each in votes)])
    log_frequencies, pairs = _log_frequencies(known, classes), _confused_pairs(votes[0], labels)
    prior_logits = (1 - identity) * (_log_rarity(log_frequencies) - math.log(classes))
    shapes = {"bias": (classes,), "pairs": pairs[0].shape}
    params = {
        name: torch.full(shapes.get(name, ()), mean, dtype=torch.float32, requires_grad=True)
        for name, (mean, _) in PRIORS.items()
    }

    def model() -> tuple[Tensor, Tensor, Tensor]:
        """Return p, p times the given label's likelihood, both (classes, samples), and N."""
        a, b, g = (params[name].clamp(max=10).exp() for name in ("log_a", "log_b", "log_g"))
        rates = noise
        if rates is None:
            logits = prior_logits + params["diagonal"] * identity
            rates = logits.index_put(pairs, params["pairs"], accumulate=True).softmax(dim=1)
        linear = params["linear"].sigmoid()
        logits = torch.tensordot(torch.stack([a, g * (1 - linear), g * linear]), terms, dims=1)
        if classes <= ALL_PAIRS:
            logits = logits.addmm(b * rates, terms[0])
        p = (logits + (log_frequencies + params["bias"])[:, None]).softmax(dim=0) + 1e-12
        given = torch.cat([rates, identity], dim=1).T[labels + classes * trusted].T
        return p, p * given, rates

    def loss() -> Tensor:
        """Return the negative log-posterior, after computing its gradient for L-BFGS."""
        STOP.check()
        optimizer.zero_grad()
        p, joint, rates = model()
        departures = [(params[name] - mean) / width for name, (mean, width) in PRIORS.items()]
        departures.append((p.mean(dim=1).log() - log_frequencies) / FREQUENCY_DEVIATION)
        value = -counts.double() @ joint.sum(dim=0).double().log()
        value = value - RIGHT_LABELS * rates.diag().log().sum()
        value = value + sum(each.square().sum() / 2 for each in departures)
        value.backward()
        return value.detach()

    optimizer = torch.optim.LBFGS(
        params.values(),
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
    """Return `belief`, mixed with one in which the same amount of noise hits all classes alike.

    Labels alone show how much noise there is, but hardly how it is divided between overlapping
    classes. So the second belief gets more weight the more the classes overlap, and the better it
    explains the labels.
    """
    classes, frequencies = len(belief.noise), belief.before.mean(dim=0)
    overlap = (1 - belief.before.square().sum(dim=1).mean()) / (1 - frequencies.square().sum())
    rate = 1 - frequencies @ belief.noise.diag()
    rarity = _log_rarity(_log_frequencies(known, classes)).exp()
    wrong = rate / (classes - 1) * rarity.repeat(classes, 1)
    wrong.fill_diagonal_(0)
    uniform = believe(votes, known, wrong + (1 - wrong.sum(dim=1)).diag())
    fit = math.exp(min(belief.loss - uniform.loss, 0) / MISFIT)
    weight = fit * float(overlap.nan_to_num().clamp(0, 1))
    return replace(belief, after=belief.after.lerp(uniform.after, weight))


def _confused_pairs(votes: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
    """Return the indices (classes, labels) of the pairs that get their own rate of noise."""
    classes = votes.shape[1]
    seen = (classes * votes.argmax(dim=1) + labels).bincount(minlength=classes**2)
    return torch.where((seen.view(classes, classes) > 1) | (classes <= ALL_PAIRS))


def _log_frequencies(known: Known, classes: int) -> Tensor:
    """Return the logarithm of each label's frequency, smoothed by half a sample."""
    portions = torch.from_numpy(known.portions).float()
    counts = torch.from_numpy(known.labels).long().bincount(portions, minlength=classes)
    return ((counts + 0.5) / portions.sum()).log()


def _log_rarity(log_frequencies: Tensor) -> Tensor:
    """Return the log of the factor by which a wrong label names each class less often.

    It is 0 for a class that is not rare.
    """
    return 2 * (log_frequencies + math.log(len(log_frequencies) / RARE)).clamp(max=0)
