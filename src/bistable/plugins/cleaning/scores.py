"""Cross-fitting: scoring each label by the predictions of models that never saw it.

Those out-of-fold predictions, one for each sample and class, are called votes.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from bistable.core.signals import STOP
from bistable.plugins.cleaning import softmax
from bistable.plugins.cleaning.known import Known
from bistable.plugins.cleaning.noise import Belief, believe, hedged
from bistable.plugins.cleaning.ridge import leave_one_out, out_of_fold

# Plain cross-fitting is overruled if its loss on trusted labels is too high by this many standard
# errors.
SURPRISE = 3
# The χ² that out-of-fold predictions of random labels hardly ever reach.
CHANCE = 10
# With more classes, least squares blurs the unlikely ones, so softmax regression is tried too.
MANY_CLASSES = 20
# Leaving a whole document out has no cheap closed form, so documents go into this many folds.
DOCUMENT_FOLDS = 5


class CrossFit:
    """Cross-fits several models to the labels, and turns their votes into a `Belief`.

    The constructor cross-fits twice: with equal weights, and then with the resulting scores as
    weights. That gives the belief `plain`, which uses no learned weights.

    Args:
        known: The samples and their labels.
        classes: The number of classes.
        features: The samples' features for each ridge, the linear ones first.
        network: Returns the out-of-fold probabilities of a further model, given the samples'
            weights.
    """

    def __init__(
        self,
        known: Known,
        classes: int,
        features: Sequence[Tensor],
        network: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> None:
        self.known, self.features, self.network = known, features, network
        self.targets = torch.eye(classes, dtype=torch.float32)[known.labels]
        votes, portions = self.votes(np.ones(len(known))), self._sample_weights(np.ones(len(known)))
        guess = portions @ self.targets / portions.sum()
        explained = 1 - self._error(portions, votes[0]) / (self._error(portions, guess) or 1)
        independent = self._independent_labels(portions, guess)
        #: Whether the inputs predict the labels no better than chance. The votes are then zeroed.
        self.blind = not explained * independent * (classes - 1) > CHANCE
        scale = 0 if self.blind else 1
        first = believe(votes * scale, known)
        self.plain_votes = self.sharp_votes(of_label(first.after, known)) * scale
        # Votes by cleaned labels no longer show the noise, so its first estimate stands.
        self.plain = believe(self.plain_votes, known, first.noise)

    def votes(self, weights: np.ndarray) -> Tensor:
        """Return the best votes and those of the linear ridge, shaped (2, samples, classes).

        The best are one model's or the mean of all models', whichever has the least squared error.
        """
        counted = self._sample_weights(weights)
        error = partial(self._error, counted)
        candidates = [min(self._ridges(each, counted), key=error) for each in self.features]
        if self.network:
            candidates.append(torch.from_numpy(self.network(counted.double().numpy())).float())
        best = min([*candidates, torch.stack(candidates).mean(dim=0)], key=error)
        return torch.stack([best, candidates[0]])

    def _ridges(self, features: Tensor, weights: Tensor) -> Iterable[Tensor]:
        """Return each penalty's votes, by ridges that lack the sample's duplicates or document."""
        known = self.known
        if known.document is None:
            return leave_one_out(features, self.targets, weights, torch.from_numpy(known.originals))
        folds = known.folds(np.ones(len(known), dtype=bool), DOCUMENT_FOLDS)
        return list(out_of_fold(features, self.targets, weights, folds))

    def _independent_labels(self, portions: Tensor, guess: Tensor) -> float:
        """Return how many independent labels the samples are worth.

        Rows of one document count for less, as far as their labels depart from `guess` together.
        That is the design effect of a cluster sample.
        """
        if self.known.document is None:
            return float(portions.sum())
        departures = portions[:, None] * (self.targets - guess)
        sums = torch.zeros_like(departures)
        sums.index_add_(0, torch.from_numpy(self.known.units), departures)
        effect = sums.square().sum() / (departures * (self.targets - guess)).sum().clamp(min=1e-9)
        return float(portions.sum() / effect.clamp(min=1))

    def sharp_votes(self, weights: np.ndarray) -> Tensor:
        """Return the `votes`, with softmax regression's logits as the best if they err less."""
        votes, counted = self.votes(weights), self._sample_weights(weights)
        classes = self.targets.shape[1]
        if classes <= MANY_CLASSES:
            return votes
        logits = softmax.out_of_fold(self.features[0], self.known, counted, classes)
        better = self._error(counted, logits.softmax(dim=1)) < self._error(counted, votes[0])
        if better:
            votes[0] = logits * votes[0].std() / logits.std().clamp(min=1e-9)
        return votes

    def _sample_weights(self, weights: np.ndarray) -> Tensor:
        """Return `weights` kept above zero, and divided among duplicates."""
        return torch.from_numpy(weights.clip(min=1e-4) * self.known.portions).float()

    def _error(self, weights: Tensor, votes: Tensor) -> float:
        """Return the weighted squared error of `votes` against the one-hot labels."""
        STOP.check()
        return float((weights @ (votes - self.targets).square()).sum().nan_to_num(math.inf))

    @property
    def misled(self) -> bool:
        """Whether plain cross-fitting's loss on the trusted labels far exceeds what it expects.

        It has then learned the wrong labels, because they depend on the inputs, as those of a
        faulty labelling rule do.
        """
        logs = self.plain.before.log()
        entropy = -(self.plain.before * logs).sum(dim=1).numpy()
        excess = (-of_label(logs, self.known) - entropy)[self.known.trusted]
        if len(excess) < 2:
            return False
        return bool(excess.mean() > SURPRISE * excess.std(ddof=1) / math.sqrt(len(excess)))

    def alone(self) -> Belief:
        """Return the belief for data in which nothing is trusted."""
        return hedged(self.plain, self.plain_votes, self.known)

    def weighted(self, learned: np.ndarray) -> Belief:
        """Return the belief from cross-fitting with the training samples' `learned` weights.

        Those weights also reflect each class's frequency in the trusted set, so they are scaled to
        a mean of ½ in every class. They are also noisy, so the plain votes are added, unless plain
        cross-fitting is `misled`.
        """
        count, weights = len(learned), np.ones(len(self.known))
        labels, learned = self.known.labels[:count], learned.clip(min=1e-12)
        means = np.bincount(labels, learned)[labels] / np.bincount(labels)[labels]
        weights[:count] = learned / means / 2
        votes = self.sharp_votes(weights)
        if self.misled:  # the trusted labels then count as much as all the others
            return believe(votes, self.known, emphasis=max(count / (len(weights) - count), 1))
        return believe(votes + self.plain_votes, self.known)


def of_label(values: Tensor, known: Known) -> np.ndarray:
    """Return each sample's entry of `values`, (samples, classes), at its given label."""
    return values.numpy()[np.arange(len(known)), known.labels]
