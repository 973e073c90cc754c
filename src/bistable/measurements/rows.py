"""Means that remember their rows, and the error that the draw of those rows gives them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from bistable.core.randomness import generator
from bistable.data.replicas import Replicas
from bistable.statistics.row_error import RowError, held_out_widening

# The rows of a larger file are dealt to this many places at random. That bounds what is kept, and
# changes an interval by about 1/√(2·PLACES), or 1.6%.
PLACES = 2048


@dataclass(frozen=True, eq=False)
class Mean:
    """A weighted sum of means over sets, with a `value` for each group.

    Each of its `terms` has a weight, the name of a set, and the scores, (groups, positions).
    """

    value: Tensor
    terms: tuple[tuple[float, str, Tensor], ...]

    @classmethod
    def over(cls, name: str, scores: Tensor) -> "Mean":
        return cls(scores.mean(dim=1), ((1.0, name, scores),))

    @classmethod
    def by_length(cls, data: Replicas, name: str, scores: Tensor) -> "Mean":
        """For each token, if the samples have `lengths`. Rows score by the delta method."""
        if data.samples.lengths is None:
            return cls.over(name, scores)
        rows = data.sets[name].rows[:, : scores.shape[1]].repeat(data.orders, axis=0)
        lengths = torch.from_numpy(data.samples.lengths[rows].astype(float))
        weights = lengths / lengths.mean(dim=1, keepdim=True)
        mean = (weights * scores).mean(dim=1, keepdim=True)
        return cls.over(name, mean + weights * (scores - mean))

    def exp(self) -> "Mean":
        value = self.value.exp()
        return Mean(value, tuple((w, name, value[:, None] * s) for w, name, s in self.terms))

    def __add__(self, other: "Mean") -> "Mean":
        return Mean(self.value + other.value, self.terms + other.terms)

    def __sub__(self, other: "Mean") -> "Mean":
        return self + other / -1

    def __truediv__(self, divisor: float) -> "Mean":
        terms = tuple((weight / divisor, name, scores) for weight, name, scores in self.terms)
        return Mean(self.value / divisor, terms)


@dataclass(frozen=True, eq=False)
class Refitted:
    """What each group has learned from the validation rows, and its folds, (groups, folds)."""

    value: Tensor
    by_fold: Tensor


class SharedRows:
    """Gives each row one place, in whichever set and position a repeat has it.

    The rows of a `document` are not drawn one by one, so they share a place and count as one.
    """

    def __init__(self, data: Replicas) -> None:
        roles, self.data = data.samples.roles, data
        roles = np.zeros(len(data.samples.targets), int) if roles is None else np.asarray(roles)
        documents = np.asarray(data.samples.fields.get("document", ()))
        units, places, self.count = np.empty(len(roles), int), np.empty(len(roles), int), 0
        for role in np.unique(roles):
            rows = np.flatnonzero(roles == role)
            several = documents.shape == roles.shape and len(np.unique(documents[rows])) > 1
            names = documents[rows] if several else rows
            distinct, units[rows] = np.unique(names, return_inverse=True)
            dealt = generator(0, 0, "places").permutation(len(distinct)) % PLACES
            places[rows] = self.count + dealt[units[rows]]
            self.count += min(len(distinct), PLACES)
        sets = {
            n: each.rows[:, : data.scored(n)] for n, each in data.sets.items() if each.rows.size
        }
        self._places = {name: places[rows] for name, rows in sets.items()}
        self._units = {name: len(np.unique(units[rows[0]])) for name, rows in sets.items()}
        self._role = {name: int(roles[rows[0, 0]]) for name, rows in sets.items()}
        self._available = np.bincount(roles.astype(int))
        traced = ["val", "ghost", "test"] if data.control else ["val", "ghost"]
        kept = [self._places[name].ravel() for name in traced if name in sets]
        #: The places whose scores are kept at every evaluation: those of the validation set and
        #: the twin's, and those of the test set if a control is scored on it.
        self.own = np.unique(np.concatenate([np.empty(0, int), *kept]))

    def errors(
        self, means: Mapping[str, Mean | Refitted], sound: np.ndarray
    ) -> dict[str, RowError]:
        """Over the `sound` repeats. A mean over an empty set has none."""
        widened = held_out_widening(self._units.get("val", np.inf))
        return {
            name: self._error(mean, sound) * (widened if name.startswith("heldout_") else 1)
            if isinstance(mean, Mean)
            else self._jackknife(mean, sound)
            for name, mean in means.items()
            if isinstance(mean, Refitted)
            or (mean.terms and all(term[1] in self._places for term in mean.terms))
        }

    def _jackknife(self, learned: Refitted, sound: np.ndarray) -> RowError:
        """From the spread between the folds' copies. It tells nothing of single rows."""
        data, repeats, folds = self.data, int(sound.sum()), self.data.folds
        values = learned.by_fold.double().cpu().reshape(data.repeats, -1, folds).mean(dim=1)
        variance = (folds - 1) * values.var(dim=1, correction=0)[torch.from_numpy(sound)].mean()
        drawn = data.size("val") / self._available[self._role["val"]]
        rows = min(self._units["val"], data.repeats * (folds - 1) + 1)
        return RowError(float(variance * drawn), rows, 1.0, repeats, np.full(self.count, np.nan))

    def _error(self, mean: Mean, sound: np.ndarray) -> RowError:
        data, parts, repeats = self.data, np.zeros(self.count), int(sound.sum())
        with np.errstate(all="ignore"):
            for weight, name, scores in mean.terms:
                n, units = data.scored(name), np.float64(self._units[name])
                values = scores.numpy().reshape(data.repeats, -1, n)[sound].mean(axis=1)
                deviations = values - values.mean(axis=1, keepdims=True)
                sums = np.bincount(
                    self._places[name][sound].ravel(), deviations.ravel(), self.count
                )
                parts += weight * sums / (repeats * n) * np.sqrt(units / (units - 1))
        sets = sorted({name for _, name, _ in mean.terms})
        roles = [self._role[name] for name in sets]
        drawn = np.bincount(roles, [data.scored(name) for name in sets])[roles]
        rows = np.bincount(roles, [self._units[name] for name in sets])[roles].min()
        share = min((drawn / self._available[roles]).max(), 1)
        return RowError(float(parts @ parts), float(rows), float(share), repeats, parts)
