"""Progress bars. They read the jobs' summaries, so they work under every launcher."""

import io
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeRemainingColumn
from rich.text import Text

from bistable.cli.plan import Job
from bistable.core.errors import InputError, spelled_out
from bistable.runs.files import SUMMARY
from bistable.runs.summary import Summary

MOST_BARS = 8


class _Escaping(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str("\n".join(map(spelled_out, text.split("\n"))), **options)


def console(stderr: bool = False) -> Console:
    """Users' text cannot steer the terminal, and long paths and commands stay on one line."""
    stream = sys.stderr if stderr else sys.stdout
    if isinstance(stream, io.TextIOWrapper) and stream.errors == "strict":
        stream.reconfigure(errors="replace")  # a terminal without ± or accents
    return _Escaping(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def warn(text: str) -> None:
    console(stderr=True).print(f"Warning: {text}", style="yellow")


class Display:
    """Follows the planned `jobs`, or without them whichever runs appear in the folder."""

    def __init__(self, folder: Path, jobs: Sequence[Job]) -> None:
        self.folder, self.jobs, terminal = folder.absolute(), jobs, console(stderr=True)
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
        self.latest = dict(self._news())  # what an earlier launch has left is not told again
        self._bar("", "starting", "", 0, None)

    def _news(self) -> Iterator[tuple[str, Summary]]:
        paths = [self.folder / job.name / SUMMARY for job in self.jobs]
        for path in paths or [self.folder / SUMMARY, *self.folder.glob(f"*/{SUMMARY}")]:
            with suppress(OSError, InputError):
                seen, self.stamps[path] = self.stamps.get(path), path.stat().st_mtime_ns
                if seen != self.stamps[path] and (summary := Summary.read(path.parent)):
                    yield "/".join(path.parent.relative_to(self.folder).parts), summary

    def poll(self) -> None:
        for name, summary in self._news():
            self.latest[name] = summary
            self._follow(name, summary)
        if begun := [(job, self.latest[job.name]) for job in self.jobs if job.name in self.latest]:
            # Jobs of one family continue each other, so their steps count once.
            planned = [(job, job.steps) for job in self.jobs] + [(j, s.K or 1) for j, s in begun]
            done, total = _work([(job, summary.k) for job, summary in begun]), _work(planned)
            count = f"{sum(summary.ended for _, summary in begun)}/{len(self.jobs)} jobs"
            self._bar("", "sweep", count, done, total)
        elif self.latest and "" not in self.latest:  # under another sweeper
            self._bar("", "sweep", f"{sum(s.ended for s in self.latest.values())} jobs", 0, None)
        self.progress.refresh()

    def _follow(self, name: str, summary: Summary) -> None:
        self._say(*summary.notes, summary.wandb.where if summary.wandb else None)
        # The known faults are told with the results.
        warnings = [text for text in summary.warnings if text not in summary.known_faults]
        self._say(*(f"Warning: {text}" for text in warnings), style="yellow")
        if summary.status == "running":
            title = summary.stage or (f"  {name[:44]}" if name else "training")
            self._bar(name, title, f"k = {summary.k}/{summary.K}", summary.k, summary.K)
        elif name in self.bars:
            self.progress.remove_task(self.bars.pop(name))
        if name and summary.status != "running" and self.progress.disable:
            self._say(f"{name}: {summary.status}")

    def _bar(self, name: str, title: str, count: str, done: int, total: int | None) -> None:
        if name not in self.bars and len(self.bars) <= MOST_BARS:
            self.bars[name] = self.progress.add_task(title, total=None, count=count)
        if (bar := self.bars.get(name)) is not None:
            self.progress.update(bar, description=title, count=count, completed=done, total=total)

    def _say(self, *texts: str | None, style: str | None = None) -> None:
        for text in texts:
            if text and text not in self.said:
                self.said.add(text)
                self.progress.console.print(text, style=style)


def _work(steps: list[tuple[Job, int]]) -> int:
    rising = sorted(steps, key=lambda pair: pair[1])
    return sum({job.family: k * job.cost for job, k in rising}.values())


@contextmanager
def watching(folder: Path, jobs: Sequence[Job] = ()) -> Iterator[None]:
    display, over = Display(folder, jobs), threading.Event()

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
