"""Score each label by cross-fitting: by what models that never saw it make of its sample."""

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

# Standard errors by which the trusted labels must surprise plain cross-fitting, to overrule it.
SURPRISE = 3
# The χ² that out-of-fold predictions of random labels hardly ever reach.
CHANCE = 10
# With more classes, least squares blurs the unlikely ones, so softmax regression is tried too.
MANY_CLASSES = 20
# Leaving a whole document out has no cheap closed form, so documents are dealt to so many folds.
DOCUMENT_FOLDS = 5


class CrossFit:
    """Building it cross-fits twice: with equal weights, then with the scores that these give.

    Args:
        features: Those of each ridge for the `known` samples, the linear ones first.
        network: Gives the out-of-fold probabilities of a further model, from the samples' weights.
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
        votes, portions = self.votes(np.ones(len(known))), self._counted(np.ones(len(known)))
        guess = portions @ self.targets / portions.sum()
        explain_validation_errors = 1 - self._error(portions, votes[0]) / (
            self._error(portions, guess) or 1
        )
        independent = self._independent_labels(portions, guess)
        #: Whether the inputs predict the labels no better than chance. The votes are then void.
        self.blind = not explain_validation_errors * independent * (classes - 1) > CHANCE
        first = believe(votes * (not self.blind), known)
        self.plain_votes = self.sharp_votes(of_label(first.after, known)) * (not self.blind)
        # Votes by cleaned labels no longer show the noise, so its first estimate stands.
        self.plain = believe(self.plain_votes, known, first.noise)

    def votes(self, weights: np.ndarray) -> Tensor:
        """Two out-of-fold predictions, (2, samples, classes): the best, and the linear ridge's.

        The best is one model's or the mean of all, whichever errs least.
        """
        counted = self._counted(weights)
        error = partial(self._error, counted)
        found = [min(self._ridges(each, counted), key=error) for each in self.features]
        if self.network:
            found.append(torch.from_numpy(self.network(counted.double().numpy())).float())
        return torch.stack([min([*found, torch.stack(found).mean(dim=0)], key=error), found[0]])

    def _ridges(self, features: Tensor, weights: Tensor) -> Iterable[Tensor]:
        """Return for each penalty the votes of ridges without the sample's copies or document."""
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
        """The `votes`, with softmax regression's logits as the best ones if that errs less."""
        votes, counted, classes = self.votes(weights), self._counted(weights), self.targets.shape[1]
        if classes <= MANY_CLASSES:
            return votes
        logits = softmax.out_of_fold(self.features[0], self.known, counted, classes)
        better = self._error(counted, logits.softmax(dim=1)) < self._error(counted, votes[0])
        if better:
            votes[0] = logits * votes[0].std() / logits.std().clamp(min=1e-9)
        return votes

    def _counted(self, weights: np.ndarray) -> Tensor:
        return torch.from_numpy(weights.clip(min=1e-4) * self.known.portions).float()

    def _error(self, weights: Tensor, votes: Tensor) -> float:
        STOP.check()
        return float((weights @ (votes - self.targets).square()).sum().nan_to_num(math.inf))

    @property
    def misled(self) -> bool:
        """Whether the trusted labels surprise plain cross-fitting more than it expects them to.

        Then it has learned the wrong labels, which follow the inputs as a faulty rule's do.
        """
        logs = self.plain.before.log()
        entropy = -(self.plain.before * logs).sum(dim=1).numpy()
        excess = (-of_label(logs, self.known) - entropy)[self.known.trusted]
        if len(excess) < 2:
            return False
        return bool(excess.mean() > SURPRISE * excess.std(ddof=1) / math.sqrt(len(excess)))

    def alone(self) -> Belief:
        """The result if nothing is trusted."""
        return hedged(self.plain, self.plain_votes, self.known)

    def weighted(self, learned: np.ndarray) -> Belief:
        """Cross-fit with the training samples' `learned` weights.

        They also follow each class's share of the trusted set, so every class is scaled to a mean
        of ½. And they are noisy, so the plain votes are added, unless those were misled.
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
    """Each sample's entry for the label that it was given."""
    return values.numpy()[np.arange(len(known)), known.labels]
