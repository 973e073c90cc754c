"""The script behind docs/cleaning-results.md, which uses internal names that may change."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from tests.support import ROOT


@pytest.mark.slow
def test_it_finds_the_flipped_labels_of_an_easy_table(tmp_path):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=1300)
    table = pd.DataFrame(rng.normal(size=(1300, 4)) + 3 * labels[:, None]).add_prefix("x")
    (tmp_path / "bank").mkdir()
    table.assign(y=labels).to_csv(tmp_path / "bank/bank.csv", sep=";", index=False)
    script = [ROOT / "scripts/label_benchmark", tmp_path, "--only", "bank20", "--seeds", "1"]
    done = subprocess.run([sys.executable, *script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    header, _, row = (line.split(" | ") for line in done.stdout.splitlines())
    cells = dict(zip(header, row, strict=True))
    assert cells["wrong"] == "20%" and float(cells["scores"]) > 0.99
