"""What reports say and draw about runs with folds, from losses whose course is known."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from markupsafe import escape
from matplotlib.figure import Figure
from scipy import stats

from bistable import Level, Replicas, Split, Sweep
from bistable import run as run_in_python
from bistable.core.evaluation_steps import is_due
from bistable.report import figures, stops
from bistable.report.contents import Report
from bistable.report.figures import stopping
from bistable.report.overfitting import answer_of, least_at
from bistable.report.overfitting_text import findings
from bistable.report.verdicts import CLAIMS
from bistable.runs.reading import Run
from tests.stored_runs import findings_of, noisy, write_run
from tests.support import blobs, solver_for

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

STEPS = [0, 10, 20, 40, 80]
VALLEY = [2, 1.2, 1, 1.3, 1.5]
# It cancels in the mean over repeats, but not between two steps.
NOISE = np.outer([1, -1, 2, 0, -2], [-1, -0.5, 0, 0.5, 1])


def write(folder, heldout, noise=0.01, columns=None, summary=None, **settings):
    """A run with neither twin nor test set. At the end, its validation loss is 0.25."""
    heldout = np.array(heldout)[:, None] + noise * NOISE
    seen = np.array([2, 1, 0.75, 0.5, 0.25])[:, None]
    own = {"val_loss": seen, "train_loss": 1, "train_val_gap": seen - 1, "val_error": seen / 4}
    own |= {"heldout_loss": heldout, "heldout_error": heldout / 4, "fold_gap": heldout - seen}
    own |= dict.fromkeys(("test_loss", "test_error", "gap"), np.nan)
    write_run(folder, own | (columns or {}), summary, STEPS, K=80, repeats=5, **settings)
    return Sweep(folder).runs[0]


@pytest.mark.parametrize(
    ("heldout", "noise", "k", "trend"),
    [
        (VALLEY, 0.01, 20, "rises"),
        ([2, 1.5, 1.2, 1.1, 1], 0.01, 80, "falls"),
        ([1, 1.2, 1.3, 1.4, 1.5], 0.01, 0, "rises"),
        ([1, 1.6, 1.5, 1.3, 1.1], 0.01, 0, "falls"),
        ([2, 1.2, 1, 1.001, 1.002], 0.01, 20, "unclear"),
        (VALLEY, 2, 20, "unclear"),
    ],
)
def test_each_course_has_its_stop(tmp_path, heldout, noise, k, trend):
    run = write(tmp_path / "a", heldout, noise)
    stop = answer_of(run).stop
    assert (stop.k, stop.trend) == (k, trend)
    [finding] = findings_of(tmp_path, "stop")
    numbers, too_short = finding.numbers, trend == "falls"
    assert (numbers["k"], numbers["trend"], numbers["too_short"]) == (k, trend, too_short)
    assert ("raise K" in finding.text) == too_short
    assert ("untrained" in finding.text) == (k == 0) and f"k = {k}" in finding.detail
    assert ("noise" in finding.text) == ("repeats_needed" in numbers) == (trend == "unclear")


def test_one_repeat_does_not_deny_overfitting(tmp_path):
    columns = {"val_loss": 0.25, "heldout_loss": 5, "fold_gap": 4.75}
    write_run(tmp_path / "a", columns, repeats=1)
    [finding] = findings_of(tmp_path, "overfitting")
    assert finding.numbers["verdict"] == "unknown" and "repeats=" in finding.detail


def test_a_job_with_a_diverged_repeat_is_not_the_best(tmp_path):
    write_run(tmp_path / "a", {"val_loss": 1, "diverged": [[0, 0, 0], [0, 1, 1], [0, 1, 1]]}, T=1)
    write_run(tmp_path / "b", {"val_loss": 2}, T=2)
    write_run(tmp_path / "c", {"val_loss": 3}, T=3)
    [finding] = findings_of(tmp_path, "outcome")
    assert finding.numbers["val_loss"].mean == 2


def controlled(folder, heldout, control, **options):
    control = np.array(control)[:, None] + 0.01 * np.array([1, -1, 0, 1, -1])
    gain = control - np.array(heldout)[:, None] - 0.01 * NOISE
    columns = {"control_loss": control, "gain": gain} | options.pop("columns", {})
    return write(folder, heldout, columns=columns, control=True, **options)


@pytest.mark.parametrize(
    ("control", "verdict", "control_k", "by"),
    [
        ([2, 1.4, 1.6, 2.5, 3], "yes", 10, 0.4),
        ([2, 1, 1.6, 2.5, 3], "not clearly", 10, 0),  # although it is far behind at k = 20
        ([2, 1.8, 1.6, 1, 0.5], "worse", 80, -0.5),
    ],
)
def test_the_control_counts_at_its_own_best_step(tmp_path, control, verdict, control_k, by):
    gain = answer_of(controlled(tmp_path / "a", VALLEY, control)).gain
    assert (gain.verdict, gain.k, gain.control_k) == (verdict, 20, control_k)
    assert gain.by.mean == pytest.approx(by, abs=1e-9)


def test_the_gains_p_value_is_that_of_the_hardest_paired_test(tmp_path):
    """k = 20 shares half of the level with k = 40, 10 and 0."""
    run = controlled(tmp_path / "a", VALLEY, [2, 1.1, 1.6, 2.5, 3])
    own, control = run.courses["heldout_loss"][2], run.courses["control_loss"]
    largest = max(stats.ttest_rel(each, own, alternative="greater").pvalue for each in control)
    assert answer_of(run).gain.p_value == pytest.approx(8 * largest)


def test_the_repeats_that_a_gain_is_said_to_need_decide_it(tmp_path):
    def gain_with(repeats):
        spread = stats.zscore(np.arange(repeats), ddof=1)
        control = np.array([2, 1.4, 1.6, 2.5, 3])[:, None] + 0.5 * spread
        columns = {"heldout_loss": np.array(VALLEY)[:, None], "test_loss": np.nan}
        columns |= {"control_loss": control, "fold_gap": 0}
        write_run(tmp_path / str(repeats), columns, None, STEPS, K=80, repeats=repeats)
        return answer_of(Sweep(tmp_path / str(repeats)).runs[0]).gain

    few = gain_with(5)
    assert few.verdict == "not clearly" and gain_with(few.need.repeats).verdict == "yes"
    assert gain_with(few.need.repeats // 2).verdict == "not clearly"
    [finding] = findings_of(tmp_path / "5", "gain")
    assert finding.numbers["repeats_needed"] == [few.need.repeats]


def test_a_lead_over_the_control_is_told_while_the_start_is_still_best(tmp_path):
    run = controlled(tmp_path / "a", [1, 1.6, 1.5, 1.3, 1.1], [1, 1.7, 1.7, 1.7, 1.7])
    _, stop, gain = findings(run)
    assert stop.numbers["too_short"] and gain.numbers["at_end"].mean == pytest.approx(0.6)
    assert str(gain.numbers["at_end"]) in gain.text
    assert answer_of(run).gain.verdict == "not clearly"


@pytest.mark.parametrize("recorded", [True, False])
def test_the_test_set_picks_neither_step(tmp_path, recorded):
    columns = {"test_loss": np.array([2, 0.5, 1, 1.3, 1.5])[:, None]}
    if recorded:  # as it is not in format 3
        columns["control_val_loss"] = np.array([2, 1.6, 1.5, 1.4, 1.5])[:, None]
    run = controlled(tmp_path / "a", VALLEY, [2, 1.4, 1.6, 1.7, 3], columns=columns)
    gain = answer_of(run).gain
    assert (gain.metric, gain.k, gain.control_k) == ("test_loss", 20, 40 if recorded else None)
    assert gain.verdict == "yes" and gain.by.mean == pytest.approx(0.7 if recorded else 0.6)


@pytest.mark.parametrize(("control", "cure"), [(False, "control=true"), (True, "data.test")])
def test_without_a_controls_loss_nothing_is_claimed(tmp_path, control, cure):
    run = write(tmp_path / "a", VALLEY, control=control)
    gain = findings(run)[2]
    assert (gain.kind, gain.numbers["verdict"]) == ("gain", None) and cure in gain.detail
    assert "beats_control" not in Sweep(tmp_path).results()


def test_only_a_run_that_reached_K_is_told_to_raise_it(tmp_path):
    run = write(tmp_path / "a", [2, 1.5, 1.2, 1.1, 1], summary={"stopped_early": True})
    stop = findings(run)[1]
    assert stop.numbers["too_short"] and "k = 80" in stop.text
    assert "stopped" in stop.text and "raise K" not in stop.text


def test_overfitting_is_claimed_only_beyond_the_noise(tmp_path):
    runs = (write(tmp_path / str(noise), VALLEY, noise) for noise in (0.01, 2))
    clear, unclear = (answer_of(run).overfitting for run in runs)
    interval = stats.t.ppf(0.975, 4) * stats.sem(0.01 * NOISE[-1])
    assert (clear.verdict, unclear.verdict) == ("yes", "no")
    assert (clear.by.mean, clear.by.interval) == pytest.approx((1.25, interval))


@pytest.mark.slow
def test_a_flat_course_seldom_seems_to_turn(tmp_path):
    """Although the least of its 45 evaluations mostly lies clearly below the last."""
    steps, rng = [k for k in range(201) if is_due(k, None)], np.random.default_rng(0)
    write_run(tmp_path / "a", {"fold_gap": 0}, steps=steps, K=200, repeats=8)
    template, hurt, naive = Sweep(tmp_path).runs[0], 0, 0
    for _ in range(200):
        run = Run(template.path, "", template.summary)
        run.metrics = template.metrics.assign(heldout_loss=rng.normal(size=len(steps) * 8))
        stop = answer_of(run).stop
        hurt += stop.trend == "rises"
        naive += run.difference(("heldout_loss", stop.end), ("heldout_loss", stop.k)).excludes_zero
    assert hurt <= stats.binom.ppf(0.95, 200, 0.05) < naive / 2


def test_a_repeat_that_diverged_keeps_its_best_step_and_leaves_the_mean(tmp_path):
    lost = np.zeros((5, 5), dtype=int)
    lost[2:, 0] = 1
    run = write(tmp_path / "a", VALLEY, columns={"diverged": lost})
    assert least_at(run) == [10, 20, 20, 20, 20]
    assert (answer_of(run).stop.k, answer_of(run).stop.trend) == (20, "rises")


def test_the_terminal_and_the_page_of_a_run_without_a_test_set(report, unrendered, tmp_path):
    write(tmp_path / "a", VALLEY, columns={"val_f1": 0.9, "heldout_f1": 0.7})
    printed, page = " ".join(report("a").out.split()), Path("a/report.html").read_text()
    [stop], [kept] = (findings_of("a", kind) for kind in ("stop", "kept_variables"))
    assert (stop.numbers["k"], kept.numbers["best_k"]) == (20, [20] * 5)
    assert kept.numbers["heldout_loss"].mean == pytest.approx(1) and "1.000" in kept.detail
    for text in (printed, page.partition("<script>")[0]):
        assert all(part in text for part in (stop.text, kept.text, kept.detail))
        assert "tuning" not in text.lower()
        assert "test loss" not in text and "test_loss" not in text and "nan" not in text.split()
    definition = Sweep("a").metric("heldout_f1").definition
    assert "validation samples" in definition and str(escape(definition)) in page
    assert [path.name for path in Path("a").glob("*.png")] == ["overfitting.png"]


def test_the_figure_has_both_losses_and_the_stop(tmp_path):
    write(tmp_path / "a", VALLEY)
    losses, errors = stopping.overfitting(Sweep(tmp_path)).axes
    seen, unseen, stop, own = losses.lines
    assert list(seen.get_ydata()) == [2, 1, 0.75, 0.5, 0.25]
    assert list(unseen.get_ydata()) == pytest.approx(VALLEY)
    assert {*stop.get_xdata(), *own.get_xdata()} == {20}
    assert list(errors.lines[1].get_ydata()) == pytest.approx(np.array(VALLEY) / 4)


def test_jobs_rank_by_the_held_out_loss_at_best_k_and_never_by_the_test_set(tabulate, tmp_path):
    write(tmp_path / "a", VALLEY, columns={"test_loss": 3}, T=1)
    write(tmp_path / "b", [2, 1.5, 1.3, 1.2, 1.1], columns={"test_loss": 0.1}, T=2)
    [best] = findings_of(tmp_path, "best_by_folds")
    assert best.numbers["job"] == "T = 1" and best.text in " ".join(tabulate(".").out.split())
    assert not findings_of(tmp_path, "outcome")
    assert "lowest test loss" not in Path("report.html").read_text()
    table = stops.table(Sweep(tmp_path))
    assert table["stop at k"].tolist() == ["20", "80 or later"]


def test_every_table_has_the_same_answer(tabulate, tmp_path):
    controlled(tmp_path / "a", VALLEY, [2, 1.4, 1.6, 2.5, 3], T=1)
    controlled(tmp_path / "b", VALLEY, VALLEY, T=2)
    printed, table = tabulate(".").out, pd.read_csv("results.csv")
    assert table["beats_control"].tolist() == ["yes", "not clearly"]
    assert table["stop_k"].tolist() == [20, 20] and table["overfitted"].tolist() == ["yes", "yes"]
    assert table["best_gain"].tolist() == pytest.approx([0.4, 0])
    for text in printed, Path("report.html").read_text(), Path("results.tex").read_text():
        assert text.count("yes, by 0.40") == text.count("not clearly") == 1


@pytest.mark.parametrize("test_rows", [0, 100])
def test_a_run_whose_x_stands_still_has_overfitted_and_gained_nothing(tmp_path, test_rows):
    samples = replace(blobs(80 + test_rows), roles=np.repeat([0, 1, 2], [50, 30, test_rows]))
    data = Replicas(samples, Split(), repeats=3, swap=False, folds=3, control=True, hold_out=False)
    run_in_python(solver_for(data, outer=Level(lr=0.0), T=2), tmp_path, K=6)
    [stored] = Sweep(tmp_path).runs
    answer = answer_of(stored)
    assert (answer.overfitting.verdict, answer.gain.verdict) == ("no", "not clearly")
    assert answer.gain.k == answer.gain.control_k > 0 and answer.gain.by.mean == 0
    # The control is the run, so the rows' luck cancels at every step, and not only at the last.
    same = stored.difference(("control_loss", 3), (answer.gain.metric, 3))
    assert same.interval < 1e-6 < stored.estimate("control_loss", 3).interval


def test_each_rule_to_stop_by_takes_its_own_step(tmp_path):
    test = np.array([2, 1, 1.1, 1.4, 1.5])[:, None]
    write(
        tmp_path / "a", VALLEY, columns={"test_loss": test, "val_loss": [[2], [2], [2], [1], [2]]}
    )
    [ax] = stopping.stopping(Sweep(tmp_path)).axes
    assert [bar.get_height() for bar in ax.patches] == pytest.approx([1.5, 1.4, 1.1, 1])
    assert ax.get_xticklabels()[0].get_text().endswith("80% of the gain")


def test_a_figure_that_lacks_its_numbers_says_how_to_get_them(report, tmp_path):
    write(tmp_path / "folds", VALLEY)
    write_run(tmp_path / "twins", noisy(0))
    assert "needs a test set" in report("folds", "--figure", "stopping").err
    assert "Run again with folds=5" in report("twins", "--figure", "overfitting").err


@pytest.mark.parametrize(
    "name", ["curves", "figure1", "figure2", "overfitting", "solvers", "step_sizes", "few_shot"]
)
def test_no_figure_needs_a_test_set_or_a_twin(tmp_path, name):
    for lr in (0.1, 0.2):
        write(tmp_path / str(lr), VALLEY, inner__lr=lr)
        pd.DataFrame({"k": STEPS, "seconds": STEPS}).to_csv(tmp_path / f"{lr}/timing.csv")
    figure = figures.FIGURES[name](Sweep(tmp_path))
    assert isinstance(figure, Figure)
    assert not [
        t for t in figure.findobj(lambda a: hasattr(a, "get_text")) if "test" in t.get_text()
    ]


def test_with_neither_folds_nor_a_test_set_the_page_says_so(tabulate, tmp_path):
    write_run(tmp_path / "a", {"test_loss": np.nan})
    tabulate("a")
    [outcome] = findings_of("a", "outcome")
    assert outcome.numbers["chosen_by"] == "val_loss" and "folds=5" in outcome.detail
    assert outcome.detail in Path("a/report.html").read_text()


@pytest.fixture
def with_and_without_a_twins_loss(tmp_path):
    for name, more in ("old", {}), ("new", {"heldout_loss": 1, "heldout_error": 0.1}):
        for T in 1, 2:
            write_run(tmp_path / name / str(T), noisy(T) | more, T=T)
    return tmp_path / "new", tmp_path / "old"


def test_a_twins_held_out_loss_changes_no_verdict_of_figure_1(with_and_without_a_twins_loss):
    new, old = (
        [each for each in Report(Sweep(folder)).findings("page") if each.kind != "outcome"]
        for folder in with_and_without_a_twins_loss
    )
    assert repr(new) == repr(old) and new[0].numbers["claim"] == CLAIMS["T"][0]


@pytest.mark.slow
def test_a_twins_held_out_loss_does_not_change_figure_1(report, with_and_without_a_twins_loss):
    drawn = []
    for folder in with_and_without_a_twins_loss:
        assert report(folder).code == 0
        [picture] = folder.glob("*.png")
        drawn.append(picture.read_bytes())
    assert drawn[0] == drawn[1]
