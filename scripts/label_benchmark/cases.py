"""The benchmark's data. docs/cleaning-results.md credits them. The folder must hold:

MNIST/raw             The official files.
cifar10n/images.zip   The first 4200 training images of CIFAR-10, as JPEG.
cifar10n/labels.csv   Their labels, in the columns file, clean, aggre and worse.
hausa/                hausa_train_clean.tsv, hausa_train_clean_noisy_labels.tsv and hausa_dev.tsv.
bank/bank.csv         UCI Bank Marketing, of 4521 rows.
banking77/train.csv   Questions in 77 classes.
"""

import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from bistable import Samples, Split
from bistable.data.datasets.mnist import read_official
from bistable.data.noise import corrupt
from bistable.plugins.files.embedding import embed
from bistable.plugins.files.memory import from_memory

CACHE = Path("~/.cache/bistable")


@dataclass(frozen=True)
class Case:
    """`wrong` follows the rows as they were given, which the samples' ids number."""

    samples: Samples
    wrong: np.ndarray


def _case(X: Any, truth: np.ndarray, given: np.ndarray, **columns: Any) -> Case:
    """The first rows have the `given` labels, and the rest are trusted."""
    trusted = np.arange(len(truth)) >= len(given)
    labels = np.concatenate([given, truth[trusted]])
    samples = from_memory(X, labels, trusted if trusted.any() else None, holdout=0, **columns)
    return Case(samples, labels != truth)


def _planted(labels: np.ndarray, share: float, kind: Any, rng: np.random.Generator) -> np.ndarray:
    classes, numbers = np.unique(labels, return_inverse=True)
    planted, _ = corrupt(numbers, list(classes), Split(noise=share, noise_kind=kind), rng, False)
    return classes[planted]


def mnist(share: float, kind: str, trusted: int, folder: Path, rng: np.random.Generator) -> Case:
    if not (folder / "MNIST").is_dir():
        raise FileNotFoundError(folder / "MNIST")
    images, labels = read_official(folder, "MNIST")
    rows = rng.permutation(len(labels))[: 3000 + trusted]
    return _case(images[rows], labels[rows], _planted(labels[rows[:3000]], share, kind, rng))


@cache
def _cifar(folder: Path) -> tuple[pd.DataFrame, np.ndarray]:
    table = pd.read_csv(folder / "cifar10n/labels.csv", nrows=4200)
    with zipfile.ZipFile(folder / "cifar10n/images.zip") as archive:
        images = [Image.open(archive.open(n)).convert("RGB").resize((128, 128)) for n in table.file]
    return table, embed("timm/resnet18.a1_in1k", np.stack(images).transpose(0, 3, 1, 2), CACHE)


def cifar(labels: str, folder: Path, rng: np.random.Generator) -> Case:
    table, features = _cifar(folder)
    return _case(features, table["clean"].to_numpy(), table[labels].to_numpy()[:4000])


def hausa(folder: Path, rng: np.random.Generator) -> Case:
    train, trusted, by_rules = (
        pd.read_csv(folder / f"hausa/hausa_{name}.tsv", sep="\t")
        for name in ("train_clean", "dev", "train_clean_noisy_labels")
    )
    table, given = pd.concat([train, trusted]), by_rules["label"].to_numpy()
    return _case(table[["news_title"]], table["label"].to_numpy(), given, text="news_title")


def bank(share: float, trusted: int, folder: Path, rng: np.random.Generator) -> Case:
    table = pd.read_csv(folder / "bank/bank.csv", sep=";").sample(frac=1, random_state=rng)
    labels = table.pop("y").to_numpy()
    return _case(table, labels, _planted(labels[: len(labels) - trusted], share, "other", rng))


def banking77(folder: Path, rng: np.random.Generator) -> Case:
    table = pd.read_csv(folder / "banking77/train.csv")
    labels, model = table.pop("category").to_numpy(), "sentence-transformers/all-MiniLM-L6-v2"
    given = _planted(labels, 0.2, "other", rng)
    return _case(table, labels, given, text="text", embed=model, root=CACHE)


CASES: dict[str, tuple[str, Callable[[Path, np.random.Generator], Case]]] = {
    "mnist10": ("MNIST, 10% redrawn", partial(mnist, 0.1, "uniform", 100)),
    "mnist50": ("MNIST, 50% redrawn", partial(mnist, 0.5, "uniform", 50)),
    "mnist80": ("MNIST, 80% redrawn", partial(mnist, 0.8, "uniform", 100)),
    "mnist_next": ("MNIST, 45% to the next class", partial(mnist, 0.45, "pairs", 50)),
    "aggre": ("CIFAR-10N `aggre`", partial(cifar, "aggre")),
    "worse": ("CIFAR-10N `worse`", partial(cifar, "worse")),
    "hausa": ("Hausa headlines", hausa),
    "bank20": ("Bank, 20% flipped", partial(bank, 0.2, 921)),
    "bank20_alone": ("Bank, 20% flipped", partial(bank, 0.2, 0)),
    "banking77": ("Banking77, 20% flipped", banking77),
    "bank": ("Bank as published", partial(bank, 0.0, 921)),
    "bank_alone": ("Bank as published", partial(bank, 0.0, 0)),
}
