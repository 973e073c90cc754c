"""What a user asks of a report's figures and of `results.tex`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from bistable.core.errors import InputError, did_you_mean
from bistable.report.sweep import Sweep
from bistable.runs.files import COSTS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: The widths of a column and of the text in most two-column papers, in inches.
WIDTHS = {"column": 3.25, "text": 6.75}
NARROWEST, WIDEST = 2, 20


@dataclass(frozen=True)
class Request:
    """What to show in place of what the runs ask for.

    Attributes:
        figure: A figure's name, a user's dotted path, or a function.
        panels: The columns of `results.tex`. Each of them that is no cost also gets a panel.
        x: The axis of figures along the steps: k, or one of the costs.
        labels: Texts for keys, values and metrics, as for `Sweep.with_labels`.
        title: The heading of the figure, the table and the page. An empty one removes the figure's.
        width: Of the figures and the table, in inches.
    """

    figure: "str | Callable[..., Figure] | None" = None
    panels: Sequence[str] = ()
    x: str = "k"
    labels: Mapping[str, str] = field(default_factory=dict)
    title: str | None = None
    width: float | None = None

    def __post_init__(self) -> None:
        if self.figure and self.panels:
            raise InputError("The panels make a figure of their own. Give panels or a figure.")
        if self.x not in ("k", *COSTS):
            raise InputError(f"x={self.x!r} is no axis. Choose from: k, {', '.join(COSTS)}.")

    def metrics(self, sweep: Sweep) -> list[str]:
        """Return the `panels` without the costs. Raise `InputError` if any is unknown."""
        known = [*sweep.metrics, *sweep.accuracies]
        for name in self.panels:
            if name not in (choices := [*known, *COSTS]):
                raise InputError(
                    f"No job has measured {name!r}.{did_you_mean(name, choices)} "
                    f"--panels takes any of: {', '.join(choices)}."
                )
        metrics = [name for name in self.panels if name in known]
        if self.panels and not metrics:
            raise InputError("A cost has a column but no panel. Add a metric, such as val_loss.")
        return metrics


def panel_names(panels: str | Sequence[str] | None) -> list[str]:
    """Return each name once, from a sequence or from a text such as "val_loss,swap_gap"."""
    names = panels.split(",") if isinstance(panels, str) else panels or ()
    return list(dict.fromkeys(name.strip() for name in names))


def inches(width: str | float | None) -> float | None:
    """Return a width in inches, given as "column", "text" or a number."""
    if width is None:
        return None
    try:
        number = WIDTHS.get(str(width)) or float(width)
        if NARROWEST <= number <= WIDEST:
            return number
    except ValueError:
        pass
    raise InputError(
        f"A width of {width!r} cannot be used. Give column, text, or inches from {NARROWEST} to "
        f"{WIDEST}, as in 5.5."
    )
