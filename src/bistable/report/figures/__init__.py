"""The figures. The config key `figure` names one."""

import pkgutil
from collections.abc import Callable
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from bistable.errors import InputError
from bistable.report.figures import cleaning, estimators, gaps, panels, single_level, stability
from bistable.report.sweep import Sweep
from bistable.runs.failure import explain_failure
from bistable.runs.files import replacing
from bistable.user_code import is_own_file

FIGURES: dict[str, Callable[[Sweep], Figure]] = {
    function.__name__: function
    for function in (
        gaps.curves,
        gaps.figure1,
        gaps.figure2,
        stability.stability,
        stability.regimes,
        stability.theorem1,
        estimators.hypergradients,
        single_level.tikhonov,
        single_level.sgd_stability,
        single_level.sgd_convergence,
        single_level.regularizers,
        cleaning.clean,
    )
}


def figure_named(name: str) -> Callable[[Sweep], Figure]:
    """One of ours, or a user's function by its dotted path."""
    if name in FIGURES:
        return FIGURES[name]
    try:
        function: Callable[[Sweep], Figure] = pkgutil.resolve_name(name)
        if "." in name and callable(function):
            return function
        reason = "it is not a function"
    except Exception as error:  # importing runs the user's code
        reason = str(error)
    raise InputError(
        f"figure={name} cannot be loaded: {reason}. Name a function of your own, as in "
        f"mine.draw, or choose from: {', '.join(FIGURES)}."
    )


def draw(
    sweep: Sweep,
    folder: Path,
    warn: Callable[[str], None],
    trusted: bool,
    chosen: str | Callable[[Sweep], Figure] | None = None,
) -> list[Path]:
    """Write the `chosen` figure, or each that a run asks for, as PNG and PDF. Returns the PNGs.

    Unless the folder is `trusted`, it cannot have its own files imported, nor a library's.
    """
    measured, pictures = sweep.having("val_loss").runs, []
    for wanted in dict.fromkeys(chosen or run.summary.config["figure"] for run in measured):
        part = Sweep(run for run in measured if chosen or run.summary.config["figure"] == wanted)
        name = wanted.split(".")[-1] if isinstance(wanted, str) else wanted.__name__.strip("<>")
        with matplotlib.rc_context(panels.STYLE):  # type: ignore[arg-type]
            if chosen or wanted in FIGURES:
                figure = (figure_named(wanted) if isinstance(wanted, str) else wanted)(part)
            else:
                try:
                    figure = _users(str(wanted), part, folder, trusted)
                except InputError as error:
                    warn(f"{error} The report shows the plain curves instead.")
                    name, figure = "curves", gaps.curves(part)
            for kind in ("png", "pdf"):
                with replacing(folder / f"{name}.{kind}") as file:
                    figure.savefig(file, format=kind, dpi=130)
                figure.set_layout_engine("none")  # the second file reuses the layout
        pictures.append(folder / f"{name}.png")
    return pictures


def _users(name: str, sweep: Sweep, folder: Path, trusted: bool) -> Figure:
    if not trusted and not is_own_file(name, outside=folder):
        raise InputError(f"figure={name} is not in a file of yours outside {folder}.")
    function = figure_named(name)
    try:
        figure = function(sweep)
    except Exception as error:
        if sweep.runs[0].summary.config["debug"] and trusted:
            raise
        raise InputError(f"figure={name} failed: {explain_failure(error, folder)}.") from None
    if not isinstance(figure, Figure):
        raise InputError(f"figure={name} must return a matplotlib Figure.")
    return figure
