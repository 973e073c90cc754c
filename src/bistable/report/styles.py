"""How lines are told apart, in figures and on the page: by colour, dashes and markers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import to_hex

from bistable.report import names
from bistable.report.sweep import Sweep
from bistable.runs.reading import IGNORED

# Okabe and Ito's colours, which stay apart under colour blindness, and three of Tol's.
GREY = "#555555"
COLOURS: tuple[str, ...] = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", GREY)
COLOURS += ("#882255", "#999933", "#332288")
DASHES: tuple[Any, ...] = ("-", "--", "-.", ":", (0, (6, 1.5, 1, 1.5, 1, 1.5)), (0, (8, 2)))
MARKERS = "os^Dv"
#: More lines than this are a crowd. They lose their bands, and share a few styles.
CROWD = 12
SHARED_STYLES = 5

#: The values of the keys that tell one line from the others.
At = tuple[Any, ...]


@dataclass(frozen=True)
class Style:
    """How one line is drawn.

    Attributes:
        dash: An index into `DASHES`, which wraps around. The page has dashes in the same order.
        marker: Likewise into `MARKERS`.
        group: In a crowd, the legend's name for all lines that share this style.
    """

    colour: str
    dash: int
    marker: int
    group: str = ""

    @classmethod
    def number(cls, i: int) -> "Style":
        """Return the i-th of a sequence of styles that differ in colour, dashes and marker."""
        rounds, colour = divmod(i, len(COLOURS))
        return cls(COLOURS[colour], i, i + rounds)  # a repeated colour gets another marker

    def options(self, **changes: Any) -> dict[str, Any]:
        """Return the keyword arguments for Matplotlib's `plot`, with any `changes`."""
        dash, marker = DASHES[self.dash % len(DASHES)], MARKERS[self.marker % len(MARKERS)]
        return {"color": self.colour, "linestyle": dash, "marker": marker} | changes


def styles(sweep: Sweep, keys: Sequence[str]) -> dict[At, Style]:
    """Return the style of each combination of the keys, which is the same for all metrics.

    Colour and marker follow the solver, or else the last key. Dashes follow the other keys, or that
    key too if it is the only one.
    """
    lines = sweep.split(keys)
    if len(lines) > CROWD:
        return _shared(sweep, keys, lines)
    main = keys.index("solver") if "solver" in keys else len(keys) - 1
    rest = {at: at[:main] + at[main + 1 :] for at in lines}
    others = list(dict.fromkeys(rest.values()))
    if not keys or 1 < len(others) == len(lines) or len(others) > len(DASHES):
        return {at: Style.number(i) for i, at in enumerate(lines)}
    values = sweep.values(keys[main])
    by_line, by_value = {}, _scale(values)
    for at in lines:
        style = by_value[values.index(at[main])]
        dash = others.index(rest[at]) if len(others) > 1 else style.dash
        by_line[at] = Style(style.colour, dash, style.marker)
    return by_line


def _scale(values: Sequence[Any]) -> list[Style]:
    """Return a style for each value of a key. Numbers get a gradient that ends dark and solid."""
    if len(values) > 1 and values[-1] == IGNORED:
        return [*_scale(values[:-1]), Style(GREY, 0, len(values) - 1)]
    count = len(values)
    if count < 2 or not all(isinstance(value, int | float) for value in values):
        return [Style.number(i) for i in range(count)]
    colours = colormaps["viridis"](np.linspace(0.8, 0, count))
    return [Style(to_hex(colour), count - 1 - i, i) for i, colour in enumerate(colours)]


def _shared(sweep: Sweep, keys: Sequence[str], lines: dict[At, Sweep]) -> dict[At, Style]:
    """Return styles for a crowd of lines, each of which many lines share.

    Lines are grouped by solver, or else by a few ranges of the key that explains most of the
    variance in their ranks by final validation loss.
    """
    ends = (line.longest().results.get("val_loss") for line in lines.values())
    ranks = pd.Series([end.mean if end else np.nan for end in ends]).rank()

    def ranges(key: str) -> list[list[Any]]:
        values, most = sweep.values(key), CROWD if key == "solver" else SHARED_STYLES
        pieces = np.array_split(range(len(values)), min(len(values), most))
        return [[values[i] for i in piece] for piece in pieces]

    def numbers(key: str) -> list[int]:
        number = {value: i for i, values in enumerate(ranges(key)) for value in values}
        return [number[at[keys.index(key)]] for at in lines]

    keys_to_try = ["solver"] if "solver" in keys else keys
    key = max(keys_to_try, key=lambda key: ranks.groupby(numbers(key)).transform("mean").var())
    shared = []
    for values, style in zip(ranges(key), _scale([v[0] for v in ranges(key)]), strict=True):
        span = " to ".join(dict.fromkeys(sweep.short(key, v) for v in (values[0], values[-1])))
        name = span if key == "solver" else names.setting(key, span, sweep.label(key))
        shared.append(Style(style.colour, style.dash, style.marker, name))
    return {at: shared[number] for at, number in zip(lines, numbers(key), strict=True)}
