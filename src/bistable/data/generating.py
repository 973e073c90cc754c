"""Drawing fresh samples from a population, for each set of each repeat."""

import numpy as np

from bistable.core.errors import InputError
from bistable.core.randomness import generator
from bistable.core.settings import Split
from bistable.data.balanced import balanced_labels, validation_labels
from bistable.data.classes import generate_matching
from bistable.data.long_tail import has_long_tail, tail_labels
from bistable.data.perturbation import Perturbation
from bistable.data.samples import Population, Samples


def generate_sets(
    population: Population, split: Split, perturbation: Perturbation, seed: int, repeats: int
) -> tuple[Samples, list[dict[str, np.ndarray]]]:
    """Generate every set of every repeat. Return them as one pool, and each repeat's rows in it."""
    sizes, classes = _sizes(split, perturbation), len(population.classes)
    generated, by_repeat, used = [], [], 0
    for repeat in range(repeats):
        rows, labels = {}, {}
        if split.balanced:
            labels = validation_labels(sizes["val"], classes, perturbation, seed, repeat)
            labels["test"] = balanced_labels(sizes["test"], classes, "data.n_test")
        if has_long_tail(split):
            rng = generator(seed, repeat, "imbalance")
            labels["train"] = tail_labels(sizes["train"], population.classes, split.imbalance, rng)
        for name, size in sizes.items():
            generate = population.draw
            if name == "train" and population.draw_training:
                generate = population.draw_training
            rng = generator(seed, repeat, f"draw {name}")
            if name in labels:
                generated.append(generate_matching(labels[name], generate, rng))
            else:
                generated.append(generate(size, rng))
            rows[name], used = np.arange(used, used + size), used + size
        by_repeat.append(rows)
    inputs, targets = (np.concatenate(parts) for parts in zip(*generated, strict=True))
    return Samples(inputs, targets, population.classes, notes=population.notes), by_repeat


def _sizes(split: Split, perturbation: Perturbation) -> dict[str, int]:
    """Return the sizes of the sets that a population generates. The user must have given them."""
    if split.n_train is None or split.n_val is None or split.n_test is None:
        raise InputError(
            "This source draws as many fresh samples as it is asked for. "
            "Give numbers for data.n_train, data.n_val and data.n_test."
        )
    return perturbation.sizes(split.n_train, split.n_val, split.n_test)
