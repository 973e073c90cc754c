"""The split of MNIST behind the authors' Figure 1 at T = 32, rebuilt from their seed."""

import random
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import validate_call

from bistable.core.errors import InputError
from bistable.data.datasets.mnist import mnist
from bistable.data.samples import Role, Samples

#: The last seed of the command in their README. All their seeds share the split that it gives.
SEED = 82
IMAGES = 60_000
SIZES = {Role.TRAIN: 2000, Role.TRUSTED: 2000, Role.TEST: 1000}
#: The training rows whose labels are redrawn from all ten classes.
REDRAWN = range(1000, 2000)


@validate_call
def authors_digits(root: Path) -> Samples:
    """Return the authors' training, validation and test digits, with their wrong labels.

    Args:
        root: The folder that holds MNIST's files, or to which they are downloaded.
    """
    digits = mnist(root)
    if len(digits.targets) != IMAGES:
        raise InputError(
            f"The authors' split is one of MNIST's {IMAGES:,} training images, and the files in "
            f"{root} have {len(digits.targets):,}. Point data.root at another folder."
        )
    rng, order = random.Random(SEED), list(range(IMAGES))  # they use Python's own generator
    rng.shuffle(order)
    rows = order[: sum(SIZES.values())]
    labels = digits.targets[rows]
    labels[REDRAWN] = [rng.randint(0, 9) for _ in REDRAWN]
    roles = np.repeat(list(SIZES), list(SIZES.values()))
    return replace(digits, inputs=digits.inputs[rows], targets=labels, roles=roles)
