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

At = tuple[Any, ...]


@dataclass(frozen=True)
class Style:
    """`dash` and `marker` are numbers. In a crowd, `group` names the lines that share it."""

    colour: str
    dash: int
    marker: int
    group: str = ""

    @classmethod
    def number(cls, i: int) -> "Style":
        return cls(COLOURS[i % len(COLOURS)], i, i)

    def options(self, **changes: Any) -> dict[str, Any]:
        """For Matplotlib."""
        dash, marker = DASHES[self.dash % len(DASHES)], MARKERS[self.marker % len(MARKERS)]
        return {"color": self.colour, "linestyle": dash, "marker": marker} | changes


def styles(sweep: Sweep, keys: Sequence[str]) -> dict[At, Style]:
    """For each combination of the keys, whatever the metric.

    Colour and marker follow the solver, or else the last key. Dashes follow the others, or that
    key too if it is alone.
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
    found, own = {}, _scale(values)
    for at in lines:
        style = own[values.index(at[main])]
        dash = others.index(rest[at]) if len(others) > 1 else style.dash
        found[at] = Style(style.colour, dash, style.marker)
    return found


def _scale(values: Sequence[Any]) -> list[Style]:
    """Numbers get a gradient, which ends dark and solid."""
    if values[1:] and values[-1] == IGNORED:
        return [*_scale(values[:-1]), Style(GREY, 0, len(values) - 1)]
    count = len(values)
    if count < 2 or not all(isinstance(value, int | float) for value in values):
        return [Style.number(i) for i in range(count)]
    colours = colormaps["viridis"](np.linspace(0.8, 0, count))
    return [Style(to_hex(colour), count - 1 - i, i) for i, colour in enumerate(colours)]


def _shared(sweep: Sweep, keys: Sequence[str], lines: dict[At, Sweep]) -> dict[At, Style]:
    """By solver, or a few ranges of the key that says most about the final validation loss."""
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
        shared.append(Style(style.colour, style.dash, style.marker, names.setting(key, span)))
    return {at: shared[number] for at, number in zip(lines, numbers(key), strict=True)}
