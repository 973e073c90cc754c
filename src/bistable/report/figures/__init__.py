"""The figures. The config key `figure` names one."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from bistable.core.errors import InputError, did_you_mean
from bistable.core.user_code import locate
from bistable.plugins.cleaning import figures as cleaning
from bistable.plugins.language.figures import sources
from bistable.plugins.language.report import shares, with_shares
from bistable.plugins.theory import figures as theory
from bistable.report import stops
from bistable.report.figures import gaps, learned, methods, saving, stopping
from bistable.report.names import listed
from bistable.report.sweep import Sweep
from bistable.runs.failure import explain_failure
from bistable.runs.overfitting import has_folds
from bistable.runs.reading import Run
from bistable.runs.trust import users_own

Drawing = Callable[[Sweep], Figure]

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
#: These can be drawn against the costs too.
ALONG_STEPS = {
    function.__name__: function
    for function in (gaps.curves, gaps.figure1, gaps.figure2, stopping.overfitting, sources)
}
FIGURES: dict[str, Drawing] = {
    function.__name__: function
    for function in (
        *gaps.FIGURES,
        *theory.FIGURES,
        *methods.FIGURES,
        *stopping.FIGURES,
        cleaning.clean,
        sources,
    )
}


def figure_named(name: str) -> Drawing:
    """One of ours, or a user's function by its dotted path."""
    if name in FIGURES:
        return FIGURES[name]
    try:
        function: Drawing = locate(name)
        if "." in name and callable(function):
            return function
        reason = "it is not a function"
    except Exception as error:  # importing runs the user's code
        reason = str(error)
    raise InputError(
        f"figure={name} cannot be loaded: {reason}. Name a function of your own, as in "
        f"mine.draw, or choose from: {', '.join(FIGURES)}.{did_you_mean(name, FIGURES)}"
    )


@dataclass(frozen=True)
class Request:
    """What to draw in place of the figures that the runs ask for."""

    figure: str | Drawing | None = None
    panels: Sequence[str] = ()
    x: str = "k"


def draw(sweep: Sweep, request: Request, out: Path, foreign: Sequence[Path]) -> dict[str, bytes]:
    """The PNG and the PDF of each figure, by the names of their files.

    No run can have code imported that lies in a `foreign` folder, nor then a library's.
    """
    measured, files = sweep.having("val_loss"), dict[str, bytes]()
    if request.x != "k":
        _check_costs(measured, request.x)
    for name in request.panels:
        if name not in sweep.metrics:
            raise InputError(
                f"No job has measured {name!r}.{did_you_mean(name, sweep.metrics)} "
                f"--panels takes any of: {', '.join(sweep.metrics)}."
            )
    asked = request.figure or ("panels" if request.panels else None)
    wishes = {run: asked or _wish(run) for run in measured.runs}
    if not asked and request.x != "k" and not set(wishes.values()) <= ALONG_STEPS.keys():
        wishes = dict.fromkeys(wishes, "curves")
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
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
            files |= saving.files(name, figure, wanted in (*FIGURES, "panels"), sweep.warn)
        if not asked and "overfitting.png" not in files and stops.with_folds(measured).runs:
            files |= saving.files("overfitting", stopping.overfitting(measured), True, sweep.warn)
        if not asked and "sources.png" not in files and with_shares(measured).runs:
            files |= saving.files("sources", sources(measured), True, sweep.warn)
        if shown := learned.learned(measured):
            files |= saving.files("learned", shown, True, sweep.warn)
    return files


def _wish(run: Run) -> str:
    """The default figure is about twins. A run with folds in their place has one of its own."""
    name: str = run.summary.config["figure"]
    replaced = name == "figure1" and has_folds(run) and "swap_gap" not in run.courses
    if name == "sources" and not shares(run):  # all its repeats have diverged
        return "curves"
    return "overfitting" if replaced else name


def _figure(
    wanted: str | Drawing, sweep: Sweep, request: Request, out: Path, foreign: Sequence[Path]
) -> Figure:
    if request.panels:
        return gaps.chosen(sweep, request.panels, request.x)
    if callable(wanted):
        return wanted(sweep)
    if wanted in ALONG_STEPS:
        return ALONG_STEPS[wanted](sweep, request.x)
    if request.x != "k":
        raise InputError(
            f"figure={wanted} has axes of its own. With --x, leave out --figure, or choose "
            f"from: {', '.join(ALONG_STEPS)}."
        )
    return FIGURES[wanted](sweep) if wanted in FIGURES else _users(wanted, sweep, out, foreign)


def _check_costs(sweep: Sweep, x: str) -> None:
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


def _users(name: str, sweep: Sweep, out: Path, foreign: Sequence[Path]) -> Figure:
    for folder in foreign:
        with suppress(Exception):  # importing runs the user's code
            if users_own(name, folder):
                continue
        raise InputError(f"figure={name} is not in a file of yours outside {folder}.")
    function = figure_named(name)
    try:
        figure = function(sweep)
    except Exception as error:
        if sweep.runs[0].summary.config["debug"] and not foreign:
            raise
        raise InputError(f"figure={name} failed: {explain_failure(error, out)}.") from None
    if not isinstance(figure, Figure):
        raise InputError(f"figure={name} must return a matplotlib Figure.")
    return figure
