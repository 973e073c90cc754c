"""Taking the datasets out of a user's `DataLoader`s and `LightningDataModule`."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.utils.data import (
    DataLoader,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
    Subset,
    SubsetRandomSampler,
    default_collate,
)

from bistable.core.errors import InputError
from bistable.core.lightning_hooks import TRANSFER_HOOKS, overridden
from bistable.core.randomness import globally_seeded

LOADER_NOTE = (
    "Of each DataLoader, only the dataset and the indices of a SubsetRandomSampler are used. "
    "inner.batch_size and outer.batch_size replace its batch_size, `sampling` replaces shuffle, "
    "and data.workers replaces num_workers. Batches are always full, whatever drop_last says, and "
    "no worker_init_fn is called, since each item is seeded."
)


def is_dataset(given: Any) -> bool:
    """Return whether `given` is a map-style dataset, and not an array or a plain container."""
    others = IterableDataset, str, dict, tuple
    indexed = hasattr(given, "__len__") and hasattr(given, "__getitem__")
    return indexed and not isinstance(given, others) and not hasattr(given, "__array__")


def is_datamodule(given: Any) -> bool:
    """Return whether `given` has the hooks of a `LightningDataModule`."""
    return all(hasattr(given, hook) for hook in ("prepare_data", "setup", "train_dataloader"))


def loaders_of(module: Any) -> dict[str, Any]:
    """Set up a DataModule as a Trainer would, and return its loaders by the names of their sets.

    Each stage starts from the same seed. So a `random_split` in `setup` is the same in both stages,
    in all processes and in every launch.
    """
    name = type(module).__name__
    if hooks := overridden(module, TRANSFER_HOOKS):
        raise InputError(
            f"{name} overrides {hooks[0]}, which would never be called, since bistable draws its "
            "own batches. Move its work into the Dataset's transform or the model's forward."
        )
    if not overridden(module, ["train_dataloader"]):
        raise InputError(f"{name} has no train_dataloader. Define that method.")
    with globally_seeded(0, torch.device("cpu")):
        module.prepare_data()
    loaders = {}
    for stage, sets in {"fit": ("train", "val"), "test": ("test",)}.items():
        if hooks := overridden(module, [f"{each}_dataloader" for each in sets]):
            with globally_seeded(0, torch.device("cpu")):
                module.setup(stage=stage)
                for hook in hooks:
                    loaders[hook.removesuffix("_dataloader")] = getattr(module, hook)()
    return {each: loader for each, loader in loaders.items() if loader not in (None, [])}


def dataset_of(given: Any, name: str) -> Any:
    """Return the samples of a loader or a dataset. Refuse a loader that does more than batch them.

    Args:
        given: A map-style `Dataset`, or a `DataLoader` of one.
        name: The name of the set, for messages.
    """
    loaders = list(given.values()) if isinstance(given, Mapping) else given
    if isinstance(loaders, list | tuple) and loaders and isinstance(loaders[0], DataLoader):
        if len(loaders) > 1:
            raise InputError(
                f"The {name} set has {len(loaders)} loaders, and can have only one. Join their "
                "datasets by ConcatDataset, or choose one."
            )
        given = loaders[0]
    dataset: Any = given.dataset if isinstance(given, DataLoader) else given
    if isinstance(dataset, IterableDataset):
        raise InputError(
            f"The {name} set is an IterableDataset, but bistable picks samples by their numbers. "
            "Give a Dataset with __len__ and __getitem__."
        )
    if isinstance(given, DataLoader):
        if lost := _lost_setting(given):
            setting, cure = lost
            raise InputError(
                f"The {name} loader has {setting}, which would be lost, since bistable draws its "
                f"own batches. {cure}"
            )
        if isinstance(given.sampler, SubsetRandomSampler):
            dataset = Subset(dataset, sorted(map(int, given.sampler.indices)))
    elif not is_dataset(dataset):
        raise InputError(
            f"The {name} set is a {type(dataset).__name__}. Give one DataLoader, or a Dataset with "
            "__len__ and __getitem__."
        )
    if not len(dataset):
        raise InputError(f"The {name} set is empty. Check where it reads its samples from.")
    return dataset


def _lost_setting(loader: DataLoader[Any]) -> tuple[str, str] | None:
    """Return a setting that changes which samples a loader gives, or how they look, and a cure."""
    sampler = loader.sampler
    if type(loader).__iter__ is not DataLoader.__iter__:
        return "an __iter__ of its own", "Move its work into the Dataset, and use a DataLoader."
    if loader.batch_sampler is None:
        return "batch_size=None", "Let the Dataset return single samples, and set a batch_size."
    if loader.batch_size is None:
        return "a batch_sampler", "Remove it, and set inner.batch_size and outer.batch_size."
    if loader.collate_fn is not default_collate:
        return "a collate_fn", "Remove it, and pad or transform each item in the Dataset."
    shuffles = type(sampler) is RandomSampler and not sampler.replacement
    if shuffles and len(sampler) == len(loader.dataset):  # type: ignore[arg-type]
        return None
    if type(sampler) in (SequentialSampler, SubsetRandomSampler):
        return None
    return (
        f"a {type(sampler).__name__} as its sampler",
        "Remove it. A Subset or a SubsetRandomSampler chooses samples, sampling=uniform draws with "
        "replacement, and problem=reweighting learns the samples' weights.",
    )
