"""Text becomes windows that predict each token once, however it was saved."""

import gzip
import json
import shutil
import textwrap
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import yaml

from bistable import InputError, Replicas, Role, Split
from bistable.core.errors import Caution
from bistable.data.checking import as_source
from bistable.plugins.language import windows
from bistable.plugins.language.corpus import cache, reader, texts
from bistable.plugins.language.corpus.reader import read_corpus
from bistable.plugins.language.corpus.tokenizers import tokenizer_named
from tests.support import ROOT

WORDS = ["où", "le", "café", "était", "déjà", "fermé", "une", "bière", "coûte", "trop", "cher"]


def prose(seed, lines=12):
    rng = np.random.default_rng(seed)
    return "\n".join(" ".join(rng.choice(WORDS, rng.integers(9, 16))) for _ in range(lines))


SOURCES = {"books": prose(0), "web": prose(1)}
TARGET = prose(2, 30)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("train/web/deep").mkdir(parents=True)
    save("train/books.txt", SOURCES["books"])
    save("train/web/deep/page.md", SOURCES["web"])
    save("val.txt", TARGET)


def save(path, text):
    Path(path).write_bytes(text.encode())


def read(train="train", val="val.txt", test=None, **keys):
    return as_source(read_corpus(train, val, test, **{"root": "cache", "window": 8} | keys))


def predicted(samples, rows):
    following = samples.fields["next"][np.flatnonzero(rows)]
    return following[following != -100].tolist()


def same(samples, others):
    both = zip(*([s.inputs, s.roles, *s.fields.values()] for s in (samples, others)), strict=True)
    return samples.groups == others.groups and all(np.array_equal(a[:], b[:]) for a, b in both)


@pytest.mark.parametrize("piece", [7, 2**16])
def test_every_token_but_the_first_is_predicted_once(piece, monkeypatch):
    monkeypatch.setattr(texts, "PIECE", piece)
    monkeypatch.setattr(cache, "BATCH", 3 * piece)
    samples = read()
    assert samples.groups == ["books", "web"]
    for group, text in enumerate([TARGET, *SOURCES.values()], -1):
        assert (
            bytes(predicted(samples, samples.fields["group"] == group)) == f"{text}\n".encode()[1:]
        )
    inputs, following = samples.inputs[:], samples.fields["next"][:]
    real = following != -100
    assert np.array_equal(real.sum(axis=1), samples.lengths)
    assert np.array_equal(inputs[:, 1:][real[:, 1:]], following[:, :-1][real[:, 1:]])
    assert not real.all() and not inputs[~real].any()


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: f"\ufeff\r\n{text}\n\n".replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("cp1252"),
        lambda text: unicodedata.normalize("NFD", text).encode(),
    ],
)
def test_files_as_people_save_them(saved):
    clean = read()
    Path("train/books.txt").unlink()
    Path("train/books.txt.gz").write_bytes(gzip.compress(saved(SOURCES["books"])))
    Path("train/.DS_Store").write_bytes(b"\0")
    Path("val.txt").write_bytes(saved(TARGET))
    assert same(read(), clean)


def test_one_broken_character_leaves_a_file_utf8():
    Path("val.txt").write_bytes(TARGET.encode() + b" caf\xc3")
    samples = read()
    assert bytes(predicted(samples, samples.roles == Role.TRUSTED)).startswith(TARGET.encode()[1:])
    assert any(isinstance(note, Caution) and "1 unreadable" in note for note in samples.notes)


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl", "t.parquet"])
def test_a_tables_rows_join_by_source_and_document(name):
    rows = [(line, source, "d") for source, text in SOURCES.items() for line in text.split("\n")]
    table = pd.DataFrame([*rows, ("", "web", "e")], columns=["body", "from", "doc"])
    table = table.iloc[table.groupby("from").cumcount().argsort(kind="stable")]
    table.to_csv("t.csv", index=False), table.to_parquet("t.parquet", index=False)
    table.to_json("t.jsonl", orient="records", lines=True)
    samples, clean = read(name, text="body", group="from", document="doc"), read()
    assert samples.groups == clean.groups
    assert np.array_equal(samples.inputs[:], clean.inputs[:])
    alone = read(name, text="body", group="from")
    assert len(set(alone.fields["document"][alone.roles == Role.TRAIN])) == len(rows)


def test_a_table_of_one_column_is_not_split_at_its_spaces():
    lines = ["the text of one row", "and, in quotes, another", "a third; with text"]
    pd.DataFrame({"text": lines}).to_csv("val.csv", index=False)
    samples = read(val="val.csv")
    expected = "".join(f"{line[1:]}\n" for line in lines)
    assert bytes(predicted(samples, samples.roles == Role.TRUSTED)).decode() == expected


def test_text_is_tokenised_once_for_each_content(monkeypatch):
    Path("val.txt").write_bytes(TARGET.encode("cp1252"))
    first = read()
    with monkeypatch.context() as patch:
        patch.setattr(cache, "pieces", None)
        assert same(again := read(), first) and again.notes == first.notes
        assert read(window=5).inputs.shape[1] == 5
    for file in Path("cache/tokens").glob("*.tokens"):
        file.write_bytes(b"cut")
    before = Replicas(first, Split()).fingerprint()
    assert bytes(read().inputs[0].tolist()) == SOURCES["books"].encode()[:8]
    assert Replicas(read(), Split()).fingerprint() == before
    save("train/books.txt", SOURCES["books"].replace("cher", "chat"))
    assert Replicas(read(), Split()).fingerprint() != before


def test_a_long_source_gives_windows_from_end_to_end():
    save("train/books.txt", prose(0, 300))
    whole, few = read(), read(max_windows={"train": 400})
    books = [each.inputs.starts[each.fields["group"] == 0] for each in (whole, few)]
    assert len(books[1]) == 200 and set(books[1]) < set(books[0])
    assert books[1].max() > 0.99 * books[0].max()
    assert predicted(few, few.fields["group"] == 1) == predicted(whole, whole.fields["group"] == 1)


@pytest.mark.parametrize("options", [{}, {"swap": True, "neighbours": 2}, {"folds": 3}])
def test_a_documents_windows_share_a_set_and_a_fold(options):
    lines = [f"Dear reader, {line}" for line in prose(2, 60).split("\n")]
    pd.DataFrame({"text": lines, "doc": np.arange(60) % 20}).to_csv("val.csv", index=False)
    data = Replicas(read(val="val.csv", document="doc"), Split(), repeats=4, **options)
    documents = data.samples.fields["document"]
    for repeat in range(4):
        sets = [set(documents[each.rows[repeat]]) for each in data.sets.values()]
        assert sum(map(len, sets)) == len(set().union(*sets))
        if data.dealt:
            own = documents[data.sets["val"].rows[repeat]]
            assert len(set(zip(own, data.dealt.of[repeat], strict=True))) == 20
    used = sum(map(data.size, ("val", "test", "ghost")))
    assert used > 0.8 * np.sum(data.samples.roles == Role.TRUSTED)


def test_a_datasets_documents_share_a_set():
    items = [{"x": np.full(2, i / 9), "y": i % 2, "document": i // 4} for i in range(120)]
    data = Replicas(items, Split(), repeats=3, swap=True)
    for repeat in range(3):
        sets = [set(each.rows[repeat] // 4) for each in data.sets.values()]
        assert sum(map(len, sets)) == len(set().union(*sets)) > 25


@pytest.mark.parametrize(
    ("path", "content", "message"),
    [
        ("train/code.txt", " \n", "source 'code' has no text"),
        ("train/code/.hidden", "text", "source 'code' has no text"),
        ("train/web/logo.png", "PNG\0", "logo.png is not text"),
        ("train/more.csv", "id,body\n1,some words\n", "no column 'text'"),
        ("train/chat.jsonl", '{"text": [{"role": "user"}]}', "holds lists"),
        ("train/web/copy", "\n".join(TARGET.split("\n")[::-2]), r"stands in data.train .*'web'"),
        ("val.txt", SOURCES["books"], r"100.0% of the text of data.val .* in 'books'"),
        ("val.txt", "", "val.txt holds no text"),
    ],
)
def test_bad_text_is_refused(path, content, message):
    Path(path).parent.mkdir(exist_ok=True)
    save(path, content)
    with pytest.raises(InputError, match=message):
        read()


def test_sets_that_give_each_other_away_are_refused():
    with pytest.raises(InputError, match=r"data.test .* stands in data.val"):
        read(test="val.txt")
    for name, seed in ("a.csv", 5), ("b.csv", 6):
        pd.DataFrame({"text": prose(seed).split("\n"), "doc": range(12)}).to_csv(name, index=False)
    with pytest.raises(InputError, match=r"share 12 names in data\.document"):
        read("a.csv", "b.csv", document="doc")
    with pytest.raises(InputError, match="one source, 'a'"):
        Replicas(read("a.csv", "b.csv", document="doc", allow="documents"), Split()).stratify()


def records():
    return [
        {"id": 7, "page": {"body": line}, "meta": {"origin": {"name": source}, "doc": source}}
        for source, text in SOURCES.items()
        for line in text.split("\n")
    ]


def as_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    "name", ["t.jsonl", "t.jsonl.zst", "t.json.gz", "t.parquet", "part_00", "t.0-of-9.bz2"]
)
def test_shards_as_they_ship(name):
    if name.endswith(".parquet"):
        pd.DataFrame(records()).to_parquet(name)
    else:
        with pa.output_stream(name) as file:  # compressed as its ending says
            file.write(as_lines(records()).encode())
    samples = read(name, text="page.body", group="meta.origin.name", document="meta.doc")
    assert samples.groups == ["books", "web"]
    assert np.array_equal(samples.inputs[:], read().inputs[:])
    with pytest.raises(InputError, match=r"data\.group=meta\.FIELD"):
        read(name, text="page.body", group="meta")


@pytest.mark.parametrize("name", ["books.txt.zst", "books.txt.gz", "books.jsonl.zst"])
def test_a_packed_file_that_was_cut_is_refused(name):
    Path("train/books.txt").unlink()
    with pa.output_stream(name) as file:
        file.write(as_lines({"text": line} for line in prose(0, 99).split("\n")).encode())
    Path("train", name).write_bytes(Path(name).read_bytes()[:-20])
    with pytest.raises(InputError, match="cannot be read"):
        read()


def test_a_notebook_on_one_line_is_text():
    save("train/code.ipynb", notebook := '{"cells": []}')
    samples = read()
    assert bytes(predicted(samples, samples.fields["group"] == 1)).decode() == notebook[1:] + "\n"


def test_a_readme_is_no_source_and_no_part_of_one():
    clean = read()
    for path in "train/README.md", "train/web/readme.txt", "train/dataset_info.json":
        save(path, "Where these texts come from.")
    skip = yaml.safe_load((ROOT / "conf/data/corpus.yaml").read_text())["data"]["skip"]
    assert same(samples := read(skip=skip), clean)
    assert any("README.md" in note for note in samples.notes)


def test_many_rows_without_text_stop_the_run():
    lines = prose(7, 100).split("\n")
    for lacking in 2, 30:
        rows = [{"body" if i < lacking else "text": line} for i, line in enumerate(lines)]
        save(f"val{lacking}.jsonl", as_lines(rows))
    with pytest.raises(InputError, match="30 of 100 rows"):
        read(val="val30.jsonl")
    for samples, kept in (
        (read(val="val2.jsonl"), 98),
        (read(val="val30.jsonl", allow="textless"), 70),
    ):
        assert len(set(samples.fields["document"][samples.roles == Role.TRUSTED])) == kept


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(("group", "language"), ("text", "body"), ("document", "id"), ("separator", "tab")),
        *(("header", False), ("quotes", False), ("sheet", "A")),
    ],
)
def test_a_key_that_no_file_uses_is_refused(key, value):
    with pytest.raises(InputError, match=f"Remove data.{key}"):
        read(**{key: value})
    assert read(**{key: value}, lenient=True).groups == ["books", "web"]


@pytest.mark.parametrize(
    "changed",
    [str.upper, lambda text: textwrap.fill(text, 25), lambda text: textwrap.fill(text.lower(), 70)],
)
@pytest.mark.parametrize("short_lines", [False, True])
def test_a_target_within_a_source_is_found_however_it_is_set(changed, short_lines):
    target = textwrap.fill(TARGET.title(), 20) if short_lines else TARGET.title()
    pd.DataFrame({"text": target.split("\n")}).to_csv("val.csv", index=False)
    save("val.txt", target)
    save("train/books.txt", "\n".join([prose(8), changed(target), prose(9)]))
    for val in "val.txt", "val.csv":
        with pytest.raises(InputError, match=r"100\.0%.*data\.val.*'books'"):
            read(val=val)


def test_other_text_of_the_same_few_words_is_no_copy():
    save("train/books.txt", textwrap.fill(prose(3, 3000), 25))
    save("val.txt", textwrap.fill(prose(4, 300), 25))
    assert not any(isinstance(note, Caution) for note in read().notes)


@pytest.mark.parametrize("suffix", [".tokens", ".marks", ".npz"])
def test_a_damaged_cache_of_the_right_size_is_made_again(suffix):
    expected = read().inputs[:]
    whole = {file: file.read_bytes() for file in Path("cache/tokens").glob(f"*{suffix}")}
    for file, content in whole.items():
        middle = len(content) // 2
        file.write_bytes(content[:middle] + bytes(8 * [0x5A]) + content[middle + 8 :])
    assert np.array_equal(read().inputs[:], expected)
    if suffix != ".npz":  # which has the time of writing
        assert {file: file.read_bytes() for file in whole} == whole


def test_deleting_the_cache_does_not_disturb_a_run(monkeypatch):
    monkeypatch.setattr(windows, "WINDOWS_PER_MAP", 1)
    expected, samples = read().inputs[:], read_corpus("train", "val.txt", root="cache", window=8)
    shutil.rmtree("cache/tokens")
    for _ in range(2):
        assert np.array_equal(samples.inputs[:], expected)


def test_too_many_sources_are_refused_before_any_is_tokenised(monkeypatch):
    monkeypatch.setattr(cache, "_encoded", None)
    pd.DataFrame({"text": "some words", "from": range(300)}).to_csv("t.csv", index=False)
    with pytest.raises(InputError, match="300 sources"):
        read("t.csv", group="from")
    monkeypatch.setattr(cache, "_digest", None)
    for number in range(298):
        save(f"train/{number}.txt", "some words")
    with pytest.raises(InputError, match="300 sources"):
        read()


@pytest.mark.parametrize("window", [2, 8])
@pytest.mark.parametrize("piece", [7, 2**16])
def test_each_window_has_the_start_token_and_each_document_ends(window, piece, monkeypatch):
    tokenizer = tokenizer_named(None, True)._replace(start=(1,), end=(2,))
    monkeypatch.setattr(reader, "tokenizer_named", lambda *_: tokenizer)
    monkeypatch.setattr(texts, "PIECE", piece)
    monkeypatch.setattr(cache, "BATCH", 3 * piece)
    pd.DataFrame({"text": ["one", "two", "3"], "doc": [0, 0, 1]}).to_csv("val.csv", index=False)
    samples = read(val="val.csv", document="doc", window=window)
    for group, text in enumerate(["one\ntwo\x023", *SOURCES.values()], -1):
        found = predicted(samples, samples.fields["group"] == group)
        assert bytes(found) == text.encode() + b"\x02"
    inputs, following = samples.inputs[:], samples.fields["next"][:]
    assert (inputs[:, 0] == 1).all() and not (inputs[:, 1:] == 1).any()
    assert np.array_equal((following != -100).sum(axis=1), samples.lengths)
    # Each token is predicted from the one that stands before it in its text.
    own = samples.fields["group"] == 0
    before = inputs[own][following[own] != -100].tolist()
    assert bytes(before) == b"\x01" + SOURCES["books"].encode()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("template", "start", "end"),
    [("$A", (), (1,)), ("<s> $A", (0,), (1,)), ("<s> $A <sep>", (0,), (2,))],
)
def test_the_start_and_end_tokens_are_the_tokenizers(template, start, end):
    from tokenizers import Tokenizer, models, processors
    from transformers import PreTrainedTokenizerFast

    core = Tokenizer(models.BPE({"<s>": 0, "</s>": 1, "<sep>": 2, "a": 3}, []))
    core.post_processor = processors.TemplateProcessing(
        single=template, special_tokens=[("<s>", 0), ("<sep>", 2)]
    )
    special = {"bos_token": "<s>", "eos_token": "</s>"}
    PreTrainedTokenizerFast(tokenizer_object=core, **special).save_pretrained("letters")
    assert tokenizer_named("letters", True)[3:] == (start, end)
    assert tokenizer_named("letters", False)[3:] == ((), ())


@pytest.mark.slow
def test_a_models_tokenizer_gives_the_ids():
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    ids = {word: 70_000 + i for i, word in enumerate(WORDS)}
    filler = {f"_{i}": i for i in range(70_000)}
    tokenizer = Tokenizer(models.WordLevel(filler | ids, "_0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained("words")
    samples = read(tokenizer="words")
    assert samples.encoding["vocabulary"] == 70_000 + len(WORDS)
    assert predicted(samples, samples.roles == Role.TRUSTED) == [*map(ids.get, TARGET.split())][1:]
    with pytest.raises(InputError, match=r"tokenizer.* train"):
        read(tokenizer="train")
