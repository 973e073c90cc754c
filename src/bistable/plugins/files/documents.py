"""Finding the rows that belong together, such as one patient's, and so form a document.

The user names documents with `data.document`. Without that key, `doubt_grouped` looks for signs
that it is needed.
"""

from collections.abc import Iterable, Sequence
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from bistable.data.doubts import NO_LABEL
from bistable.data.grouping import Column, Rows, clumped_share, repeating_id
from bistable.data.samples import Role
from bistable.plugins.files.agreement import SetNames
from bistable.plugins.files.keys import refuse_idle
from bistable.plugins.files.labels import fold
from bistable.plugins.files.phrases import counted, quote, quoted
from bistable.plugins.files.reading import Reading

_HARM = "so scores would look better and surer than they are"


class Documents:
    """The document of each row of a user's files.

    A row without a name is a document of its own. Two files never share a document: either they
    share no name, or the user has said that each file numbers its own.

    Args:
        files: For each file, the value of `data.document` in each of its rows.
        reading: The keys of `data`.
    """

    def __init__(self, files: Sequence[Sequence[str]], reading: Reading) -> None:
        self.reading = reading
        given = pd.Series([name for names in files for name in names], dtype=object)
        spelled = {name: name if reading.verbatim else fold(name) for name in given.unique()}
        self.names = given.map(spelled)
        if not reading.verbatim:
            self.names = self.names.mask(self.names.isin(NO_LABEL), "")
        if self.names.eq("").all():
            refuse_idle(reading, "document", "it is empty in every row", "Fill it in, or check it.")
        file_of = np.repeat(np.arange(len(files)), [len(names) for names in files])
        rows = self.names.index.to_series()
        first = rows.groupby([file_of, self.names]).transform("first")
        #: For each row, the first row of its document.
        self.first = np.where(self.names == "", rows, first)

    def check(self, rows: np.ndarray, roles: np.ndarray, sets: SetNames) -> None:
        """Raise a doubt if two sets share a document's name, and note how many each set has.

        `rows` are the positions of the rows that are used, and `roles` has the set of each.
        """
        names = {role: set(self.names.iloc[rows[roles == role]]) - {""} for role in Role}
        for earlier, later in combinations(Role, 2):
            if both := sorted(names[earlier] & names[later]):
                self.reading.doubt(
                    "documents",
                    f"{sets[earlier]} and {sets[later]} share {counted(len(both), 'name')} in "
                    f"data.document ({quoted(both, 3)}), and rows of one document give each other "
                    "away",
                )
        for role in map(Role, np.unique(roles)):
            count = len(np.unique(self.first[rows[roles == role]]))
            if count == 1 and role != Role.TRAIN:
                self.reading.warn(f"{sets[role]} is one document, so its scores hold for it alone.")
            else:
                self.reading.note(f"There are {count:,} documents in {sets[role]}.")

    def with_copies(self, rows: np.ndarray, originals: np.ndarray) -> np.ndarray:
        """Merge the documents that share a copy, and return the first row of each row's document.

        `originals` has, for each of the `rows`, the row that it is a copy of, or the row itself.

        A stock phrase that occurs in many documents would merge them all. If the largest merged
        document grows that large, only the rows that have no document are merged with their
        originals.
        """
        named = self.first[rows]
        joined = _connected(len(self.first), rows, named, originals)
        largest = np.bincount(joined).max()
        if largest > max(len(rows) / 20, 4 * np.bincount(named).max()):
            unnamed = (self.names == "").to_numpy()[rows]
            joined = _connected(len(self.first), rows, named, np.where(unnamed, originals, rows))
        return np.asarray(pd.Series(rows).groupby(joined).transform("first"))


def _connected(count: int, rows: np.ndarray, *targets: np.ndarray) -> np.ndarray:
    """Return the connected component of each of the `rows`, in a graph of `count` nodes.

    Each array of `targets` links `rows[i]` to its own entry i.
    """
    ends = np.tile(rows, len(targets)), np.concatenate(targets)
    links = coo_array((np.ones(len(ends[0])), ends), shape=(count, count))
    return np.asarray(connected_components(links, directed=False)[1][rows])


def doubt_grouped(rows: Rows, columns: Iterable[Column], sets: SetNames, reading: Reading) -> None:
    """Raise a doubt if rows seem to belong together, although `data.document` is not set.

    The signs are a column of ids that repeat, or rows of the trusted or test set that lie in tight
    clusters away from the training rows.
    """
    if repeating := repeating_id(columns, rows):
        name, count, distinct = repeating
        finding = f"{quote(name)} looks like an id, and has {distinct:,} values in {count:,} rows"
        reading.doubt("grouped", f"{finding}. Rows that share one seem to belong together, {_HARM}")
        return
    for role in Role.TRUSTED, Role.TEST:
        if fraction := clumped_share(rows, role):
            reading.doubt(
                "grouped",
                f"{fraction:.0%} of the rows of {sets[role]} lie far closer to a few others of it "
                f"than to any training row. They seem to belong together, {_HARM}",
            )
