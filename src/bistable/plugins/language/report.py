"""The shares that jobs have learned for their sources, and whether they beat equal weights."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bistable.plugins.language import SHARE
from bistable.report import names, stops
from bistable.report.needs import counts, would_decide
from bistable.report.overfitting import answer_of, has_folds
from bistable.report.overfitting_text import TONES, gain_detail, why_untested
from bistable.report.section import Finding, Section
from bistable.report.series import job_label, label_by
from bistable.report.sweep import Sweep
from bistable.runs.files import finite, unwritable, write_text
from bistable.runs.reading import Run
from bistable.statistics.intervals import Estimate

# The most jobs that sentences tell one by one.
MOST = 4
# What the shares do to equal weights, by the verdict on the gain over the control.
VERBS = {"yes": "beat", "worse": "do worse than", "not clearly": "do not clearly beat"}
# The file of a single job, and that of several.
MIXTURE, MIXTURES = "mixture.json", "mixtures.json"


def step_of_shares(run: Run) -> int:
    """Return the step that the verdict is about: the best one, or else the latest."""
    answer = answer_of(run)
    best = answer.gain or answer.stop
    return best.k if best else run.k


def shares(run: Run) -> dict[str, Estimate]:
    """Return the shares at the `step_of_shares`, in the order of the sources."""
    columns = {name: f"{SHARE}_{name}" for name in run.summary.data.groups}
    return {
        name: run.estimate(column, step_of_shares(run))
        for name, column in columns.items()
        if column in run.results
    }


def largest_first(run: Run) -> dict[str, Estimate]:
    """Return the `shares`, sorted from the largest to the smallest."""
    return dict(sorted(shares(run).items(), key=lambda entry: -entry[1].mean))


def with_shares(sweep: Sweep) -> Sweep:
    """Return the jobs that have learned shares, in the order of the tables."""
    return sweep.part(filter(shares, sweep.in_order()))


def sections(sweep: Sweep) -> list[Section]:
    """Return the table of shares with their verdict, if any job has learned shares."""
    if not with_shares(sweep).runs:
        return []
    terms = {
        "source": "One part of the training data, such as one file of text.",
        "share": "A source's weight in the training loss. The shares are x, and add up to 1.",
        "equal weights": "All sources get the same share. The control is trained like this.",
    }
    section = Section(
        "Shares of the sources",
        list(findings(sweep)),
        {"shares": table(sweep)},
        terms=terms,
        above_figures=True,
    )
    return [section]


def table(sweep: Sweep) -> pd.DataFrame:
    """Return the shares as text: a row for each source of the only job, or else for each job."""
    runs = with_shares(sweep).runs
    if len(runs) == len(sweep.runs) == 1:
        rows = [
            {"source": name, SHARE: str(share)} for name, share in largest_first(runs[0]).items()
        ]
        return pd.DataFrame(rows)
    rows = [
        {"job": job_label(sweep, run)}
        | {f"{SHARE}_{name}": str(share) for name, share in shares(run).items()}
        for run in runs
    ]
    return pd.DataFrame(rows).fillna("–")


def findings(sweep: Sweep) -> Iterator[Finding]:
    """Tell whether the shares beat equal weights, which is the third part of each job's answer.

    These findings have the kind "gain", so they replace the report's own sentence on the control.
    """
    runs = with_shares(sweep).runs
    if len(runs) > MOST:
        gains = [gain for run in runs if (gain := answer_of(run).gain)]
        tally = Counter(gain.verdict for gain in gains)
        needs = [gain.need for gain in gains if gain.verdict == "not clearly"]
        text = f"The learned shares beat equal weights in {tally['yes']} of {len(runs)} jobs."
        rest = f"They do worse in {tally['worse']}, and the test is inconclusive in {len(needs)}."
        detail = " ".join(filter(None, [rest, would_decide(needs), stops.among_many(sweep)]))
        numbers = {"counts": dict(tally), "repeats_needed": counts(needs)}
        yield Finding("gain", text, detail, numbers=numbers)
        return
    for run in runs:
        verdict, where = _verdict(run), label_by(sweep, run, sweep.keys)
        text = f"{where}: {verdict.text}" if where else names.capitalised(verdict.text)
        yield replace(verdict, text=text)
    if len(runs) == 1 and len(shares(runs[0])) > 1:
        yield _largest(runs[0])


def _verdict(run: Run) -> Finding:
    """Compare a job's shares with equal weights, in a sentence that starts without a capital."""
    gain = answer_of(run).gain
    if gain is None:
        text = "the learned shares were not compared with equal weights."
        return Finding("gain", text, why_untested(run), numbers={"verdict": None})
    is_text, detail = "control_perplexity" in run.courses, gain_detail(run, gain)
    if gain.verdict != "not clearly":
        detail += f" The gain is {gain.by}."
    if is_text:
        learned, equal = np.exp([gain.loss, gain.control_loss])
        detail += (
            f" The perplexity is {learned:.4g} with these shares, and {equal:.4g} with equal ones."
        )
    if gain.verdict != "yes":
        detail += " This run gives no reason to prefer the learned shares to equal weights."
    held_out = "text" if is_text else "samples"
    text = f"the learned shares {VERBS[gain.verdict]} equal weights on held-out {held_out}."
    numbers: dict[str, Any] = {"verdict": gain.verdict, "k": gain.k, "by": gain.by}
    numbers["repeats_needed"] = counts([gain.need])
    return Finding("gain", text, detail, TONES[gain.verdict], numbers)


def _largest(run: Run) -> Finding:
    """Name the two largest shares, and say what their intervals cover."""
    ranked = largest_first(run)
    first, second, *_ = (f"{name} ({share})" for name, share in ranked.items())
    text = (
        f"The largest shares go to {first} and {second}. With equal weights, each of the "
        f"{len(ranked)} sources would have {1 / len(ranked):.3g}."
    )
    if (k := step_of_shares(run)) != run.k:
        text += f" These are the shares at the best step, k = {k}."
    folded, one = has_folds(run), run.repeats - run.diverged == 1
    detail = {
        (True, False): "The shares' intervals allow for the randomness of training, and for "
        "which samples happen to be in the validation set.",
        (
            True,
            True,
        ): "With one repeat, the shares' intervals leave out the randomness of training.",
        (False, False): "The shares' intervals allow for the randomness of training. With folds=5 "
        "they also allow for which samples happen to be in the validation set.",
        (
            False,
            True,
        ): "These shares are from one repeat, and another may give quite different ones.",
    }[folded, one]
    return Finding("largest_shares", text, detail, numbers={"shares": ranked, "k": k})


def write_mixture(sweep: Sweep, folder: Path) -> list[Path]:
    """Write the mean shares with their verdict, and return the file if there is one.

    A single job has `mixture.json`, and several have `mixtures.json`, by job. What an earlier
    report has left under the other name would be out of date, and is removed.
    """
    mixtures = {run.name: _mixture(run) for run in with_shares(sweep).runs}
    written = []
    if mixtures:
        if len(sweep.runs) > 1:
            path, content = folder / MIXTURES, mixtures
        else:
            path, content = folder / MIXTURE, mixtures[sweep.runs[0].name]
        write_text(path, json.dumps(finite(content), indent=2) + "\n")
        written.append(path)
    for path in {folder / MIXTURE, folder / MIXTURES}.difference(written):
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise unwritable(path, error) from None
    return written


def _mixture(run: Run) -> dict[str, Any]:
    """Return the shares as `probabilities`, with the job's answer."""
    means = [share.mean for share in shares(run).values()]
    return {
        "sources": list(shares(run)),
        # NumPy refuses probabilities whose sum is as far from 1 as float32 leaves it.
        "probabilities": [mean / sum(means) for mean in means],
        "k": step_of_shares(run),
        "status": run.status,
        "verdict": names.capitalised(_verdict(run).text),
        "beats_control": None,
        **answer_of(run).values(),
        "known_faults": run.known_faults,
    }
