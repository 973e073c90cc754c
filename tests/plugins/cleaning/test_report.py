"""The sections about a stored cleaning run."""

import pandas as pd
import pytest

from bistable import Sweep
from bistable.report.contents import Report
from tests.support import ROOT

FOLDER = ROOT / "tests/fixtures/released/cleaning"


def test_the_verdict_replaces_the_results_and_wandb_gets_no_samples():
    report = Report(Sweep(FOLDER, warn=lambda _: None))
    findings = {each.kind: each for each in report.findings("page")}
    suspects = pd.read_csv(FOLDER / "suspects.csv")
    counts = {"flagged": suspects["flagged"].sum(), "samples": len(suspects)}
    assert findings["cleaning"].numbers == {"answer": "cannot tell", **counts}
    assert "outcome" not in findings and findings["cleaning"] in report.findings("wandb")
    on_page, sent = (
        {name for section in report.shown_in(outlet) for name in section.filled_tables}
        for outlet in ("page", "wandb")
    )
    assert "suspects" in on_page and sent == {"results", "definitions"}


def test_the_page_says_how_many_suspects_it_shows_and_gives_two_digits_of_each():
    sections = Report(Sweep(FOLDER, warn=lambda _: None)).shown_in("page")
    [section] = [each for each in sections if "suspects" in each.tables]
    stored, shown = pd.read_csv(FOLDER / "suspects.csv"), section.tables["suspects"]
    assert f"{len(shown)} of {stored['flagged'].sum()}" in section.title
    assert list(map(float, shown["weight"])) == pytest.approx(list(stored["weight"][:24]), rel=0.05)
