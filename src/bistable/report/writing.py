"""Writing all files of a report."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock
from matplotlib.figure import Figure

from bistable.report import figures, latex, page, tables
from bistable.report.contents import Report
from bistable.report.request import Request, inches, panel_names
from bistable.report.sweep import Sweep
from bistable.runs.files import REPORT_LOCK, replacing, write_table, write_text
from bistable.runs.leftovers import remove_partial
from bistable.runs.summary import Manifest

# Seconds to wait for another process that writes a report into the same folder.
PATIENCE = 120


def write_report(
    folder: str | Path,
    figure: str | Callable[[Sweep], Figure] | None = None,
    *,
    panels: str | Sequence[str] | None = None,
    x: str = "k",
    labels: Mapping[str, str] | None = None,
    title: str | None = None,
    width: str | float | None = None,
    out: str | Path | None = None,
) -> list[Path]:
    """Write the figure, the tables and `report.html` of a run or any folder of runs.

    Args:
        folder: A run's folder, a sweep's, or any folder above them.
        figure: A name as for the config key `figure`, or a function from a `Sweep` to a Matplotlib
            figure. It replaces the runs' own choice.
        panels: In place of a figure, the metrics to draw. They are also the columns of
            `results.tex`, which may include a cost such as "seconds". "test_accuracy" shows
            `test_error` as an accuracy in percent.
        x: The axis of figures along the steps: "k", "epoch", or a cost such as "seconds".
        labels: Your own texts in the figures and `results.tex`, as for `Sweep.with_labels`.
        title: The heading of the figure, of `results.tex` and of the page.
        width: Of the figures and of `results.tex`: "column", "text", or a number of inches.
        out: The folder to write into. By default it is `folder`.

    Returns:
        The files that a user would open.
    """
    request = Request(figure, panel_names(panels), x, labels or {}, title, inches(width))
    return write_files(Report(Sweep(folder)), [Path(folder)], Path(out or folder), request)


def write_files(
    report: Report,
    folders: Sequence[Path],
    out: Path,
    request: Request,
    trusted: bool = False,
) -> list[Path]:
    """Write all files of a report, and return those that a user would open.

    Args:
        report: What to write.
        folders: The folders that its sweep was read from.
        out: The folder to write into.
        request: What the figures and `results.tex` are to show, and how.
        trusted: The user has just launched these runs, so any figure that they name may be loaded.
    """
    sweep = report.sweep
    wishes = {run.summary.config["figure"] for run in sweep.runs}
    if len(folders) > 1 and len(wishes) > 1 and not (request.figure or request.panels):
        request = replace(request, figure="curves")  # they were given in order to be compared
    foreign = [] if trusted else [*folders, *(job.path for run in sweep.runs for job in run.jobs)]
    labelled = sweep.with_labels(request.labels) if request.labels else sweep
    drawn = figures.draw(labelled, request, out, foreign)
    tabulated = {"results.csv": sweep.results()}
    if len(sweep.runs) > 1 or (out / "comparisons.csv").exists():
        tabulated["comparisons.csv"] = tables.comparisons(report.verdicts)
    title = request.title or _title(sweep, folders)
    pictures = {name: content for name, content in drawn.items() if name.endswith(".png")}
    commands = _commands(sweep, folders)
    texts = {
        "results.tex": latex.render(labelled, request),
        "report.html": page.render(report, title, commands, pictures, request.x),
    }
    with _locked(out):
        remove_partial(out, [*drawn, *tabulated, *texts])
        for name, content in drawn.items():
            with replacing(out / name) as file:
                file.write(content)
        for name, table in tabulated.items():
            write_table(out / name, table)
        for name, text in texts.items():
            write_text(out / name, text)
        added = [path for plugin in sweep.plugins for path in plugin.write_report_files(sweep, out)]
    return [out / name for name in (*pictures, *tabulated, *texts)] + added


def _title(sweep: Sweep, folders: Sequence[Path]) -> str:
    """Return a plugin's title for the page, or else the name of the experiment or the folders."""
    for plugin in sweep.plugins:
        if title := plugin.report_title(sweep):
            return title
    experiment = None if sweep.varies("experiment") else sweep.setting("experiment")
    return experiment or ", ".join(folder.resolve().name for folder in folders)


def _commands(sweep: Sweep, folders: Sequence[Path]) -> list[str]:
    """Return the commands that reproduce the results: each sweep's, or else each job's."""
    manifests = [Manifest.read(folder) for folder in folders]
    commands: list[str | None] = [
        each for manifest in manifests if manifest for each in manifest.commands
    ]
    if not all(manifests):
        commands += [job.summary.command for run in sweep.runs for job in run.jobs]
    if any(len(run.jobs) > 1 and not run.summary.config["pool"] for run in sweep.runs):
        commands.append("bistable-report DIR --pool seed")
    return list(dict.fromkeys(filter(None, commands)))


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Hold the folder's lock, so that two writers take turns. If locking fails, go ahead anyway."""
    with ExitStack() as held:
        with suppress(OSError, NotImplementedError):
            folder.mkdir(parents=True, exist_ok=True)
            held.enter_context(FileLock(folder / REPORT_LOCK, timeout=PATIENCE))
        yield
