"""The renderer of `report.html`, a page that needs no network and no other file."""

import base64
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader
from markupsafe import Markup, escape
from plotly.offline import get_plotlyjs

from bistable.report import names
from bistable.report.contents import Report
from bistable.report.section import Marked, cell_text
from bistable.report.series import line_keys, remark, series
from bistable.report.styles import styles
from bistable.report.sweep import Sweep
from bistable.runs.files import COSTS, finite


def render(
    report: Report, title: str, commands: Sequence[str], figures: Mapping[str, bytes], x: str
) -> str:
    """Return the page's HTML.

    Args:
        report: What the page shows.
        title: Its heading.
        commands: The commands that reproduce the results.
        figures: Each figure as a PNG, by the name of its file.
        x: The axis against which the interactive curves are drawn at first.
    """
    templates = Environment(
        loader=PackageLoader("bistable.report", "."), autoescape=True, trim_blocks=True
    )
    templates.filters |= {"code": _with_code, "marked": _marked, "base64": _base64}
    sweep = report.sweep
    has_curves = report.shows_training and sweep.metrics
    return templates.get_template("page.html").render(
        title=title,
        opening=report.opening,
        findings=report.findings("page"),
        warnings=_warnings(sweep),
        sections=report.shown_in("page"),
        figures=figures,
        metrics=[sweep.metric(name) for name in sweep.metrics] if has_curves else [],
        chart=_chart(sweep, x) if has_curves else None,
        jobs=[job for run in sweep.runs for job in run.jobs],
        remark=remark,
        commands=commands,
        plotly=get_plotlyjs(),
    )


def _marked(cell: Any) -> Marked:
    """Return any cell of a table as a `Marked`. A verdict gets its colour."""
    if isinstance(cell, Marked):
        return cell
    text = cell_text(cell)
    return Marked(text, text if text in ("supported", "contradicted") else "")


def _base64(png: bytes) -> str:
    return base64.b64encode(png).decode()


def _warnings(sweep: Sweep) -> list[str]:
    """Return the report's and the jobs' warnings, without the known faults, which open the page."""
    jobs = [job for run in sweep.runs for job in run.jobs]
    faults = {*sweep.known_faults(), *(text for job in jobs for text in job.known_faults)}
    of_jobs = sweep.by_job(
        lambda job: [text for text in job.summary.warnings if text not in faults]
    )
    return [*(text for text in sweep.cautions if text not in faults), *of_jobs]


def _with_code(text: str) -> Markup:
    """Return a message as HTML, with the names between backticks set as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def _chart(sweep: Sweep, x: str) -> dict[str, Any]:
    """Return the data that `chart.js` draws. A line keeps its number and style for all metrics."""
    keys = line_keys(sweep, "k")
    style_of, parts = styles(sweep, keys), sweep.split(keys)
    number = {at: i for i, at in enumerate(parts)}
    lines = [
        vars(style_of[at]) | {"k": run.steps.tolist()} | {n: _plain(run.costs[n]) for n in COSTS}
        for at, run in ((at, part.longest()) for at, part in parts.items())
    ]
    first = "heldout_loss" if "fold_gap" in sweep.metrics else "swap_gap"
    metrics = sorted(sweep.metrics, key=lambda name: (name != first, name != "val_loss"))
    curves = [
        {
            "metric": metric,
            "title": sweep.title(metric),
            "meaning": sweep.metric(metric).definition,
            "lines": [
                {"line": number[line.at], "label": line.label, "k": line.x.tolist()}
                | {name: _plain(values) for name, values in line.band().items()}
                for line in series(sweep, "k", metric)
            ],
        }
        for metric in metrics
    ]
    spent = [name for name in COSTS if name == x or any(any(line[name]) for line in lines)]
    axes = {name: names.AXES[name] for name in ("k", *spent)}
    return {"lines": lines, "curves": curves, "axes": axes, "x": x}


def _plain(values: np.ndarray) -> Any:
    """Return the values with six digits, as a list that JSON can hold."""
    return finite([float(f"{value:.6g}") for value in values])
