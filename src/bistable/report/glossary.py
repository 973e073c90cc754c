"""What the terms of a report mean.

`measurements/metrics.py` defines the metrics, and `report/setting_terms.py` the config keys.
"""

from bistable.report import introduction, setting_terms
from bistable.report.sweep import Sweep

TERMS = {
    "job": "One choice of all settings, which is trained in one or several repeats.",
    "repeat": (
        "One training run with its own draw of the samples, the label noise, the initialisation "
        "and the batches. Numbers are means over repeats."
    ),
    "± and bands": (
        "The 95% confidence interval of a mean. It allows for the noise between the repeats, and "
        "if those share their samples, for which samples these happen to be. Equal values have "
        "none."
    ),
    "verdict": (
        "The answer of a t-test, or else inconclusive. The t-tests on this page are corrected for "
        "their number by Holm's method, so that the chance of any false verdict is at most 5%. An "
        "interval alone is not corrected."
    ),
    "repeats needed": (
        "About how many repeats in all would decide an inconclusive verdict four times in five, if "
        "the mean and the spread stayed as they were measured. This is a rough guide: where the "
        "true difference is zero, no number of repeats decides."
    ),
    "paired": (
        "Jobs with the same seed share each repeat's randomness, so a difference is taken within "
        "each repeat, and its interval is that of these differences."
    ),
    "K and k": "The number of steps that a job is to take, and the number that it has taken.",
}
BILEVEL = {
    "x and y": (
        "y is the model, which inner steps fit to the training samples. x is what the outer steps "
        "fit to the validation samples, such as a weight for each training sample."
    ),
    "T": "The number of inner steps in each of the K outer steps.",
    "hypergradient": setting_terms.KEYS["hypergradient"],
}
PAPER = {
    "the paper": (
        "Zhang et al., Fine-grained Analysis of Stability and Generalization for Stochastic "
        "Bilevel Optimization, IJCAI 2024."
    ),
}
FOLDS = {
    "folds": (
        "The validation samples are divided into parts, the folds. For each fold, a copy of the "
        "run learns x without it, with all else equal. The run itself learns x on all samples."
    ),
    "best step, best_k": (
        "The step at which a repeat's held-out loss is least. The run keeps the variables of that "
        "step. Being the least of many, the held-out loss there is a little too low."
    ),
    "overfitted": (
        "Whether the held-out loss lies clearly above the validation loss at the last step, and by "
        "how much. That is how far the validation loss understates the loss on new data."
    ),
    "stop at k": (
        "The step at which the mean held-out loss over the repeats is least. Whether that loss "
        "rises or still falls towards the end is decided by one-sided tests at 5%."
    ),
}
CONTROL = {
    "control": "A copy of the run that does not learn x, with all else equal.",
    "beats the control": (
        "Whether learning x beat training without it, with the run and the control each at its own "
        "best step. The run must clearly beat every step of the control. The test is one-sided at "
        "5%, allows for the picking of both steps, and is made for each job alone."
    ),
}
TWIN = "A copy of a run that has other {seen} samples, with all else equal."
DIVERGED = (
    "A repeat whose values became infinite, or whose loss grew a thousandfold. It is left out of "
    "the means from then on, and a cross in the figure marks where."
)


def terms(sweep: Sweep) -> dict[str, str]:
    """Return the definition of each term that this sweep's page uses, beside its metrics."""
    used = dict(TERMS)
    if "validation" in sweep.seen:
        used |= BILEVEL
    used |= PAPER
    if "swap_gap" in sweep.metrics:
        used["twin"] = TWIN.format(seen=" or ".join(sweep.seen))
    if "fold_gap" in sweep.metrics:
        used |= FOLDS
    if "control_loss" in sweep.metrics:
        used |= CONTROL
    if any(run.diverged for run in sweep.runs):
        used["diverged"] = DIVERGED
    keys = [*introduction.common_keys(sweep), *sweep.keys, *sweep.tuned, *sweep.further_keys]
    settings = setting_terms.terms(sweep, [k for k in dict.fromkeys(keys) if k not in ("K", "T")])
    return used | settings
