"""How columns become inputs, labels, ids and roles."""

import json

import numpy as np
import pandas as pd
import pytest

from bistable.core.errors import Caution, InputError
from bistable.plugins.files.new_data import encode
from bistable.plugins.files.table.reader import read_table
from tests.support import mentions

TRAIN = "id,size,colour,kind\n007,1,red,a\n008,3,blue,b\n009,,Red,a\n=1+1,2,,b\n"
VAL = "Kind,Colour,Size,ID\na,red,100,v1\nb,green,2,v2\n"
SD = np.std([1, 3, 2])


@pytest.fixture
def read(tmp_path):
    def read(train=TRAIN, val=VAL, **options):
        (tmp_path / "train, été.csv").write_text(train, encoding="utf-8")
        if val is not None:
            (tmp_path / "val.csv").write_text(val, encoding="utf-8")
            options["val"] = tmp_path / "val.csv"
        return read_table(tmp_path / "train, été.csv", **{"label": "kind", "id": "id", **options})

    return read


def warnings(samples):
    return " ".join(note for note in samples.notes if isinstance(note, Caution))


def test_inputs_use_the_statistics_of_the_training_rows(read):
    samples = read()
    assert samples.inputs.dtype == np.float32
    np.testing.assert_allclose(samples.inputs[:, 0] * SD, [-1, 1, 0, 0, 98, 0], rtol=1e-6)
    assert samples.inputs[:, 1:].tolist() == [[0, 1], [1, 0], [0, 1], [0, 0], [0, 1], [0, 0]]
    assert samples.targets.tolist() == [0, 1, 0, 1, 0, 1]
    assert samples.roles.tolist() == [0, 0, 0, 0, 1, 1]
    assert samples.ids == ["007", "008", "009", "=1+1", "v1", "v2"]
    assert samples.cells["colour"].tolist() == ["red", "blue", "Red", "", "red", "green"]
    assert mentions(" ".join(samples.notes), "missing", "mean", "'size' (row 3)")


def test_marked_rows_come_last_and_stay_out_of_the_statistics(read):
    samples = read("x,0,ok\n50,a,x\n1,a,\n70,b,YES\n3,b,0\n", None, label=0, id=None, trusted="ok")
    assert samples.ids == ["train:2", "train:4", "train:1", "train:3"]
    assert samples.inputs.ravel().tolist() == [-1, 1, 48, 68]
    assert samples.cells["x"].tolist() == ["1", "3", "50", "70"]
    assert not warnings(samples)


@pytest.mark.parametrize("cell", ["ca. 4", "-inf"])
def test_a_stray_cell_leaves_a_column_numeric(read, cell):
    samples = read(TRAIN.replace("009,,", f"009,{cell},"))
    np.testing.assert_array_equal(samples.inputs, read().inputs)
    assert f"'size' (row 3 holds '{cell}')" in warnings(samples)


def test_useless_columns_are_dropped_and_levels_capped(read):
    rows = [f"{i},note {i},1,,town {i % 60},{i % 7},{'ab'[i % 2]}" for i in range(240)]
    text = "\n".join(["n,remark,same,void,town,secret,kind", *rows])
    samples = read(text, None, id=None, drop=["Secret"])
    assert list(samples.cells.columns) == ["town"]
    assert samples.inputs.shape == (240, 50)
    for told in ("'n' (numbers the rows)", "'remark' (ids", "'same' (constant)", "'void' (empty)"):
        assert told in " ".join(samples.notes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "kinds"}, r"no column 'kinds'\. Did you mean 'kind'.*data\.label"),
        ({"label": None}, r"data\.label=COLUMN\. Its columns are 'id', 'size'"),
        ({"id": "kind"}, "has another use"),
        ({"drop": ["size", "colour"]}, "no column to learn from"),
        ({"val": "kind,colour\na,red\n"}, r"val\.csv has no column 'size'"),
        ({"val": "kind,colour,size\na,red,big\n"}, "row 1: 'big' is not a number"),
        ({"decimal": "dot"}, "should be 'point', 'comma'"),
    ],
)
def test_unusable_settings(read, options, message):
    with pytest.raises(InputError, match=message):
        read(**options)


def test_paths(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "t.csv").write_text(TRAIN)
    assert len(read_table("~/t.csv", label="kind", id="id").inputs) == 4
    with pytest.raises(InputError, match=r"data\.train=PATH"):
        read_table(None)


def test_new_rows_are_encoded_like_the_training_rows(read, tmp_path):
    samples = read()
    encoding = json.loads(json.dumps(samples.encoding))
    inputs, ids = encode(encoding, tmp_path / "val.csv")
    np.testing.assert_array_equal(inputs, samples.inputs[4:])
    assert ids == ["v1", "v2"]

    frame = pd.DataFrame({"colour": ["BLUE", None], "size": [3.125, np.nan]})
    inputs, ids = encode(encoding, frame)
    np.testing.assert_allclose(inputs, [[1.125 / SD, 1, 0], [0, 0, 0]], rtol=1e-6)
    assert ids == ["1", "2"]


@pytest.mark.parametrize("cell", ["10²", "12¹", "⁴12", "1.5³", "101₂", "12①"])
def test_an_exponent_or_a_footnote_is_not_one_more_digit(read, cell):
    samples = read(TRAIN.replace("009,,", f"009,{cell},"))
    np.testing.assert_array_equal(samples.inputs, read().inputs)
    assert f"'size' (row 3 holds '{cell}')" in warnings(samples)


def test_a_unit_may_have_an_exponent_and_digits_may_be_wide(read):
    samples = read("area,kind\n10 m²,a\n２０m²,b\n", None, id=None, holdout=0)
    assert samples.encoding["features"][0]["mean"] == 15
