"""The parts of a report, which the terminal, the page and W&B all render."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import pandas as pd

Outlet = Literal["terminal", "page", "wandb"]


@dataclass(frozen=True)
class Finding:
    """A sentence of a report's answer, and the numbers behind it.

    Args:
        kind: What it is about, such as "ranking", for code that looks for it. A plugin's finding
            replaces the report's own findings of the same kind.
        text: The sentence.
        detail: Further sentences, which are shown less prominently.
        tone: "supported" or "contradicted" colours it, "warning" marks a doubt, and "failed" opens
            the page with it in red. "command" sets the detail as code. Any other word, such as
            "inconclusive", is only recorded.
        numbers: The values that the sentences state, by name. If `repeats_needed` lists any numbers
            of repeats, the report gives the command that adds them.
    """

    kind: str
    text: str
    detail: str = ""
    tone: str = ""
    numbers: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Section:
    """A part of a report. All its texts are shown as they are, and never read as markup.

    Args:
        title: The page's heading above its tables. Without one, they follow the previous section.
        findings: Its part of the answer, with which the page opens and the terminal ends.
        tables: By the names that W&B gives them. The index is not shown, nor is an empty table.
        notes: Sentences in small print, below the tables.
        terms: Definitions for the page's glossary, by term.
        pictures: Small pictures of samples, each as a PNG with a caption. Only the page has them.
        files: Files that the terminal lists among the results.
        folded: For a table's name, a caption under which the page folds that table away.
        shown_in: Where it appears. Leave out "wandb" if it holds any of the user's samples.
        above_figures: Put it above the page's figures, and not below the table of results.
        replaces_results: It holds the main result, so that the losses of training step back: no
            finding names the best job, and the terminal does not list a single job's metrics.
    """

    title: str = ""
    findings: Sequence[Finding] = ()
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    notes: Sequence[str] = ()
    terms: Mapping[str, str] = field(default_factory=dict)
    pictures: Sequence[tuple[bytes, str]] = ()
    files: Sequence[Path] = ()
    folded: Mapping[str, str] = field(default_factory=dict)
    shown_in: Sequence[Outlet] = ("terminal", "page", "wandb")
    above_figures: bool = False
    replaces_results: bool = False

    @property
    def filled_tables(self) -> dict[str, pd.DataFrame]:
        """The tables that have any rows."""
        return {name: table for name, table in self.tables.items() if len(table)}


@dataclass(frozen=True)
class Marked:
    """A cell of a table that the page sets off. Elsewhere it is just its text.

    Attributes:
        tone: "clear" sets the cell in bold, and "failed" makes its row red.
        remark: Small print below the text.
    """

    text: str
    tone: str = ""
    remark: str = ""

    def __str__(self) -> str:
        return self.text


def cell_text(value: Any) -> str:
    """Return a cell of a table as text, with four significant digits if it is a float."""
    return f"{value:.4g}" if isinstance(value, float) else str(value)
