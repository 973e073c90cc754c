"""Computing and caching the features of pretrained models. No code of a model is ever run."""

import hashlib
import json
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from bistable.core.errors import InputError
from bistable.plugins.files.limits import PathLike
from bistable.plugins.files.scratch import remove_abandoned, scratch_folder

BATCH = 64
Encoder = Callable[[Any], np.ndarray]


def model_name(given: PathLike) -> str:
    """Return the absolute path if `given` is a folder, and otherwise the name on the Hub."""
    folder = Path(str(given)).expanduser()
    return str(folder.resolve() if folder.is_dir() else given)


def embed(model: str, items: Sequence[str] | np.ndarray, root: PathLike | None) -> np.ndarray:
    """Return a pretrained model's features, shaped (items, features).

    Args:
        model: A name on the Hugging Face Hub, or a folder.
        items: Texts, or 8-bit images shaped (n, channels, height, width).
        root: The folder below which features are cached. With None, nothing is cached.
    """
    if root is None:
        return _compute(model, items)
    cache = Path(root).expanduser() / "features"
    remove_abandoned(cache)
    path = cache / f"{_cache_key(model, items)}.npy"
    with suppress(OSError, ValueError, EOFError):
        return np.asarray(np.load(path))
    features = _compute(model, items)
    # If the cache cannot be written, the next run computes the features again.
    with suppress(OSError), scratch_folder(cache) as scratch:
        np.save(scratch / path.name, features)
        (scratch / path.name).replace(path)
    return features


def _cache_key(model: str, items: Sequence[str] | np.ndarray) -> str:
    """Return a hash of the items, the model's name and, for a folder, when its files changed."""
    modified = sorted(file.stat().st_mtime_ns for file in Path(model).glob("*"))
    if isinstance(items, np.ndarray):
        key = hashlib.sha256(json.dumps([model, modified, items.shape]).encode())
        key.update(np.ascontiguousarray(items).data)
    else:
        key = hashlib.sha256(json.dumps([model, modified, items]).encode())
    return key.hexdigest()[:32]


def _compute(model: str, items: Sequence[str] | np.ndarray) -> np.ndarray:
    """Load the model, and return its features of the items, computed batch by batch."""
    extra, load = ("images", _timm) if isinstance(items, np.ndarray) else ("text", _sentences)
    try:
        with torch.random.fork_rng(devices=[]):
            encoder = load(model)
    except ImportError as error:
        raise InputError(
            f"data.embed needs a package that is missing ({error}). "
            f"Install it with: pip install 'bistable[{extra}]'"
        ) from error
    except Exception as error:  # the hub, the network and the two libraries fail in many ways
        raise InputError(
            f"data.embed={model} cannot be loaded as a model for {extra} "
            f"({str(error).strip().partition(chr(10))[0].rstrip('.')}). Check the name and the "
            "connection to the Hugging Face Hub, or name a folder that holds the model."
        ) from error
    # The job's progress bar has wrapped stderr, and tqdm needs the terminal itself.
    terminal = getattr(sys.stderr, "rich_proxied_file", sys.stderr)
    starts = tqdm(range(0, len(items), BATCH), model, unit="batch", file=terminal, mininterval=1)
    with torch.no_grad():
        return np.concatenate([encoder(items[start : start + BATCH]) for start in starts])


@lru_cache(maxsize=1)
def _sentences(model: str) -> Encoder:
    """Return a function that embeds texts with a sentence-transformers model."""
    from sentence_transformers import SentenceTransformer

    network = SentenceTransformer(model, device="cpu", trust_remote_code=False)
    return lambda texts: np.asarray(network.encode(texts, show_progress_bar=False), np.float32)


@lru_cache(maxsize=1)
def _timm(model: str) -> Encoder:
    """Return a function that embeds 8-bit images with a timm model."""
    import timm
    from torchvision.transforms import functional

    source = ""
    if Path(model).is_dir():
        source = "local-dir:"
    elif "/" in model:
        source = "hf-hub:"
    network: Any = timm.create_model(source + model, pretrained=True, num_classes=0).eval()
    config = network.pretrained_cfg

    def encoder(images: np.ndarray) -> np.ndarray:
        pixels = torch.tensor(images).expand(-1, 3, -1, -1) / 255
        if config.get("fixed_input_size"):
            pixels = functional.resize(pixels, config["input_size"][1:])
        return np.asarray(network(functional.normalize(pixels, config["mean"], config["std"])))

    return encoder
