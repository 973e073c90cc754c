"""Every method of cleaning, and of not cleaning, on one set of known samples."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

import numpy as np
from torch import Tensor, nn

from bistable.data.pool import Pool
from bistable.plugins.cleaning.known import Known
from bistable.plugins.cleaning.noise import Belief
from bistable.plugins.cleaning.refit import Refit, log_probabilities
from bistable.plugins.cleaning.scores import CrossFit, of_label

Method = Literal["scores", "weights"]


@dataclass(frozen=True)
class Learned:
    """What a solver leaves: each training sample's weight, and the model y."""

    weights: np.ndarray
    model: nn.Module


@dataclass(frozen=True)
class Ranking:
    """A method's opinion of each training label. The lower its `rank`, the more suspect it is."""

    rank: np.ndarray
    flagged: np.ndarray
    suggested: np.ndarray


@dataclass(frozen=True)
class Means:
    """What the trials of one repeat share.

    `own_model` says whether the model is more than a plain MLP, and so worth cross-fitting beside
    the ridges. The step size is chosen on the training samples of `tuning`.
    """

    method: Method
    threshold: float
    classes: int
    pool: Pool
    build: Callable[[], nn.Module]
    own_model: bool
    refit: Refit
    seed: int
    tuning: Known

    @cached_property
    def _tuned(self) -> Refit:
        return self.refit.tuned(self.build, self.pool, self.tuning[~self.tuning.trusted], self.seed)

    def train(self, known: Known) -> nn.Module:
        return self._tuned.train(self.build, self.pool, known, self.seed)

    def out_of_fold(self, known: Known, weights: np.ndarray) -> np.ndarray:
        """The model's probabilities, trained on the other folds as drawn by their weights."""
        rng, found = np.random.default_rng(self.seed), np.empty((len(known), self.classes))
        for fold in known.folds(np.ones(len(known), dtype=bool)):
            chances = np.where(fold, 0, weights)
            drawn = rng.choice(len(known), len(known), p=chances / chances.sum())
            found[fold] = log_probabilities(self.train(known[drawn]), self.pool, known.rows[fold])
        return np.exp(found)


@dataclass(frozen=True)
class Trial:
    """Results are computed when first asked for. With nothing trusted, nothing is `learned`."""

    means: Means
    known: Known
    features: list[Tensor]
    learned: Learned | None

    @cached_property
    def train(self) -> Known:
        return self.known[~self.known.trusted]

    @cached_property
    def cross_fit(self) -> CrossFit:
        network = partial(self.means.out_of_fold, self.known) if self.means.own_model else None
        return CrossFit(self.known, self.means.classes, self.features, network)

    @cached_property
    def belief(self) -> Belief:
        if self.learned is None:
            return self.cross_fit.alone()
        return self.cross_fit.weighted(self.learned.weights)

    @cached_property
    def ours(self) -> Ranking:
        by_scores = self.means.method == "scores"
        return self._by_belief(self.belief) if by_scores else self._by_weights()

    @cached_property
    def rankings(self) -> dict[str, Ranking]:
        """Under their names in `comparison.csv`, with the run's own first."""
        if self.learned is None:
            return {"scores": self.ours}
        if self.means.method == "weights":
            found = {"reweighting": self.ours}
        else:
            found = {"scores": self.ours, "reweighting": self._by_weights()}
        logs = log_probabilities(self._trusted_model, self.means.pool, self.train.rows)
        given, best = logs[np.arange(len(logs)), self.train.labels], logs.argmax(axis=1)
        found["cross_fit"] = self._by_belief(self.cross_fit.plain)
        return found | {"trusted_loss": Ranking(given, best != self.train.labels, best)}

    @cached_property
    def final(self) -> nn.Module:
        return self._without(self.ours.flagged)

    def models(self) -> dict[str, Callable[[], nn.Module]]:
        """What trains each method's model, so that they need not all be held at once."""
        ours, *others = self.rankings
        learned, train = self.learned, self.means.train
        found: dict[str, Callable[[], nn.Module]]
        found = {ours: lambda: self.final, "pooled": partial(train, self.known)}
        found |= {name: partial(self._without, self.rankings[name].flagged) for name in others}
        if learned is not None:
            found["weighted_model"] = lambda: learned.model
            found["unweighted"] = partial(train, self.train)
            found["trusted_only"] = lambda: self._trusted_model
        if self.train.planted.any():
            found["oracle"] = partial(self._without, self.train.planted)
        return found

    @cached_property
    def _trusted_model(self) -> nn.Module:
        return self.means.train(self.known[self.known.trusted])

    def _without(self, dropped: np.ndarray) -> nn.Module:
        kept = np.concatenate([~dropped, self.known.trusted[len(dropped) :]])
        return self.means.train(self.known[kept] if kept.any() else self.known)

    def _by_belief(self, belief: Belief) -> Ranking:
        after, labels = belief.after[: len(self.train)], self.train.labels
        scores, others = of_label(after, self.train), after.numpy().copy()
        flagged = scores < self.means.threshold
        others[flagged, labels[flagged]] = -1
        return Ranking(scores, flagged, others.argmax(axis=1))

    def _by_weights(self) -> Ranking:
        """A label is flagged if its weight is low, and a model that never saw it disputes it.

        The second condition spares right labels that merely do not help.
        """
        assert self.learned is not None
        low = self.learned.weights < self.means.threshold
        logs = log_probabilities(self._without(low), self.means.pool, self.train.rows)
        best = logs.argmax(axis=1)
        return Ranking(self.learned.weights, low & (best != self.train.labels), best)
