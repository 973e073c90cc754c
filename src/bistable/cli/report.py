"""The `bistable-report` command."""

import argparse
from pathlib import Path

from bistable.cli.conclusion import fail
from bistable.cli.launch import importable
from bistable.cli.progress import warn
from bistable.errors import InputError


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="bistable-report",
        description="Write the figure, results.csv and report.html of any run or sweep.",
    )
    parser.add_argument("folder", metavar="DIR", type=Path, help="the folder of a run or a sweep")
    parser.add_argument("--wandb", action="store_true", help="also save a W&B workspace for it")
    parser.add_argument("--figure", metavar="NAME", help="draw this figure, or this mine.function")
    parser.add_argument("--send", action="store_true", help="also send its runs to W&B")
    arguments = parser.parse_args()

    from bistable.cli.results import show
    from bistable.report.dashboard import save_workspace
    from bistable.report.sending import send
    from bistable.report.sweep import Sweep
    from bistable.report.writing import write_files
    from bistable.runs.reading import find_runs

    # In a stranger's folder, any file could pass for a module that a library looks for.
    if arguments.figure or not Path.cwd().is_relative_to(arguments.folder.resolve()):
        importable(str(Path.cwd()))
    try:
        sweep = Sweep(find_runs(arguments.folder))
        files = write_files(sweep, arguments.folder, warn, figure=arguments.figure)
        show(sweep, files)
        if arguments.send:
            print(*send(arguments.folder, arguments.folder, files), sep="\n")
        if arguments.wandb:
            print(f"  {save_workspace(sweep, arguments.folder)}")
    except InputError as error:
        fail(str(error))
