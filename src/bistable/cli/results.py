"""Results in the terminal."""

from pathlib import Path

import pandas as pd
from rich import box
from rich.table import Table

from bistable.cli.progress import console, warn
from bistable.report import tables, verdicts
from bistable.report.sweep import Sweep
from bistable.runs.files import MANIFEST
from bistable.runs.reading import Run, find_runs
from bistable.runs.summary import Cleaning

# Left out, in this order, until a table fits the terminal.
EXPENDABLE = ("test_loss", "test_error", "auroc", "replace_one_gap", "gap", "val_loss")


def present(folder: Path) -> None:
    """End a launch: write the report unless the config says not to, and print the results."""
    sweep = Sweep(find_runs(folder))
    files = []
    if sweep.longest().summary.config["report"]:
        if console(stderr=True).is_terminal:
            console(stderr=True).print("Writing the report ...", style="dim")
        from bistable.report.dashboard import log_summary
        from bistable.report.writing import write_files

        files = write_files(sweep, folder, warn, trusted=True)
        warned = any(run.summary.wandb and run.summary.wandb.failed for run in sweep.runs)
        if (folder / MANIFEST).exists():
            pictures = [path for path in files if path.suffix == ".png"]
            log_summary(sweep, folder, pictures, lambda text: None if warned else warn(text))
    show(sweep, files or [folder])


def show(sweep: Sweep, files: list[Path]) -> None:
    out = console()
    if len(sweep.runs) == 1 and (cleaning := sweep.runs[0].summary.cleaning):
        _show_cleaning(sweep.runs[0], cleaning)
        files = [sweep.runs[0].path / name for name in ("suspects.csv", "model.pt")] + files
    elif len(sweep.runs) == 1:
        row = tables.readable_results(sweep).iloc[0]
        title = "mean ± 95% interval" if sweep.setting("repeats") > 1 else "one repeat"
        _print(pd.DataFrame({"metric": row.index, title: row.to_numpy()}))
    else:
        _print(tables.readable_results(sweep))
    for claim in verdicts.claims(sweep):
        if claim.headline:
            out.print(f"{claim.verdict.capitalize()}: “{claim.claim}.”")
            out.print(f"  swap_gap changes by {claim.change} from {claim.comparison}")
    bounds = tables.bounds(sweep)
    if len(sweep.runs) == 1 and len(bounds):
        _print(bounds)
    elif len(bounds):
        out.print(f"{(bounds['verdict'] == 'holds').sum()} of {len(bounds)} bounds hold.")
    for line in tables.refusals(sweep) if len(sweep.runs) == 1 else ():
        out.print(line)
    out.print("Results:", *files, sep="\n  ")


def _show_cleaning(run: Run, cleaning: Cleaning) -> None:
    _print(verdicts.comparison(run))
    lines = [f"{cleaning.flagged} of {cleaning.samples} training labels are flagged."]
    if run.diverged:
        lines.append(
            f"{run.diverged} of {run.settings['repeats']} repeats diverged and are left out."
        )
    console().print(*lines, *verdicts.did_it_help(run), sep="\n")


def _print(frame: pd.DataFrame) -> None:
    out = console()
    for name in EXPENDABLE:
        if out.is_terminal and _width(frame) > out.width:
            frame = frame.drop(columns=name, errors="ignore")
    table = Table(
        *map(str, frame.columns), box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True
    )
    for row in frame.itertuples(index=False):
        table.add_row(*row)
    out.width = max(out.width, _width(frame))
    out.print(table)


def _width(frame: pd.DataFrame) -> int:
    return sum(max(len(name), *map(len, frame[name])) + 3 for name in frame.columns)
