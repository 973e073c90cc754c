"""What reports say and draw about runs with folds, from losses whose course is known."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats
from stored_runs import noisy, write_run

from bistable import Sweep
from bistable.core.schedule import is_due
from bistable.report import figures, stops
from bistable.report.figures import stopping
from bistable.runs.overfitting import Overfitting
from bistable.runs.reading import Run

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
    ("heldout", "noise", "sentence"),
    [
        (VALLEY, 0.01, "Tuning helped until k = 20 and then hurt."),
        ([2, 1.5, 1.2, 1.1, 1], 0.01, "Tuning is still helping at k = 80, so raise K."),
        ([1, 1.2, 1.3, 1.4, 1.5], 0.01, "Tuning never beat no tuning"),
        ([1.001, 1, 1.3, 1.4, 1.5], 0.01, "Tuning hurt after k = 10, and did not clearly help"),
        ([2, 1.2, 1, 1.001, 1.002], 0.01, "leaves open whether to stop at k = 20 or to go on."),
        ([2, 1.2, 1.1, 1.001, 1], 0.01, "leaves open whether more steps would help."),
        (VALLEY, 2, "The noise leaves open whether tuning helped or hurt."),
    ],
)
def test_each_course_has_its_sentence(tmp_path, heldout, noise, sentence):
    assert sentence in Overfitting(write(tmp_path / "a", heldout, noise)).course()[0]


@pytest.mark.parametrize(
    ("gain", "said"),
    [
        (0.1, "Tuning helped until"),
        (-0.1, "Tuning did not clearly beat no tuning. Training helped"),
    ],
)
def test_a_control_tells_tuning_from_training(tmp_path, gain, said):
    columns = {"control_loss": 1, "gain": gain + 0.01 * NOISE}
    assert Overfitting(write(tmp_path / "a", VALLEY, columns=columns)).course()[0].startswith(said)


def test_only_a_run_that_reached_K_is_told_to_raise_it(tmp_path):
    run = write(tmp_path / "a", [2, 1.5, 1.2, 1.1, 1], summary={"stopped_early": True})
    assert Overfitting(run).course()[0].endswith("at k = 80, where the run was stopped.")


def test_the_understatement_is_claimed_only_beyond_the_noise(tmp_path):
    clear, unclear = (Overfitting(write(tmp_path / str(n), VALLEY, n)) for n in (0.01, 2))
    interval = stats.t.ppf(0.975, 4) * stats.sem(0.01 * NOISE[-1])
    assert clear.understatement()[0].endswith(f"on new data by 1.250 ± {interval:.3f}.")
    assert "no clear sign" in unclear.understatement()[0]


def test_a_flat_course_seldom_seems_to_turn(tmp_path):
    """Although the least of its 45 evaluations mostly lies clearly below the last."""
    steps, rng = [k for k in range(201) if is_due(k, None)], np.random.default_rng(0)
    write_run(tmp_path / "a", {"fold_gap": 0}, steps=steps, K=200, repeats=8)
    template, hurt, naive = Sweep(tmp_path).runs[0], 0, 0
    for _ in range(200):
        run = Run(template.path, "", template.summary)
        run.metrics = template.metrics.assign(heldout_loss=rng.normal(size=len(steps) * 8))
        found = Overfitting(run)
        hurt += "hurt" in found.answer
        naive += found.rise(found.best, found.end).excludes_zero
    assert hurt <= stats.binom.ppf(0.95, 200, 0.05) < naive / 2


def test_a_repeat_that_diverged_keeps_its_best_step_and_leaves_the_mean(tmp_path):
    lost = np.zeros((5, 5), dtype=int)
    lost[2:, 0] = 1
    found = Overfitting(write(tmp_path / "a", VALLEY, columns={"diverged": lost}))
    assert (found.best_k, found.answer) == ([10, 20, 20, 20, 20], "helped, then hurt")


def test_the_terminal_and_the_page_of_a_run_without_a_test_set(report, tmp_path):
    write(tmp_path / "a", VALLEY, columns={"val_f1": 0.9, "heldout_f1": 0.7})
    printed, page = " ".join(report("a").out.split()), Path("a/report.html").read_text()
    for text in (printed, page.partition("<script>")[0]):
        assert "Tuning helped until k = 20 and then hurt." in text
        assert "its best_k, which is 20." in text and "the held-out loss is 1.000" in text
        assert "test loss" not in text and "test_loss" not in text and "nan" not in text.split()
    assert "own score on the validation samples, each scored by a copy" in page
    assert [path.name for path in Path("a").glob("*.png")] == ["overfitting.png"]


def test_the_figure_has_both_losses_and_the_stop(tmp_path):
    write(tmp_path / "a", VALLEY)
    losses, errors = stopping.overfitting(Sweep(tmp_path)).axes
    seen, unseen, stop, own = losses.lines
    assert list(seen.get_ydata()) == [2, 1, 0.75, 0.5, 0.25]
    assert list(unseen.get_ydata()) == pytest.approx(VALLEY)
    assert {*stop.get_xdata(), *own.get_xdata()} == {20}
    assert list(errors.lines[1].get_ydata()) == pytest.approx(np.array(VALLEY) / 4)


def test_jobs_rank_by_the_held_out_loss_at_best_k_and_never_by_the_test_set(report, tmp_path):
    write(tmp_path / "a", VALLEY, columns={"test_loss": 3}, T=1)
    write(tmp_path / "b", [2, 1.5, 1.3, 1.2, 1.1], columns={"test_loss": 0.1}, T=2)
    assert "at T = 1. In that job:" in " ".join(report(".").out.split())
    assert "lowest test loss" not in Path("report.html").read_text()
    table = stops.table(Sweep(tmp_path))
    assert table[["tuning", "best_k"]].to_numpy().tolist() == [
        ["helped, then hurt", "20"],
        ["still helping", "80"],
    ]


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
    "name", sorted({*figures.ALONG_STEPS, "solvers", "step_sizes", "few_shot"} - {"sources"})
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


def test_with_neither_folds_nor_a_test_set_the_page_says_so(report, tmp_path):
    write_run(tmp_path / "a", {"test_loss": np.nan})
    report("a")
    assert "so it understates the loss on new data" in Path("a/report.html").read_text()


def test_a_twins_held_out_loss_changes_neither_figure_1_nor_its_verdicts(report, tmp_path):
    said = []
    for name, more in ("old", {}), ("new", {"heldout_loss": 1, "heldout_error": 0.1}):
        for T in 1, 2:
            write_run(tmp_path / name / str(T), noisy(T) | more, T=T)
        assert report(name).code == 0
        answer = Path(name, "report.html").read_text().split("section")[1]
        said.append([answer.split("The lowest")[0]])
        said[-1] += [path.read_bytes() for path in Path(name).glob("*.png")]
    assert said[0] == said[1] and len(said[0]) == 2 and "grows with T" in said[0][0]
