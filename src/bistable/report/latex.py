"""`results.tex`: the table of results, at a paper's text width."""

import math
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from bistable.core.errors import escape_control_characters
from bistable.measurements.metrics import EXPENDABLE_IN_LATEX, Metric
from bistable.report import names, stops, tables
from bistable.report.comparisons import one_task
from bistable.report.overfitting_text import cells
from bistable.report.sweep import Sweep
from bistable.runs.reading import IGNORED, Run

AS_TEXT = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " ", "\r": " "}
    # After the \\ that ends a row, these two would be its options.
    | {"[": "{[}", "*": "{*}"}
    | {"–": "--", "−": "$-$", "…": r"\ldots{}", "β": r"$\beta$", "λ": r"$\lambda$"}
    | {"₁": "$_1$", "₂": "$_2$", "²": "$^2$", "±": r"$\pm$"}
)
# In points: a text width of 6.75 inches, the font size, the space on each side of a cell, and the
# most that the columns of keys may take together.
WIDTH, TYPE, PADDING, FOR_KEYS = 487, 9, 4, 300
# The most characters on a line of a heading.
HEADING = 14
# Upper bounds on the widths of characters in Computer Modern, in ems. Others get `WIDEST_EM`.
WIDEST_EM = 1.06
EMS = {" .,:;'!()[]ijlft": 0.4, "0123456789abcdeghknopqrsuvxyz_-/–*": 0.58, "ABCEFIJLPSTZ": 0.78}


@dataclass
class Column:
    """A column of the table.

    Attributes:
        align: Its type in a `tabular`, such as "l".
        lines: The LaTeX of its heading, and then of each cell.
        width: An upper bound on its width, in points.
    """

    align: str
    lines: list[str]
    width: float


def render(sweep: Sweep, asked: Sequence[str] = ()) -> str:
    """Return a bare `tabular`, so that the paper gives it its place and its caption.

    It has the metrics that are `asked` for, or else the main ones. Columns that do not fit the text
    width continue in a second block below.
    """
    runs, metrics = sweep.in_order(), asked or tables.headline(sweep)
    keys = _keys(sweep, runs)
    values = {name: _metric(sweep, runs, name) for name in metrics}
    last = _seconds(runs)
    available = WIDTH - _width(keys)
    if not asked:
        for name in EXPENDABLE_IN_LATEX:
            if _width([*values.values(), *last]) > available and name != stops.unseen(sweep):
                values.pop(name, None)
    blocks: list[list[Column]] = [[]]
    for column in [*values.values(), *last, *([] if asked else _answers(runs))]:
        if blocks[-1] and _width([*blocks[-1], column]) > available:
            blocks.append([])
        blocks[-1].append(column)
    body = "\\\\\n\\addlinespace\n".join(_tabular(keys + block) for block in blocks)
    if len(blocks) > 1:
        body = f"\\begin{{tabular}}{{@{{}}l@{{}}}}%\n{body}\\end{{tabular}}%\n"
    about = names.capitalised(tables.basis(sweep)) + "."
    if "mathbf" in body:
        about += " The best mean is bold."
    if last:
        about += " Seconds are those of training all of a job's replicas."
    size = rf"\fontsize{{{TYPE}}}{{{TYPE + 2}}}\selectfont\setlength{{\tabcolsep}}{{{PADDING}pt}}"
    comments = [f"{about} Needs \\usepackage{{booktabs}}."]
    comments += [f"Known fault: {escape_control_characters(text)}" for text in sweep.known_faults()]
    return "".join(f"% {line}\n" for line in comments) + f"{{{size}%\n{body}}}%\n"


def _seconds(runs: Sequence[Run]) -> list[Column]:
    """Return the column of training times, or no column if no job has recorded its time."""

    def text(run: Run) -> str:
        if not len(run.steps) or math.isnan(seconds := run.seconds[-1]):
            return IGNORED
        return f"{seconds:.1f}" if seconds >= 1 else f"{seconds:.2g}"

    texts = [text(run) for run in runs]
    return [] if set(texts) == {IGNORED} else [_column("seconds", texts, "r")]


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


def _width(columns: Sequence[Column]) -> float:
    return sum(column.width + 2 * PADDING for column in columns)


def _points(text: str) -> float:
    """Return an upper bound on the width of a text, in points."""
    ems = (next((em for group, em in EMS.items() if c in group), WIDEST_EM) for c in text)
    return TYPE * sum(ems)


def _column(title: str, texts: Sequence[str], align: str = "l") -> Column:
    """Return a column of plain texts, under a heading that is wrapped if it is long."""
    lines = textwrap.wrap(title, HEADING, break_long_words=len(title) > 40, break_on_hyphens=False)
    head = r"\\".join(map(_text, lines))
    head = rf"\shortstack[{align}]{{{head}}}" if len(lines) > 1 else head
    return Column(align, [head, *map(_text, texts)], max(map(_points, [*lines, *texts])))


def _keys(sweep: Sweep, runs: Sequence[Run]) -> list[Column]:
    """Return a column for each key and one for the status, or just one if those are too wide."""
    keys, states = sweep.table_keys, tables.states(runs)
    columns = [_column("job", [run.name for run in runs])] if tables.needs_names(sweep) else []
    for key in keys:
        texts = [sweep.short(key, r.settings[key]) if key in r.settings else IGNORED for r in runs]
        texts = [names.setting(key, t) if key in names.SELF_EXPLANATORY else t for t in texts]
        columns.append(_column(names.KEYS.get(key, key), texts))
    if any(states):
        columns.append(_column("status", states))
    if _width(columns) <= FOR_KEYS:
        return columns
    wrapped = _column("job", tables.job_names(sweep))
    return [Column(f"p{{{FOR_KEYS - 50}pt}}", wrapped.lines, FOR_KEYS - 50)]


def _metric(sweep: Sweep, runs: Sequence[Run], name: str) -> Column:
    """Return a metric's column of means and intervals, with the best mean in bold."""
    texts = [str(run.results.get(name, IGNORED)) for run in runs]
    column, best = _column(sweep.title(name), texts, "r"), _best(runs, sweep.metric(name))
    column.lines[1:] = map(_number, texts, [run in best for run in runs])
    if any(re.search(r"\de", text) for text in texts):  # a power of ten takes more space
        column.width += 3 * TYPE
    return column


def _best(runs: Sequence[Run], metric: Metric) -> list[Run]:
    """Return the jobs with the best mean among those with all their repeats, unless all tie."""
    means = {run: run.results[metric.name].mean for run in runs if metric.name in run.results}
    complete = [run for run in means if run.status == "finished" and not run.diverged]
    if not (metric.direction and metric.ranks_jobs and complete and one_task(complete)):
        return []
    choose = min if metric.direction == "minimize" else max
    best = choose(means[run] for run in complete)
    winners = [run for run in complete if means[run] == best]
    return winners if len(winners) < len(complete) else []


def _text(text: str) -> str:
    """Escape a text for LaTeX."""
    return text.translate(AS_TEXT)


def _number(estimate: str, bold: bool) -> str:
    """Return a text such as "1.2e-05 ± 3e-06" as a formula, with its mean in bold if asked."""
    if not re.search(r"\d", estimate):
        return _text(estimate)
    powers = re.sub(r"e([+-]\d+)", lambda power: rf"\cdot10^{{{int(power[1])}}}", estimate)
    mean, *interval = powers.split(" ± ")
    return "$" + r" \pm ".join([rf"\mathbf{{{mean}}}" if bold else mean, *interval]) + "$"
