"""Free text and pretrained features."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import RidgeClassifier

from bistable import load_model, predict
from bistable.core.errors import InputError
from bistable.plugins.files import embedding
from bistable.plugins.files.folder import read_folder
from bistable.plugins.files.memory import from_memory
from bistable.plugins.files.new_data import encode
from bistable.plugins.files.table.reader import read_table

SENTENCES, PHOTOS = "sentence-transformers/all-MiniLM-L6-v2", "timm/resnet18.a1_in1k"
TOPICS = {"weather": "rain storm cloud wind", "money": "loan price bank debt"}
TABLE = pd.DataFrame(
    [
        {"said": f"{first} and {second} today", "topic": topic}
        for topic, words in TOPICS.items()
        for first in words.split()
        for second in words.split()
    ]
)


def test_the_projection_keeps_the_similarities_of_few_texts():
    texts = TABLE["said"].tolist()
    full = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), sublinear_tf=True)
    samples = from_memory(TABLE[["said"]], TABLE["topic"], holdout=0, text="said")
    got = samples.inputs * samples.encoding["text"]["scale"] + samples.encoding["text"]["mean"]
    expected = full.fit_transform(texts).toarray()
    np.testing.assert_allclose(got @ got.T, expected @ expected.T, atol=1e-3)


def test_words_count_without_spaces_between_them():
    rng, topics = np.random.default_rng(0), np.arange(200) % 2
    words = np.array(["".join(map(chr, pair)) for pair in rng.integers(0x4E00, 0x5E00, (220, 2))])
    said = [[*rng.choice(words[20:], 8), *rng.choice(words[t:20:2], 2)] for t in topics]
    frame = pd.DataFrame({"said": ["".join(rng.permutation(each)) for each in said]})

    def accuracy(**keys):
        encoding = from_memory(frame[:150], topics[:150], holdout=0, text="said", **keys).encoding
        inputs = encode(encoding, frame)[0] * encoding["text"]["scale"]
        return RidgeClassifier().fit(inputs[:150], topics[:150]).score(inputs[150:], topics[150:])

    assert accuracy() > 0.95
    assert accuracy(allow="unspaced") < 0.75


def test_text_stands_beside_other_columns():
    frame = TABLE[["said"]].assign(size=[1, 3] * 16)
    samples = from_memory(frame, TABLE["topic"], holdout=0, text="Said")
    assert samples.inputs[:, -1].tolist() == [-1, 1] * 16
    assert samples.cells["said"].tolist() == TABLE["said"].tolist()
    np.testing.assert_array_equal(encode(samples.encoding, frame)[0], samples.inputs)


def test_a_run_on_text_predicts_from_its_folder(bistable):
    TABLE.to_csv("t.csv", index=False)
    data = ("data=table", "data.train=t.csv", "data.label=topic", "data.text=said")
    bistable(*data, "model=linear", "K=2", "T=2", "swap=false", "report=false", "hydra.run.dir=o")
    new = pd.DataFrame({"said": ["storms and clouds", "the bank's loans"]})
    inputs, _ = encode(read_table("t.csv", label="topic", text="said").encoding, new)
    expected = load_model("o")(torch.tensor(inputs)).softmax(1).amax(1).tolist()
    assert predict("o", new)["probability"].tolist() == pytest.approx(expected)
    np.savez("o/features.npz", grams=np.array([print]), idf=[1], axes=[1])
    with pytest.raises(InputError, match="pickled"):
        predict("o", new)


def test_features_are_computed_once(tmp_path, monkeypatch):
    calls = []
    lengths = lambda texts: calls.append(texts) or np.array([[len(text)] for text in texts])  # noqa: E731
    monkeypatch.setattr(embedding, "_sentences", lambda model: lengths)
    for model, texts in (
        ("a", ["x", "yz"]),
        ("a", ["x", "yz"]),
        ("a", ["xy", "z"]),
        ("b", ["xy", "z"]),
    ):
        assert embedding.embed(model, texts, tmp_path).ravel().tolist() == list(map(len, texts))
    assert len(calls) == 3


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(InputError, match=r"bistable\[images\]"):
        embedding.embed("any", np.zeros((1, 3, 8, 8), np.uint8), None)


@pytest.mark.slow
def test_a_real_model_for_sentences(tmp_path):
    options = {"text": "said", "embed": SENTENCES, "root": tmp_path}
    samples = from_memory(TABLE[["said"]], TABLE["topic"], holdout=0, **options)
    assert samples.inputs.shape == (32, 384)
    new = pd.DataFrame({"said": ["a thunderous downpour", "my mortgage is expensive"]})
    inputs, _ = encode(json.loads(json.dumps(samples.encoding)), new)
    nearest = (inputs @ samples.inputs.T).argmax(axis=1)
    assert TABLE["topic"][nearest].tolist() == ["weather", "money"]


@pytest.mark.slow
def test_a_real_model_for_photos(tmp_path):
    import timm

    pixels = np.random.default_rng(0).integers(256, size=(4, 128, 128, 3), dtype=np.uint8)
    for number, image in enumerate(pixels):
        (folder := tmp_path / "photos" / "ab"[number // 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{number}.png")
    samples = read_folder(tmp_path / "photos", holdout=0, embed=PHOTOS, root=tmp_path)
    np.testing.assert_array_equal(samples.pictures, pixels.transpose(0, 3, 1, 2))
    network = timm.create_model(f"hf-hub:{PHOTOS}", pretrained=True, num_classes=0).eval()
    seen = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    expected = network(torch.tensor(seen, dtype=torch.float32).permute(0, 3, 1, 2)).detach()
    encoding = json.loads(json.dumps(samples.encoding))
    got = samples.inputs * encoding["scale"] + encoding["mean"]
    np.testing.assert_allclose(got, expected, atol=1e-3)
    np.testing.assert_allclose(encode(encoding, tmp_path / "photos")[0], samples.inputs, atol=1e-3)


@pytest.mark.slow
def test_code_that_comes_with_a_model_is_not_run(tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\nclass Own: ...")
    modules = [{"idx": 0, "name": "0", "path": "", "type": "own.Own"}]
    (tmp_path / "modules.json").write_text(json.dumps(modules))
    with pytest.raises(InputError, match=r"cannot be loaded.*own\.Own"):
        embedding.embed(str(tmp_path), ["text"], None)
    assert not Path(tmp_path, "ran").exists()
