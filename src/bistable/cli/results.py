"""The end of a launch, and the renderer that shows a report in the terminal."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from rich import box
from rich.cells import cell_len
from rich.table import Table

from bistable.cli.progress import console, warn
from bistable.core.errors import escape_control_characters
from bistable.report.contents import Report
from bistable.report.kept import kept_report, remember_report
from bistable.report.section import cell_text
from bistable.report.sweep import Sweep
from bistable.runs.files import FINAL_MODEL, TUNING
from bistable.runs.finding import find_runs
from bistable.runs.identity import SHOWN
from bistable.runs.summary import Summary
from bistable.tracking.sweep import log_launch

STYLES = {"failed": "bold red", "warning": "yellow"}
# The characters between two columns of a table.
COLUMN_GAP = 3


def present(folder: Path, launched: list[Summary]) -> None:
    """End a launch: write the report unless the config says not to, and print the results."""
    runs = find_runs(folder)
    for key in SHOWN:  # the launch decides for the jobs of earlier launches too
        if len({summary.config[key] for summary in launched}) == 1:
            for run in runs:
                run.summary.config[key] = launched[0].config[key]
    sweep = Sweep(runs, warn=warn)
    report = Report(sweep)
    if sweep.longest().summary.config["report"]:
        files = kept_report(sweep, folder) or _write_report(report, folder)
        log_launch(report, folder, files, warn)
    else:
        files = [folder]
        for plugin in sweep.plugins:
            files += plugin.write_report_files(sweep, folder)
    if sweep.tunings:
        files.append(folder / TUNING)
    show(report, files)


def _write_report(report: Report, folder: Path) -> list[Path]:
    """Write the report of a launch, and return the files that a user would open."""
    if console(stderr=True).is_terminal:
        console(stderr=True).print("Writing the report ...", style="dim")
    from bistable.report.request import Request
    from bistable.report.writing import write_files

    files = write_files(report, [folder], folder, Request(), trusted=True)
    remember_report(report.sweep, folder, files)
    return files


def show(report: Report, files: Sequence[Path]) -> None:
    """Print the report's tables, then its findings, and then the files that were written."""
    sweep, sections = report.sweep, report.shown_in("terminal")
    explained: set[str] = set()
    for section in sections:
        shown = [name for table in section.filled_tables.values() for name in _print(table, sweep)]
        for note in filter(None, section.notes):
            _say(note, "dim")
        if hints := [hint for hint in _hints(sweep, shown) if hint not in explained]:
            _say("; ".join(hints) + ".", "dim")
            explained.update(hints)
    for finding in report.findings("terminal"):
        _say(finding.text, STYLES.get(finding.tone))
        if finding.detail:
            _say(f"  {finding.detail}")
    results = [path for section in sections for path in section.files]
    if len(sweep.runs) == 1 and (model := sweep.runs[0].path / FINAL_MODEL).exists():
        results.append(model)
    _say("Results:")
    for path in [*results, *files]:
        _say(f"  {path}")


def _say(line: str, style: str | None = None) -> None:
    console().print(escape_control_characters(line), style=style)


def _hints(sweep: Sweep, shown: Sequence[str]) -> list[str]:
    """Return the explanations of those names in a table that are metrics, each once."""
    hints = []
    for metric in (sweep.metric(name) for name in shown if name in sweep.metrics):
        if metric.hint:
            hints.append(metric.hint)
        elif metric.featured and metric.title != metric.name:
            hints.append(f"{metric.name}: {metric.title}")
    return list(dict.fromkeys(hints))


def _print(frame: pd.DataFrame, sweep: Sweep) -> list[str]:
    """Print a table, without expendable metrics if it is too wide. Return the names that it shows.

    These are its headings, and the entries of a column `metric`.
    """

    def printable(value: object) -> str:
        return escape_control_characters(cell_text(value))

    out, frame = console(), frame.map(printable).rename(columns=printable)
    expendable = [metric for metric in sweep.known_metrics.values() if metric.expendable]
    for metric in sorted(expendable, key=lambda metric: metric.expendable):
        if out.is_terminal and _width(frame) > out.width:
            frame = frame.drop(columns=metric.name, errors="ignore")
    table = Table(*frame.columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for row in frame.itertuples(index=False):
        table.add_row(*row)
    out.width = max(out.width, _width(frame))
    out.print(table)
    return [*frame.columns, *frame.get("metric", ())]


def _width(frame: pd.DataFrame) -> int:
    return sum(max(map(cell_len, [name, *cells])) + COLUMN_GAP for name, cells in frame.items())
