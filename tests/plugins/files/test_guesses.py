"""No row or column is lost or misread silently, and each guess has a key that overrules it."""

import gzip
import json
import tracemalloc

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bistable.core.errors import Caution, InputError
from bistable.plugins.files import limits
from bistable.plugins.files.new_data import encode
from bistable.plugins.files.table.reader import read_table
from tests.support import mentions

SIZES = [round(1.5 + i * 7 % 11, 1) for i in range(20)]
KINDS = list("ab" * 10)


def table(separator=",", **columns):
    columns = {"size": SIZES, "kind": KINDS} | columns
    rows = [columns, *zip(*columns.values(), strict=True)]
    return "\n".join(separator.join(map(str, row)) for row in rows)


@pytest.fixture
def read(tmp_path):
    def read(content, val=None, name="t.csv", **keys):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        if val is not None:
            (tmp_path / "val.csv").write_text(val)
            keys["val"] = tmp_path / "val.csv"
        return read_table(tmp_path / name, **{"label": "kind", "holdout": 0} | keys)

    return read


@pytest.fixture
def new(tmp_path, recwarn):
    def new(samples, content):
        (tmp_path / "new.csv").write_text(content)
        recwarn.clear()
        inputs, _ = encode(json.loads(json.dumps(samples.encoding)), tmp_path / "new.csv")
        return inputs, warnings(caught.message.args[0] for caught in recwarn)

    return new


def warnings(notes):
    return " ".join(note for note in getattr(notes, "notes", notes) if isinstance(note, Caution))


def assert_plain(samples):
    expected = (SIZES - np.mean(SIZES)) / np.std(SIZES)
    np.testing.assert_allclose(samples.inputs[:, 0], expected, rtol=1e-6)
    assert samples.targets.tolist() == [0, 1] * 10
    assert not warnings(samples)


RECORDS = "\n".join(json.dumps({"size": s, "kind": k}) for s, k in zip(SIZES, KINDS, strict=True))


@pytest.mark.parametrize(
    ("content", "keys"),
    [
        (table("   "), {}),
        (table(":"), {"separator": ":"}),
        (table("\t"), {"separator": "tab"}),
        (gzip.compress(table().encode(), mtime=0), {"name": "t.csv.gz"}),
        (RECORDS + "\n\n", {"name": "t.jsonl"}),
        (table().partition("\n")[2], {"header": False, "label": 1}),
        ("kind,of\n\n" + table(), {"header": 3}),
        (table().encode("utf-16-le"), {"encoding": "utf-16-le"}),
        (table().replace("size,kind", "0,1"), {"label": 1}),
    ],
)
def test_formats(read, content, keys):
    assert_plain(read(content, **keys))


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        (table(), {"header": 0}, "data.header must be"),
        (table(), {"separator": "dots"}, "one character"),
        (table(), {"encoding": "utf-9"}, r"unknown encoding.*data\.encoding"),
        (table(), {"keep": "kind"}, "another use"),
        (table(), {"embed": "any"}, r"data\.text=COLUMN"),
        (RECORDS + "\n[1]", {"name": "t.jsonl"}, "line 21 is not one JSON object"),
        (gzip.compress(table().encode(), mtime=0)[:-9], {"name": "t.csv.gz"}, "whole"),
        ("4.5,9,a\n2.5,2,b\n3.5,7,a\n", {"label": 2}, r"no header.*data\.header=false"),
        (table(note=["x", "y"] + [""] * 18, size=range(20)), {}, "Only 10% of the rows"),
    ],
)
def test_refusals(read, content, keys, message):
    with pytest.raises(InputError, match=message):
        read(content, **keys)


@pytest.mark.parametrize("separator", ",\t")
def test_stray_quotes_do_not_swallow_rows(read, separator):
    text = table(separator, note=['"' if i in (3, 9) else "fine" for i in range(20)])
    with pytest.raises(InputError, match=r"line 5: a quote.*data\.quotes=false"):
        read(text)
    assert_plain(read(text, quotes=False))
    assert len(read(text, quotes=True).targets) == 14


def test_a_cell_may_have_several_lines(read):
    assert_plain(read(table(note=['"Dear Sir,\nno, thanks"', "fine"] * 10)))
    assert_plain(read(table(note=['"Dear Sir\nno thanks"', "fine"] * 10)))


def test_rows_that_were_skipped_can_be_kept(read):
    text = table(kind=["c", *KINDS[1:]], size=["many", *SIZES[1:]])
    assert mentions(warnings(read(text)), "units", "'many', 'c'", "data.header=1")
    assert len(read(text, header=True).targets) == 20
    assert mentions(warnings(read("9.5,a\n" + table())), "1 row", "data.header")
    assert "no header" in warnings(read(table().partition("\n")[2], label="a"))


def test_a_row_that_equals_a_header_of_numbers_is_kept(read):
    samples = read("0,1\n5,0\n0,1\n3,1\n7,0", label=1)
    assert samples.targets.tolist() == [0, 1, 1, 0]
    assert mentions(warnings(samples), "row 2 ", "header")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("# " + table(" ", more=KINDS), "too few cells in row 1, 2.*remove a #"),
        ("petal " + table(" ", more=KINDS), "quotes around names with spaces"),
        (table(" ", more=KINDS).replace("\n8.5", "\n   ", 1), "cells in row 2, so.*Write NA"),
        (table() + "\nkind,size\na,2.5", "row 21 repeats the header in another order"),
        (table(more=KINDS).removeprefix("size,"), "R leaves out that of the first column"),
    ],
)
def test_no_value_moves_under_another_name(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_short_row_is_told_from_an_empty_last_cell(read):
    text = table(note=['"two\nlines"', "x", "", "x"] * 5).replace("\n8.5,b,x", "\n\n8.5,b,x", 1)
    assert_plain(read(text))
    assert len(read(text + "\nSource: our own").targets) == 20
    with pytest.raises(InputError, match=r"row 4.*data\.allow=short_rows"):
        read(short := text.replace("11.5,b,x", "11.5,b", 1))
    assert len(read(short, allow="short_rows").targets) == 20


def test_records_with_ever_new_keys_are_refused_before_they_are_a_table(read):
    records = "\n".join(json.dumps({"kind": i % 2, f"word{i}": 1}) for i in range(30_000))
    with pytest.raises(InputError, match="900,030,000 values"):
        read(records, name="t.jsonl")


def test_labels_and_categories_can_be_taken_as_written(read, new):
    text = table(kind=["a", "A", "NA", "2.0", "2.00"] * 4, unit=["mW", "MW", "W", "W"] * 5)
    merged = read(text, allow=["spellings", "unlabelled"])
    assert (merged.classes, merged.inputs.shape) == (["2", "a"], (16, 3))
    assert warnings(merged).count("data.verbatim=true") == 2
    apart = read(text, verbatim=True)
    assert (apart.classes, apart.inputs.shape) == (["2.0", "2.00", "A", "NA", "a"], (20, 4))
    assert not warnings(apart)
    assert new(apart, "size,unit\n1,MW\n1,mW")[0][:, 1:].tolist() == [[1, 0, 0], [0, 0, 1]]


def test_classes_that_look_alike_can_be_declared_different(read):
    train, val = table(kind=["01", "x"] * 10), "size,kind\n0.1,1\n0.2,x"
    with pytest.raises(InputError, match=r"'01', and only.*'1'.*data\.verbatim=true"):
        read(train, val)
    assert read(train, val, verbatim=True).classes == ["01", "1", "x"]


def test_a_column_of_ticks_is_not_taken_for_a_constant(read):
    text = table(smokes=["1", ""] * 10)
    assert mentions(warnings(read(text)), "'smokes'", "one number")
    assert read(text, categorical="smokes").inputs[:, 1].tolist() == [1, 0] * 10


def test_a_fraction_among_percentages_is_refused(read):
    shares = [f"{5 * i % 17}%" for i in range(18)]
    assert_plain(read(table(share=[*shares, "0", ""])))
    with pytest.raises(InputError, match=r"percent in 'share' \(row 20 holds '0.15'\).*=units"):
        read(table(share=[*shares, 0, 0.15]))


def test_every_new_row_is_predicted(read, new):
    samples = read(table(bark=["x", "y"] * 10))
    inputs, told = new(samples, "size,bark\nNA,z\n2 cm,x\n3,y\n4,x\n?,?")
    assert len(inputs) == 5
    assert "row 2 holds '2 cm'" in told
    assert mentions(told, "no input", "row 5")


def test_without_a_header_no_column_may_move(read, new):
    samples = read("a,1,7\nb,2,7\na,4,7\n", header=False, label=0)
    with pytest.raises(InputError, match=r"\d+ columns.*header"):
        new(samples, "1,7\n")
    assert new(read("1,a\n3,b\n", header=False, label=1), "5\n")[0].tolist() == [[3]]


def test_all_files_share_a_decimal_mark(read, new):
    train, val = (
        "size\tz\tkind\n1.000\t0,5\ta\n3.000\t1\tb",
        "size\tz\tkind\n4.000\t1\ta\n2.000\t2\tb",
    )
    assert (samples := read(train, val)).inputs[:, 0].tolist() == [-1, 1, 2, 0]
    assert read(val, train).inputs[:, 0].tolist() == [1, -1, -2, 0]
    assert new(samples, "size,z\n5.000,1")[0][0, 0] == 3


@pytest.mark.parametrize("factor", [100, 1 / 100, 1 / 255, -1e4, 2.54, 1 / 10])
def test_another_scale_is_refused(read, new, factor):
    other = table(size=[round(size * factor, 5) for size in SIZES])
    for attempt in (lambda: read(table(), other), lambda: new(read(table()), other)):
        with pytest.raises(InputError, match=r"scale.*'size'.*data\.allow=units"):
            attempt()
    assert "far outside" in new(read(table(), allow="units"), other)[1]
    assert not warnings(read(table(), table(size=[size * 1.5 + 0.01 for size in SIZES])))


@pytest.mark.parametrize(
    ("ours", "theirs", "pair"),
    [
        (["01", "10"], ["1", "10"], "'01', and only .* '1'"),
        (["low", "high"], ["lows", "up"], "'high', 'low', and only .* 'lows', 'up'"),
        (["m", "f"], ["male", "f"], "'m', and only .* 'male'"),
    ],
)
def test_classes_that_are_spelled_apart_are_refused(read, ours, theirs, pair):
    with pytest.raises(InputError, match=f"has the classes {pair}"):
        read(table(kind=ours * 10), table(kind=theirs * 10))


@pytest.mark.parametrize(
    ("name", "values"), [("year", range(1990, 2010)), ("price index", range(300, 100, -10))]
)
def test_a_column_that_may_be_an_input_can_be_kept(read, name, values):
    text = table(**{name: values})
    assert mentions(warnings(read(text)), "dropped", repr(name))
    assert "data.keep" in warnings(read(text))
    assert_plain(kept := read(text, keep=[name]))
    assert kept.encoding["features"][1]["mean"] == np.mean(values)


def test_codes(read):
    text = table(zip=["01067", "80331"] * 10, ward=[3, 7, 7, 12] * 5)
    _, zips, wards = read(text, categorical="ward").encoding["features"]
    assert (zips["levels"], wards["levels"]) == (["01067", "80331"], ["12", "3", "7"])
    assert read(text, keep="zip").encoding["features"][1]["mean"] == 40699
    accounts = [4_000_000_000_000 + 37 * i for i in range(20)]
    with pytest.raises(InputError, match=r"'4000000000000'.* id\b.*data\.keep"):
        read(table(account=accounts))
    assert read(table(account=accounts), keep="account").inputs.shape == (20, 2)


def test_long_ids_keep_their_digits(read, tmp_path):
    ids = [None, *range(98765432109870, 98765432109889)]
    frame = pd.DataFrame({"size": SIZES, "kind": KINDS, "id": ids})
    frame.to_parquet(tmp_path / "t.parquet")
    assert read(None, name="t.parquet", id="id").ids[1:] == list(map(str, ids[1:]))


def test_another_encoding(read):
    content = table(kind=["ель", "сосна"] * 10).encode("cp1251")
    assert mentions(" ".join(read(content).notes), "windows-1252", "data.encoding")
    assert read(content, encoding="cp1251").classes == ["ель", "сосна"]


@pytest.mark.parametrize("dictionary", [True, False])
def test_a_parquet_file_is_measured_as_it_will_expand(read, tmp_path, monkeypatch, dictionary):
    monkeypatch.setattr(limits, "MAX_BYTES", 100_000)
    how = {} if dictionary else {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
    pq.write_table(pa.table({"kind": ["x" * 2000] * 100}), tmp_path / "t.parquet", **how)
    with pytest.raises(InputError, match="limit"):
        read(None, name="t.parquet")
    pq.write_table(
        pa.table({"size": [*map(str, SIZES)], "kind": KINDS}), tmp_path / "t.parquet", **how
    )
    assert_plain(read(None, name="t.parquet"))


def test_limits_hold_before_memory_is_spent(read, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 1000)
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"1.5,a\n" * 5_000_000, 1))
    book = openpyxl.Workbook()
    for row in [("size", "kind"), *zip(SIZES * 40, KINDS * 40, strict=True)]:
        book.active.append(row)
    book.active["XFD900"] = "stray"
    book.save(tmp_path / "t.xlsx")
    tracemalloc.start()
    for name, message in ("t.csv.gz", "the limit is 1,000"), ("t.xlsx", "column 16384"):
        with pytest.raises(InputError, match=message):
            read(None, name=name)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 20e6
