"""Rows that stand more than once in a user's files: in two sets, or within one."""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import bdtrc, betaincinv

from bistable.data.duplicates import MOST_COPIES, can_be_equal, common_cases
from bistable.data.pool import row_keys
from bistable.data.samples import Role
from bistable.plugins.files.agreement import SetNames
from bistable.plugins.files.phrases import counted
from bistable.plugins.files.reading import Reading
from bistable.plugins.files.rounded import rounded_copies


class Repetition:
    """Compares rows by their `inputs`, and by their `ids`, which are "" where there is none."""

    def __init__(
        self, inputs: Any, ids: np.ndarray, targets: np.ndarray, roles: np.ndarray, reading: Reading
    ) -> None:
        self.rows = pd.DataFrame({"key": row_keys(inputs), "id": ids})
        self.inputs, self.roles, self.reading = inputs, roles, reading
        #: Which rows have inputs that many separate samples of their set have.
        self.common = pd.Series(False, self.rows.index)
        for _, keys in self.rows["key"].groupby(roles):
            if reading.earlier_rules:
                self.common[keys.index] = keys.groupby(keys).transform("size") > MOST_COPIES
            else:
                self.common[keys.index] = common_cases(inputs, keys, targets)

    def replaced(self, names: SetNames, written: Any, dealt: np.ndarray) -> np.ndarray:
        """Return which rows give way to their copy in a later set.

        Args:
            written: The rows' numbers as the user wrote them, to find rounded copies.
            dealt: Each row's set, once any rows are chosen to stand in for trusted ones.
        """
        replaced, reading = np.zeros(len(self.rows), bool), self.reading
        for earlier, later in combinations(Role, 2):
            ours, theirs = self.rows[self.roles == earlier], self.rows[self.roles == later]
            shared = self._shared(ours, theirs)
            rounded = self._rounded(written, self.rows[dealt == earlier], self.rows[dealt == later])
            if not len(copies := shared.union(rounded)):
                continue
            found = f"{counted(len(copies), 'row')} of {names[earlier]} stand in {names[later]} too"
            if len(rounded.difference(shared)):
                found += ", exactly or up to rounding"
            empties_a_set = (replaced | self.rows.index.isin(copies))[ours.index].all()
            if empties_a_set or reading.switches_off("copies"):
                reading.doubt("copies", f"{found}, so scores look too good")
            else:
                replaced[copies] = True
                reading.warn(f"{found}, and count there only. To keep both, set data.allow=copies.")
        return replaced

    def originals(self) -> np.ndarray:
        """Return for each row the first one of its set that it is a copy of, or else itself."""
        own = self.rows.index.to_series()
        if self.reading.switches_off("copies") or self.rows["key"].is_unique:
            return own.to_numpy()
        alike = [self.roles, self.rows["key"]]
        if can_be_equal(self.inputs, self.rows["key"]):
            alike.append(self.rows["id"].astype(object).where(self.rows["id"] != "", own))
        groups = own.groupby(alike, sort=False)
        are_copies = (groups.transform("size") <= MOST_COPIES) | ~self.common
        return np.where(are_copies, groups.transform("first"), own)

    def _shared(self, ours: pd.DataFrame, theirs: pd.DataFrame) -> pd.Index:
        """Return our rows that they have too, by their inputs or their ids, and not by chance."""
        equal = ours["key"].isin(theirs["key"])
        if not equal.any() or np.array_equal(ours["key"], theirs["key"]):
            return ours.index[equal]
        named = ours["id"].isin(set(theirs["id"]) - {""})
        if len(ours[named].merge(theirs.drop_duplicates())) <= named.sum() / 2:
            named[:] = False  # each set has numbered its own rows
        # A new row has an equal among ours about as often as one of ours has, if any can be equal.
        # That rate is uncertain, the more so as equal rows come in pairs. So take its upper end.
        paired = ours["key"].duplicated(keep=False).sum()
        chance = betaincinv(paired / 2 + 1, (len(ours) - paired) / 2 + 1e-3, 0.99)
        if self.reading.earlier_rules:
            chance = (paired + 1) / (len(ours) + 1)
        by_chance = bdtrc(theirs["key"].isin(ours["key"]).sum() - 1, len(theirs), chance) > 1e-3
        if by_chance and can_be_equal(self.inputs, ours["key"]):
            return ours.index[named]
        return ours.index[named | (equal & ~self.common[ours.index])]

    def _rounded(self, written: Any, ours: pd.DataFrame, theirs: pd.DataFrame) -> pd.Index:
        """Return our rows that they have with more or fewer digits."""
        if self.reading.earlier_rules:
            return ours.index[:0]
        left = ours["key"][~ours["key"].isin(theirs["key"]) & ~self.common[ours.index]]
        distinct = (keys.drop_duplicates().index.to_numpy() for keys in (left, theirs["key"]))
        return left.index[left.isin(left.loc[rounded_copies(written, *distinct)])]
