"""From text to token ids: its bytes, or what a Hugging Face tokenizer makes of it."""

import hashlib
import json
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np

from bistable.core.errors import InputError, first_line
from bistable.plugins.files.embedding import model_name
from bistable.plugins.language.causal_lm import base_of_adapter


class Tokenizer(NamedTuple):
    """Two with one `identity` give the same ids, which lie below `vocabulary`.

    `encode` adds no special tokens. Those that begin and end a document are `start` and `end`.
    """

    identity: str
    vocabulary: int
    encode: Callable[[list[str]], Sequence[Any]]
    start: tuple[int, ...] = ()
    end: tuple[int, ...] = ()


def tokenizer_named(name: str | None, special_tokens: bool) -> Tokenizer:
    """Return the tokenizer on the Hub or in a folder. None stands for the bytes of UTF-8."""
    if name is None:
        return Tokenizer("bytes", 256, lambda texts: [_bytes(text) for text in texts])
    loaded = load_tokenizer(name)
    known, whole = loaded.get_vocab(), getattr(loaded, "backend_tokenizer", None)
    start, end = _start_and_end(loaded) if special_tokens else ((), ())
    about = json.dumps([version("transformers"), whole.to_str() if whole else known, start, end])
    return Tokenizer(
        hashlib.sha256(about.encode()).hexdigest(),
        max(known.values()) + 1,
        lambda texts: loaded(texts, add_special_tokens=False, verbose=False)["input_ids"],
        start,
        end,
    )


def load_tokenizer(name: str) -> Any:
    """Return transformers' tokenizer. An adapter that comes without one has its base's.

    No code that comes with a tokenizer is run.
    """
    try:
        from transformers import AutoTokenizer
        from transformers.utils import cached_file

        origin = model_name(name)
        if base := base_of_adapter(origin):
            absent_is_none = {"_raise_exceptions_for_missing_entries": False}
            files = "tokenizer_config.json", "tokenizer.json"
            if not any(cached_file(origin, file, **absent_is_none) for file in files):
                origin = base
        loaded = AutoTokenizer.from_pretrained(origin, trust_remote_code=False)
    except ImportError as error:
        raise InputError(
            f"The tokenizer of {name} needs a package that is missing ({first_line(error)}). "
            "Install it with: pip install 'bistable[lm]'"
        ) from error
    except Exception as error:  # the hub, the network and the library fail in many ways
        raise InputError(
            f"The tokenizer of {name} cannot be loaded ({first_line(error).rstrip('.')}). Check "
            "the name and the connection to the Hugging Face Hub, or name a folder that holds it."
        ) from error
    if not loaded.get_vocab().keys() - set(loaded.all_special_tokens):
        raise InputError(f"{name} has no tokenizer. Save one there, or name one as data.tokenizer.")
    return loaded


def _start_and_end(loaded: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return what the tokenizer puts before a text, and what after it or else its end token."""
    sample = loaded("a 1", return_special_tokens_mask=True)
    ids, own = sample["input_ids"], np.flatnonzero(np.equal(sample["special_tokens_mask"], 0))
    start, end = (ids[: own[0]], ids[own[-1] + 1 :]) if len(own) else (ids[:1], ids[1:])
    if not end and loaded.eos_token_id is not None:
        end = [loaded.eos_token_id]
    return tuple(start), tuple(end)


def _bytes(text: str) -> np.ndarray:
    return np.frombuffer(text.encode(), np.uint8)
