"""The figures. The config key `figure` names one."""

from pathlib import Path

import matplotlib

from bistable.report.figures import cleaning, estimators, gaps, panels, single_level, stability
from bistable.report.sweep import Sweep
from bistable.runs.files import replacing

FIGURES = {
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


def draw(sweep: Sweep, folder: Path) -> list[Path]:
    """Write each figure that a run asks for as PNG and PDF, and return the PNGs."""
    measured, pictures = sweep.having("val_loss").runs, []
    for name in dict.fromkeys(run.summary["config"]["figure"] for run in measured):
        with matplotlib.rc_context(panels.STYLE):  # type: ignore[arg-type]
            figure = FIGURES[name](
                Sweep(r for r in measured if r.summary["config"]["figure"] == name)
            )
            for kind in ("png", "pdf"):
                with replacing(folder / f"{name}.{kind}") as file:
                    figure.savefig(file, format=kind, dpi=130)
                figure.set_layout_engine("none")  # the second file reuses the layout
        pictures.append(folder / f"{name}.png")
    return pictures
