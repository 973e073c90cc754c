"""Joining the rows of a user's files into one `Samples`, whatever the files' format."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bistable.core.errors import InputError
from bistable.data.doubts import UNSURE, few
from bistable.data.duplicates import MOST_COPIES
from bistable.data.grouping import Column, Rows
from bistable.data.pool import pieces
from bistable.data.samples import Role, Samples
from bistable.data.scaling import extreme, fit_inputs, fit_scale, standardise
from bistable.plugins.files.agreement import compare_classes
from bistable.plugins.files.arrays_file import LazyRows, Prepare
from bistable.plugins.files.documents import Documents, doubt_grouped
from bistable.plugins.files.labels import check_classes, fold, number_classes, regression_targets
from bistable.plugins.files.limits import SET_KEYS
from bistable.plugins.files.phrases import counted, listing, quote, quoted
from bistable.plugins.files.reading import Reading
from bistable.plugins.files.repeated_rows import Repetition

SET_NAMES = {Role.TRAIN: "training", Role.TRUSTED: "trusted", Role.TEST: "test"}
_YES = {"true", "t", "yes", "y", "1", "x", "trusted", "✓", "✔"}
_NO = {"false", "f", "no", "n", "0", "", "-", "untrusted", "nan", "na", "n/a"}


class Part(NamedTuple):
    """The labels and other facts about the rows of one file, with one entry for each row.

    Attributes:
        file: What messages call the file.
        role: The set that the file was given as.
        labels: The labels as text.
        ids: The values of `data.id`, if that is set.
        marks: The values of `data.trusted`, if that is set and this is the training file.
        values: For a regression, the labels as numbers, if the reader has parsed them.
        documents: The values of `data.document`, if that is set.
    """

    file: str
    role: Role
    labels: Sequence[str]
    ids: Sequence[str] | None = None
    marks: Sequence[str] | None = None
    values: np.ndarray | None = None
    documents: Sequence[str] | None = None


class JoinedRows:
    """The rows of all files, concatenated, each with its target and its set.

    A reader builds this first, fits its encoding on `train_rows`, and then calls `samples`. A row
    without a label has the role -1, and is left out.

    Args:
        parts: One for each file. The training file comes first.
        encoding: The record of how inputs are made, to which this adds how the labels were read.
        reading: The keys of `data`.
    """

    def __init__(self, parts: Sequence[Part], encoding: dict[str, Any], reading: Reading) -> None:
        encoding["allow"] = reading.allow
        self.reading, self.encoding, self.classes = reading, encoding, list[str]()
        if reading.task == "regression":  # rows are split as if they were all of one class
            values = np.concatenate([regression_targets(p.file, p.labels, p.values) for p in parts])
            targets = np.where(np.isnan(values), -1, 0)
        else:
            targets, self.classes = number_classes([part.labels for part in parts], reading)
        roles = np.concatenate([np.full(len(part.labels), part.role, np.int64) for part in parts])
        for part in parts:
            _check_labelled(part, targets[roles == part.role], reading)
        if self.classes:
            train, others = np.split(targets, [len(parts[0].labels)])
            check_classes(parts[0].file, self.classes, train, others, reading)
        roles[targets < 0] = -1
        self.documents = None
        if parts[0].documents is not None:
            self.documents = Documents([part.documents or () for part in parts], reading)
            encoding["document"] = True
        self._choose_trusted(parts[0], targets, roles)
        if not self.classes:
            targets = self._standardised_targets(values, roles)

        self.parts, self.targets, self.roles = parts, targets, roles
        #: The rows of the first part that statistics may be taken from.
        self.train_rows = np.flatnonzero(roles == Role.TRAIN)
        files = dict.fromkeys(Role, parts[0].file) | {part.role: part.file for part in parts}
        self._names = {role: f"the {SET_NAMES[role]} set ({files[role]})" for role in Role}
        if self.classes:
            compare_classes(self.classes, targets, roles, self._names, reading)

    def _standardised_targets(self, values: np.ndarray, roles: np.ndarray) -> np.ndarray:
        """Return a regression's targets, standardised by the training rows. Record the scale."""
        training = values[roles == Role.TRAIN]
        self.encoding["target"] = fitted = fit_scale(training)
        targets = standardise(values, fitted)
        outliers = values[extreme(values, fit_inputs(training))]
        if len(outliers):
            self.reading.doubt("extremes", f"the targets {listing(outliers, 5)} dwarf the others")
        self.reading.note(f"The targets were divided by their deviation, {fitted['scale']:.4g}.")
        return targets

    def _choose_trusted(self, train: Part, targets: np.ndarray, roles: np.ndarray) -> None:
        """Move training rows into the trusted set, by changing `roles` in place.

        These are the rows that `data.trusted` marks. If the user gave no trusted rows at all, a
        random fraction `data.holdout` of the training rows stands in for them.
        """
        if train.marks is not None:
            marked = np.flatnonzero(_marked(train.marks, train.file))
            roles[marked[roles[marked] >= 0]] = Role.TRUSTED
        elif Role.TRUSTED not in roles:
            if self.reading.holdout == 0:
                return
            rows = np.flatnonzero(roles == Role.TRAIN)
            roles[self._stand_ins(rows, targets[rows])] = Role.TRUSTED
            self.encoding["stand_in"] = True
            self.reading.warn(
                f"no trusted set was given, so random rows of {train.file} stand in for one. "
                "That set is not clean: its labels are as unreliable as the others. "
                "Name checked samples with data.val=PATH."
            )
        self._require_both_sets(train, roles)

    def _stand_ins(self, rows: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return the training rows that stand in for trusted ones: whole documents, if named."""
        fraction, seed = self.reading.holdout, self.reading.seed
        if self.documents is None:
            return np.asarray(rows[_hold_out(targets, fraction, seed)])
        documents = self.documents.first[rows]
        labels = pd.Series(targets).groupby(documents).agg(["min", "max"])
        has_one_label = labels["min"].eq(labels["max"]).all()
        classes = labels["min"].to_numpy() if has_one_label else np.zeros(len(labels), int)
        held_out = labels.index[_hold_out(classes, fraction, seed)]
        return np.asarray(rows[np.isin(documents, held_out)])

    def _require_both_sets(self, train: Part, roles: np.ndarray) -> None:
        """Raise InputError if the training set or the trusted set has no rows."""
        for role in Role.TRAIN, Role.TRUSTED:
            if role in roles:
                continue
            cure = "Add rows" if train.marks is None else "Mark some rows, not all, in data.trusted"
            raise InputError(
                f"{train.file} leaves no rows for the {SET_NAMES[role]} set. {cure}, "
                "or give the trusted rows apart, with data.val=PATH."
            )

    def samples(
        self,
        inputs: Sequence[np.ndarray],
        prepare: Prepare = np.asarray,
        same: Sequence[np.ndarray] = (),
        cells: pd.DataFrame | None = None,
        pictures: np.ndarray | None = None,
        groups: np.ndarray | None = None,
        written: Sequence[np.ndarray] = (),
        columns: Iterable[Column] = (),
    ) -> Samples:
        """Return the labelled rows as `Samples`, ordered by set, after checking them for leaks.

        Args:
            inputs: An array (rows, ...) for each part.
            prepare: Turns some rows of `inputs` into what a model gets.
            same: An array for each part by which copies are recognised, if not by their `inputs`.
            cells: The rows as text, for a report.
            pictures: The images whose features the inputs are, for a report.
            groups: The name of the source of each row of the first part.
            written: For each part, its numbers before standardising, by which rounded copies are
                recognised. The default is `same`.
            columns: The columns that may show which rows belong together, with a value for every
                row.
        """
        same = same or inputs
        order, documents, keys = self._without_shared_rows(same, written or same)
        fields = {}
        if self.documents or len(np.unique(documents)) < len(order):
            fields["document"] = documents
        joined: Any = LazyRows(inputs, order, prepare)
        if not any(isinstance(each, np.memmap) for each in inputs):
            joined = np.concatenate(list(pieces(joined)))
        if self.documents:
            self.documents.check(order, self.roles[order], self._names)
        elif not self.reading.earlier_rules:
            row_classes = self.targets[order] if self.classes else np.zeros(len(order), int)
            rows = Rows(joined, keys, row_classes, self._given_roles(order))
            kept = (replace(column, values=column.values[order]) for column in columns)
            doubt_grouped(rows, kept, self._names, self.reading)
        roles, ids = self.roles[order], _unique_ids(self.parts, order, self.reading)
        summary = self._summary(roles, joined.shape[1:])
        cells = None if cells is None else cells.take(order).reset_index(drop=True)
        details: Any = {"cells": cells, "pictures": None if pictures is None else pictures[order]}
        details |= {"encoding": self.encoding, "notes": [summary, *self.reading.notes]}
        details |= {"examined": True, "copies_only": not self.documents}
        if groups is not None:
            numbers, group_names = pd.factorize(groups, sort=True)
            numbers = np.pad(numbers, (0, len(self.roles) - len(groups)), constant_values=-1)
            fields["group"], details["groups"] = numbers[order], group_names.tolist()
        targets = self.targets[order]
        return Samples(joined, targets, self.classes, roles, ids, fields=fields, **details)

    def _summary(self, roles: np.ndarray, input_shape: Sequence[int]) -> str:
        """Return the sentence that tells how many rows and classes were read."""
        sizes = [f"{np.sum(roles == role):,} {SET_NAMES[role]}" for role in Role]
        classes = f"{len(self.classes)} classes: {quoted(self.classes)}"
        return (
            f"Read {sizes[0]}, {sizes[1]} and {sizes[2]} rows, with inputs of size "
            f"{' × '.join(map(str, input_shape))} and "
            f"{classes if self.classes else 'a number as target'}."
        )

    def _given_roles(self, rows: np.ndarray) -> np.ndarray:
        """Return the sets that the user has put these rows in: stand-ins are training rows."""
        roles = self.roles[rows]
        if "stand_in" in self.encoding:
            roles[roles == Role.TRUSTED] = Role.TRAIN
        return np.asarray(roles)

    def _without_shared_rows(
        self, same: Sequence[np.ndarray], written: Sequence[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Drop each row that a later set has too, and order the others by set.

        Return the positions of the rows that stay, the document of each, and the hash of its
        inputs. A document is named by its first row. Copies within a set form one document.
        """
        rows = np.flatnonzero(self.roles >= 0)
        ids = np.array([i for p in self.parts for i in p.ids or [""] * len(p.labels)], object)
        compared, numbers = (LazyRows(each, rows, _as_float32) for each in (same, written))
        with np.errstate(over="ignore"):
            repetition = Repetition(
                compared, ids[rows], self.targets[rows], self._given_roles(rows), self.reading
            )
            replaced = repetition.replaced(self._names, numbers, self.roles[rows])
            originals = rows[repetition.originals()]
        kept = ~replaced | self._restored(rows, replaced)
        rows, originals, keys = rows[kept], originals[kept], repetition.rows["key"].to_numpy()[kept]
        if copies := len(rows) - len(np.unique(originals)):
            self.reading.note(
                f"Found {counted(copies, 'row')} repeating another. Copies stay in one set, and "
                "count as one in intervals. If they are separate cases, set data.allow=copies."
            )
        if self.documents:
            originals = self.documents.with_copies(rows, originals)
        if "stand_in" in self.encoding:
            # The stand-ins were picked without regard to copies, so move each copy to its original.
            self.roles[rows] = self.roles[originals]
            self._require_both_sets(self.parts[0], self.roles[rows])
        order = self.roles[rows].argsort(kind="stable")
        return rows[order], originals[order], keys[order]

    def _restored(self, rows: np.ndarray, replaced: np.ndarray) -> np.ndarray:
        """Return a mask of the training rows that stay although a later set has them too.

        If dropping the `replaced` rows would remove a whole class from the training set, as after
        oversampling, this raises a doubt. If the user overrules it, that class keeps its rows.
        """
        if not self.classes or self.reading.earlier_rules:
            return np.zeros(len(rows), bool)
        training, targets = self.roles[rows] == Role.TRAIN, self.targets[rows]
        before = np.bincount(targets[training], minlength=len(self.classes))
        after = np.bincount(targets[training & ~replaced], minlength=len(self.classes))
        # A class of a few rows may all have been checked, and cleaning goes on without it.
        lost = np.flatnonzero((after == 0) & (before > MOST_COPIES))
        if len(lost):
            self.reading.doubt(
                "copies",
                f"Every row of class {quoted(self.classes[c] for c in lost)} in "
                f"{self._names[Role.TRAIN]} stands in another set too, as when a class is "
                "oversampled before the data are split, so scores look too good",
            )
        return np.asarray(training & np.isin(targets, lost))


def _as_float32(rows: np.ndarray) -> np.ndarray:
    return rows.astype(np.float32) + 0  # adding 0 turns -0.0 into 0.0


def _marked(marks: Sequence[str], file: str) -> np.ndarray:
    """Return a mask of the rows whose value of `data.trusted` means yes."""
    folded = pd.Series(marks, dtype="category").map(fold)
    unclear = np.flatnonzero(~folded.isin(_YES | _NO)).tolist()
    if unclear:
        row = unclear[0]
        raise InputError(
            f"{file}, row {row + 1}: data.trusted holds {quote(marks[row])}, which is "
            "neither yes nor no. Write true/false, yes/no, 1/0, or x and nothing."
        )
    return np.asarray(folded.isin(_YES))


def _hold_out(targets: np.ndarray, fraction: float, seed: int) -> pd.Index:
    """Return the positions of a random `fraction` of each class.

    A class of two or more rows has at least one row held out, and at least one left.
    """
    shuffled = pd.Series(targets).take(np.random.default_rng(seed).permutation(len(targets)))
    sizes, places = np.bincount(targets)[shuffled], shuffled.groupby(shuffled).cumcount()
    return shuffled.index[places < np.round(fraction * sizes).clip(1, sizes - 1)]


def _check_labelled(part: Part, targets: np.ndarray, reading: Reading) -> None:
    """Report a file's rows that have no label. Raise InputError if none has one."""
    rows = np.flatnonzero(targets < 0)
    if len(rows) == len(targets):
        raise InputError(
            f"{part.file} has no labelled rows. Fill in the labels, or check "
            f"data.{SET_KEYS[part.role]} and data.label."
        )
    if len(rows):
        written = [part.labels[row] for row in rows.tolist()]
        ambiguous = 0  # labels such as "NA", which may also name a class
        if reading.task != "regression":
            ambiguous = sum(fold(label) in UNSURE for label in written)
        # With many classes the threshold is lower, so that a whole class does not count as a few.
        rare = few(ambiguous, len(targets) * min(1, 10 / (targets.max() + 1)))
        what = f"{counted(len(rows), 'row')} with no label ({quoted(sorted(set(written)))})"
        reading.doubt("unlabelled", f"{part.file}: left out {what}: row {listing(rows + 1)}", rare)


def _unique_ids(parts: Sequence[Part], order: np.ndarray, reading: Reading) -> list[str]:
    """Return a unique id for each row in `order`.

    A row without an id is named by its position, as in "train:7". An id that occurs again gets a
    number, as in "a#2".
    """
    ids, seen, renamed = list[str](), Counter[str](), []
    for part in parts:
        given = part.ids or [""] * len(part.labels)
        ids += [name or f"{SET_KEYS[part.role]}:{row}" for row, name in enumerate(given, 1)]
        if blank := [row for row, name in enumerate(part.ids or (), 1) if not name]:
            reading.warn(f"{part.file} has no id in row {listing(blank)}, which goes by its place.")
    taken = set(ids)
    for row in sorted(order.tolist()):
        name = ids[row]
        seen[name] += 1
        if seen[name] > 1:
            while f"{name}#{seen[name]}" in taken:
                seen[name] += 1
            ids[row] = f"{name}#{seen[name]}"
            renamed.append(ids[row])
    if renamed:
        reading.warn(f"renamed {counted(len(renamed), 'duplicate id')}: {quoted(renamed, 5)}.")
    return [ids[row] for row in order]
