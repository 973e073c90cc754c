"""Measuring how clearly the votes fall into one cluster for each class.

A sample's votes are its out-of-fold predictions, one for each class. Labels alone cannot tell a
class in which a tenth is mislabelled from one whose samples are all a little ambiguous. The votes
can: if they form clusters with nothing between them, no sample is ambiguous.
"""

import torch
from torch import Tensor

from bistable.plugins.cleaning.known import Known

# With more classes, there are too few samples to learn the place and shape of every cluster.
FEW_CLASSES = 20
# The rounds of EM with few classes, and with many.
ROUNDS, ROUNDS_FOR_MANY = 20, 5
# The fraction of wrong labels that the first round assumes.
FIRST_GUESS = 0.2
# The least variance within a cluster, where that of all votes is 1.
MIN_VARIANCE = 1e-3
# Clusters are Gaussian only near their centres, so log-likelihood ratios are clamped to this.
MIN_LOG_RATIO = -30


def evidence(votes: Tensor, known: Known, counts: Tensor) -> Tensor:
    """Return the log-likelihood of each sample's votes under each class, minus the largest.

    A mixture of Gaussians with a component for each class is fitted by EM, together with the rates
    at which each class is given each label. The result is shaped (samples, classes).

    Args:
        votes: The centred votes, shaped (samples, classes).
        known: The samples' labels, and which of them are trusted.
        counts: The weight of each sample.
    """
    classes, labels = votes.shape[1], torch.from_numpy(known.labels).long()
    trusted, identity = torch.from_numpy(known.trusted), torch.eye(classes)
    if classes <= FEW_CLASSES:
        fit, rounds = _fitted_clusters, ROUNDS
    else:
        fit, rounds = _round_clusters, ROUNDS_FOR_MANY
    # `members` has each sample's weight in each cluster, and `rates` the chance of each label.
    members, rates = counts[:, None] * identity[labels], _uniform_noise(FIRST_GUESS, classes)
    for _ in range(rounds):
        class_priors = (members.sum(dim=0) + 0.5) / (counts.sum() + classes / 2)
        logs = fit(votes, members, class_priors)
        priors = torch.cat([(class_priors * rates.T).log(), identity.log()])
        members = counts[:, None] * (logs + priors[labels + classes * trusted]).softmax(dim=1)
        seen = torch.zeros_like(identity).index_add_(0, labels[~trusted], members[~trusted]).T
        # The counts are smoothed towards uniform noise, at the overall rate of wrong labels.
        wrong = 1 - (seen.trace() + 9) / (seen.sum() + 10)
        rates = seen + 5 * classes * _uniform_noise(wrong, classes)
        rates /= rates.sum(dim=1, keepdim=True)
    return (logs - logs.amax(dim=1, keepdim=True)).clamp(min=MIN_LOG_RATIO)


def _uniform_noise(wrong: float | Tensor, classes: int) -> Tensor:
    """Return the noise matrix that spreads a fraction `wrong` evenly over the other classes."""
    return torch.where(torch.eye(classes, dtype=torch.bool), 1 - wrong, wrong / (classes - 1))


def _margin(votes: Tensor, members: Tensor, class_priors: Tensor) -> Tensor:
    """Return by how much a sample's vote for its own class exceeds the others, on average."""
    return (members * votes).sum() / (members.sum(dim=0) @ (1 - class_priors))


def _round_clusters(votes: Tensor, members: Tensor, class_priors: Tensor) -> Tensor:
    """Return the log-likelihoods under spherical clusters that are equally far apart."""
    margin, total = _margin(votes, members, class_priors), members.sum()
    spread = members.sum(dim=1) @ votes.square().sum(dim=1) / total
    within = (spread - margin**2 * (1 - class_priors @ class_priors)).clamp(min=0)
    variance = within / (len(class_priors) - 1) + MIN_VARIANCE
    return (votes + margin * class_priors) * (margin.clamp(min=0) / variance)


def _fitted_clusters(votes: Tensor, members: Tensor, class_priors: Tensor) -> Tensor:
    """Return the log-likelihoods under clusters with fitted centres and one shared covariance.

    Both are shrunk a little towards those of `_round_clusters`.
    """
    classes, identity, counts = len(class_priors), torch.eye(len(class_priors)), members.sum(dim=1)
    sizes, sums = members.sum(dim=0), members.T @ votes
    round_centres = _margin(votes, members, class_priors) * (identity - class_priors)
    centres = (sums + round_centres) / (sizes + 1)[:, None]
    scatter = votes.T @ (counts[:, None] * votes) + centres.T @ (sizes[:, None] * centres)
    scatter -= sums.T @ centres + centres.T @ sums
    spherical = scatter.trace() / counts.sum() / (classes - 1) * identity
    shrunk = (scatter + classes * spherical) / (counts.sum() + classes)
    covariance = shrunk + MIN_VARIANCE * identity
    whitening = torch.linalg.cholesky(covariance).inverse().T
    distances = torch.cdist(votes @ whitening, centres @ whitening)
    # The factor turns a distance into that from the centre fitted without this sample.
    return -(distances * (sizes + 1) / (sizes + 1 - members)).square() / 2
