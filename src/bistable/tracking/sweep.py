"""Stored runs in W&B: a sweep's summary run, and sending runs later."""

import hashlib
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

import pandas as pd

from bistable.core.errors import InputError
from bistable.measurements.table import free_name
from bistable.report.columns import Kind
from bistable.report.contents import Report
from bistable.report.sweep import Sweep
from bistable.runs.files import LEARNED, unwritable
from bistable.runs.finding import find_runs
from bistable.runs.reading import Run
from bistable.runs.summary import Manifest
from bistable.tracking.run import Group, WandbRun
from bistable.tracking.settings import WandbSettings


def settings_of(sweep: Sweep) -> WandbSettings:
    """Return the W&B settings that the sweep's longest job was launched with."""
    return WandbSettings.of(sweep.longest().summary.config["logger"])


def log_launch(
    report: Report, folder: Path, files: list[Path], warn: Callable[[str], None]
) -> None:
    """Log the summary run of the sweep that has just ended in `folder`. A single run has none."""
    if not (manifest := Manifest.read(folder)):
        return
    jobs = [job for run in report.sweep.every for job in run.jobs]
    has_warned = any(job.summary.wandb and job.summary.wandb.failed for job in jobs)

    def warn_once(text: str) -> None:
        if not has_warned:
            warn(text)

    mirror = WandbRun(settings_of(report.sweep), warn_once, Group(manifest.group, folder))
    log_summary(report, manifest, files, mirror, folder)


def log_summary(
    report: Report, manifest: Manifest, files: list[Path], mirror: WandbRun, records: Path
) -> None:
    """Render a sweep's report as the W&B run named "summary".

    Args:
        report: What to log.
        manifest: The sweep's, which has the id of its summary run.
        files: The files of the report, whose PNGs are logged.
        mirror: The W&B run to start.
        records: The folder in which W&B keeps its own files.
    """
    config = {"command": manifest.command, "keys": report.sweep.keys}
    mirror.start(records, id=manifest.id, name="summary", job_type="summary", config=config)
    if mirror.active:
        findings = report.findings("wandb")
        rows = [(each.text, each.detail, each.tone, each.kind) for each in findings]
        tables = {"verdicts": pd.DataFrame(rows, columns=["finding", "detail", "verdict", "kind"])}
        tables |= _tables_of_jobs(report.sweep)
        for section in report.shown_in("wandb"):
            for name, table in section.filled_tables.items():
                tables[free_name(name, tables)] = table
        pictures = [path for path in files if path.suffix == ".png"]
        mirror.log_files(pictures, {name: table for name, table in tables.items() if len(table)})
        # A text that only introduces its detail says nothing without it.
        whole = (each for each in findings if not (each.detail and each.text.endswith(":")))
        mirror.say(" ".join(each.text for each in whole))
    mirror.finish("finished")


def _tables_of_jobs(sweep: Sweep) -> dict[str, pd.DataFrame]:
    """Return every repeat's last metrics and what it learned, but for pictures, which are drawn."""

    def by_job(part: Callable[[Run], pd.DataFrame]) -> pd.DataFrame:
        parts = []
        for run in sweep.in_order():
            for job in run.jobs:
                if len(rows := part(job).reset_index(drop=True)):
                    seed = {(Kind.KEY, "seed"): job.summary.config["seed"]}
                    parts.append((sweep.labels(run) | seed, rows))
        return sweep.labelled(parts)

    def learned(job: Run) -> pd.DataFrame:
        table = job.table(LEARNED, converters={"name": str})
        return table[table["row"].isna()].drop(columns="row") if len(table) else table

    def weights(job: Run) -> pd.DataFrame:
        if not (counts := job.summary.weights):
            return pd.DataFrame()
        bins = {"from": counts["edges"][:-1], "to": counts["edges"][1:]}
        return pd.DataFrame(bins | {kind: counts[kind] for kind in ("right", "wrong")})

    return {
        "repeats": by_job(lambda job: job.metrics[job.metrics["k"] == job.k]),
        "learned_values": by_job(learned),
        "learned_weights": by_job(weights),
    }


def send(folder: Path, out: Path, files: list[Path], pool: bool | None = None) -> list[str]:
    """Send a folder's stored runs to W&B, and return lines that say where they are now.

    A run keeps its id, so the service gets only the steps that it lacks.

    Args:
        folder: The runs to send.
        out: Where a new folder takes the records if W&B is offline.
        files: The files of the folder's report, whose figures go to the summary run.
        pool: As for `Sweep`.
    """
    runs, manifest = [run for run in find_runs(folder) if len(run.metrics)], Manifest.read(folder)
    if not runs:
        raise InputError(f"{folder} holds no results yet. Send it once a job has started.")
    try:
        records = Path(mkdtemp(prefix="wandb-", dir=out))
    except OSError as error:
        raise unwritable(out, error) from None
    mirrors: list[WandbRun] = []

    def refuse(text: str) -> None:
        raise InputError(f"Sending stopped: {text}")

    def mirror(run: Run, sweep: Manifest | None) -> WandbRun:
        group = Group(sweep.group, records, depth=0) if sweep else None
        mirrors.append(WandbRun(_destination(run), refuse, group))
        return mirrors[-1]

    try:
        sweeps = {path: Manifest.read(path) for path in {run.path.parent for run in runs}}
        for run in runs:
            job = mirror(run, manifest or sweeps[run.path.parent])
            job.start_job(records, run.summary, id_of(run), run.name)
            if not job.active:
                raise InputError("W&B is disabled here. Unset WANDB_MODE, or run `wandb online`.")
            job.log_metrics(
                run.metrics, run.row_error, run.progress, run.summary.weights, run.summary.k
            )
            job.log_answer(run)
            job.finish(run.status)
        if manifest:
            manifest.id = _usable(manifest.id, str(folder.resolve()))
            report = Report(Sweep(runs, pool, warn=lambda _: None))
            log_summary(report, manifest, files, mirror(runs[0], manifest), records)
    finally:
        if all(each.online or not each.where for each in mirrors):
            shutil.rmtree(records, ignore_errors=True)
        with suppress(OSError):  # WANDB_DIR has the records
            records.rmdir()
    return list(dict.fromkeys(str(each.where) for each in mirrors))


def _destination(run: Run) -> WandbSettings:
    """Return where to send a run. Environment variables win, since a stored config is fixed."""
    stored = WandbSettings.of(run.summary.config["logger"])
    return WandbSettings(
        project=os.environ.get("WANDB_PROJECT", stored.project),
        entity=os.environ.get("WANDB_ENTITY", stored.entity),
    )


def id_of(run: Run) -> str:
    """Return the id of a job's W&B run: the stored one, or else a hash of its path and config."""
    stored = run.summary.wandb.id if run.summary.wandb else ""
    return _usable(stored, f"{run.path.resolve()} {run.summary.config}")


def _usable(id: str, otherwise: str) -> str:
    """Return `id` if it is safe in the names of W&B's files, and else a hash of `otherwise`."""
    return id if id.isalnum() else hashlib.sha256(ascii(otherwise).encode()).hexdigest()[:12]
