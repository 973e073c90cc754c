"""From the runs in some folders to the sweep that a report is about."""

from collections import defaultdict
from collections.abc import Sequence

from bistable.report.names import listed
from bistable.report.pooling import pool_seeds
from bistable.report.sweep import Sweep
from bistable.runs.reading import Run


def gather(runs: Sequence[Run], pool: bool | None = None) -> Sweep:
    """Seeds are pooled if `pool` says so, or without it if any of the runs does."""
    cautions = _unlike(runs)
    if any(run.summary.config["pool"] == "seed" for run in runs) if pool is None else pool:
        runs = pool_seeds(runs, cautions.append)
    sweep = Sweep(runs)
    sweep.cautions = cautions
    return sweep


def _unlike(runs: Sequence[Run]) -> list[str]:
    """What differs between jobs although no key shows it."""
    versions: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for run in runs:
        summary = run.summary
        for target, digest in summary.code.items():
            versions[f"The code of {target} differs", ""].setdefault(digest, run.name)
        if summary.fingerprint and not summary.data.generated:
            source = repr(summary.config["data"].get("source", run.path))
            same = versions["The samples from one data source differ", source]
            same.setdefault(summary.fingerprint, run.name)
    return [
        f"{what} between jobs, such as {listed(list(jobs.values()))}."
        for (what, _), jobs in versions.items()
        if len(jobs) > 1
    ]
