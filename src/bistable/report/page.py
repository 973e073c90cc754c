"""`report.html`, which needs no network and no other file."""

import base64
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader
from plotly.offline import get_plotlyjs

from bistable.report import names, tables, verdicts
from bistable.report.series import series
from bistable.report.sweep import Sweep
from bistable.runs.files import finite


def render(sweep: Sweep, title: str, command: str, pictures: list[Path]) -> str:
    templates = Environment(
        loader=PackageLoader("bistable.report", "."), autoescape=True, trim_blocks=True
    )
    return templates.get_template("page.html").render(
        title=title,
        command=command,
        sweep=sweep,
        pictures={path.stem: base64.b64encode(path.read_bytes()).decode() for path in pictures},
        results=tables.readable_results(sweep),
        claims=verdicts.claims(sweep),
        bounds=tables.bounds(sweep),
        refusals=tables.refusals(sweep),
        agreements=verdicts.agreements(sweep),
        cleanings=[
            (run, verdicts.comparison(run), verdicts.did_it_help(run))
            for run in sweep.runs
            if run.summary.cleaning
        ],
        notes=list(dict.fromkeys(n for run in sweep.runs for n in run.summary.notes)),
        warnings=list(dict.fromkeys(w for run in sweep.runs for w in run.summary.warnings)),
        curves=_curves(sweep),
        plotly=get_plotlyjs(),
    )


def _curves(sweep: Sweep) -> list[dict[str, Any]]:
    """For each metric its lines along k, the most telling metric first."""
    metrics = list(dict.fromkeys(name for run in sweep.runs for name in run.results))
    metrics.sort(key=lambda name: (name != "swap_gap", name != "val_loss"))
    return [
        {
            "metric": metric,
            "title": names.METRICS.get(metric, metric),
            "lines": [
                {"label": line.label} | finite(line.points().to_dict("list"))
                for line in series(sweep, "k", metric)
            ],
        }
        for metric in metrics
    ]
