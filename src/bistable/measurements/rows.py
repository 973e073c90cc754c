"""Means that keep the scores of their rows, and the sampling error that those rows cause.

All repeats draw from the same data, so their spread leaves out the error of having these rows and
not others. `SharedRows` estimates that error.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from bistable.core.randomness import generator
from bistable.data.replicas import Replicas
from bistable.statistics.row_error import RowError, held_out_widening

# Rows are summed in slots, called places. If there are more rows than this, they share places at
# random. That bounds what is stored, and changes an interval by about 1/√(2·PLACES), or 1.6%.
PLACES = 2048


@dataclass(frozen=True, eq=False)
class Mean:
    """A weighted sum of means over sets, such as a loss or a gap.

    Args:
        value: The sum for each group, shaped (groups,).
        terms: For each mean, its weight, the name of its set, and its scores (groups, samples).
    """

    value: Tensor
    terms: tuple[tuple[float, str, Tensor], ...]

    @classmethod
    def over(cls, name: str, scores: Tensor) -> "Mean":
        """Return the mean of `scores`, shaped (groups, samples), over the set `name`."""
        return cls(scores.mean(dim=1), ((1.0, name, scores),))

    @classmethod
    def by_length(cls, data: Replicas, name: str, scores: Tensor) -> "Mean":
        """Return the mean for each token if the samples have `lengths`, or else the plain mean.

        The mean for each token is a ratio, so the rows' scores are linearised by the delta method.
        """
        if data.samples.lengths is None:
            return cls.over(name, scores)
        rows = data.sets[name].rows[:, : scores.shape[1]].repeat(data.orders, axis=0)
        lengths = torch.from_numpy(data.samples.lengths[rows].astype(float))
        weights = lengths / lengths.mean(dim=1, keepdim=True)
        mean = (weights * scores).mean(dim=1, keepdim=True)
        return cls.over(name, mean + weights * (scores - mean))

    def exp(self) -> "Mean":
        """Return the exponential, with the rows' scores linearised by the delta method."""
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
    """A quantity that was learned from the validation rows, and is no mean over them.

    Args:
        value: Its value for each group, shaped (groups,).
        by_fold: Its value in each group's folds, shaped (groups, folds).
    """

    value: Tensor
    by_fold: Tensor


class SharedRows:
    """Estimates the error that repeats have in common because they share rows.

    Each row of the data gets one place, whichever set and position it has in a repeat. The rows of
    a `document` are not independent, so they share a place and count as one unit.
    """

    def __init__(self, data: Replicas) -> None:
        self.data = data
        roles = data.samples.roles
        roles = np.zeros(len(data.samples.targets), int) if roles is None else np.asarray(roles)
        documents = np.asarray(data.samples.fields.get("document", ()))
        units, places = np.empty(len(roles), int), np.empty(len(roles), int)
        #: The number of places.
        self.count = 0
        for role in np.unique(roles):
            rows = np.flatnonzero(roles == role)
            has_documents = documents.shape == roles.shape and len(np.unique(documents[rows])) > 1
            names = documents[rows] if has_documents else rows
            distinct, units[rows] = np.unique(names, return_inverse=True)
            place_of_unit = generator(0, 0, "places").permutation(len(distinct)) % PLACES
            places[rows] = self.count + place_of_unit[units[rows]]
            self.count += min(len(distinct), PLACES)
        sets = {
            n: each.rows[:, : data.scored(n)] for n, each in data.sets.items() if each.rows.size
        }
        self._places = {name: places[rows] for name, rows in sets.items()}
        self._units = {name: len(np.unique(units[rows[0]])) for name, rows in sets.items()}
        self._role = {name: int(roles[rows[0, 0]]) for name, rows in sets.items()}
        self._available = np.bincount(roles[data.samples.usable].astype(int))
        traced = ["val", "ghost", "test"] if data.control else ["val", "ghost"]
        kept = [self._places[name].ravel() for name in traced if name in sets]
        #: The places whose scores are kept at every evaluation: those of the validation set and
        #: the twin's, and those of the test set if a control is scored on it.
        self.own = np.unique(np.concatenate([np.empty(0, int), *kept]))

    def errors(
        self, means: Mapping[str, Mean | Refitted], healthy: np.ndarray
    ) -> dict[str, RowError]:
        """Return the rows' error of each column, over the repeats that have not diverged.

        `healthy` is the mask of those repeats. A mean over an empty set is left out.
        """
        widening = held_out_widening(self._units.get("val", np.inf))
        errors = {}
        for name, mean in means.items():
            if isinstance(mean, Refitted):
                errors[name] = self._jackknife(mean, healthy)
            elif mean.terms and all(set_name in self._places for _, set_name, _ in mean.terms):
                factor = widening if name.startswith("heldout_") else 1
                errors[name] = self._error(mean, healthy) * factor
        return errors

    def _jackknife(self, learned: Refitted, healthy: np.ndarray) -> RowError:
        """Return the error from the spread between the folds. It has no part for single rows."""
        data, repeats, folds = self.data, int(healthy.sum()), self.data.folds
        values = learned.by_fold.double().cpu().reshape(data.repeats, -1, folds).mean(dim=1)
        variance = (folds - 1) * values.var(dim=1, correction=0)[torch.from_numpy(healthy)].mean()
        drawn = data.size("val") / self._available[self._role["val"]]
        rows = min(self._units["val"], data.repeats * (folds - 1) + 1)
        return RowError(float(variance * drawn), rows, 1.0, repeats, np.full(self.count, np.nan))

    def _error(self, mean: Mean, healthy: np.ndarray) -> RowError:
        """Return the error of a mean, from each place's part in its deviation over all repeats."""
        data, parts, repeats = self.data, np.zeros(self.count), int(healthy.sum())
        with np.errstate(all="ignore"):
            for weight, name, scores in mean.terms:
                n, units = data.scored(name), np.float64(self._units[name])
                values = scores.numpy().reshape(data.repeats, -1, n)[healthy].mean(axis=1)
                deviations = values - values.mean(axis=1, keepdims=True)
                sums = np.bincount(
                    self._places[name][healthy].ravel(), deviations.ravel(), self.count
                )
                parts += weight * sums / (repeats * n) * np.sqrt(units / (units - 1))
        sets = sorted({name for _, name, _ in mean.terms})
        roles = [self._role[name] for name in sets]
        drawn = np.bincount(roles, [data.scored(name) for name in sets])[roles]
        rows = np.bincount(roles, [self._units[name] for name in sets])[roles].min()
        fraction = min((drawn / self._available[roles]).max(), 1)
        return RowError(float(parts @ parts), float(rows), float(fraction), repeats, parts)
