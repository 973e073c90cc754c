"""`report.html`, which needs no network and no other file."""

import base64
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader
from plotly.offline import get_plotlyjs

from bistable.report import answer, glossary, names, product, tables, verdicts
from bistable.report.cleaning import cleanings
from bistable.report.comparisons import Comparison
from bistable.report.series import line_keys, remark, series
from bistable.report.styles import styles
from bistable.report.sweep import Sweep
from bistable.runs.files import finite

# The most rows of a table of comparisons. comparisons.csv has them all.
MOST_COMPARISONS = 200
# What the page says of a job's setting, where all jobs share it.
SETTING = ("solver", "problem", "data", "model", "K", "T", "inner.lr", "outer.lr", "data.noise")


def render(
    sweep: Sweep,
    comparisons: Sequence[Comparison],
    title: str,
    commands: Sequence[str],
    pictures: Mapping[str, bytes],
    x: str,
) -> str:
    templates = Environment(
        loader=PackageLoader("bistable.report", "."), autoescape=True, trim_blocks=True
    )
    jobs, findings = (
        [job for r in sweep.runs for job in r.jobs],
        answer.findings(sweep, comparisons),
    )
    cleaned = cleanings(sweep)
    by_key = defaultdict(list)
    for each in comparisons:
        by_key[each.key].append(each)
    return templates.get_template("page.html").render(
        title=title,
        commands=commands,
        sweep=sweep,
        jobs=jobs,
        setting=_setting(sweep),
        basis=tables.basis(sweep),
        findings=findings + ([] if cleaned else [answer.outcome(sweep)]),
        pictures={name: base64.b64encode(png).decode() for name, png in pictures.items()},
        results=_results(sweep),
        headline=tables.headline(sweep),
        claims=verdicts.claims(sweep),
        matches=product.matches(sweep),
        margin=product.MARGIN,
        comparisons=dict(sorted(by_key.items(), key=lambda entry: entry[0] in verdicts.CLAIMS)),
        most=MOST_COMPARISONS,
        contrast=answer.contrast,
        remark=remark,
        bounds=tables.bounds(sweep),
        refusals=tables.refusals(sweep),
        agreements=verdicts.agreements(sweep),
        cleanings=cleaned,
        trained=not cleaned or any(run.k for run in sweep.runs),
        notes=list(dict.fromkeys(note for job in jobs for note in job.summary.notes)),
        warnings=sweep.cautions + list(dict.fromkeys(w for j in jobs for w in j.summary.warnings)),
        definitions={metric: glossary.define(sweep, metric) for metric in sweep.metrics},
        terms=glossary.terms(sweep),
        chart=_chart(sweep, x),
        plotly=get_plotlyjs(),
    )


def _setting(sweep: Sweep) -> str:
    shared = [key for key in SETTING if len(sweep.values(key)) == 1 and sweep.setting(key)]
    parts = [f"{key} = {sweep.short(key, sweep.setting(key))}" for key in shared]
    for name, word in {"train": "training", "val": "validation", "test": "test"}.items():
        sizes = {run.summary.data.sizes.get(name) for run in sweep.runs} - {None, 0}
        parts += [f"{sizes.pop()} {word} samples"] if len(sizes) == 1 else []
    return ", ".join(parts)


def _results(sweep: Sweep) -> pd.DataFrame:
    """The keys and the status share one column, which stays in view when the table scrolls."""
    table = tables.readable_results(sweep, tables.headline(sweep))
    statuses = table["status"] if "status" in table else [""] * len(table)
    labels = [
        (sweep.name_of(run) or run.name) + (f" ({status})" if status else "")
        for run, status in zip(sweep.in_order(), statuses, strict=True)
    ]
    numbers = table[tables.headline(sweep)].rename(columns=sweep.title)
    return pd.concat([pd.DataFrame({"job": labels}), numbers], axis=1)


def _chart(sweep: Sweep, x: str) -> dict[str, Any]:
    """What `chart.js` draws. A line has one number and one style, whatever the metric."""
    keys = line_keys(sweep, "k")
    style_of, parts = styles(sweep, keys), sweep.split(keys)
    number = {at: i for i, at in enumerate(parts)}
    lines = [
        vars(style_of[at]) | {"k": run.steps.tolist(), "seconds": _plain(run.seconds)}
        for at, run in ((at, part.longest()) for at, part in parts.items())
    ]
    metrics = sorted(sweep.metrics, key=lambda name: (name != "swap_gap", name != "val_loss"))
    curves = [
        {
            "metric": metric,
            "title": sweep.title(metric),
            "meaning": glossary.define(sweep, metric),
            "lines": [
                {"line": number[line.at], "label": line.label, "k": line.x.tolist()}
                | {n: _plain(v) for n, v in line.columns().items() if n not in ("x", "diverged")}
                for line in series(sweep, "k", metric)
            ],
        }
        for metric in metrics
    ]
    timed = any(line["seconds"] and line["seconds"][-1] for line in lines)
    axes = {name: names.AXES[name] for name in ("k", "seconds")[: 1 + timed]}
    return {"lines": lines, "curves": curves, "axes": axes, "x": x}


def _plain(values: np.ndarray) -> Any:
    return finite([float(f"{value:.6g}") for value in values])
