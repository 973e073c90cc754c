"""The settings with which a user's files are read, and the notes and warnings that result.

A "doubt" is a sign that the data may be misread, such as a column that restates the label. It stops
the run, unless it affects only a few rows or the user names it in `data.allow`.
"""

from dataclasses import field
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveInt
from pydantic.dataclasses import dataclass

from bistable.core.arguments import explain_validation_errors
from bistable.core.errors import Caution, InputError
from bistable.core.settings import STRICT
from bistable.data.doubts import check_allowed
from bistable.plugins.files.phrases import escaped

Name = Annotated[str, BeforeValidator(str)]  # Hydra turns a name like 64 into a number


def _as_list(value: Any) -> Any:
    """Return a single name as a list of one, and None as an empty list."""
    if type(value) in (str, int):
        return [value]
    return value or []


Names = Annotated[list[Name], BeforeValidator(_as_list)]
#: The doubts that `data.allow` can overrule, each with its cure.
CURES = {
    "categories": "Spell each value alike in all sets, or use data.drop.",
    "classes": "Spell each class alike in all sets. If they differ, set data.verbatim=true.",
    "codes": "Say what it is with data.drop, data.categorical or data.keep.",
    "copies": "Give each set rows of its own.",
    "depth": "Scale them all alike to 0-65535, or floats to 0-1, or use data=arrays.",
    "documents": "Keep each document in one set. If each file numbers its own, all is well.",
    "extremes": "Check them. With data.allow=extremes they stay as they are.",
    "formulas": "Open the file in a spreadsheet program, and save it again.",
    "grouped": "Name the column or array that says which rows belong together, with "
    "data.document=NAME. For images in a sub-folder each, set data.document=folder.",
    "images": "Save them as PNG or JPEG, or remove them.",
    "lists": "Give each value a column, or use data.drop or data=arrays.",
    "placeholders": "If it means no label, empty it. If it is a class, set data.verbatim=true.",
    "quotes": "Remove a stray quote, or set data.quotes=false. If all is right, data.quotes=true.",
    "restated": "Remove it. In a table, name it in data.drop.",
    "sets": "If they are sets, give each its own key: data.train, data.val or data.test.",
    "sheets": "Set data.sheet=NAME, or one for each set: 'data.sheet={train:A,val:B}'.",
    "short_rows": "Give every row all its separators.",
    "spellings": "To keep them apart, set data.verbatim=true.",
    "strays": "Correct them, or in a table, name the column in data.categorical or data.drop.",
    "textless": "Keep the text of every row in the one column that data.text names.",
    "units": "Give all values one unit (percent or fractions, 0-255 or 0-1) and decimal mark.",
    "unlabelled": "If a word among those names a class, set data.verbatim=true.",
    "unspaced": "",  # Chinese and Japanese are counted like any other text
}


@dataclass(frozen=True, config=STRICT, kw_only=True)
class Reading:
    """The keys of `data` that the readers use, and the notes collected while reading.

    The files in `conf/data` describe each key.
    """

    inputs: Name | None = None
    label: Name | None = None
    id: Name | None = None
    trusted: Name | None = None
    group: Name | None = None
    document: Name | None = None
    holdout: Annotated[float, Field(ge=0, lt=1)] = 0.2
    seed: int = 0
    task: Literal["classification", "regression"] | None = None
    verbatim: bool | None = None
    standardise: bool = True
    size: PositiveInt = 32
    channels: Literal[1, 3] = 3
    text: Name | None = None
    embed: Name | None = None
    tokenizer: Name | None = None
    special_tokens: bool = True
    json_lines: bool = True
    skip: Names = field(default_factory=list)
    window: Annotated[int, Field(ge=1, le=2**16)] = 32
    max_windows: dict[Literal["train", "val", "test"], PositiveInt] = field(default_factory=dict)
    root: Name | None = None
    drop: Names = field(default_factory=list)
    keep: Names = field(default_factory=list)
    categorical: Names = field(default_factory=list)
    decimal: Literal["point", "comma", ".", ","] | None = None
    sheet: dict[Literal["train", "val", "test"], Name] | str | int | float | None = None
    encoding: Name | None = None
    separator: Name | None = None
    header: Any = None
    quotes: bool | None = None
    allow: Names = field(default_factory=list)
    # A run of an earlier release reads its files as it did then. Then `allow=all` also switches off
    # the corrections, rounded and frequent copies stay, and newer checks do not stop the run.
    earlier_rules: bool = False
    # The names of columns that a table should have. Its header is recognised by one of them.
    wanted: Names = field(default_factory=list)
    # The sentences that tell the user how the files were read. A warning is a `Caution`.
    notes: list[str] = field(default_factory=list)

    def allows(self, kind: str) -> bool:
        """Return whether `data.allow` overrules the doubt `kind`."""
        return kind in self.allow or "all" in self.allow

    def switches_off(self, kind: str) -> bool:
        """Return whether the user has switched off the correction that belongs to a doubt.

        For example, `allow=extremes` leaves extreme values as they are. `allow=all` lets the run go
        on, but does not switch off any correction.
        """
        return kind in self.allow or (self.earlier_rules and "all" in self.allow)

    def doubt(self, kind: str, finding: str, rare: bool = False) -> None:
        """Raise InputError about a sign of misread data, or only warn if it is rare or allowed.

        Args:
            kind: The doubt's name, a key of `CURES`.
            finding: What was found, as a sentence without its full stop.
            rare: Whether so few rows are affected that a warning is enough.
        """
        if not rare and not self.allows(kind):
            raise InputError(
                f"{escaped(finding)}. {CURES[kind]} To go on as it is, add {kind} to data.allow, "
                f"as in data.allow={kind} (in Python, allow={kind!r})."
            )
        self.warn(f"{finding}. {CURES[kind]}")

    def note(self, sentence: str) -> None:
        """Record a sentence about how the files were read."""
        self.notes.append(escaped(sentence))

    def warn(self, sentence: str) -> None:
        """Record a sentence that is shown to the user as a warning."""
        self.notes.append(Caution(escaped(sentence)))


def start(**keys: Any) -> Reading:
    """Return the `Reading` for these keys of `data`. Raise InputError if one is invalid."""
    with explain_validation_errors("data"):
        reading = Reading(**keys)
    check_allowed(reading.allow, CURES, "files")
    return reading
