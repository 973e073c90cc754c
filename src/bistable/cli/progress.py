"""Progress bars. They read the jobs' summaries, so they work under every launcher."""

from __future__ import annotations

import io
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeRemainingColumn
from rich.text import Text

from bistable.core.errors import InputError, escape_control_characters
from bistable.runs.files import SUMMARY
from bistable.runs.summary import Summary

if TYPE_CHECKING:  # it imports Hydra, which a list of folders can do without
    from bistable.cli.sweep.plan import Job

MOST_BARS = 8


class _Escaping(Console):
    """A console that prints control characters as escapes, so that they have no effect."""

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(
            "\n".join(map(escape_control_characters, text.split("\n"))), **options
        )


def console(stderr: bool = False) -> Console:
    """Return a console for stdout or stderr that prints text literally.

    It interprets no markup or control characters, and does not wrap long paths and commands.
    """
    stream = sys.stderr if stderr else sys.stdout
    if isinstance(stream, io.TextIOWrapper) and (
        stream.errors == "strict" or stream.encoding == "ascii"
    ):
        stream.reconfigure(errors="replace")  # a terminal without ± or accents
    return _Escaping(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def warn(text: str) -> None:
    console(stderr=True).print(f"Warning: {text}", style="yellow")


def fail(message: str, code: int = 1) -> NoReturn:
    """Print an error message, and exit with this code."""
    console(stderr=True).print(f"Error: {message}", style="red")
    sys.exit(code)


class Display:
    """Shows the progress of the planned `jobs`, or else of whichever runs appear in `folder`."""

    def __init__(self, folder: Path, jobs: Sequence[Job]) -> None:
        self.folder = folder.absolute()
        self.jobs = jobs
        terminal = console(stderr=True)
        self.progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[count]}"),
            TimeRemainingColumn(),
            TextColumn("left"),
            console=terminal,
            transient=True,
            auto_refresh=False,
            redirect_stdout=False,
            speed_estimate_period=180,
            disable=not terminal.is_terminal,
        )
        self.bars: dict[str, TaskID] = {}
        self.stamps: dict[Path, int] = {}
        self.said: set[str] = set()
        self.latest = dict(self._changed_summaries())  # do not repeat an earlier launch's messages
        self._update_bar("", "starting", "", 0, None)

    def _changed_summaries(self) -> Iterator[tuple[str, Summary]]:
        """Yield the job name and the summary for each summary file that has changed."""
        paths = [self.folder / job.name / SUMMARY for job in self.jobs]
        for path in paths or [self.folder / SUMMARY, *self.folder.glob(f"*/{SUMMARY}")]:
            with suppress(OSError, InputError):
                seen = self.stamps.get(path)
                self.stamps[path] = path.stat().st_mtime_ns
                if seen != self.stamps[path] and (summary := Summary.read(path.parent)):
                    yield "/".join(path.parent.relative_to(self.folder).parts), summary

    def poll(self) -> None:
        """Read the summaries that have changed, and update the bars."""
        for name, summary in self._changed_summaries():
            self.latest[name] = summary
            self._show_job(name, summary)
        begun = [(job, self.latest[job.name]) for job in self.jobs if job.name in self.latest]
        if begun:
            # Jobs of one family continue each other, so their steps count once.
            planned = [(job, job.steps) for job in self.jobs]
            planned += [(job, summary.K or 1) for job, summary in begun]
            done = _work([(job, summary.k) for job, summary in begun])
            total = _work(planned)
            count = f"{sum(summary.ended for _, summary in begun)}/{len(self.jobs)} jobs"
            self._update_bar("", "sweep", count, done, total)
        elif self.latest and "" not in self.latest:  # under another sweeper
            self._update_bar(
                "", "sweep", f"{sum(s.ended for s in self.latest.values())} jobs", 0, None
            )
        self.progress.refresh()

    def _show_job(self, name: str, summary: Summary) -> None:
        """Print a job's new notes and warnings, and update or remove its bar."""
        self._print_once(*summary.notes, summary.wandb.where if summary.wandb else None)
        self._print_once(*(f"Warning: {warning}" for warning in summary.warnings), style="yellow")
        if summary.status == "running":
            title = summary.stage or (f"  {name[:44]}" if name else "training")
            self._update_bar(name, title, f"k = {summary.k}/{summary.K}", summary.k, summary.K)
        elif name in self.bars:
            self.progress.remove_task(self.bars.pop(name))
        if name and summary.status != "running" and self.progress.disable:
            self._print_once(f"{name}: {summary.status}")

    def _update_bar(self, name: str, title: str, count: str, done: int, total: int | None) -> None:
        """Update the bar called `name`, adding it first if it is new and there is space."""
        if name not in self.bars and len(self.bars) <= MOST_BARS:
            self.bars[name] = self.progress.add_task(title, total=None, count=count)
        if (bar := self.bars.get(name)) is not None:
            self.progress.update(bar, description=title, count=count, completed=done, total=total)

    def _print_once(self, *texts: str | None, style: str | None = None) -> None:
        """Print each text that has not been printed before."""
        for text in texts:
            if text and text not in self.said:
                self.said.add(text)
                self.progress.console.print(text, style=style)


def _work(steps: list[tuple[Job, int]]) -> int:
    """Return the cost of these steps of these jobs, counting only each family's longest job."""
    rising = sorted(steps, key=lambda pair: pair[1])
    return sum({job.family: k * job.cost for job, k in rising}.values())


@contextmanager
def watching(folder: Path, jobs: Sequence[Job] = ()) -> Iterator[None]:
    """Show progress bars for the jobs in `folder` while the body runs."""
    display = Display(folder, jobs)
    over = threading.Event()

    def keep_polling() -> None:
        while not over.wait(max(0.5, len(jobs) / 200)):  # a poll looks at every job
            display.poll()

    thread = threading.Thread(target=keep_polling, daemon=True)
    with nullcontext() if display.progress.disable else display.progress:
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()
            display.poll()
