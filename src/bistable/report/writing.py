"""All files of a report."""

import warnings
from collections.abc import Callable
from pathlib import Path

from matplotlib.figure import Figure

from bistable.report import figures, page, tables
from bistable.report.sweep import Sweep
from bistable.runs.files import write_table, write_text
from bistable.runs.reading import find_runs
from bistable.runs.summary import Manifest


def write_report(
    folder: str | Path, figure: str | Callable[[Sweep], Figure] | None = None
) -> list[Path]:
    """Write the figure, `results.csv` and `report.html` of a run or any folder of runs.

    `figure` is a name as for the config key, or a function. It replaces the runs' own choice.
    Returns the files that a user would open.
    """
    return write_files(Sweep(find_runs(Path(folder))), Path(folder), warnings.warn, figure=figure)


def write_files(
    sweep: Sweep,
    folder: Path,
    warn: Callable[[str], None],
    trusted: bool = False,
    figure: str | Callable[[Sweep], Figure] | None = None,
) -> list[Path]:
    write_table(folder / "results.csv", tables.results(sweep))
    pictures = figures.draw(sweep, folder, warn, trusted, figure)
    manifest = Manifest.read(folder)
    commands = [manifest.command] if manifest else [run.summary.command for run in sweep.runs]
    title = sweep.setting("experiment") or folder.resolve().name
    html = page.render(sweep, title, "\n".join(dict.fromkeys(filter(None, commands))), pictures)
    write_text(folder / "report.html", html)
    return [*pictures, folder / "results.csv", folder / "report.html"]
