"""All files of a report."""

from pathlib import Path

from bistable.report import figures, page, tables
from bistable.report.sweep import Sweep
from bistable.runs.files import read_json, write_table, write_text
from bistable.runs.identity import MANIFEST


def write_report(sweep: Sweep, folder: Path) -> list[Path]:
    """Returns the files that a user would open: the figures, the table and the page."""
    write_table(folder / "results.csv", tables.results(sweep))
    pictures = figures.draw(sweep, folder)
    commands = [read_json(folder / MANIFEST).get("command")]
    if not commands[0]:
        commands = list(dict.fromkeys(run.summary.get("command") for run in sweep.runs))
    title = sweep.setting("experiment") or folder.resolve().name
    html = page.render(sweep, title, "\n".join(filter(None, commands)), pictures)
    write_text(folder / "report.html", html)
    return [*pictures, folder / "results.csv", folder / "report.html"]
