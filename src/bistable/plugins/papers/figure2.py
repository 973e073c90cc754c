"""`experiment=figure2` beside the authors' numbers: SSGD with validation sets of two sizes."""

from matplotlib.figure import Figure

from bistable.plugins.papers import zhang
from bistable.plugins.papers.drawing import Beside
from bistable.plugins.papers.published import Published
from bistable.report import tables
from bistable.report.figures.panels import Panel
from bistable.report.figures.sheets import sheet
from bistable.report.section import Section
from bistable.report.sweep import Sweep

# At each step: the validation loss, the test loss, the test error and the gap.
SMALL = {
    1000: (1.520, 1.541, 0.254, 0.021),
    2000: (1.224, 1.255, 0.223, 0.031),
    3000: (1.132, 1.173, 0.213, 0.041),
    4000: (1.093, 1.137, 0.215, 0.045),
    5000: (1.067, 1.118, 0.222, 0.051),
}
LARGE = {
    1000: (1.557, 1.544, 0.266, -0.013),
    2000: (1.270, 1.253, 0.221, -0.017),
    3000: (1.180, 1.163, 0.200, -0.017),
    4000: (1.141, 1.125, 0.202, -0.016),
    5000: (1.114, 1.099, 0.200, -0.015),
}
PUBLISHED = Published(
    zhang.source("fig2_summary.csv", seeds=5),
    zhang.SETTING | {"solver": "ssgd", "T": 1},
    zhang.rows({"data.n_val": 500}, SMALL) + zhang.rows({"data.n_val": 2000}, LARGE),
)


def sections(sweep: Sweep) -> list[Section]:
    """Return the authors' numbers beside ours."""
    return [PUBLISHED.section(sweep, also=["swap_gap"])]


def figure2_authors(sweep: Sweep) -> Figure:
    """Draw the losses and the paper's estimate of the gap, with the authors' points."""
    if "figure2" in sweep.values("experiment"):
        sweep = sweep.where("experiment", "figure2")
    cells = [
        Beside(Panel(sweep, "k", metric, xlabel="outer steps K"), PUBLISHED, "authors")
        for metric in ("val_loss", "test_loss", "gap")
    ]
    return sheet(f"SSGD beside the authors' numbers: {tables.basis(sweep)}", [cells])
