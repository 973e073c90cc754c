"""The few sentences that a reader needs before the findings: what was run, and what a gap is."""

from collections.abc import Sequence

from bistable.measurements.metrics import SETS
from bistable.report import names, stops, tables
from bistable.report.sweep import Sweep
from bistable.runs.reading import IGNORED

# The keys whose values the page states, where all jobs have the same.
SETTING = ("solver", "problem", "data", "model", "K", "T", "inner.lr", "outer.lr", "data.noise")
# What x is, for the problems in which that takes few words.
X = {
    "reweighting": "a weight for each training sample",
    "linear_cleaning": "a weight for each training sample",
    "weight_net": "a small network that weights the training samples",
    "source_weights": "each source's share of the training data",
    "weight_decay": "the penalties on the model's parameters",
    "distillation": "a few synthetic training samples",
    "features": "the lower layers of the network",
}
# How each estimate of the generalization gap comes about.
ESTIMATES = {
    "swap_gap": "It is measured by twins: two runs that differ only in their {seen} samples are "
    "each scored on both sets.",
    "fold_gap": "It is measured by folds: each part of the validation samples is scored by a copy "
    "of the run that left it out.",
}


def opening(sweep: Sweep) -> list[str]:
    """Return the paragraphs that stand above the findings."""
    return [text for text in (_what_is_trained(sweep), gap(sweep)) if text]


def _what_is_trained(sweep: Sweep) -> str:
    """Say what x, y, K and T are. This is empty if no job learns an x."""
    bilevel = [run for run in sweep.runs if run.summary.learns_x and not run.summary.single_level]
    if not bilevel:
        return ""
    [x, *others] = {X.get(run.settings.get("problem", "")) for run in bilevel}
    fitted = f"x, {x}," if x and not others else "further variables x"
    text = (
        f"A model y is trained on the training samples. K outer steps fit {fitted} to the "
        "validation samples."
    )
    if any(run.settings["T"] != IGNORED for run in bilevel):
        text += " Before each of them, y takes T inner steps."
    return text


def gap(sweep: Sweep) -> str:
    """Say what the generalization gap is and how it was measured, if it was."""
    if (best := stops.gap(sweep)) not in ESTIMATES:
        return ""
    seen = " or ".join(sweep.seen)
    return (
        "The generalization gap, or “the gap”, is how much higher the loss is on new samples than "
        f"on the {seen} samples that were fitted. {ESTIMATES[best].format(seen=seen)}"
    )


def gaps_in_table(sweep: Sweep, metrics: Sequence[str]) -> str:
    """Say how those of a table's `metrics` that are differences of losses relate to each other."""
    sentences = []
    estimates = ("swap_gap", "fold_gap", "replace_one_gap", "gap")
    if len(shown := [f"“{sweep.title(name)}”" for name in estimates if name in metrics]) > 1:
        sentences.append(f"The columns {names.joined(shown)} estimate the same thing.")
        if "gap" in metrics:
            sentences.append("The last is noisier, since one set is by chance harder than another.")
    if "train_val_gap" in metrics:
        sentences.append(
            f"The “{sweep.title('train_val_gap')}” is the validation loss minus the training loss."
        )
        if "validation" in sweep.seen:
            sentences.append("It is not the generalization gap, as both sets have been fitted.")
    return " ".join(sentences)


def about(sweep: Sweep) -> list[str]:
    """Return one note on what the numbers are, and one on what the jobs vary and have in common."""
    basis = tables.basis(sweep)
    lead = {"one": "Numbers are from", "no": "There are"}.get(basis.split()[0], "Numbers are")
    numbers = [f"{lead} {basis}."]
    if any(run.summary.data.shares_rows for run in sweep.runs) and "95%" in basis:
        numbers.append(
            "The seeds stand for the randomness of training, and the rows for which samples happen "
            "to be in the data."
        )
    count, jobs = sum(len(run.jobs) for run in sweep.runs), []
    if sweep.keys:
        jobs.append(f"The {count} jobs differ in {names.joined(sweep.keys)}.")
    if count > len(sweep.runs):
        jobs.append("Jobs that differ only in their seed are pooled as repeats.")
    setting = [f"{key} = {sweep.short(key, sweep.setting(key))}" for key in common_keys(sweep)]
    for name in ("train", "val", "test"):
        sizes = {run.summary.data.sizes.get(name) for run in sweep.runs} - {None, 0}
        if len(sizes) == 1:
            setting.append(f"{sizes.pop()} {SETS[name][0]} samples")
    if setting:
        jobs.append(f"{'All have' if count > 1 else 'The job has'} {names.joined(setting)}.")
    return [" ".join(numbers), " ".join(jobs)]


def common_keys(sweep: Sweep) -> list[str]:
    """Return the main keys on whose value all jobs agree."""
    alike = [key for key in SETTING if len(sweep.values(key)) == 1]
    return [key for key in alike if sweep.setting(key) and sweep.setting(key) != IGNORED]
