"""The table of facts about metrics: what each is called, what it means, and which way is better.

The command line reads this before it imports PyTorch or pandas, so it must import neither.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Literal

from bistable.core.plugin import Plugin

if TYPE_CHECKING:
    from bistable.report.sweep import Sweep


@dataclass(frozen=True)
class Metric:
    """What reports and searches know about a column of `metrics.csv`.

    In its texts, "{seen}" stands for the set that the result was fitted to: "validation", or
    "training" for a single-level solver.

    Args:
        name: The column.
        title: Its name in figures, tables and sentences, without a capital at its start.
        direction: Whether less or more is better, if either is. A search optimizes in this
            direction, and `results.tex` sets the best mean in bold.
        definition: One or more sentences for the page's glossary.
        non_negative: Cut the band of its interval off at 0.
        fraction: Cut the band of its interval off at 1.
        minor: Leave it out of the tables for reading. The CSV files and the curves still have it.
        featured: Add a panel for it to the default figures, and give its value in the findings.
        ranks_jobs: False if a better value makes no better job, so that none is set in bold.
        expendable: If positive, a table that is too wide for the terminal loses this column.
            Smaller numbers go first.
        hint: What the terminal says below a table that shows it.
        axis: The label of its axis, in a panel whose heading has the title.
    """

    name: str
    title: str
    direction: Literal["minimize", "maximize"] | None = None
    definition: str = ""
    non_negative: bool = False
    fraction: bool = False
    minor: bool = False
    featured: bool = True
    ranks_jobs: bool = True
    expendable: int = 0
    hint: str = ""
    axis: str = ""


#: For the prefix of each set's columns: the set's word in a title, and its samples in a definition.
SETS = {
    "train": ("training", "training samples, unweighted, with their labels as given"),
    "val": ("validation", "validation samples"),
    "test": ("test", "test samples, which training never sees"),
    "heldout": (
        "held-out",
        "{seen} samples, each scored by a copy of the run that never met it: the one that left out "
        "its fold, or else the twin. It estimates the same on new data",
    ),
}

# The package's figures and findings pick their metrics by name, so none of these is featured.
_signed = partial(Metric, direction="minimize", featured=False)
_size = partial(_signed, non_negative=True)


def _loss(on: str, minor: bool = False, expendable: int = 0) -> Metric:
    word, samples = SETS[on]
    definition = f"The mean loss of the trained model on the {samples}."
    return _size(
        f"{on}_loss",
        f"{word} loss",
        definition=definition,
        minor=minor,
        expendable=expendable,
        axis="loss",
    )


def _error(on: str, minor: bool = False, expendable: int = 0) -> Metric:
    word, samples = SETS[on]
    definition = f"The fraction of wrong answers on the {samples}."
    return _size(
        f"{on}_error",
        f"{word} error",
        definition=definition,
        fraction=True,
        minor=minor,
        expendable=expendable,
        axis="error",
    )


def _balanced_error(on: str, expendable: int = 0) -> Metric:
    word, samples = SETS[on]
    definition = f"The mean over the classes of each class's error on the {samples}."
    return _size(
        f"{on}_balanced_error",
        f"balanced {word} error",
        definition=definition,
        fraction=True,
        minor=True,
        expendable=expendable,
        axis="balanced error",
    )


def _of_weights(name: str, title: str, definition: str, minor: bool = False) -> Metric:
    return _size(
        f"weight_{name}",
        f"{title} of the weights",
        direction="maximize",
        definition=definition,
        fraction=True,
        minor=minor,
        expendable=1,
    )


def _mae(on: str, minor: bool = False) -> Metric:
    word, samples = SETS[on]
    definition = f"The mean distance between the prediction and the target on the {samples}."
    return _size(f"{on}_mae", f"mean absolute {word} error", definition=definition, minor=minor)


# Tables show the metrics in this order.
_ROWS = (
    _loss("train", minor=True),
    _loss("val", expendable=6),
    _loss("test", expendable=1),
    _error("train", minor=True),
    _error("val", minor=True),
    _error("test", expendable=2),
    _balanced_error("train"),
    _balanced_error("val", expendable=1),
    _balanced_error("test"),
    _mae("train", minor=True),
    _mae("val", minor=True),
    _mae("test"),
    _loss("heldout"),
    _error("heldout", expendable=7),
    _balanced_error("heldout"),
    _mae("heldout"),
    _size(
        "control_loss",
        "control's loss",
        definition="The loss on new data of a copy of the run whose x stays at its start, with all "
        "else equal.",
        expendable=9,
        hint="control_loss: the loss on new data without learning x",
        axis="loss",
    ),
    _size(
        "control_val_loss",
        "control's validation loss",
        definition="The control's loss on the validation samples, which picks its best step.",
        minor=True,
        axis="loss",
    ),
    _signed(
        "gain",
        "gain",
        direction="maximize",
        definition="The control's loss minus the run's own, on the same samples and at the same "
        "step.",
        hint="gain: control_loss − the loss on new data, at the same step",
    ),
    _size(
        "novel_error",
        "error on novel classes",
        definition="The fraction of queries answered wrongly, in tasks on classes that training "
        "never saw. In few-shot learning a sample is a task: the validation samples are the tasks "
        "that x is trained on, and the training loss is that of a task on its own support set.",
        fraction=True,
        axis="error",
    ),
    _signed(
        "train_val_gap",
        "train/validation gap",
        definition="Validation minus training loss. It rises as the model overfits its training "
        "samples. It can be negative where training labels are wrong and validation labels are "
        "right.",
        ranks_jobs=False,
        expendable=8,
        hint="train_val_gap: validation − training loss",
        axis="validation − training loss",
    ),
    _signed(
        "gap",
        "test − {seen} loss",
        definition="Test loss minus the loss on the {seen} samples: the paper's estimate of the "
        "generalization gap. It is noisy, since one set is by chance harder than another.",
        ranks_jobs=False,
        expendable=5,
        hint="gap: test − {seen} loss",
        axis="test − {seen} loss",
    ),
    _signed(
        "swap_gap",
        "generalization gap by twins",
        definition="How much higher the loss is on unseen samples than on the {seen} samples that "
        "the result was fitted to. A twin is trained on a second such set, with all else equal, "
        "and each is scored on both sets, so that the sets' difficulty cancels.",
        hint="swap_gap: generalization gap by twins",
        axis="unseen − seen loss",
    ),
    _signed(
        "fold_gap",
        "generalization gap by folds",
        definition="How much higher a validation sample's loss is under the copy that left out its "
        "fold than under the copies that learned x on it.",
        hint="fold_gap: generalization gap by folds",
        axis="unseen − seen loss",
    ),
    _signed(
        "replace_one_gap",
        "gap by replacing one sample",
        definition="How much the loss on one {seen} sample rises when training has a fresh sample "
        "in its place. Its expectation is the generalization gap too.",
        expendable=4,
        hint="replace_one_gap: gap by replacing one sample",
    ),
    _size(
        "auroc",
        "AUROC of the weights",
        direction="maximize",
        definition="The chance that a wrong label has a lower weight than a right one; 0.5 by "
        "guessing.",
        fraction=True,
        expendable=3,
        hint="auroc: how well low weights mark wrong labels, from 0.5 by chance up to 1",
    ),
    _of_weights(
        "precision",
        "precision",
        "Of the training samples with a weight of at least a half, the fraction whose label was "
        "not redrawn.",
        minor=True,
    ),
    _of_weights(
        "recall",
        "recall",
        "Of the training samples whose label was not redrawn, the fraction with a weight of at "
        "least a half.",
        minor=True,
    ),
    _of_weights(
        "f1",
        "F1",
        "How well a weight of at least a half predicts that a label was not redrawn: the harmonic "
        "mean of precision and recall. A redrawn label that is right by chance counts as redrawn.",
    ),
    _size(
        "beta_l1",
        "stability β₁",
        definition="The mean distance by which the result moves when one {seen} sample is "
        "replaced.",
        minor=True,
    ),
    _size(
        "beta_l2_sq",
        "stability β₂²",
        definition="The mean square of the distance by which one replaced sample moves the result.",
    ),
    _size(
        "beta_l2_sq_x",
        "part of x in β₂²",
        definition="The part of β₂² that lies in the outer variable x.",
        minor=True,
    ),
    _size(
        "beta_l2_sq_y",
        "part of y in β₂²",
        definition="The part of β₂² that lies in the inner variable y.",
        minor=True,
    ),
    _size(
        "uniform_stability",
        "uniform stability",
        definition="The largest expected change in the loss of any probed sample when one training "
        "sample is replaced.",
        minor=True,
    ),
    _size(
        "excess_loss",
        "excess loss",
        definition="How far the regularized training loss lies above its minimum.",
        axis="loss",
    ),
    _size(
        "hypergradient_error",
        "relative error of the hypergradient",
        definition="The distance to the exact hypergradient, over the length of that.",
        axis="error",
    ),
)
METRICS = {metric.name: metric for metric in _ROWS}

#: These are not minor where the classes are imbalanced.
MAIN_IF_IMBALANCED = ("val_balanced_error", "test_balanced_error", "heldout_balanced_error")
#: `results.tex` leaves these out, in this order, until its columns fit side by side.
EXPENDABLE_IN_LATEX = (
    *("weight_f1", "val_balanced_error"),
    *("gap", "replace_one_gap", "beta_l2_sq", "train_val_gap", "val_loss", "beta_l1"),
    *("heldout_error", "heldout_loss", "test_error"),
)


def metric_table(plugins: Iterable[Plugin], sweep: "Sweep | None" = None) -> dict[str, Metric]:
    """Return the package's metrics and those of the plugins, by name. A plugin's row wins."""
    return METRICS | {row.name: row for plugin in plugins for row in plugin.metrics(sweep)}


def undescribed(name: str) -> Metric:
    """Return a row for a user's column that the table does not have."""
    if name.startswith("heldout_"):
        definition = f"The mean of the problem's own score on the {SETS['heldout'][1]}."
    else:
        definition = "A measurement or score that the author of this experiment added."
    return Metric(name, name, definition=definition)
