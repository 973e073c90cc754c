"""`report.html`, which needs no network and no other file."""

import base64
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader
from markupsafe import Markup, escape
from plotly.offline import get_plotlyjs

from bistable.plugins.cleaning.report import cleanings
from bistable.plugins.language import report as sources
from bistable.report import answer, glossary, names, stops, tables
from bistable.report.series import line_keys, remark, series
from bistable.report.styles import styles
from bistable.report.sweep import Sweep
from bistable.report.verdicts import CLAIMS, MARGIN, Verdicts
from bistable.runs.files import COSTS, finite
from bistable.runs.reading import IGNORED

# What the page says of a job's setting, where all jobs share it.
SETTING = ("solver", "problem", "data", "model", "K", "T", "inner.lr", "outer.lr", "data.noise")


def render(
    sweep: Sweep,
    verdicts: Verdicts,
    title: str,
    commands: Sequence[str],
    pictures: Mapping[str, bytes],
    x: str,
) -> str:
    templates = Environment(
        loader=PackageLoader("bistable.report", "."), autoescape=True, trim_blocks=True
    )
    templates.globals |= {"answer": answer, "glossary": glossary, "tables": tables, "names": names}
    templates.filters["code"] = _with_code
    return templates.get_template("page.html").render(
        sweep=sweep,
        verdicts=verdicts,
        title=title,
        commands=commands,
        pictures={name: base64.b64encode(png).decode() for name, png in pictures.items()},
        jobs=[job for run in sweep.runs for job in run.jobs],
        cleanings=cleanings(sweep),
        shares=sources.table(sweep),
        stops=stops.table(sweep),
        stops_note=stops.table_note(sweep),
        warnings=_warnings(sweep),
        setting=_setting(sweep),
        compared=sorted(sweep.keys, key=lambda key: key in CLAIMS),
        margin=MARGIN,
        remark=remark,
        chart=_chart(sweep, x),
        plotly=get_plotlyjs(),
    )


def _warnings(sweep: Sweep) -> list[str]:
    """Return the report's and the jobs' warnings, without the known faults, which open the page."""
    jobs = [job for run in sweep.runs for job in run.jobs]
    faults = {*sweep.known_faults(), *(text for job in jobs for text in job.known_faults)}
    said = [*sweep.cautions, *(text for job in jobs for text in job.summary.warnings)]
    return [text for text in dict.fromkeys(said) if text not in faults]


def _with_code(text: str) -> Markup:
    """Messages put names between backticks."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def _setting(sweep: Sweep) -> str:
    shared = [key for key in SETTING if len(sweep.values(key)) == 1 and sweep.setting(key)]
    shared = [key for key in shared if sweep.setting(key) != IGNORED]
    parts = [f"{key} = {sweep.short(key, sweep.setting(key))}" for key in shared]
    for name, word in names.SETS.items():
        sizes = {run.summary.data.sizes.get(name) for run in sweep.runs} - {None, 0}
        parts += [f"{sizes.pop()} {word} samples"] if len(sizes) == 1 else []
    return ", ".join(parts)


def _chart(sweep: Sweep, x: str) -> dict[str, Any]:
    """What `chart.js` draws. A line has one number and one style, whatever the metric."""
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
            "meaning": glossary.define(sweep, metric),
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
    return finite([float(f"{value:.6g}") for value in values])
