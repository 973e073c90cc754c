"""What each quantity and term in a report means, for a reader who has nothing else."""

from collections.abc import Sequence

from bistable.plugins.cleaning.report import CleaningReport
from bistable.plugins.cleaning.verdict import METHODS
from bistable.report.names import OPTIONS
from bistable.report.sweep import Sweep

_SETS = {
    "train": "training samples, unweighted, with their labels as given",
    "val": "validation samples",
    "test": "test samples, which training never sees",
}
_HELD_OUT = (
    "{seen} samples, each scored by a copy of the run that never met it: the one that left out its "
    "fold, or else the twin. It estimates the same on new data"
)
_SCORES = {
    "loss": "The mean loss of the trained model on the {}.",
    "error": "The share of wrong answers on the {}.",
    "mae": "The mean distance between the prediction and the target on the {}.",
    "perplexity": "e to the power of the mean loss for each token, in nats, on the {}.",
}
METRICS = {
    **{f"{on}_{score}": text.format(_SETS[on]) for score, text in _SCORES.items() for on in _SETS},
    **{f"heldout_{score}": text.format(_HELD_OUT) for score, text in _SCORES.items()},
    "control_loss": (
        "The loss on new data of a copy of the run whose x stays at its start, with all else "
        "equal. For sources, that is equal weights."
    ),
    "control_val_loss": "The control's loss on the validation samples, which picks its best step.",
    "control_perplexity": "e to the power of the control's loss.",
    "gain": "The control's loss minus the run's own, on the same samples and at the same step.",
    "novel_error": (
        "The share of queries answered wrongly, in tasks on classes that training never saw. In "
        "few-shot learning a sample is a task: the validation samples are the tasks that x is "
        "trained on, and the training loss is that of a task on its own support set."
    ),
    "train_val_gap": (
        "Validation minus training loss. It rises as the model overfits its training samples. It "
        "can be negative where training labels are wrong and validation labels are right."
    ),
    "gap": (
        "Test loss minus the loss on the {seen} samples: the paper's estimate of the "
        "generalization gap. It is noisy, since one set is by chance harder than another."
    ),
    "swap_gap": (
        "How much higher the loss is on unseen samples than on the {seen} samples that the result "
        "was fitted to. A twin is trained on a second such set, with all else equal, and each is "
        "scored on both sets, so that the sets' difficulty cancels."
    ),
    "fold_gap": (
        "How much higher a validation sample's loss is under the copy that left out its fold than "
        "under the copies that learned x on it."
    ),
    "replace_one_gap": (
        "How much the loss on one {seen} sample rises when training has a fresh sample in its "
        "place. Its expectation is the generalization gap too."
    ),
    "auroc": "The chance that a wrong label has a lower weight than a right one; 0.5 by guessing.",
    "beta_l1": "The mean distance by which the result moves when one {seen} sample is replaced.",
    "beta_l2_sq": "The mean square of the distance by which one replaced sample moves the result.",
    "beta_l2_sq_x": "The part of β₂² that lies in the outer variable x.",
    "beta_l2_sq_y": "The part of β₂² that lies in the inner variable y.",
    "uniform_stability": (
        "The largest expected change in the loss of any probed sample when one training sample is "
        "replaced."
    ),
    "excess_loss": "How far the regularized training loss lies above its minimum.",
    "hypergradient_error": "The distance to the exact hypergradient, over the length of that.",
}
OWN = "A measurement or score that the author of this experiment added."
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
}
CLEANING = {
    "trusted": "Samples whose labels someone has checked.",
    "flagged": "A label that is suspected to be wrong. The final model leaves its sample out.",
    "score": "The estimated chance that a label is right, by models that never saw its sample.",
    "weight": "How much a sample helps a model on the trusted samples, from 0 to 1.",
    "accuracy": "The share of tested samples that a method classifies as they are labelled.",
}
BASELINES = {
    "scores": "A model trained afresh on the trusted samples and on all that are not flagged.",
    "pooled": "The same model trained on all samples as they are labelled, the trusted ones too.",
    "reweighting": "The same model without the samples that their learned weights alone flag.",
    "cross_fit": "The same model without the samples that scores flag if no weights are learned.",
    "trusted_loss": "The same model without the labels that a model of the trusted set disputes.",
    "weighted_model": "The network that was trained while the weights were learned.",
    "unweighted": "The same model trained on the untrusted samples alone, without cleaning.",
    "trusted_only": "The same model trained on the trusted samples alone.",
    "oracle": "The same model without exactly the labels that were made wrong on purpose.",
}
STATEMENTS = {
    "theorem1_I": "The size of the gap is at most L·β₁, for an L-Lipschitz loss.",
    "theorem1_II": "The gap is bounded through β₂², for a smooth loss.",
    "theorem1_III": "The gap is bounded through β₂², for a loss with a Hölder gradient.",
    "tikhonov": "At the exact minimiser, replacing a sample changes its loss by at most 2ρ²/(λm).",
    "uniform_stability": "The gap is at most the uniform stability.",
    "sgd_stability": "The uniform stability of SGD is at most 2ρ²/m times the sum of its steps.",
    "convex_rate": "The excess loss is at most Bρ/√K, for a convex loss.",
    "strongly_convex_rate": "The excess loss falls like log K / K, for a strongly convex loss.",
}


def define(sweep: Sweep, metric: str) -> str:
    if metric in sweep.whole.sources:
        return "The weight of this source in the training loss. All shares add up to 1."
    text = METRICS.get(metric, OWN)
    if metric not in METRICS and metric.startswith("heldout_"):
        text = f"The mean of the problem's own score on the {_HELD_OUT}."
    return text.format(seen=" or ".join(sweep.seen))


def of_cleaning(reports: Sequence[CleaningReport]) -> dict[str, str]:
    used = dict.fromkeys(method for report in reports for method in report.results["method"])
    return CLEANING | {METHODS[name]: BASELINES[name] for name in used} if used else {}


def terms(sweep: Sweep) -> dict[str, str]:
    """Those that this sweep's page uses, beside its metrics."""
    found = TERMS | (BILEVEL if "validation" in sweep.seen else {})
    found |= {OPTIONS[name]: SOLVERS[name] for name in sweep.values("solver") if name in SOLVERS}
    found |= FOLDS if "fold_gap" in sweep.metrics else {}
    found |= CONTROL if "control_loss" in sweep.metrics else {}
    if any(run.diverged for run in sweep.runs):
        found["diverged"] = DIVERGED
    checked = dict.fromkeys(bound["name"] for run in sweep.runs for bound in run.bounds)
    return found | {f"bound {name}": STATEMENTS[name] for name in checked if name in STATEMENTS}
