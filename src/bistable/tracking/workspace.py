"""A W&B workspace for a sweep."""

from math import isfinite
from pathlib import Path
from typing import Any

from bistable.core.errors import InputError
from bistable.report.overfitting import HELDOUT
from bistable.report.series import line_keys
from bistable.report.sweep import Sweep
from bistable.runs.identity import flatten
from bistable.runs.summary import Manifest
from bistable.tracking.dashboard import Dashboard
from bistable.tracking.run import job_config
from bistable.tracking.settings import WandbSettings, logged_in, session
from bistable.tracking.sweep import id_of, settings_of


def _against(x: str, *metrics: str) -> list[tuple[str, str]]:
    return [(x, metric) for metric in metrics]


#: The x axis and the metric of each panel, by the name of its section in the workspace.
SECTIONS = {
    "Gaps": _against("k", "swap_gap", "fold_gap", "gap", "train_val_gap")
    + _against("KT", "swap_gap"),
    "Losses": _against("k", "val_loss", HELDOUT, "test_loss", "test_error", "auroc"),
    "Cost": _against("samples", HELDOUT, "test_loss") + _against("seconds", HELDOUT, "test_loss"),
    "Stability": _against("k", "beta_l1", "beta_l2_sq", "replace_one_gap"),
    "Steps": _against("k", "hypergradient_norm", "gradient_norm", "inner_lr", "outer_lr"),
}
LOG: dict[str, dict[str, Any]] = {"KT": {"log_x": True, "log_y": True}}
# The most panels for users' own metrics.
MOST_FURTHER = 24


def workspace(sweep: Sweep, group: str | None, entity: str) -> Any:
    """Return a workspace that groups the jobs by T and by whatever else varies, except K.

    Of jobs that differ in K it shows the longest, whose first rows are those of the others. It
    shows them all if their schedules depend on K.
    """
    try:
        import wandb_workspaces.reports.v2 as reports
        import wandb_workspaces.workspaces as ws
        from wandb_workspaces.expr import And
    except ImportError:
        raise InputError("--wandb needs an extra. Install bistable with [workspace].") from None

    logged = _logged(sweep)
    panels: dict[str, list[Any]] = {
        name: [
            reports.LinePlot(
                title=y if x == "k" else f"{y} against {x}", x=x, y=[y], **LOG.get(x, {})
            )
            for x, y in plots
            if x in logged and y in logged
        ]
        for name, plots in (SECTIONS | {"Further metrics": _further(sweep)}).items()
    }
    if "fold_gap" in logged:
        both = reports.LinePlot(title="val_loss and heldout_loss", x="k", y=["val_loss", HELDOUT])
        stop = reports.BarPlot(title="k with the least heldout_loss", metrics=["stop_k"])
        panels = {"Where to stop": [both, stop]} | panels
    sections = [
        ws.Section(name=name, panels=plots, is_open=True) for name, plots in panels.items() if plots
    ]
    lines = line_keys(sweep, "k")
    groups: list[Any] = [ws.Config(key) for key in _config_keys(sweep, ["T", *lines])]
    if "folder" in lines:  # which no config has
        groups += [ws.Metric("Group"), ws.Metric("Name")]
    filters = [ws.Metric("JobType") == "train"]
    if group:
        filters.append(ws.Metric("Group") == group)
    longest = [part.longest() for part in sweep.split(lines).values()]
    if len(longest) < len(sweep.runs):
        filters.append(ws.Metric("ID").isin([id_of(job) for run in longest for job in run.jobs]))
    return ws.Workspace(
        entity=entity,
        project=settings_of(sweep).project_name(),
        name=group or "bistable",
        sections=sections,
        settings=ws.WorkspaceSettings(x_axis="k"),
        runset_settings=ws.RunsetSettings(filters=And(*filters), groupby=groups),
    )


def _dashboards(sweep: Sweep) -> list[Dashboard]:
    jobs = (job for run in sweep.runs for job in run.jobs)
    return [Dashboard(job.courses, job.summary.config) for job in jobs]


def _logged(sweep: Sweep) -> set[str]:
    """Return the keys of which any job has logged a value. Earlier releases recorded no costs."""
    logged = {"k", "KT"}.union(*(each.keys.values() for each in _dashboards(sweep)))
    for run in sweep.runs:
        if len(run.steps):
            logged.update(key for key, value in run.progress(run.k).items() if isfinite(value))
    return logged


def _further(sweep: Sweep) -> list[tuple[str, str]]:
    """Return the axis and the key of a panel for each of the users' own metrics, such as shares."""
    own = (each.keys[name] for each in _dashboards(sweep) for name in each.own)
    return _against("k", *list(dict.fromkeys(own))[:MOST_FURTHER])


def _config_keys(sweep: Sweep, keys: list[str]) -> list[str]:
    """Return the keys in W&B's configs of the jobs that hold these `keys` of their report."""
    present = {key for run in sweep.runs for key in flatten(job_config(run.summary))}
    # A run from Python has some keys under `settings`.
    found = [each for key in keys for each in (f"choices.{key}", key, f"settings.{key}")]
    if "solver" in keys:  # users' classes and the kinds of baseline share one choice
        found += ["solver._target_", "solver.kind"]
    return [key for key in dict.fromkeys(found) if key in present]


def save_workspace(sweep: Sweep, folder: Path) -> str:
    """Save the sweep's workspace on W&B's server, and return its address."""
    group = manifest.group if (manifest := Manifest.read(folder)) else None
    try:
        if WandbSettings().wanted_mode() == "online" and logged_in():
            import wandb

            entity = settings_of(sweep).entity or session().entity or wandb.Api().default_entity
            return str(workspace(sweep, group, str(entity)).save().url)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"W&B did not save the workspace ({error}). Check your login.") from None
    raise InputError(
        "--wandb saves a workspace on W&B's server, but W&B is offline here. "
        "Run `wandb login`, unset WANDB_MODE, and try again."
    )
