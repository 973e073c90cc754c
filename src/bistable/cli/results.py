"""Results in the terminal."""

from pathlib import Path

import pandas as pd
from rich import box
from rich.cells import cell_len
from rich.table import Table

from bistable.cli.progress import console, warn
from bistable.core.errors import escape_control_characters
from bistable.plugins.cleaning.report import CleaningReport, cleanings
from bistable.plugins.language import report as sources
from bistable.report import answer, names, stops, tables
from bistable.report.sweep import Sweep
from bistable.report.verdicts import Verdicts
from bistable.runs.files import FINAL_MODEL, TUNING
from bistable.runs.finding import find_runs
from bistable.runs.identity import SHOWN
from bistable.runs.overfitting import has_folds
from bistable.runs.summary import Manifest, Summary
from bistable.tracking.run import Group, WandbRun
from bistable.tracking.sweep import log_summary, settings_of

# Left out, in this order, until a table fits the terminal.
EXPENDABLE = (
    *("test_loss", "test_error", "auroc", "replace_one_gap", "gap", "val_loss"),
    *("heldout_error", "train_val_gap", "control_loss", "control_perplexity"),
)
# The columns whose names do not explain them.
GAPS = ("train_val_gap", "gap", "swap_gap", "fold_gap", "replace_one_gap")


def present(folder: Path, launched: list[Summary]) -> None:
    """End a launch: write the report unless the config says not to, and print the results."""
    runs = find_runs(folder)
    for key in SHOWN:  # the launch decides for the jobs of earlier launches too
        if len({summary.config[key] for summary in launched}) == 1:
            for run in runs:
                run.summary.config[key] = launched[0].config[key]
    sweep, files = Sweep(runs, warn=warn), [folder]
    if sweep.longest().summary.config["report"]:
        if console(stderr=True).is_terminal:
            console(stderr=True).print("Writing the report ...", style="dim")
        from bistable.report.figures import Request
        from bistable.report.writing import write_files

        files = write_files(sweep, [folder], folder, Request(), trusted=True)
        if manifest := Manifest.read(folder):
            warned = any(run.summary.wandb and run.summary.wandb.failed for run in runs)
            group = Group(manifest.group, folder)
            mirror = WandbRun(settings_of(sweep), lambda t: None if warned else warn(t), group)
            log_summary(sweep, manifest, files, mirror, folder)
    else:
        files += sources.write_mixture(sweep, folder)
    show(sweep, files + [folder / TUNING] * bool(sweep.tunings))


def show(sweep: Sweep, files: list[Path]) -> None:
    alone, reports, verdicts = len(sweep.runs) == 1, cleanings(sweep), Verdicts(sweep)
    if alone and reports:
        _show_cleaning(reports[0])
        files = [sweep.runs[0].path / name for name in ("suspects.csv", "model.pt")] + files
    else:
        _show_results(sweep)
        if alone and (model := sweep.runs[0].path / FINAL_MODEL).exists():
            files = [model, *files]
    if len(table := sources.table(sweep)):
        _print(table)
    if not alone and len(table := stops.table(sweep)):
        _print(table)
        _say(f"The first table has the last step. {stops.table_note(sweep)}".strip(), "dim")
    for report in reports:
        _say(f"{'' if alone else report.run.name + ': '}{report.verdict}", "bold")
        for text in report.summary.warnings:
            _say(f"  Warning: {text}", "yellow")
    if alone and verdicts.bounds:
        _print(verdicts.table(verdicts.bounds))
    for finding in answer.findings(sweep, verdicts):
        _say(finding.text, "bold red" if finding.tone == "failed" else None)
        if finding.detail:
            _say(f"  {finding.detail}")
    for line in [
        *(tables.refusals(sweep) if alone else ()),
        "Results:",
        *(f"  {f}" for f in files),
    ]:
        _say(line)


def _say(line: str, style: str | None = None) -> None:
    console().print(escape_control_characters(line), style=style)


def _show_results(sweep: Sweep) -> None:
    table = tables.readable_results(sweep, tables.headline(sweep))
    if len(table) == 1:
        title = "mean ± 95% interval" if "95%" in tables.basis(sweep) else "one repeat"
        if has_folds(run := sweep.runs[0]):
            title += f" at k = {run.k}"
        _print(pd.DataFrame({"metric": table.columns, title: table.iloc[0].to_numpy()}))
        shown = list(table.columns)
    else:
        shown = _print(table)
    words = {name: sweep.title(name) for name in GAPS} | {GAPS[0]: "validation − training loss"}
    lines = [f"{name}: {words[name]}" for name in GAPS if name in shown]
    if "control_loss" in shown:
        lines.append("gain: control_loss − the loss on new data, at the same step")
    if "val_perplexity" in sweep.metrics:
        lines.append("losses are in nats for each token")
    _say("; ".join([names.capitalised(tables.basis(sweep)), *lines]) + ".", "dim")


def _show_cleaning(report: CleaningReport) -> None:
    run, summary = report.run, report.summary
    _say(f"{summary.flagged} of {summary.samples} training labels are flagged.")
    for table in (report.flags(), report.confusions().head(5), report.comparison()):
        if len(table):
            _print(table)
    if run.diverged:
        _say(f"{run.diverged} of {run.repeats} repeats diverged and are left out.")


def _print(frame: pd.DataFrame) -> list[str]:
    """Returns the columns that there was room for."""
    out, frame = (
        console(),
        frame.map(escape_control_characters).rename(columns=escape_control_characters),
    )
    for name in EXPENDABLE:
        if out.is_terminal and _width(frame) > out.width:
            frame = frame.drop(columns=name, errors="ignore")
    table = Table(*frame.columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for row in frame.itertuples(index=False):
        table.add_row(*row)
    out.width = max(out.width, _width(frame))
    out.print(table)
    return list(frame.columns)


def _width(frame: pd.DataFrame) -> int:
    return sum(max(map(cell_len, [name, *frame[name]])) + 3 for name in frame.columns)
