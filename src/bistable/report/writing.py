"""All files of a report."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock
from matplotlib.figure import Figure

from bistable.plugins.language import report as sources
from bistable.report import figures, latex, names, page, tables
from bistable.report.sweep import Sweep
from bistable.report.verdicts import Verdicts
from bistable.runs.files import REPORT_LOCK, replacing, write_table, write_text
from bistable.runs.leftovers import remove_partial
from bistable.runs.summary import Manifest

# Seconds to wait for another process that writes a report into the same folder.
PATIENCE = 120


def write_report(
    folder: str | Path, figure: str | Callable[[Sweep], Figure] | None = None
) -> list[Path]:
    """Write the figure, the tables and `report.html` of a run or any folder of runs.

    `figure` is a name as for the config key, or a function. It replaces the runs' own choice.
    Returns the files that a user would open.
    """
    return write_files(Sweep(folder), [Path(folder)], Path(folder), figures.Request(figure))


def write_files(
    sweep: Sweep,
    folders: Sequence[Path],
    out: Path,
    request: figures.Request,
    trusted: bool = False,
) -> list[Path]:
    """`folders` are those that the sweep was read from. They are `trusted` if just launched."""
    wishes = {run.summary.config["figure"] for run in sweep.runs}
    if len(folders) > 1 and len(wishes) > 1 and not (request.figure or request.panels):
        request = replace(request, figure="curves")  # they were given in order to be compared
    foreign = [] if trusted else [*folders, *(job.path for run in sweep.runs for job in run.jobs)]
    drawn, verdicts = figures.draw(sweep, request, out, foreign), Verdicts(sweep)
    tabulated = {"results.csv": sweep.results()}
    if len(sweep.runs) > 1 or (out / "comparisons.csv").exists():
        tabulated["comparisons.csv"] = tables.comparisons(verdicts)
    title = _title(sweep, folders)
    pictures = {name: content for name, content in drawn.items() if name.endswith(".png")}
    commands = _commands(sweep, folders)
    texts = {
        "results.tex": latex.render(sweep, request.panels),
        "report.html": page.render(sweep, verdicts, title, commands, pictures, request.x),
    }
    with _alone(out):
        remove_partial(out, [*drawn, *tabulated, *texts])
        for name, content in drawn.items():
            with replacing(out / name) as file:
                file.write(content)
        for name, table in tabulated.items():
            write_table(out / name, table)
        for name, text in texts.items():
            write_text(out / name, text)
        mixture = sources.write_mixture(sweep, out)
    return [out / name for name in (*pictures, *tabulated, *texts)] + mixture


def _title(sweep: Sweep, folders: Sequence[Path]) -> str:
    if all(run.summary.config.get("clean") for run in sweep.runs):
        files = [run.settings.get("data.train") or run.settings.get("data") for run in sweep.runs]
        return f"Wrong labels in {names.listed([*{Path(str(f)).name: 0 for f in files}], 2)}"
    experiment = None if sweep.varies("experiment") else sweep.setting("experiment")
    return experiment or ", ".join(folder.resolve().name for folder in folders)


def _commands(sweep: Sweep, folders: Sequence[Path]) -> list[str]:
    manifests = [Manifest.read(folder) for folder in folders]
    commands: list[str | None] = [each for found in manifests if found for each in found.commands]
    if not all(manifests):
        commands += [job.summary.command for run in sweep.runs for job in run.jobs]
    if any(len(run.jobs) > 1 and not run.summary.config["pool"] for run in sweep.runs):
        commands.append("bistable-report DIR --pool seed")
    return list(dict.fromkeys(filter(None, commands)))


@contextmanager
def _alone(folder: Path) -> Iterator[None]:
    """Writers take turns, so that all files are of one report. Without locks it goes ahead."""
    with ExitStack() as held:
        with suppress(OSError, NotImplementedError):
            folder.mkdir(parents=True, exist_ok=True)
            held.enter_context(FileLock(folder / REPORT_LOCK, timeout=PATIENCE))
        yield
