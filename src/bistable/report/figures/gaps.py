"""Losses and gaps against the steps: the paper's two figures, and the plain curves of any run."""

from matplotlib.figure import Figure

from bistable.report import names
from bistable.report.figures import panels
from bistable.report.sweep import Sweep


def _available(sweep: Sweep, *metrics: str) -> list[str]:
    return [metric for metric in metrics if sweep.having(metric).runs]


def _rows(sweep: Sweep, axes: list[str], metrics: list[str]) -> Figure:
    subject = panels.describe(
        sweep, "solver", "problem", "data", "T" if sweep.setting("T") > 1 else ""
    )
    figure, rows = panels.grid(
        len(axes), len(metrics), f"{subject}: {panels.bands(sweep)}".lstrip(": ")
    )
    for x, row in zip(axes, rows, strict=True):
        for metric, ax in zip(metrics, row, strict=True):
            panels.plot(ax, sweep, x, metric)
            ax.set_xlabel(names.AXES["K" if x == "k" else x])
        panels.legend(row)
    return figure


def _axes(sweep: Sweep, key: str) -> list[str]:
    return ["k", key] if len(sweep.finished().values(key)) > 1 else ["k"]


def figure1(sweep: Sweep) -> Figure:
    metrics = _available(sweep, "val_loss", "test_loss", "gap", "swap_gap")
    return _rows(sweep, _axes(sweep, "T"), metrics)


def figure2(sweep: Sweep) -> Figure:
    return _rows(
        sweep, _axes(sweep, "data.n_val"), _available(sweep, "val_loss", "gap", "swap_gap")
    )


def curves(sweep: Sweep) -> Figure:
    gap = _available(sweep, "swap_gap", "gap")[0]
    extra = _available(sweep, "excess_loss", "beta_l1", "test_error")[:1]
    extra = sweep.added_metrics()[-2:] or extra
    return _rows(sweep, ["k"], ["train_loss", "test_loss", gap, *extra])
