"""A W&B workspace for a sweep."""

from pathlib import Path
from typing import Any

from bistable.core.errors import InputError
from bistable.report.overfitting import HELDOUT
from bistable.report.series import line_keys
from bistable.report.sweep import Sweep
from bistable.runs.files import STEPS
from bistable.runs.summary import Manifest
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

    logged = {*sweep.metrics, *(name for run in sweep.runs for name in run.table(STEPS))}
    panels: dict[str, list[Any]] = {
        name: [
            reports.LinePlot(
                title=y if x == "k" else f"{y} against {x}", x=x, y=[y], **LOG.get(x, {})
            )
            for x, y in plots
            if y in logged
        ]
        for name, plots in SECTIONS.items()
    }
    if "fold_gap" in logged:
        both = reports.LinePlot(title="val_loss and heldout_loss", x="k", y=["val_loss", HELDOUT])
        stop = reports.BarPlot(title="k with the least heldout_loss", metrics=["stop_k"])
        panels = {"Where to stop": [both, stop]} | panels
    sections = [
        ws.Section(name=n, panels=plots_of_section, is_open=True)
        for n, plots_of_section in panels.items()
        if plots_of_section
    ]
    choices, lines = sweep.runs[0].summary.choices, line_keys(sweep, "k")
    keys = ["T", *(f"choices.{key}" if key in choices else key for key in lines if key != "T")]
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
        runset_settings=ws.RunsetSettings(
            filters=And(*filters), groupby=[ws.Config(key) for key in keys]
        ),
    )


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
