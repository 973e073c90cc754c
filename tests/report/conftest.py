import pytest
from matplotlib.figure import Figure


@pytest.fixture
def no_figures(monkeypatch):
    """Leaves the figures out of reports. Drawing them is most of a small report's time."""
    monkeypatch.setattr("bistable.report.figures.draw", lambda *_, **__: {})


@pytest.fixture
def tabulate(report, no_figures):
    """`bistable-report ...`, which writes the tables and the page but draws nothing."""
    return report


@pytest.fixture
def unrendered(monkeypatch):
    """Builds figures but leaves their files empty. It lists the figures that were to be saved."""
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    return figures
