"""What the terms of a report mean. `measurements/metrics.py` defines the metrics."""

from bistable.report.names import OPTIONS
from bistable.report.sweep import Sweep

TERMS = {
    "repeat": (
        "One training run with its own draw of the samples, the label noise, the initialisation "
        "and the batches. Numbers are means over repeats."
    ),
    "± and bands": (
        "The 95% interval of a mean, over the repeats and, on your own data, over the rows too. "
        "Equal values have none."
    ),
    "verdict": (
        "The answer of a t-test, or else inconclusive. The t-tests on this page are corrected for "
        "their number by Holm's method, so that the chance of any false verdict is at most 5%. An "
        "interval alone is not corrected."
    ),
    "paired": (
        "Jobs with the same seed share each repeat's randomness, so a difference is taken within "
        "each repeat, and its interval is that of these differences."
    ),
    "K and k": "The number of steps that a job is to take, and the number that it has taken.",
}
BILEVEL = {
    "T": (
        "The number of inner steps in each of the K outer steps. Inner steps fit the model y to "
        "the training samples. Outer steps fit x, such as those samples' weights, to the "
        "validation samples."
    ),
    "m₁": "The number of validation samples.",
    "the paper": (
        "Zhang et al., Fine-grained Analysis of Stability and Generalization for Stochastic "
        "Bilevel Optimization, IJCAI 2024."
    ),
}
FOLDS = {
    "folds": (
        "The validation samples are dealt to folds. For each fold, a copy of the run learns x "
        "without it, with all else equal. The run itself learns x on all samples."
    ),
    "best_k": (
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
    "beats the control": (
        "Whether learning x beat training without it, with the run and the control each at its own "
        "best step. The run must clearly beat every step of the control. The test is one-sided at "
        "5%, allows for the picking of both steps, and is made for each job alone."
    ),
}
DIVERGED = (
    "A repeat whose values became infinite, or whose loss grew a thousandfold. It is left out of "
    "the means from then on, and a cross in the figure marks where."
)
SOLVERS = {
    "tsgd": "Two-timescale SGD: T inner steps from where the last ones ended, then an outer step.",
    "ssgd": "Single-timescale SGD: one inner step, then an outer step.",
    "ud": "Unrolled differentiation: T inner steps from the same start, then an outer step.",
    "soba": "One loop that steps y, x and the linear system of the implicit gradient together.",
    "saba": "SOBA with tables of past batches, which cancel their noise.",
    "amigo": "T inner steps, steps on a linear system whose solution is kept, then an outer step.",
    "stocbio": "T inner steps, then an outer step by a Neumann series for the implicit gradient.",
    "ttsa": "One inner step, then a slower outer step by a random term of a Neumann series.",
    "f2sa": "First derivatives alone, by a penalty that grows. y sees the validation samples.",
    "bome": "First derivatives alone, by a barrier. y sees the validation samples.",
    "pbgd": "First derivatives alone, by a penalty. y sees the validation samples.",
    "random_search": "Trains y for each of K random x, and keeps the least validation loss.",
    "l2rw": "Weights each batch anew, by how its samples' gradients agree with a validation batch.",
    "baseline (uniform)": "Plain training on the training samples, all with the same weight.",
    "baseline (val_only)": "Plain training on the validation samples alone.",
    "baseline (oracle)": "Plain training without the labels that were planted wrong.",
    "baseline (inverse_frequency)": "Plain training in which each class has the same total weight.",
}


def terms(sweep: Sweep) -> dict[str, str]:
    """Return the definition of each term that this sweep's page uses, beside its metrics."""
    used = dict(TERMS)
    if "validation" in sweep.seen:
        used |= BILEVEL
    used |= {OPTIONS[name]: SOLVERS[name] for name in sweep.values("solver") if name in SOLVERS}
    if "fold_gap" in sweep.metrics:
        used |= FOLDS
    if "control_loss" in sweep.metrics:
        used |= CONTROL
    if any(run.diverged for run in sweep.runs):
        used["diverged"] = DIVERGED
    return used
