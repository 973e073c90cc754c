"""Turning the column `data.text` into inputs: TF-IDF reduced by SVD, or a model's features."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from bistable.core.errors import InputError
from bistable.data.scaling import fit_scale, standardise
from bistable.plugins.files.embedding import embed, model_name
from bistable.plugins.files.reading import Reading
from bistable.plugins.files.table.layout import Table

# TF-IDF counts at most `MAX_GRAMS` character n-grams, which SVD reduces to `DIMENSIONS` inputs.
DIMENSIONS, MAX_GRAMS = 128, 20_000
# A Chinese or Japanese character. These languages put no spaces between words.
_UNSPACED = "[\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff]"


def fit_text(
    encoding: dict[str, Any], tables: Sequence[Table], rows: np.ndarray, reading: Reading
) -> list[np.ndarray]:
    """Fit the text's features on the training `rows` of the first table, and return all inputs.

    The result has a standardised array (rows, features) for each table. What was fitted is stored
    in `encoding`, under "text" and "arrays".
    """
    name, model = tables[0].find(str(reading.text)), reading.embed and model_name(reading.embed)
    encoding["text"] = text = dict[str, Any](name=name, model=model)
    if not model:
        texts = tables[0].cells[name].iloc[rows].tolist()
        if len(set(texts) - {""}) < 2:
            raise InputError(f"{tables[0].file} has hardly any text in {name!r}. Check data.text.")
        unspaced = np.mean([bool(re.search(_UNSPACED + "{3}", each)) for each in texts])
        text["split"] = bool(unspaced > 0.01) and not reading.switches_off("unspaced")
        encoding["arrays"] = _fit_tfidf(_split_into_words(texts, text))
    features = [text_features(encoding, table, reading) for table in tables]
    text |= fit_scale(features[0][rows])
    reading.note(f"Text: {name!r}, as {len(text['mean'])} features of {reading.embed or 'TF-IDF'}.")
    return [standardise(each, text) for each in features]


def text_features(encoding: dict[str, Any], table: Table, reading: Reading) -> np.ndarray:
    """Return the features (rows, features) of a table's text, before they are standardised."""
    text = encoding["text"]
    name = table.require(text["name"], "Check data.text.")
    texts = table.cells[name].tolist()
    if empty := texts.count(""):
        reading.note(f"{table.file}: {name!r} is empty in {empty:,} of {len(texts):,} rows.")
    if text["model"]:
        return embed(text["model"], texts, reading.root)
    arrays = encoding["arrays"]
    vectorizer = _vectorizer(vocabulary=arrays["grams"].tolist())
    vectorizer.idf_ = arrays["idf"]
    return np.asarray(
        vectorizer.transform(_split_into_words(texts, text)) @ arrays["axes"].T.astype(float)
    )


def _split_into_words(texts: list[str], text: dict[str, Any]) -> list[str]:
    """Return the texts with Chinese and Japanese split into words, if `text["split"]` is set.

    Most of their words have one character or two, so each character and each pair becomes a word.
    """
    pair = re.compile(f"({_UNSPACED})(?=({_UNSPACED})?)")
    return [pair.sub(r" \1 \1\2 ", each) for each in texts] if text.get("split") else texts


def _fit_tfidf(texts: Sequence[str]) -> dict[str, np.ndarray]:
    """Return the n-grams, their IDF weights and the SVD's axes, as arrays that need no pickle."""
    from sklearn.utils.extmath import randomized_svd

    vectorizer = _vectorizer(max_features=MAX_GRAMS)
    counts = vectorizer.fit_transform(texts)
    _, singular_values, axes = randomized_svd(
        counts, min(DIMENSIONS, *counts.shape), random_state=0
    )
    return {
        "grams": vectorizer.get_feature_names_out().astype(str),
        "idf": vectorizer.idf_,
        # Rounding hides the last digits, which depend on the number of threads.
        "axes": axes[singular_values > 1e-6 * singular_values[0]].astype(np.float16),
    }


def _vectorizer(**options: Any) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer

    return TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), sublinear_tf=True, **options)
