"""Finding the rows that occur more than once in a user's files: in two sets, or within one."""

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
    """Finds copies among rows, by comparing their inputs and their ids.

    Equal inputs need not be copies: with a few discrete columns, separate samples are often equal.

    Args:
        inputs: An array (rows, ...), or an object that reads like one.
        ids: Each row's id, or "" if it has none.
        targets: Each row's target.
        roles: The set that the user has put each row in.
        reading: The keys of `data`.
    """

    def __init__(
        self, inputs: Any, ids: np.ndarray, targets: np.ndarray, roles: np.ndarray, reading: Reading
    ) -> None:
        self.rows = pd.DataFrame({"key": row_keys(inputs), "id": ids})
        self.inputs, self.roles, self.reading = inputs, roles, reading
        #: A mask of the rows whose inputs are so common in their set that they are no copies.
        self.common = pd.Series(False, self.rows.index)
        for _, keys in self.rows["key"].groupby(roles):
            if reading.earlier_rules:
                self.common[keys.index] = keys.groupby(keys).transform("size") > MOST_COPIES
            else:
                self.common[keys.index] = common_cases(inputs, keys, targets)

    def replaced(self, names: SetNames, written: Any, final_roles: np.ndarray) -> np.ndarray:
        """Return a mask of the rows to drop because a later set has a copy of them.

        The sets are in the order training, trusted, test.

        Args:
            names: What messages call each set.
            written: The rows' numbers as the user wrote them, to find rounded copies.
            final_roles: Each row's set, after any rows were chosen to stand in for trusted ones.
        """
        replaced, reading = np.zeros(len(self.rows), bool), self.reading
        for earlier, later in combinations(Role, 2):
            earlier_rows = self.rows[self.roles == earlier]
            shared = self._shared(earlier_rows, self.rows[self.roles == later])
            rounded = self._rounded(
                written, self.rows[final_roles == earlier], self.rows[final_roles == later]
            )
            if not len(copies := shared.union(rounded)):
                continue
            count = counted(len(copies), "row")
            finding = f"{count} of {names[earlier]} stand in {names[later]} too"
            if len(rounded.difference(shared)):
                finding += ", exactly or up to rounding"
            empties_a_set = (replaced | self.rows.index.isin(copies))[earlier_rows.index].all()
            if empties_a_set or reading.switches_off("copies"):
                reading.doubt("copies", f"{finding}, so scores look too good")
            else:
                replaced[copies] = True
                cure = "To keep both, set data.allow=copies."
                reading.warn(f"{finding}, and count there only. {cure}")
        return replaced

    def originals(self) -> np.ndarray:
        """Return for each row the first row of its set that it is a copy of, or else itself."""
        positions = self.rows.index.to_series()
        if self.reading.switches_off("copies") or self.rows["key"].is_unique:
            return positions.to_numpy()
        group_keys = [self.roles, self.rows["key"]]
        if can_be_equal(self.inputs, self.rows["key"]):
            # Separate samples may be equal, so only rows that also share an id are copies.
            ids = self.rows["id"]
            group_keys.append(ids.astype(object).where(ids != "", positions))
        groups = positions.groupby(group_keys, sort=False)
        are_copies = (groups.transform("size") <= MOST_COPIES) | ~self.common
        return np.where(are_copies, groups.transform("first"), positions)

    def _shared(self, earlier: pd.DataFrame, later: pd.DataFrame) -> pd.Index:
        """Return the rows of `earlier` that `later` has too, by their inputs or their ids.

        Equal inputs do not count if separate samples would be equal that often by chance.
        """
        equal = earlier["key"].isin(later["key"])
        if not equal.any() or np.array_equal(earlier["key"], later["key"]):
            return earlier.index[equal]
        same_id = earlier["id"].isin(set(later["id"]) - {""})
        if len(earlier[same_id].merge(later.drop_duplicates())) <= same_id.sum() / 2:
            same_id[:] = False  # each set has numbered its own rows
        # A new row equals some row of `earlier` about as often as a row of `earlier` equals
        # another. That rate is uncertain, the more so as equal rows come in pairs, so take the
        # upper end of its confidence interval. Then test the number of equal rows against it.
        paired = earlier["key"].duplicated(keep=False).sum()
        chance = betaincinv(paired / 2 + 1, (len(earlier) - paired) / 2 + 1e-3, 0.99)
        if self.reading.earlier_rules:
            chance = (paired + 1) / (len(earlier) + 1)
        by_chance = bdtrc(later["key"].isin(earlier["key"]).sum() - 1, len(later), chance) > 1e-3
        if by_chance and can_be_equal(self.inputs, earlier["key"]):
            return earlier.index[same_id]
        return earlier.index[same_id | (equal & ~self.common[earlier.index])]

    def _rounded(self, written: Any, earlier: pd.DataFrame, later: pd.DataFrame) -> pd.Index:
        """Return the rows of `earlier` that `later` has with more or fewer digits."""
        if self.reading.earlier_rules:
            return earlier.index[:0]
        unmatched = earlier["key"][~earlier["key"].isin(later["key"]) & ~self.common[earlier.index]]
        distinct = (keys.drop_duplicates().index.to_numpy() for keys in (unmatched, later["key"]))
        return unmatched.index[unmatched.isin(unmatched.loc[rounded_copies(written, *distinct)])]
