"""What the config keys and options on a page mean, for a reader who has not seen the manual.

The common ones are explained here. Any other goes by its comment in `conf/`.
"""

import re
from collections.abc import Iterable
from functools import cache
from itertools import takewhile

from bistable.core.conf import CONF
from bistable.core.registry import config_folders
from bistable.report import names
from bistable.report.sweep import Sweep
from bistable.runs.reading import IGNORED

KEYS = {
    "solver": "The algorithm that trains.",
    "problem": "What is learned, and by which losses.",
    "data": "Where the samples come from.",
    "model": "The kind of network that is trained.",
    "hypergradient": (
        "The gradient of the validation loss with respect to x, which allows for how x changes the "
        "trained model y. An outer step follows it. The setting of this name chooses how it is "
        "computed."
    ),
    "optimizer": "The rule that turns the hypergradient into an outer step.",
    "regularizer": "A change to plain training that may reduce overfitting.",
    "experiment": "A named set of settings that comes with the package.",
    "folder": "Where a job's results are stored. It tells jobs apart whose settings are the same.",
    "seed": "The number from which all randomness of a job derives.",
    "inner.lr": "The step size (learning rate) of the steps that train the model.",
    "outer.lr": "The step size (learning rate) of the outer steps, which change x.",
    "inner.batch_size": "The number of training samples in a step on the model. null means all.",
    "outer.batch_size": "The number of validation samples in an outer step. null means all.",
    "inner.schedule": "How the step size of the model's steps changes during training.",
    "outer.schedule": "How the step size of the outer steps changes during training.",
    "data.n_train": "The number of training samples.",
    "data.n_val": "The number of validation samples.",
    "data.noise": "The fraction of training labels that were replaced by random ones on purpose.",
}
OPTIONS = {
    "solver": {
        "tsgd": (
            "Two-timescale SGD: T inner steps from where the last ones ended, then an outer step."
        ),
        "ssgd": "Single-timescale SGD: one inner step, then an outer step.",
        "ud": "Unrolled differentiation: T inner steps from the same start, then an outer step.",
        "soba": (
            "Each step moves y, x and the solution of a linear system that gives the hypergradient."
        ),
        "saba": "SOBA with tables of past batches, which cancel their noise.",
        "srba": (
            "SOBA whose directions are computed on all samples now and then, and updated on "
            "batches in between."
        ),
        "amigo": (
            "T inner steps, steps on a linear system whose solution is kept, then an outer step."
        ),
        "stocbio": (
            "T inner steps, then an outer step whose hypergradient comes from a Neumann series."
        ),
        "ttsa": "One inner step, then a slower outer step by a random term of a Neumann series.",
        "f2sa": (
            "A penalty method with first derivatives alone, whose penalty grows. y also trains on "
            "the validation samples."
        ),
        "bome": (
            "A barrier method with first derivatives alone. y also trains on the validation "
            "samples."
        ),
        "meha": (
            "A penalty method with one loop and first derivatives alone. y also trains on the "
            "validation samples."
        ),
        "pbgd": (
            "A penalty method with first derivatives alone. y also trains on the validation "
            "samples."
        ),
        "random_search": "Trains y for each of K random x, and keeps the least validation loss.",
        "l2rw": (
            "Weights each batch anew, by how its samples' gradients agree with a validation batch."
        ),
        "baseline (uniform)": "Plain training on the training samples, all with the same weight.",
        "baseline (val_only)": "Plain training on the validation samples alone.",
        "baseline (oracle)": "Plain training without the labels that were planted wrong.",
        "baseline (inverse_frequency)": (
            "Plain training in which each class has the same total weight."
        ),
    },
    "problem": {
        "reweighting": (
            "x holds a weight for each training sample, and the model y is trained on the weighted "
            "loss. Samples that harm the model, such as wrongly labelled ones, should lose weight."
        ),
    },
    "model": {
        "mlp": "A multilayer perceptron: a fully connected network.",
        "small_mlp": "A multilayer perceptron with one narrow hidden layer.",
        "linear": "A linear model, which for classes is softmax regression.",
        "cnn": "A small convolutional network.",
    },
    "data": {
        "mnist10k": "The first 10,000 images of handwritten digits in the data set MNIST.",
        "table": "The user's own tables, with a row for each sample.",
        "arrays": "The user's own arrays.",
        "folder": "The user's own images, in a folder for each class.",
        "corpus": "The user's own text: several sources to train on, and a target to validate on.",
    },
    "hypergradient": {
        "auto": "The exact derivative through the inner steps, by the fastest way that applies.",
    },
    "optimizer": {"sgd": "Plain stochastic gradient descent.", "adam": "The optimizer Adam."},
}
UNKNOWN_KEY = "A setting of the code that this experiment uses."


def terms(sweep: Sweep, keys: Iterable[str]) -> dict[str, str]:
    """Return a definition of each of the `keys`, followed by one of each option that it has."""
    chosen = {choice for run in sweep.runs for choice in run.summary.choices.items()}
    comments = _comments("", "config")
    for group, option in sorted(chosen):
        comments |= _comments(group, option)
    defined = {}
    for key in keys:
        term = f"{key}, {names.KEYS[key]}" if key in names.KEYS else key
        defined[term] = KEYS.get(key) or _as_sentence(comments.get(key, "")) or UNKNOWN_KEY
        for value in sweep.values(key):
            is_option = isinstance(value, str) and value != IGNORED
            if is_option and (text := of_option(key, value)):
                defined[sweep.name([key], [value])] = text
    return defined


def of_option(group: str, option: str) -> str:
    """Return the definition of a config group's option, which is empty if none is known."""
    return OPTIONS.get(group, {}).get(option) or _header(group, option)


def _as_sentence(comment: str) -> str:
    return f"{names.capitalised(comment)}." if comment else ""


@cache
def _lines(group: str, option: str) -> list[str]:
    """Return the lines of an option's YAML file, or none if no such file is installed.

    The names come from a stored run, so they are looked for and never joined into a path.
    """
    for folder in CONF, *config_folders():
        for path in folder.glob("*/*.yaml" if group else "*.yaml"):
            if path.stem == option and (not group or path.parent.name == group):
                return path.read_text(encoding="utf-8").splitlines()
    return []


def _header(group: str, option: str) -> str:
    """Return the comment with which an option's file opens."""
    opening = takewhile(lambda line: line.startswith("#"), _lines(group, option))
    return " ".join(line.lstrip("# ") for line in opening if "@package" not in line)


def _comments(group: str, option: str) -> dict[str, str]:
    """Return the comment beside each key in an option's file, by the key's dotted name."""
    lines, comments, path = _lines(group, option), {}, list[str]()
    prefix = [group] if group and "# @package _global_" not in lines else []
    for line in lines:
        if match := re.match(r"( *)(\w+):(?:.*?  # (.*))?", line):
            indent, name, comment = match.groups()
            path = [*path[: len(indent) // 2], name]
            if comment:
                comments[".".join([*prefix, *path])] = comment
    return comments
