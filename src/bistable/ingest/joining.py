"""Joins the labels and ids of a user's files into one pool, whatever the files' format."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from bistable.data.samples import Role, Samples
from bistable.errors import Caution, InputError, did_you_mean
from bistable.ingest.labels import number_classes
from bistable.ingest.limits import MAX_CLASSES
from bistable.ingest.mapped import Mapped, pieces
from bistable.ingest.phrases import counted, listing, quote, quoted
from bistable.ingest.regression import check_targets, doubt_classes, is_regression
from bistable.ingest.scaling import standardise, statistics
from bistable.ingest.sets import KEYS, hold_out, read_marks

if TYPE_CHECKING:
    import pandas as pd

_SETS = {Role.TRAIN: "training", Role.TRUSTED: "trusted", Role.TEST: "test"}


@dataclass(frozen=True)
class Part:
    """What one file says about its rows, as text. `marks` are the values of `data.trusted`.

    For regression, `values` are the labels as numbers.
    """

    file: str
    role: Role
    labels: Sequence[str]
    ids: Sequence[str] | None = None
    marks: Sequence[str] | None = None
    values: Any = None


@dataclass(frozen=True, eq=False)
class Pool:
    """The labelled rows, set by set. `order` finds them among the parts' rows laid end to end."""

    order: np.ndarray
    targets: np.ndarray
    classes: list[str]
    roles: np.ndarray
    ids: list[str]
    files: dict[Role, str]
    encoding: dict[str, Any]

    @property
    def train_rows(self) -> np.ndarray:
        """The rows of the first part that statistics may be taken from."""
        return self.order[self.roles == Role.TRAIN]

    def samples(
        self,
        inputs: Sequence[np.ndarray],
        encoding: dict[str, Any],
        notes: list[str],
        cells: pd.DataFrame | None = None,
        prepare: Callable[[np.ndarray], np.ndarray] = np.asarray,
    ) -> Samples:
        """The finished samples, given the inputs of each part and the cells of all."""
        joined: Any = Mapped(inputs, self.order, prepare)
        if not any(isinstance(each, np.memmap) for each in inputs):
            joined = np.concatenate(list(pieces(joined)))
        classes = f"{len(self.classes)} classes: {quoted(self.classes)}"
        sizes = [f"{np.sum(self.roles == role):,} {_SETS[role]}" for role in Role]
        summary = (
            f"Read {sizes[0]}, {sizes[1]} and {sizes[2]} rows, with inputs of size "
            f"{' × '.join(map(str, joined.shape[1:]))} and "
            f"{classes if self.classes else 'a number as target'}."
        )
        return Samples(
            inputs=joined,
            targets=self.targets,
            classes=self.classes,
            roles=self.roles,
            ids=self.ids,
            cells=None if cells is None else cells.take(self.order).reset_index(drop=True),
            encoding=encoding | self.encoding,
            notes=[summary, *notes, *_shared_rows(self, joined)],
        )


def join(
    parts: Sequence[Part], holdout: float, seed: int, notes: list[str], task: str | None = None
) -> Pool:
    """Number the classes, name the rows and give each its role. The training part comes first."""
    train = parts[0]
    encoding: dict[str, Any] = {}
    if is_regression(task):  # rows are dealt as if they were of one class
        values = np.concatenate([check_targets(p.file, p.labels, p.values) for p in parts])
        targets, classes = np.where(np.isnan(values), -1, 0), list[str]()
    else:
        targets, classes = number_classes([each for p in parts for each in p.labels], notes)
    roles = np.concatenate([np.full(len(part.labels), part.role, np.int64) for part in parts])
    for part in parts:
        _check_labelled(part, targets[roles == part.role], notes)
    if classes:
        if task is None:
            doubt_classes(train.file, classes, len(targets), notes)
        _check_class_count(train.file, targets[roles == Role.TRAIN], classes)

    labelled = targets >= 0
    if train.marks is not None:
        roles[np.flatnonzero(read_marks(train.marks, train.file))] = Role.TRUSTED
    elif Role.TRUSTED not in roles and holdout != 0:
        encoding["stand_in"] = True
        rows = np.flatnonzero(labelled & (roles == Role.TRAIN))
        held = rows[hold_out(targets[rows], holdout, seed)]
        roles[held] = Role.TRUSTED
        notes.append(
            Caution(
                f"no trusted set was given, so {counted(len(held), 'random row')} of "
                f"{train.file} stand in for one. That set is not clean: its labels are as "
                "unreliable as the others. Name checked samples with data.val=PATH."
            )
        )
    for role in (Role.TRAIN, Role.TRUSTED):
        if role not in roles[labelled] and (train.marks or holdout != 0):
            cure = "Add rows" if train.marks is None else "Mark some rows, not all, in data.trusted"
            raise InputError(
                f"{train.file} leaves no rows for the {_SETS[role]} set. {cure}, "
                "or give the trusted rows apart, with data.val=PATH."
            )

    order = np.flatnonzero(labelled)[np.argsort(roles[labelled], kind="stable")]
    ids = _unique_ids(parts, notes)
    files = dict.fromkeys(Role, train.file) | {part.role: part.file for part in parts}
    if not classes:
        mean, scale = statistics(values[roles == Role.TRAIN])
        targets = standardise(values, mean, scale)
        encoding["target"] = {"mean": float(mean), "scale": float(scale)}
        notes.append(f"Losses are in units of the training targets' deviation, {scale:.4g}.")
    ids = [ids[i] for i in order]
    pool = Pool(order, targets[order], classes, roles[order], ids, files, encoding)
    if classes and Role.TRUSTED in pool.roles:
        notes.extend(_thin_classes(pool))
    return pool


def _check_labelled(part: Part, targets: np.ndarray, notes: list[str]) -> None:
    rows = np.flatnonzero(targets < 0)
    if len(rows) == len(targets):
        raise InputError(
            f"{part.file} has no labelled rows. Fill in the labels, or check "
            f"data.{KEYS[part.role]} and data.label."
        )
    if len(rows):
        written = quoted(sorted({part.labels[row] for row in rows.tolist()}))
        notes.append(
            Caution(
                f"{part.file}: left out {counted(len(rows), 'row')} with no label "
                f"({written}): row {listing(rows + 1)}."
            )
        )


def _check_class_count(file: str, targets: np.ndarray, classes: list[str]) -> None:
    present = np.unique(targets[targets >= 0])
    if len(present) == 1:
        raise InputError(
            f"{file} has one class only, {quote(classes[present[0]])}, and two are needed. "
            "Add samples of another class, or check that these are the labels."
        )
    if len(classes) > MAX_CLASSES or len(present) > max(20, len(targets) / 2):
        raise InputError(
            f"{file}: {len(classes):,} different labels for {len(targets):,} rows "
            f"({quoted(classes, 3)}) look like ids or measurements. There can be one class for "
            f"every two rows, and {MAX_CLASSES:,} at most. Check data.label, group the labels, "
            "or predict numbers with data.task=regression."
        )


def _unique_ids(parts: Sequence[Part], notes: list[str]) -> list[str]:
    """An id for every row. A row without one goes by its place; a repeated one gets a number."""
    ids: list[str] = []
    seen: Counter[str] = Counter()
    taken = {name for part in parts for name in part.ids or ()}
    for part in parts:
        repeats = []
        if part.ids and (blank := [row for row, name in enumerate(part.ids, 1) if not name]):
            notes.append(
                Caution(
                    f"{part.file} has no id in row {listing(blank)}. Such rows go by their "
                    f"place, like '{KEYS[part.role]}:{blank[0]}'."
                )
            )
        for row, given in enumerate(part.ids or [""] * len(part.labels), 1):
            name = unique = given or f"{KEYS[part.role]}:{row}"
            seen[name] += 1
            if seen[name] > 1:
                while (unique := f"{name}#{seen[name]}") in taken:
                    seen[name] += 1
                repeats.append(f"row {row} as {quote(unique)}")
            ids.append(unique)
        if repeats:
            notes.append(
                Caution(
                    f"{part.file} has {counted(len(repeats), 'duplicate id')}, used before in "
                    f"this or another set. The rows were kept and renamed: {listing(repeats, 5)}."
                )
            )
    return ids


def _thin_classes(pool: Pool) -> list[str]:
    """Warnings of classes that a set lacks, which are often mistyped labels."""
    notes: list[str] = []
    for role, effect in (
        (Role.TRUSTED, "their training rows may be flagged even where they are right"),
        (Role.TRAIN, "the training rows cannot teach them"),
    ):
        present = {pool.classes[number] for number in np.unique(pool.targets[pool.roles == role])}
        if absent := [name for name in pool.classes if name not in present]:
            hint = did_you_mean(absent[0], sorted(present)) if len(absent) == 1 else ""
            notes.append(
                Caution(
                    f"the {_SETS[role]} set ({pool.files[role]}) has no sample of class "
                    f"{quoted(absent)}. Such classes were kept, but {effect}.{hint}"
                )
            )
    return notes


def _shared_rows(pool: Pool, inputs: np.ndarray) -> list[str]:
    """Warnings of rows whose inputs also stand in an earlier set."""
    first: dict[int, int] = {}
    shared: dict[tuple[Role, Role], list[str]] = {}
    roles = [Role(role) for role in pool.roles.tolist()]
    for row, values in enumerate(row for piece in pieces(inputs) for row in piece):
        twin = first.setdefault(hash(values.tobytes()), row)
        if roles[twin] != roles[row]:
            pair = f"{quote(pool.ids[row])} = {quote(pool.ids[twin])}"
            shared.setdefault((roles[row], roles[twin]), []).append(pair)
    return [
        Caution(
            f"the {_SETS[later]} set ({pool.files[later]}) shares the inputs of "
            f"{counted(len(pairs), 'row')} with the {_SETS[earlier]} set ({pool.files[earlier]}): "
            f"{listing(pairs, 5)}. They were kept; if they are copies, scores will look too good."
        )
        for (later, earlier), pairs in shared.items()
    ]
