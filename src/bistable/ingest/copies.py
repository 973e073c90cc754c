"""Rows that stand more than once in a user's files: in two sets, or within one."""

from hashlib import blake2b
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from bistable.data.pool import pieces
from bistable.data.samples import Role
from bistable.ingest.agreement import SetNames
from bistable.ingest.phrases import counted
from bistable.ingest.reading import Reading

MOST_COPIES = 10  # inputs that stand in a set more often are a common case, and not one sample


class Repetition:
    """Compares rows by their `inputs`, and by their `ids`, which are "" where there is none."""

    def __init__(self, inputs: Any, ids: np.ndarray, roles: np.ndarray, reading: Reading) -> None:
        keys = [blake2b(row, digest_size=8).digest() for piece in pieces(inputs) for row in piece]
        self.rows = pd.DataFrame({"key": keys, "id": ids})
        self.inputs, self.roles, self.reading = inputs, roles, reading

    def replaced(self, names: SetNames) -> np.ndarray:
        """Which rows give way to their copy in a later set."""
        replaced, reading = np.zeros(len(self.rows), bool), self.reading
        for earlier, later in combinations(Role, 2):
            ours, theirs = self.rows[self.roles == earlier], self.rows[self.roles == later]
            if not len(shared := self._shared(ours, theirs)):
                continue
            found = f"{counted(len(shared), 'row')} of {names[earlier]} stand in {names[later]} too"
            replaced[shared] = True
            if replaced[ours.index].all() or reading.allows("copies"):
                reading.doubt("copies", f"{found}, so scores look too good")
            else:
                reading.warn(f"{found}, and count there only. To keep both, set data.allow=copies.")
        return replaced & (not reading.allows("copies"))

    def originals(self) -> np.ndarray:
        """For each row, the first one of its set that it is a copy of, or else itself."""
        own = self.rows.index.to_series()
        if self.reading.allows("copies") or self.rows["key"].is_unique:
            return own.to_numpy()
        alike = [self.roles, self.rows["key"]]
        if self._can_be_equal(self.rows):
            alike.append(self.rows["id"].astype(object).where(self.rows["id"] != "", own))
        groups = own.groupby(alike, sort=False)
        return np.where(groups.transform("size") <= MOST_COPIES, groups.transform("first"), own)

    def _shared(self, ours: pd.DataFrame, theirs: pd.DataFrame) -> pd.Index:
        """Those of our rows that they have too, by their inputs or their ids, and not by chance."""
        equal = ours["key"].isin(theirs["key"])
        if not equal.any() or np.array_equal(ours["key"], theirs["key"]):
            return ours.index[equal]
        named = ours["id"].isin(set(theirs["id"]) - {""})
        if len(ours[named].merge(theirs.drop_duplicates())) <= named.sum() / 2:
            named[:] = False  # each set has numbered its own rows
        # A new row has an equal among ours about as often as one of ours has, if any can be equal.
        counts = ours.groupby("key")["key"].transform("size")
        chance = (np.sum(counts > 1) + 1) / (len(ours) + 1)
        by_chance = bdtrc(theirs["key"].isin(ours["key"]).sum() - 1, len(theirs), chance) > 1e-3
        equal &= (counts <= MOST_COPIES) & (not (by_chance and self._can_be_equal(ours)))
        return ours.index[named | equal]

    def _can_be_equal(self, rows: pd.DataFrame) -> bool:
        """Whether the inputs have so few values that two samples may well share them all."""
        some = self.inputs[rows.drop_duplicates("key").sort_values("key").index[:200].to_numpy()]
        return bool(np.mean(some == np.roll(some, 1, 0), 0).clip(1e-3).prod() > 1e-7)
