"""Turning text into token ids: either its UTF-8 bytes, or a Hugging Face tokenizer's ids."""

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
    """A tokenizer, reduced to what the corpus reader needs.

    Attributes:
        identity: A key for the cache. Two tokenizers with the same identity give the same ids.
        vocabulary: The number of token ids. All ids lie below it.
        encode: Returns the ids of each text in a list, without special tokens.
        start: The special tokens that begin a document.
        end: The special tokens that end a document.
    """

    identity: str
    vocabulary: int
    encode: Callable[[list[str]], Sequence[Any]]
    start: tuple[int, ...] = ()
    end: tuple[int, ...] = ()


def tokenizer_named(name: str | None, special_tokens: bool) -> Tokenizer:
    """Return the tokenizer `name`, on the Hub or in a folder. None gives the bytes of UTF-8.

    Without `special_tokens`, documents get no start or end tokens.
    """
    if name is None:
        return Tokenizer("bytes", 256, lambda texts: [_bytes(text) for text in texts])
    loaded = load_tokenizer(name)
    vocabulary, backend = loaded.get_vocab(), getattr(loaded, "backend_tokenizer", None)
    start, end = _start_and_end(loaded) if special_tokens else ((), ())
    description = json.dumps(
        [version("transformers"), backend.to_str() if backend else vocabulary, start, end]
    )
    return Tokenizer(
        hashlib.sha256(description.encode()).hexdigest(),
        max(vocabulary.values()) + 1,
        lambda texts: loaded(texts, add_special_tokens=False, verbose=False)["input_ids"],
        start,
        end,
    )


def load_tokenizer(name: str) -> Any:
    """Return transformers' tokenizer. An adapter without one uses that of its base model.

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
    """Return the special tokens that the tokenizer puts before a text, and those after it.

    If it puts none after a text, its end-of-sequence token is used, if it has one.
    """
    sample = loaded("a 1", return_special_tokens_mask=True)
    ids = sample["input_ids"]
    ordinary = np.flatnonzero(np.equal(sample["special_tokens_mask"], 0))
    if len(ordinary):
        start, end = ids[: ordinary[0]], ids[ordinary[-1] + 1 :]
    else:
        start, end = ids[:1], ids[1:]
    if not end and loaded.eos_token_id is not None:
        end = [loaded.eos_token_id]
    return tuple(start), tuple(end)


def _bytes(text: str) -> np.ndarray:
    return np.frombuffer(text.encode(), np.uint8)
