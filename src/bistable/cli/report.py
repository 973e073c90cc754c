"""The `bistable-report` command."""

import argparse
from pathlib import Path

from bistable.cli.progress import fail, warn
from bistable.core.errors import InputError, Unwritable
from bistable.runs.files import COSTS


def main() -> None:
    """Run the command, and turn input errors into a message and an exit code."""
    parser = _parser()
    arguments = parser.parse_args()
    if not (arguments.folders or arguments.list):
        parser.error("give the folder of a run or a sweep. --list shows those in outputs.")
    try:
        if arguments.list:
            _list(parser, arguments)
        else:
            _report(arguments)
    except Unwritable as error:
        fail(f"{error} --out DIR names it.")
    except InputError as error:
        fail(str(error))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bistable-report",
        description="Write the figure, the tables and report.html of any runs or sweeps.",
    )
    add = parser.add_argument
    add("folders", metavar="DIR", type=Path, nargs="*", help="a run, a sweep or a folder of them")
    add("--list", action="store_true", help="only print a line for each run and sweep below DIR")
    add("--out", metavar="DIR", type=Path, help="where to write; by default into the only DIR")
    add(
        "--pool",
        choices=["seed", "none"],
        help="count jobs that differ only in their seed as repeats of one; by default as launched",
    )
    add("--x", choices=["k", *COSTS], default="k", help="draw against steps, epochs or a cost")
    drawing = parser.add_mutually_exclusive_group().add_argument
    drawing(
        "--panels",
        metavar="A,B",
        help="the figure's panels and the columns of results.tex, as in test_accuracy,swap_gap",
    )
    drawing("--figure", metavar="NAME", help="draw this figure, or this mine.function")
    add(
        "--label",
        metavar="NAME=TEXT",
        action="append",
        help="call a key, a value or a metric this in the figures and results.tex, as in tsgd=Ours",
    )
    add("--title", metavar="TEXT", help="the heading of the figure, results.tex and the page")
    add("--width", metavar="WIDTH", help="of the figures and results.tex: column, text, or inches")
    add("--send", action="store_true", help="also send its runs to W&B")
    add("--wandb", action="store_true", help="also save a W&B workspace for it")
    return parser


def _list(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> None:
    """Print the list of runs, by default of those in `outputs`."""
    from bistable.cli.listing import show_list

    for name, value in vars(arguments).items():
        if name not in ("folders", "list") and value != parser.get_default(name):
            raise InputError(f"--list writes no report, so --{name} has no effect. Remove it.")
    show_list(arguments.folders or [Path("outputs")])


def _labels(arguments: list[str]) -> dict[str, str]:
    """Return the text for each name, from arguments of the form NAME=TEXT."""
    labels = {}
    for argument in arguments:
        name, equals, text = argument.partition("=")
        if not equals:
            raise InputError(f"--label {argument} has no text. Write NAME=TEXT, as in tsgd=Ours.")
        labels[name.strip()] = text
    return labels


def _report(arguments: argparse.Namespace) -> None:
    """Write and show the report that the parsed arguments ask for."""
    from bistable.cli.job.launch import add_to_sys_path
    from bistable.cli.results import show
    from bistable.report.contents import Report
    from bistable.report.request import Request, inches, panel_names
    from bistable.report.sweep import Sweep
    from bistable.report.writing import write_files
    from bistable.runs.finding import find_runs
    from bistable.tracking.sweep import send
    from bistable.tracking.workspace import save_workspace

    folders = arguments.folders
    # Inside a folder that is being reported, keep the working directory off sys.path: the folder
    # may come from someone else, and a library could import one of its files by accident.
    inside = any(Path.cwd().is_relative_to(folder.resolve()) for folder in folders)
    if arguments.figure or not inside:
        add_to_sys_path(str(Path.cwd()))
    out = arguments.out or folders[0]
    if len(folders) > 1 and not arguments.out:
        raise InputError("A report of several folders needs a place of its own. Add --out DIR.")
    if len(folders) > 1 and arguments.wandb:
        raise InputError("A W&B workspace shows one sweep. With --wandb, give one folder.")
    if out.is_file():
        raise InputError(f"{out} is a file. Give a folder.")
    request = Request(
        arguments.figure,
        panel_names(arguments.panels),
        arguments.x,
        _labels(arguments.label or []),
        arguments.title,
        inches(arguments.width),
    )
    pool = arguments.pool and arguments.pool == "seed"
    sweep = Sweep(find_runs(*folders), pool, warn)
    report = Report(sweep)
    files = write_files(report, folders, out, request)
    show(report, files)
    if arguments.send:
        for folder in folders:
            own_files = files if len(folders) == 1 else []  # a joint figure is no sweep's own
            print(*send(folder, out, own_files, pool), sep="\n")
    if arguments.wandb:
        print(f"  {save_workspace(sweep, folders[0])}")
