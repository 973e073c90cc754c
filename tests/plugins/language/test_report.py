"""The answer about sources, from shares and gains that are known."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bistable import InputError, Sweep, predict
from bistable.cli.results import present
from bistable.plugins.language import report as sources
from bistable.plugins.language.figures import sources as draw
from tests.stored_runs import findings_of, shows, write_run
from tests.support import ROOT, mentions

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

HOSTILE = '=<b>"a", $x$'
SHARES = {"books": [0.2, 0.25, 0.3], HOSTILE: [0.1, 0.1, 0.1], "web": [0.7, 0.65, 0.6000001]}
# The repeats differ by far more than any gain, so that only pairing can tell.
LOSS = np.array([2.0, 3.0, 4.0])


def write(folder, gain, **settings):
    """The losses fall by 1 at each evaluation."""
    loss = LOSS + np.array([[2], [1], [0]])
    columns = {f"share_{name}": values for name, values in SHARES.items()}
    columns |= {"test_loss": loss, "val_loss": loss}
    if gain is not None:
        columns |= {"gain": gain, "control_loss": loss + gain, "control_val_loss": loss + gain}
    write_run(folder, columns, {"data": {"groups": list(SHARES)}}, **settings)


@pytest.mark.parametrize(
    ("gain", "verdict", "by", "named"),
    [
        ([0.09, 0.1, 0.11], "yes", "0.100 ± 0.025", ["3.1", "0.100 ± 0.025"]),
        ([-0.09, -0.1, -0.11], "worse", "-0.100 ± 0.025", ["worse", "-0.100 ± 0.025"]),
        ([0.0, 0.1, 0.2], "not clearly", "0.10 ± 0.25", ["no reason"]),
        (None, None, "None", ["control=true"]),
    ],
)
def test_the_verdict_is_paired(tmp_path, gain, verdict, by, named):
    write(tmp_path / "run", gain)
    [finding] = findings_of(tmp_path / "run", "gain")  # the report's own is replaced
    assert (finding.numbers["verdict"], str(finding.numbers.get("by"))) == (verdict, by)
    assert "equal weights" in finding.text and mentions(finding.text + finding.detail, *named)
    [largest] = findings_of(tmp_path / "run", "largest_shares")
    (first, share), (second, _), _ = largest.numbers["shares"].items()
    interval = stats.t.ppf(0.975, 2) * stats.sem(SHARES["web"])
    assert (first, second) == ("web", "books")
    assert (share.mean, share.interval) == pytest.approx((0.65, interval))


def test_many_jobs_keep_their_verdicts_and_are_told_how_many_may_be_chance(tmp_path):
    for T in range(1, 6):
        write(tmp_path / f"T={T}", [0.065, 0.1, 0.135] if T == 1 else [-0.1, 0, 0.11], T=T)
    assert findings_of(tmp_path / "T=1", "gain")[0].numbers["verdict"] == "yes"
    [finding] = findings_of(tmp_path, "gain")
    assert finding.numbers["counts"] == {"yes": 1, "not clearly": 4}
    assert mentions(finding.detail, " 1 ", "5 jobs", "0 of")
    [path] = sources.write_mixture(Sweep(tmp_path), tmp_path)
    verdicts = [each["beats_control"] for each in json.loads(path.read_text()).values()]
    assert verdicts == ["yes", *["not clearly"] * 4]


def test_the_mixture_is_that_of_the_step_that_its_verdict_is_about(tmp_path):
    own = LOSS + np.array([[2], [0], [3]])
    control = own + np.array([0.09, 0.1, 0.11])
    web = np.array([[0.5], [0.7], [0.99]])
    columns = {"val_loss": own, "test_loss": own, "share_web": web, "share_books": 1 - web}
    columns |= {"control_loss": control, "control_val_loss": control}
    write_run(tmp_path / "a", columns, {"data": {"groups": ["web", "books"]}})
    [path] = sources.write_mixture(Sweep(tmp_path), tmp_path)
    mixture = json.loads(path.read_text())
    assert (mixture["k"], mixture["beats_control"]) == (5, "yes")
    assert mixture["probabilities"] == pytest.approx([0.7, 0.3])


def test_a_longer_sweep_leaves_no_stale_mixture_even_without_a_report(tmp_path):
    for T, name in (1, "mixture.json"), (2, "mixtures.json"):
        write(tmp_path / f"T={T}", [0.09, 0.1, 0.11], T=T, report=False)
        present(tmp_path, [run.summary for run in Sweep(tmp_path).runs])
        assert [path.name for path in tmp_path.iterdir() if path.is_file()] == [name]


def test_the_report_has_the_shares_everywhere(tmp_path, report):
    write(folder := tmp_path / "run", [0.09, 0.1, 0.11])
    outcome = report(folder)
    [gain] = findings_of(folder, "gain")
    assert HOSTILE in outcome.out and gain.numbers["verdict"] == "yes" and shows(outcome.out, gain)
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert "<td>0.65 ± 0.12</td>" in page and HOSTILE not in page and 'alt="sources.png"' in page
    mixture = json.loads((folder / "mixture.json").read_text())
    assert mixture["sources"] == list(SHARES)
    assert mixture["beats_control"] == "yes" and mixture["verdict"] in outcome.out
    assert mixture["best_gain"] == pytest.approx(0.1)
    assert mixture["probabilities"] == pytest.approx([0.25, 0.1, 0.65])
    assert sum(mixture["probabilities"]) == pytest.approx(1, abs=1e-12)
    _, courses, gain = draw(Sweep(folder)).axes
    ends = {line.get_label(): line.get_ydata()[-1] for line in courses.lines}
    assert ends["web"] == pytest.approx(0.65) and gain.lines[0].get_ydata()[-1] == pytest.approx(
        0.1
    )


def test_a_job_whose_repeats_all_diverged_gets_the_plain_curves(tmp_path, report):
    columns = {"share_web": 1, "diverged": [[0], [1], [1]]}
    summary = {"data": {"groups": ["web"]}, "status": "diverged"}
    write_run(tmp_path / "a", columns, summary, figure="sources")
    assert report("a").code == 0
    assert [path.name for path in Path("a").glob("*.png")] == ["curves.png"]


@pytest.mark.slow
def test_the_manuals_example_finds_its_targets_sources(bistable):
    Path("examples").symlink_to(ROOT / "examples")
    command = (ROOT / "docs/sources.md").read_text(encoding="utf-8").split("```")[1]
    _, _, *words = command.replace("\\\n", "").split()
    short = ["K=24", "T=4", "repeats=3", "data.root=cache", "logger=none", "hydra.run.dir=run"]
    out = bistable(*words, *short).out
    [gain] = findings_of("run", "gain")
    assert gain.numbers["verdict"] == "yes" and "text" in gain.text and shows(out, gain)
    learned = pd.read_csv("run/learned.csv").pivot_table("value", "repeat", "name")
    assert learned.shape == (3, 4) and np.allclose(learned.sum(axis=1), 1)
    assert (
        learned[["weather", "recipes"]].min(axis=1) > learned[["chess", "code"]].max(axis=1)
    ).all()
    mixture = json.loads(Path("run/mixture.json").read_text())
    assert np.allclose(learned[mixture["sources"]].mean(), mixture["probabilities"])
    with pytest.raises(InputError, match="language model"):
        predict("run", "examples/text/test.txt")
