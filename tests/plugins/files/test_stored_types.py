"""Parquet, JSON Lines and data frames store types that text does not have."""

import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from bistable.core.errors import Caution, InputError
from bistable.plugins.files.new_data import encode
from bistable.plugins.files.table.reader import read_table

FRAME = pd.DataFrame(
    {"a": np.sin(np.arange(12)), "zip": ["02134", "10001"] * 6, "y": [0, 0, 1] * 4}
)


@pytest.fixture
def read(tmp_path):
    def read(frame, name="t.parquet", **options):
        if ".json" in name:
            frame.to_json(tmp_path / name, orient="records", lines=True, double_precision=15)
        else:
            frame.to_parquet(tmp_path / name)
        return read_table(tmp_path / name, label="y", holdout=0, **options)

    return read


def warnings_of(samples):
    return " ".join(note for note in samples.notes if isinstance(note, Caution))


@pytest.mark.parametrize("name", ["t.parquet.gzip", "t.json"])
def test_other_usual_names(read, name):
    np.testing.assert_allclose(read(FRAME, name).inputs, read(FRAME).inputs)


def test_one_json_array_is_told_from_lines(tmp_path):
    FRAME.to_json(tmp_path / "t.json", orient="records")
    with pytest.raises(InputError, match="lines=True"):
        read_table(tmp_path / "t.json", label="y")


def test_a_decimal_zero_is_zero(read):
    labels = pd.array(list(map(Decimal, FRAME["y"])), pd.ArrowDtype(pa.decimal128(38, 18)))
    assert read(FRAME.assign(y=labels)).classes == ["0", "1"]


@pytest.mark.skipif(not hasattr(pa, "uuid"), reason="this pyarrow has no such type")
def test_uuids_stay_as_written(read):
    ids = [uuid.UUID(int=7**40 + row) for row in range(12)]
    stored = pd.arrays.ArrowExtensionArray(pa.array([i.bytes for i in ids], pa.uuid()))
    assert read(FRAME.assign(id=stored), id="id").ids == list(map(str, ids))


def test_an_index_of_consecutive_ids_is_a_column(read):
    samples = read(FRAME.set_axis(pd.RangeIndex(101, 113, name="id")), id="id")
    assert samples.ids == [str(number) for number in range(101, 113)]


def test_an_index_may_repeat_a_column(read):
    samples = read(FRAME)
    indexed = FRAME.rename_axis("row").set_index("zip", drop=False, append=True)
    np.testing.assert_array_equal(encode(samples.encoding, indexed)[0], samples.inputs)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("t.parquet", [[1, 2]] * 12),
        ("t.parquet", pd.interval_range(0, 12)),
        ("t.jsonl", [{"age": 3}, {"age": 4}] * 6),
    ],
)
def test_lists_and_records_are_refused_unless_they_are_dropped(read, name, cells):
    with pytest.raises(InputError, match=r"'z'.*lists.*data\.drop"):
        read(FRAME.assign(z=cells), name)
    samples = read(FRAME.assign(z=cells), name, drop="z")
    assert not warnings_of(samples)
    np.testing.assert_allclose(samples.inputs, read(FRAME).inputs)


def test_a_single_category_that_training_never_saw_is_named(read):
    new = FRAME.assign(zip=[2134, *[10001] * 11])  # as pandas reads 02134
    with pytest.warns(UserWarning, match=r"no category in 'zip' \(row 1 holds '2134'\)"):
        encode(read(FRAME).encoding, new)
