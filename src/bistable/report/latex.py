"""`results.tex`: the table of results, at the width of a paper's text or of one column."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace

from bistable.core.errors import escape_control_characters
from bistable.measurements.metrics import EXPENDABLE_IN_LATEX, Metric
from bistable.measurements.table import free_name
from bistable.report import names, stops, tables
from bistable.report.accuracy import in_percent
from bistable.report.comparisons import one_task
from bistable.report.latex_text import NUMBER_EMS, ems, number, text
from bistable.report.overfitting_text import cells
from bistable.report.request import WIDTHS, Request
from bistable.report.series import telling
from bistable.report.sweep import Sweep
from bistable.runs.reading import IGNORED, Run
from bistable.statistics.intervals import Estimate

POINTS_IN_AN_INCH = 72.27
# The most characters on a line of a heading.
HEADING = 14


@dataclass
class Column:
    """A column of the table.

    Attributes:
        align: Its type in a `tabular`, such as "l".
        lines: The LaTeX of its heading, and then of each cell.
        ems: An upper bound on its width.
    """

    align: str
    lines: list[str]
    ems: float


@dataclass(frozen=True)
class Layout:
    """The sizes of a table, in points.

    Attributes:
        width: The width that the table must not exceed.
        type: The font size.
        padding: The space on each side of a cell.
    """

    width: int
    type: int
    padding: int

    @classmethod
    def of(cls, inches: float) -> "Layout":
        """Return the layout for a width. A narrow table has smaller type."""
        width = int(inches * POINTS_IN_AN_INCH)
        return cls(width, 9, 4) if inches >= 5 else cls(width, 8, 3)

    def points(self, columns: Sequence[Column]) -> float:
        """Return an upper bound on the width of these columns side by side."""
        return sum(column.ems * self.type + 2 * self.padding for column in columns)


def render(sweep: Sweep, request: Request) -> str:
    """Return a bare `tabular`, so that the paper gives it its place and its caption.

    With `panels`, it has those columns after the keys that tell the jobs apart. Otherwise it has
    all keys for reading, the main metrics, the seconds and the answer about overfitting. Columns
    that do not fit continue in a second block below.
    """
    runs, layout = sweep.in_order(), Layout.of(request.width or WIDTHS["text"])
    shown = telling(sweep, sweep.keys) if request.panels else sweep.table_keys
    keys = _keys(sweep, runs, shown, layout)
    available = layout.width - layout.points(keys)
    if request.panels:
        metrics = request.metrics(sweep)
        columns = {
            name: _metric(sweep, runs, name) if name in metrics else _cost(sweep, runs, name)
            for name in request.panels
        }
    else:
        columns = _main_columns(sweep, runs, layout, available)
    blocks: list[list[Column]] = [[]]
    for column in [*columns.values(), *([] if request.panels else _answers(runs))]:
        if blocks[-1] and layout.points([*blocks[-1], column]) > available:
            blocks.append([])
        blocks[-1].append(column)
    if (widest := max(layout.points(keys + block) for block in blocks)) > 1.1 * layout.width:
        sweep.warn("results.tex is wider than asked for. Shorten its keys with --label.")
    body = "\\\\\n\\addlinespace\n".join(_tabular(keys + block) for block in blocks)
    if request.title:
        width = min(layout.width, max(widest, ems(request.title) * layout.type))
        title = text(escape_control_characters(request.title))
        body = f"\\parbox{{{int(width)}pt}}{{\\centering{{}}{title}}}\\\\\n\\addlinespace\n{body}"
    if len(blocks) > 1 or request.title:
        align = "l" if len(blocks) > 1 else "c"
        body = f"\\begin{{tabular}}{{@{{}}{align}@{{}}}}%\n{body}\\end{{tabular}}%\n"
    about = names.capitalised(tables.basis(sweep)) + "."
    if "mathbf" in body:
        about += " The best mean is bold."
    if "seconds" in columns:
        about += " Seconds are those of training all of a job's replicas."
    comments = [f"{about} Needs \\usepackage{{booktabs}}."]
    comments += [f"Known fault: {escape_control_characters(each)}" for each in sweep.known_faults()]
    size = rf"\fontsize{{{layout.type}}}{{{layout.type + 2}}}\selectfont"
    size += rf"\setlength{{\tabcolsep}}{{{layout.padding}pt}}"
    return "".join(f"% {line}\n" for line in comments) + f"{{{size}%\n{body}}}%\n"


def _main_columns(
    sweep: Sweep, runs: Sequence[Run], layout: Layout, available: float
) -> dict[str, Column]:
    """Return the main metrics that fit into the `available` points, and any recorded seconds."""
    columns = {name: _metric(sweep, runs, name) for name in tables.headline(sweep)}
    if any(len(run.steps) and not math.isnan(run.seconds[-1]) for run in runs):
        columns[free_name("seconds", columns)] = _cost(sweep, runs, "seconds")
    for name in EXPENDABLE_IN_LATEX:
        if layout.points(list(columns.values())) > available and name != stops.unseen(sweep):
            columns.pop(name, None)
    return columns


def _cost(sweep: Sweep, runs: Sequence[Run], name: str) -> Column:
    """Return a column with what each job's training has cost, such as its seconds."""

    def cell(run: Run) -> str:
        if not len(run.steps) or math.isnan(cost := run.costs[name][-1]):
            return IGNORED
        if name not in ("seconds", "epoch"):
            return f"{cost:,.0f}"
        return f"{cost:.1f}" if cost >= 1 else f"{cost:.2g}"

    return _column(sweep.label(name, name), [cell(run) for run in runs], "r")


def _answers(runs: Sequence[Run]) -> list[Column]:
    """Return a column for each part of the answer about overfitting that any job has."""
    rows = [cells(run) for run in runs]
    titles = dict.fromkeys(title for row in rows for title in row)
    return [_column(title, [row.get(title, IGNORED) for row in rows]) for title in titles]


def _tabular(columns: Sequence[Column]) -> str:
    """Return the LaTeX of one block of columns."""
    head, *rows = (" & ".join(r) + r" \\" for r in zip(*(c.lines for c in columns), strict=True))
    begin = rf"\begin{{tabular}}{{{''.join(column.align for column in columns)}}}"
    lines = [begin, r"\toprule", head, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}%"]
    return "\n".join(lines) + "\n"


def _column(title: str, texts: Sequence[str], align: str = "l") -> Column:
    """Return a column of plain texts, under a heading that is wrapped if it is long."""
    lines = textwrap.wrap(title, HEADING, break_long_words=len(title) > 40, break_on_hyphens=False)
    head = r"\\".join(map(text, lines))
    head = rf"\shortstack[{align}]{{{head}}}" if len(lines) > 1 else head
    return Column(align, [head, *map(text, texts)], max(map(ems, [*lines, *texts])))


def _keys(sweep: Sweep, runs: Sequence[Run], keys: Sequence[str], layout: Layout) -> list[Column]:
    """Return a column for each key and one for the status, or just one if those are too wide."""

    def cell(key: str, run: Run) -> str:
        if (value := run.settings.get(key, IGNORED)) == IGNORED:
            return IGNORED
        return (
            sweep.name([key], [value]) if key in names.SELF_EXPLANATORY else sweep.short(key, value)
        )

    job, states = sweep.label("job", "job"), tables.states(runs)
    columns = [_column(job, [run.name for run in runs])] if tables.needs_names(sweep) else []
    for key in keys:
        title = sweep.label(key, names.KEYS.get(key, key))
        columns.append(_column(title, [cell(key, run) for run in runs]))
    if any(states):
        columns.append(_column(sweep.label("status", "status"), states))
    if layout.points(columns) <= 0.62 * layout.width:
        return columns
    width, wrapped = layout.width // 2, _column(job, tables.job_names(sweep))
    return [Column(f"p{{{width}pt}}", wrapped.lines, width / layout.type)]


def _metric(sweep: Sweep, runs: Sequence[Run], name: str) -> Column:
    """Return a metric's column of means and intervals, with the best mean in bold."""
    results = {run: result for run in runs if (result := _result(sweep, run, name))}
    texts = [str(results.get(run, IGNORED)) for run in runs]
    column, best = _column(sweep.title(name), [], "r"), _best(results, sweep.metric(name))
    column.lines += map(number, texts, [run in best for run in runs])
    column.ems = max(column.ems, *(ems(each, NUMBER_EMS) for each in texts))
    return column


def _result(sweep: Sweep, run: Run, name: str) -> Estimate | None:
    """Return a job's result in a metric or an accuracy, or None if it has none."""
    if name not in sweep.accuracies:
        return run.results.get(name)
    error = run.results.get(sweep.accuracies[name])
    return error and replace(error, mean=in_percent(error.mean), interval=100 * error.interval)


def _best(results: dict[Run, Estimate], metric: Metric) -> list[Run]:
    """Return the jobs with the best mean among those with all their repeats, unless all tie."""
    complete = [run for run in results if run.status == "finished" and not run.diverged]
    if not (metric.direction and metric.ranks_jobs and complete and one_task(complete)):
        return []
    choose = min if metric.direction == "minimize" else max
    best = choose(results[run].mean for run in complete)
    winners = [run for run in complete if results[run].mean == best]
    return winners if len(winners) < len(complete) else []
