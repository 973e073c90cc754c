"""How clearly the votes fall into one cluster for each class.

Labels alone cannot tell a class in which a tenth is mislabelled from one whose samples are all a
little in doubt. The votes can: if they form clusters with nothing between them, none is in doubt.
"""

import torch
from torch import Tensor

from bistable.plugins.cleaning.known import Known

# With more classes, there are too few samples to learn the place and shape of every cluster.
FEW_CLASSES = 20
ROUNDS, ROUNDS_FOR_MANY = 20, 5
# The share of wrong labels that the first round assumes.
FIRST_GUESS = 0.2
# The least variance within a cluster, where that of all votes is 1.
FLOOR = 1e-3
# Clusters are Gaussian only near their centres, so no class is less likely than this logarithm.
LEAST = -30


def evidence(votes: Tensor, known: Known, counts: Tensor) -> Tensor:
    """The log-likelihood of each sample's votes under each class, less that of the likeliest.

    A mixture of Gaussians is fitted by EM, together with the rates at which each is given each
    label. `votes` are centred, (samples, classes), and each sample `counts` so many times.
    """
    classes, labels = votes.shape[1], torch.from_numpy(known.labels).long()
    trusted, identity = torch.from_numpy(known.trusted), torch.eye(classes)
    fit, rounds = (_free, ROUNDS) if classes <= FEW_CLASSES else (_alike, ROUNDS_FOR_MANY)
    members, rates = counts[:, None] * identity[labels], _even(FIRST_GUESS, classes)
    for _ in range(rounds):
        shares = (members.sum(dim=0) + 0.5) / (counts.sum() + classes / 2)
        logs = fit(votes, members, shares)
        priors = torch.cat([(shares * rates.T).log(), identity.log()])
        members = counts[:, None] * (logs + priors[labels + classes * trusted]).softmax(dim=1)
        seen = torch.zeros_like(identity).index_add_(0, labels[~trusted], members[~trusted]).T
        rates = seen + 5 * classes * _even(1 - (seen.trace() + 9) / (seen.sum() + 10), classes)
        rates /= rates.sum(dim=1, keepdim=True)
    return (logs - logs.amax(dim=1, keepdim=True)).clamp(min=LEAST)


def _even(wrong: float | Tensor, classes: int) -> Tensor:
    return torch.where(torch.eye(classes, dtype=torch.bool), 1 - wrong, wrong / (classes - 1))


def _lead(votes: Tensor, members: Tensor, shares: Tensor) -> Tensor:
    """By how much a sample's own class gets more of the votes than the others."""
    return (members * votes).sum() / (members.sum(dim=0) @ (1 - shares))


def _alike(votes: Tensor, members: Tensor, shares: Tensor) -> Tensor:
    """Clusters that are round, and equally far apart."""
    lead, total = _lead(votes, members, shares), members.sum()
    spread = members.sum(dim=1) @ votes.square().sum(dim=1) / total
    variance = (spread - lead**2 * (1 - shares @ shares)).clamp(min=0) / (len(shares) - 1) + FLOOR
    return (votes + lead * shares) * (lead.clamp(min=0) / variance)


def _free(votes: Tensor, members: Tensor, shares: Tensor) -> Tensor:
    """Clusters with their own centres and one shape, both drawn a little towards `_alike`."""
    classes, identity, counts = len(shares), torch.eye(len(shares)), members.sum(dim=1)
    sizes, sums = members.sum(dim=0), members.T @ votes
    centres = (sums + _lead(votes, members, shares) * (identity - shares)) / (sizes + 1)[:, None]
    scatter = votes.T @ (counts[:, None] * votes) + centres.T @ (sizes[:, None] * centres)
    scatter -= sums.T @ centres + centres.T @ sums
    round_ = scatter.trace() / counts.sum() / (classes - 1) * identity
    shape = (scatter + classes * round_) / (counts.sum() + classes) + FLOOR * identity
    whitening = torch.linalg.cholesky(shape).inverse().T
    distances = torch.cdist(votes @ whitening, centres @ whitening)
    # A centre that is found without the sample lies so many times further from it.
    return -(distances * (sizes + 1) / (sizes + 1 - members)).square() / 2
