"""Choosing and drawing a report's figures. The config key `figure` names one."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from bistable.core.errors import InputError, did_you_mean
from bistable.core.plugin import Plugin
from bistable.core.user_code import locate
from bistable.report import stops
from bistable.report.figures import gaps, learned, methods, saving, sheets, stopping
from bistable.report.names import listed
from bistable.report.overfitting import has_folds
from bistable.report.request import Request
from bistable.report.sweep import Sweep
from bistable.runs.failure import explain_failure
from bistable.runs.reading import Run
from bistable.runs.trust import users_own

#: A function that draws a sweep. A named one may have an argument `x`, for the axis of `--x`.
Drawing = Callable[..., Figure]

# The height of the text on a page, in inches.
PAGE_HEIGHT = 9
STYLE = {
    "font.size": 10,
    "axes.titlesize": 10.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.limits": (-4, 5),
    "grid.color": "#ebebeb",
    "legend.frameon": False,
    "legend.handlelength": 2.8,
    "lines.linewidth": 1.6,
    "lines.markersize": 4.5,
    "pdf.fonttype": 42,
    "text.parse_math": False,
    "axes.formatter.use_mathtext": False,
}
FIGURES: dict[str, Drawing] = {
    function.__name__: function for function in (*gaps.FIGURES, *methods.FIGURES, *stopping.FIGURES)
}


def figure_names(plugins: Sequence[Plugin]) -> list[str]:
    """Return the names of the package's figures, and of those of the plugins."""
    return [*FIGURES, *(name for plugin in plugins for name in plugin.figures)]


def figure_named(name: str, plugins: Sequence[Plugin]) -> Drawing:
    """Return the package's or a plugin's figure, or else a user's function by its dotted path."""
    if name in FIGURES:
        return FIGURES[name]
    path = next((plugin.figures[name] for plugin in plugins if name in plugin.figures), name)
    try:
        function: Drawing = locate(path)
        if "." in path and callable(function):
            return function
        reason = "it is not a function"
    except Exception as error:  # importing runs the user's code
        reason = str(error)
    known = figure_names(plugins)
    raise InputError(
        f"figure={name} cannot be loaded: {reason}. Name a function of your own, as in "
        f"mine.draw, or choose from: {', '.join(known)}.{did_you_mean(name, known)}"
    )


def follows_steps(name: str | Drawing, plugins: Sequence[Plugin]) -> bool:
    """Return whether `name` is a figure along the steps, which can be drawn against a cost too."""
    if not isinstance(name, str) or name not in figure_names(plugins):
        return False
    return "x" in inspect.signature(figure_named(name, plugins)).parameters


def draw(sweep: Sweep, request: Request, out: Path, foreign: Sequence[Path]) -> dict[str, bytes]:
    """Return the PNG and the PDF of each figure, by the names of their files.

    Args:
        sweep: The jobs to draw.
        request: What the user has asked for in place of the runs' own figures.
        out: The report's folder, where the traceback of a user's failed figure is kept.
        foreign: Folders that may come from a stranger. If there are any, a function that a run
            names must be in the user's own files: not in these folders, and not a library's.
    """
    measured, files = sweep.having("val_loss"), dict[str, bytes]()
    request = replace(request, panels=request.metrics(sweep))
    if request.x != "k":
        _check_costs(measured, request.x)
    known = [*figure_names(sweep.plugins), "panels"]
    asked = request.figure or ("panels" if request.panels else None)
    wishes = {run: asked or _wish(run) for run in measured.runs}
    if not asked and request.x != "k":
        can_follow = (follows_steps(wish, sweep.plugins) for wish in set(wishes.values()))
        wishes = wishes if all(can_follow) else dict.fromkeys(wishes, "curves")
    with matplotlib.rc_context(STYLE), sheets.at_width(request.width):  # type: ignore[arg-type]
        for wanted in dict.fromkeys(wishes.values()):
            part = sweep.part(run for run in wishes if wishes[run] == wanted)
            try:
                figure = _figure(wanted, part, request, out, () if asked else foreign)
            except InputError as error:
                if asked or wanted in FIGURES:
                    raise
                sweep.warn(f"{error} The report shows the plain curves instead.")
                wanted, figure = "curves", gaps.curves(part)
            name = wanted.split(".")[-1] if isinstance(wanted, str) else wanted.__name__.strip("<>")
            if request.width:
                _fit(figure, name, request.width, sweep)
            files |= saving.files(name, figure, wanted in known, sweep.warn, request.title)
        if not asked:
            for name in _extra_figures(measured):
                if f"{name}.png" not in files:
                    figure = figure_named(name, sweep.plugins)(measured)
                    files |= saving.files(name, figure, True, sweep.warn)
        if shown := learned.learned(measured):
            files |= saving.files("learned", shown, True, sweep.warn)
    return files


def _fit(figure: Figure, name: str, width: float, sweep: Sweep) -> None:
    """Scale a figure that is not a `sheet` to the width, and warn if any is higher than a page."""
    figure.set_size_inches(figure.get_size_inches() * width / figure.get_figwidth())
    if figure.get_figheight() > PAGE_HEIGHT:
        sweep.warn(
            f"At this width, {name} is {figure.get_figheight():.0f} inches high. "
            "To fit a page, choose fewer panels with --panels."
        )


def _extra_figures(sweep: Sweep) -> list[str]:
    """Return the figures that are drawn beside the ones that the runs ask for."""
    extra = ["overfitting"] if stops.with_folds(sweep).runs else []
    return extra + [name for plugin in sweep.plugins for name in plugin.extra_figures(sweep)]


def _wish(run: Run) -> str:
    """Return the figure that a run asks for. The default is about twins, so folds replace it."""
    name: str = run.summary.config["figure"]
    if name == "figure1" and has_folds(run) and "swap_gap" not in run.courses:
        return "overfitting"
    return name


def _figure(
    wanted: str | Drawing, sweep: Sweep, request: Request, out: Path, foreign: Sequence[Path]
) -> Figure:
    """Draw the requested panels if there are any, and otherwise the figure `wanted`."""
    plugins = sweep.plugins
    if request.panels:
        return gaps.chosen(sweep, request.panels, request.x)
    if callable(wanted):
        return wanted(sweep)
    if follows_steps(wanted, plugins):
        return figure_named(wanted, plugins)(sweep, x=request.x)
    if request.x != "k":
        choices = [name for name in figure_names(plugins) if follows_steps(name, plugins)]
        raise InputError(
            f"figure={wanted} has axes of its own. With --x, leave out --figure, or choose "
            f"from: {', '.join(choices)}."
        )
    if wanted in figure_names(plugins):
        return figure_named(wanted, plugins)(sweep)
    return _users_figure(wanted, sweep, out, foreign)


def _check_costs(sweep: Sweep, x: str) -> None:
    """Raise `InputError` if no job has recorded the cost `x`, and warn if it does not compare."""
    unknown = [run.name for run in sweep.runs if np.isnan(run.costs[x][-1])]
    if len(unknown) == len(sweep.runs):
        raise InputError(
            f"No job has its {x} in a timing.csv, since an earlier release began them. "
            "Use --x k, or run the jobs again into another folder."
        )
    if unknown:
        sweep.warn(f"These jobs have no record of their {x}, and so no line: {listed(unknown)}.")
    if x == "seconds" and len({(r.summary.replicas, r.summary.threads) for r in sweep.runs}) > 1:
        sweep.warn("The jobs differ in their replicas or threads, so their seconds do not compare.")


def _users_figure(name: str, sweep: Sweep, out: Path, foreign: Sequence[Path]) -> Figure:
    """Draw a user's function. If any folder is `foreign`, it must be in their own files."""
    for folder in foreign:
        with suppress(Exception):  # importing runs the user's code
            if users_own(name, folder):
                continue
        raise InputError(f"figure={name} is not in a file of yours outside {folder}.")
    function = figure_named(name, sweep.plugins)
    try:
        figure = function(sweep)
    except Exception as error:
        if sweep.runs[0].summary.config["debug"] and not foreign:
            raise
        raise InputError(f"figure={name} failed: {explain_failure(error, out)}.") from None
    if not isinstance(figure, Figure):
        raise InputError(f"figure={name} must return a matplotlib Figure.")
    return figure
