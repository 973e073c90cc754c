"""`experiment=learning_rates` beside the authors' numbers: SSGD on a grid of step sizes."""

from matplotlib.figure import Figure

from bistable.plugins.papers import zhang
from bistable.plugins.papers.drawing import Beside
from bistable.plugins.papers.published import Published
from bistable.report import tables
from bistable.report.figures.panels import Panel
from bistable.report.figures.sheets import in_rows, sheet
from bistable.report.section import Section
from bistable.report.sweep import Sweep

# For each inner and outer step size, at each step: the validation loss, the test loss, the test
# error and the gap.
CURVES = {
    (0.001, 0.5): {
        1000: (2.208, 2.203, 0.622, -0.005),
        2000: (2.120, 2.112, 0.450, -0.008),
        3000: (2.036, 2.026, 0.374, -0.010),
    },
    (0.001, 5): {
        1000: (2.210, 2.208, 0.668, -0.002),
        2000: (2.125, 2.119, 0.467, -0.006),
        3000: (2.043, 2.034, 0.376, -0.008),
    },
    (0.01, 0.5): {
        1000: (1.570, 1.550, 0.237, -0.020),
        2000: (1.285, 1.259, 0.191, -0.026),
        3000: (1.192, 1.170, 0.181, -0.022),
    },
    (0.01, 5): {
        1000: (1.569, 1.550, 0.237, -0.020),
        2000: (1.283, 1.258, 0.191, -0.026),
        3000: (1.189, 1.167, 0.182, -0.022),
    },
    (0.1, 0.5): {
        1000: (1.131, 1.123, 0.226, -0.008),
        2000: (1.141, 1.126, 0.276, -0.015),
        3000: (1.188, 1.173, 0.338, -0.015),
    },
    (0.1, 5): {
        1000: (1.121, 1.113, 0.226, -0.008),
        2000: (1.108, 1.095, 0.266, -0.014),
        3000: (1.136, 1.122, 0.317, -0.014),
    },
}
PUBLISHED = Published(
    zhang.source("lr_summary.csv", seeds=3),
    zhang.SETTING | {"solver": "ssgd", "T": 1},
    [
        row
        for (inner, outer), curve in CURVES.items()
        for row in zhang.rows({"inner.lr": inner, "outer.lr": outer}, curve)
    ],
)


def sections(sweep: Sweep) -> list[Section]:
    """Return the authors' numbers beside ours."""
    return [PUBLISHED.section(sweep, also=["swap_gap"])]


def learning_rates(sweep: Sweep) -> Figure:
    """Draw the loss, the error and the gap with the authors' points, a row for each `outer.lr`."""
    metrics = [m for m in ("val_loss", "test_error", "swap_gap") if m in sweep.metrics]
    cells = [
        Beside(
            Panel(
                part, "k", metric, part.shared("outer.lr"), by="inner.lr", xlabel="outer steps K"
            ),
            PUBLISHED,
            "authors",
        )
        for part in sweep.split(["outer.lr"]).values()
        for metric in metrics
    ]
    title = f"{sweep.shared('solver')} on a grid of step sizes: {tables.basis(sweep)}"
    return sheet(title.strip(), in_rows(cells, len(metrics)))
