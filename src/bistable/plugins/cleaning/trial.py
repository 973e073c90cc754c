"""A trial: cleaning and all its baselines, applied to one set of labelled samples."""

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
class SolverResult:
    """What a trained solver contributes: each training sample's weight, and the model y."""

    weights: np.ndarray
    model: nn.Module


@dataclass(frozen=True)
class Ranking:
    """One method's judgement of each training label.

    Args:
        rank: The lower this is, the more suspect is the label.
        flagged: Marks the labels that the method would drop.
        suggested: The class that the method takes to be true.
    """

    rank: np.ndarray
    flagged: np.ndarray
    suggested: np.ndarray


@dataclass(frozen=True)
class TrialSettings:
    """What all trials of one repeat have in common.

    Args:
        method: Rank the labels by their cross-fitted `scores`, or by their learned `weights` alone.
        threshold: A label with a lower score or weight is flagged.
        classes: The number of classes.
        pool: Holds the samples' inputs.
        build: Returns a new, untrained module.
        own_model: Whether the model is more than a plain MLP, and so worth cross-fitting beside the
            ridges.
        refit: How a module is trained.
        seed: The seed of every such training.
        tuning: The step size is chosen on the training samples among these.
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
        """Return a new module trained on `known`, at the tuned step size."""
        return self._tuned.train(self.build, self.pool, known, self.seed)

    def out_of_fold(self, known: Known, weights: np.ndarray) -> np.ndarray:
        """Return each sample's probabilities by a model trained on the other folds.

        The training samples are drawn with replacement, in proportion to their `weights`.
        """
        rng, logs = np.random.default_rng(self.seed), np.empty((len(known), self.classes))
        for fold in known.folds(np.ones(len(known), dtype=bool)):
            chances = np.where(fold, 0, weights)
            drawn = rng.choice(len(known), len(known), p=chances / chances.sum())
            logs[fold] = log_probabilities(self.train(known[drawn]), self.pool, known.rows[fold])
        return np.exp(logs)


@dataclass(frozen=True)
class Trial:
    """Judges the labels of one set of samples, and trains each method's model.

    Each result is computed when it is first asked for.

    Args:
        settings: What the repeat's trials have in common.
        known: The training and the trusted samples.
        features: Their features for each ridge.
        learned: The solver's result, or None if nothing is trusted.
    """

    settings: TrialSettings
    known: Known
    features: list[Tensor]
    learned: SolverResult | None

    @cached_property
    def train(self) -> Known:
        """The training samples, without the trusted ones."""
        return self.known[~self.known.trusted]

    @cached_property
    def cross_fit(self) -> CrossFit:
        network = None
        if self.settings.own_model:
            network = partial(self.settings.out_of_fold, self.known)
        return CrossFit(self.known, self.settings.classes, self.features, network)

    @cached_property
    def belief(self) -> Belief:
        """The probability of each sample's true class, from which the scores come."""
        if self.learned is None:
            return self.cross_fit.alone()
        return self.cross_fit.weighted(self.learned.weights)

    @cached_property
    def ranking(self) -> Ranking:
        """The ranking by the method that the user has chosen."""
        by_scores = self.settings.method == "scores"
        return self._by_belief(self.belief) if by_scores else self._by_weights()

    @cached_property
    def rankings(self) -> dict[str, Ranking]:
        """Every method's ranking, by its name in `comparison.csv`. The chosen one is first."""
        if self.learned is None:
            return {"scores": self.ranking}
        if self.settings.method == "weights":
            rankings = {"reweighting": self.ranking}
        else:
            rankings = {"scores": self.ranking, "reweighting": self._by_weights()}
        logs = log_probabilities(self._trusted_model, self.settings.pool, self.train.rows)
        given, best = logs[np.arange(len(logs)), self.train.labels], logs.argmax(axis=1)
        rankings["cross_fit"] = self._by_belief(self.cross_fit.plain)
        return rankings | {"trusted_loss": Ranking(given, best != self.train.labels, best)}

    @cached_property
    def final(self) -> nn.Module:
        """The final model, trained without the flagged samples."""
        return self._train_without(self.ranking.flagged)

    def models(self) -> dict[str, Callable[[], nn.Module]]:
        """Return a function for each method that trains its model, to hold one at a time."""
        first, *others = self.rankings
        learned, train = self.learned, self.settings.train
        trainers: dict[str, Callable[[], nn.Module]]
        trainers = {first: lambda: self.final, "pooled": partial(train, self.known)}
        trainers |= {
            name: partial(self._train_without, self.rankings[name].flagged) for name in others
        }
        if learned is not None:
            trainers["weighted_model"] = lambda: learned.model
            trainers["unweighted"] = partial(train, self.train)
            trainers["trusted_only"] = lambda: self._trusted_model
        if self.train.planted.any():
            trainers["oracle"] = partial(self._train_without, self.train.planted)
        return trainers

    @cached_property
    def _trusted_model(self) -> nn.Module:
        return self.settings.train(self.known[self.known.trusted])

    def _train_without(self, dropped: np.ndarray) -> nn.Module:
        """Return a model trained without the `dropped` training samples, if any would remain."""
        kept = np.concatenate([~dropped, self.known.trusted[len(dropped) :]])
        return self.settings.train(self.known[kept] if kept.any() else self.known)

    def _by_belief(self, belief: Belief) -> Ranking:
        """Rank each label by its probability. A flagged one is never its own suggestion."""
        after, labels = belief.after[: len(self.train)], self.train.labels
        scores, others = of_label(after, self.train), after.numpy().copy()
        flagged = scores < self.settings.threshold
        others[flagged, labels[flagged]] = -1
        return Ranking(scores, flagged, others.argmax(axis=1))

    def _by_weights(self) -> Ranking:
        """Flag each label whose weight is low, and which a model that never saw it disputes.

        The second condition spares right labels that merely do not help.
        """
        assert self.learned is not None
        low = self.learned.weights < self.settings.threshold
        logs = log_probabilities(self._train_without(low), self.settings.pool, self.train.rows)
        best = logs.argmax(axis=1)
        return Ranking(self.learned.weights, low & (best != self.train.labels), best)
