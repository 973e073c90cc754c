"""Joins the labels and ids of a user's files into one pool, whatever the files' format."""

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
from bistable.plugins.files.arrays_file import Mapped, Prepare
from bistable.plugins.files.documents import Documents, doubt_grouped
from bistable.plugins.files.labels import check_classes, fold, measurements, number_classes
from bistable.plugins.files.limits import KEYS
from bistable.plugins.files.phrases import counted, listing, quote, quoted
from bistable.plugins.files.reading import Reading
from bistable.plugins.files.repeated_rows import Repetition

NAMES = {Role.TRAIN: "training", Role.TRUSTED: "trusted", Role.TEST: "test"}
_YES = {"true", "t", "yes", "y", "1", "x", "trusted", "✓", "✔"}
_NO = {"false", "f", "no", "n", "0", "", "-", "untrusted", "nan", "na", "n/a"}


class Part(NamedTuple):
    """What one file says about its rows, as text. `marks` are the values of `data.trusted`."""

    file: str
    role: Role
    labels: Sequence[str]
    ids: Sequence[str] | None = None
    marks: Sequence[str] | None = None
    values: np.ndarray | None = None  # the labels as numbers, for regression
    documents: Sequence[str] | None = None  # the values of `data.document`


class Pool:
    """The parts' rows, laid end to end. One without a label has the role -1."""

    def __init__(self, parts: Sequence[Part], encoding: dict[str, Any], reading: Reading) -> None:
        encoding["allow"] = reading.allow
        self.reading, self.encoding, self.classes = reading, encoding, list[str]()
        if reading.task == "regression":  # rows are dealt as if they were of one class
            values = np.concatenate([measurements(p.file, p.labels, p.values) for p in parts])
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
            self.encoding["target"] = fitted = fit_scale(values[roles == Role.TRAIN])
            targets = standardise(values, fitted)
            if len(far := values[extreme(values, fit_inputs(values[roles == Role.TRAIN]))]):
                reading.doubt("extremes", f"the targets {listing(far, 5)} dwarf the others")
            reading.note(f"The targets were divided by their deviation, {fitted['scale']:.4g}.")

        self.parts, self.targets, self.roles = parts, targets, roles
        #: The rows of the first part that statistics may be taken from.
        self.train_rows = np.flatnonzero(roles == Role.TRAIN)
        files = dict.fromkeys(Role, parts[0].file) | {part.role: part.file for part in parts}
        self._names = {role: f"the {NAMES[role]} set ({files[role]})" for role in Role}
        if self.classes:
            compare_classes(self.classes, targets, roles, self._names, reading)

    def _choose_trusted(self, train: Part, targets: np.ndarray, roles: np.ndarray) -> None:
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
        share, seed = self.reading.holdout, self.reading.seed
        if self.documents is None:
            return np.asarray(rows[_hold_out(targets, share, seed)])
        documents = self.documents.first[rows]
        labels = pd.Series(targets).groupby(documents).agg(["min", "max"])
        has_one_label = labels["min"].eq(labels["max"]).all()
        classes = labels["min"].to_numpy() if has_one_label else np.zeros(len(labels), int)
        return np.asarray(rows[np.isin(documents, labels.index[_hold_out(classes, share, seed)])])

    def _require_both_sets(self, train: Part, roles: np.ndarray) -> None:
        for role in {Role.TRAIN, Role.TRUSTED} - set(np.unique(roles).tolist()):
            cure = "Add rows" if train.marks is None else "Mark some rows, not all, in data.trusted"
            raise InputError(
                f"{train.file} leaves no rows for the {NAMES[role]} set. {cure}, "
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
        """Return the finished samples, set by set.

        Args:
            inputs: Those of each part, which `prepare` turns into what a model gets.
            same: What tells whether two rows are copies, if not their `inputs`.
            cells: The rows as text, for a report.
            pictures: The images whose features the inputs are, for a report.
            groups: The name of the source of each row of the first part.
            written: The numbers before standardising, if `same` lacks them, for rounded copies.
            columns: Those that may show which rows belong together, with a value for every row.
        """
        same = same or inputs
        order, originals, keys = self._without_shared_rows(same, written or same)
        fields = {}
        if self.documents or len(np.unique(originals)) < len(order):
            fields["document"] = originals
        joined: Any = Mapped(inputs, order, prepare)
        if not any(isinstance(each, np.memmap) for each in inputs):
            joined = np.concatenate(list(pieces(joined)))
        if self.documents:
            self.documents.check(order, self.roles[order], self._names)
        elif not self.reading.earlier_rules:
            classes_of = self.targets[order] if self.classes else np.zeros(len(order), int)
            rows = Rows(joined, keys, classes_of, self._given_roles(order))
            kept = (replace(column, values=column.values[order]) for column in columns)
            doubt_grouped(rows, kept, self._names, self.reading)
        roles, names = self.roles[order], _unique_ids(self.parts, order, self.reading)
        sizes = [f"{np.sum(roles == role):,} {NAMES[role]}" for role in Role]
        classes = f"{len(self.classes)} classes: {quoted(self.classes)}"
        summary = (
            f"Read {sizes[0]}, {sizes[1]} and {sizes[2]} rows, with inputs of size "
            f"{' × '.join(map(str, joined.shape[1:]))} and "
            f"{classes if self.classes else 'a number as target'}."
        )
        cells = None if cells is None else cells.take(order).reset_index(drop=True)
        shown: Any = {"cells": cells, "pictures": None if pictures is None else pictures[order]}
        shown |= {"encoding": self.encoding, "notes": [summary, *self.reading.notes]}
        shown |= {"examined": True, "copies_only": not self.documents}
        if groups is not None:
            numbers, called = pd.factorize(groups, sort=True)
            numbers = np.pad(numbers, (0, len(self.roles) - len(groups)), constant_values=-1)
            fields["group"], shown["groups"] = numbers[order], called.tolist()
        targets = self.targets[order]
        return Samples(joined, targets, self.classes, roles, names, fields=fields, **shown)

    def _given_roles(self, rows: np.ndarray) -> np.ndarray:
        """Return the sets that the user has put these rows in: stand-ins are training rows."""
        roles = self.roles[rows]
        if "stand_in" in self.encoding:
            roles[roles == Role.TRUSTED] = Role.TRAIN
        return np.asarray(roles)

    def _without_shared_rows(
        self, same: Sequence[np.ndarray], written: Sequence[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the rows that stay, set by set, with the document and the inputs' hash of each.

        A document is named by its first row. Copies within a set are one document.
        """
        rows = np.flatnonzero(self.roles >= 0)
        ids = np.array([i for p in self.parts for i in p.ids or [""] * len(p.labels)], object)
        compared, numbers = (Mapped(each, rows, _as_float32) for each in (same, written))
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
        if "stand_in" in self.encoding:  # which were picked without regard to copies
            self.roles[rows] = self.roles[originals]
            self._require_both_sets(self.parts[0], self.roles[rows])
        order = self.roles[rows].argsort(kind="stable")
        return rows[order], originals[order], keys[order]

    def _restored(self, rows: np.ndarray, replaced: np.ndarray) -> np.ndarray:
        """Stop if the training set loses a whole class with its copies, as after oversampling.

        If that doubt is overruled, return the training rows of such classes, which then stay.
        """
        if not self.classes or self.reading.earlier_rules:
            return np.zeros(len(rows), bool)
        training, targets = self.roles[rows] == Role.TRAIN, self.targets[rows]
        before, after = (
            np.bincount(targets[chosen], minlength=len(self.classes))
            for chosen in (training, training & ~replaced)
        )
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
    """Which rows the values of `data.trusted` mark."""
    folded = pd.Series(marks, dtype="category").map(fold)
    for row in np.flatnonzero(~folded.isin(_YES | _NO)).tolist():
        raise InputError(
            f"{file}, row {row + 1}: data.trusted holds {quote(marks[row])}, which is "
            "neither yes nor no. Write true/false, yes/no, 1/0, or x and nothing."
        )
    return np.asarray(folded.isin(_YES))


def _hold_out(targets: np.ndarray, share: float, seed: int) -> pd.Index:
    """The positions of a random `share` of each class. Both sides get a row where there are two."""
    shuffled = pd.Series(targets).take(np.random.default_rng(seed).permutation(len(targets)))
    sizes, places = np.bincount(targets)[shuffled], shuffled.groupby(shuffled).cumcount()
    return shuffled.index[places < np.round(share * sizes).clip(1, sizes - 1)]


def _check_labelled(part: Part, targets: np.ndarray, reading: Reading) -> None:
    rows = np.flatnonzero(targets < 0)
    if len(rows) == len(targets):
        raise InputError(
            f"{part.file} has no labelled rows. Fill in the labels, or check "
            f"data.{KEYS[part.role]} and data.label."
        )
    if len(rows):
        written = [part.labels[row] for row in rows.tolist()]
        words = sum(fold(label) in UNSURE for label in written if reading.task != "regression")
        found = f"{counted(len(rows), 'row')} with no label ({quoted(sorted(set(written)))})"
        rare = few(words, len(targets) * min(1, 10 / (targets.max() + 1)))  # and no whole class
        reading.doubt("unlabelled", f"{part.file}: left out {found}: row {listing(rows + 1)}", rare)


def _unique_ids(parts: Sequence[Part], order: np.ndarray, reading: Reading) -> list[str]:
    """An id for each row. One without an id goes by its place; a repeated one gets a number."""
    ids, seen, repeats = list[str](), Counter[str](), []
    for part in parts:
        given = part.ids or [""] * len(part.labels)
        ids += [name or f"{KEYS[part.role]}:{row}" for row, name in enumerate(given, 1)]
        if blank := [row for row, name in enumerate(part.ids or (), 1) if not name]:
            reading.warn(f"{part.file} has no id in row {listing(blank)}, which goes by its place.")
    taken = set(ids)
    for row in sorted(order.tolist()):
        seen[name := ids[row]] += 1
        if seen[name] > 1:
            while f"{name}#{seen[name]}" in taken:
                seen[name] += 1
            ids[row] = f"{name}#{seen[name]}"
            repeats.append(ids[row])
    if repeats:
        reading.warn(f"renamed {counted(len(repeats), 'duplicate id')}: {quoted(repeats, 5)}.")
    return [ids[row] for row in order]
