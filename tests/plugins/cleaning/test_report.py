"""The sections about a stored cleaning run."""

import pandas as pd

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
