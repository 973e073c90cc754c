"""Features from pretrained models. No code that comes with a model is ever run."""

import hashlib
import json
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from bistable.core.errors import InputError
from bistable.plugins.files.limits import PathLike

BATCH = 64
Encoder = Callable[[Any], np.ndarray]


def model_name(given: PathLike) -> str:
    """A name on the Hugging Face Hub as it is, and a folder by a path that holds anywhere."""
    folder = Path(str(given)).expanduser()
    return str(folder.resolve() if folder.is_dir() else given)


def embed(model: str, items: Sequence[str] | np.ndarray, root: PathLike | None) -> np.ndarray:
    """The features of texts, or of 8-bit images (n, c, h, w). They are kept under `root`."""
    if root is None:
        return _compute(model, items)
    images = isinstance(items, np.ndarray)
    saved = sorted(file.stat().st_mtime_ns for file in Path(model).glob("*"))
    key = hashlib.sha256(json.dumps([model, saved, np.shape(items) if images else items]).encode())
    if isinstance(items, np.ndarray):
        key.update(np.ascontiguousarray(items).data)
    path = Path(root).expanduser() / "features" / f"{key.hexdigest()[:32]}.npy"
    with suppress(OSError, ValueError, EOFError):
        return np.asarray(np.load(path))
    features = _compute(model, items)
    with suppress(OSError):  # without a cache, the next run computes them again
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=path.parent) as scratch:
            np.save(whole := Path(scratch, path.name), features)
            whole.replace(path)
    return features


def _compute(model: str, items: Sequence[str] | np.ndarray) -> np.ndarray:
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
    # The bar needs the terminal itself, which the job's own bar has wrapped.
    terminal = getattr(sys.stderr, "rich_proxied_file", sys.stderr)
    starts = tqdm(range(0, len(items), BATCH), model, unit="batch", file=terminal, mininterval=1)
    with torch.no_grad():
        return np.concatenate([encoder(items[start : start + BATCH]) for start in starts])


@lru_cache(maxsize=1)
def _sentences(model: str) -> Encoder:
    from sentence_transformers import SentenceTransformer

    network = SentenceTransformer(model, device="cpu", trust_remote_code=False)
    return lambda texts: np.asarray(network.encode(texts, show_progress_bar=False), np.float32)


@lru_cache(maxsize=1)
def _timm(model: str) -> Encoder:
    import timm
    from torchvision.transforms import functional

    source = "local-dir:" if Path(model).is_dir() else "hf-hub:" if "/" in model else ""
    network: Any = timm.create_model(source + model, pretrained=True, num_classes=0).eval()
    about = network.pretrained_cfg

    def encoder(images: np.ndarray) -> np.ndarray:
        pixels = torch.tensor(images).expand(-1, 3, -1, -1) / 255
        if about.get("fixed_input_size"):
            pixels = functional.resize(pixels, about["input_size"][1:])
        return np.asarray(network(functional.normalize(pixels, about["mean"], about["std"])))

    return encoder
